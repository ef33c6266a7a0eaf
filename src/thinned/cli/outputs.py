"""Check, before any work, that a command's outputs can be written and do not replace its inputs."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from thinned import atomic


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Check that each output can be written, and is neither an input nor another output."""
    taken = list(inputs)
    for output in filter(None, outputs):
        for other in taken:
            linked = output.exists() and other.exists() and output.samefile(other)
            if linked or os.path.realpath(output) == os.path.realpath(other):
                raise ValueError(f"Writing {output} would replace {other}. Choose another name.")
        if output.is_dir():
            raise ValueError(f"{output} is a folder. Give the name of a file.")
        atomic.check(output)
        taken.append(output)


def check_standard_output(inputs: Iterable[Path]) -> None:
    """`>> FILE` would feed predictions back into the file that is being read."""
    for path in inputs:
        with contextlib.suppress(OSError):  # The input may not exist, or the output may not be a file.
            if path.is_file() and os.path.samestat(os.fstat(sys.stdout.fileno()), path.stat()):
                raise ValueError(f"The output is redirected to the input {path}. Choose another name.")
