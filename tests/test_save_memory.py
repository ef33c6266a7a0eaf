"""The memory that `save` takes from the system, over the size of its file."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from thinned import Model, nn
from thinned.kernels.matrix import Matrix


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("shape", [(3000, 3000), (1_000_000, 2)], ids=["square", "mostly padding"])
def test_save_needs_little_more_than_the_file(shape, tmp_path):
    model = Model([nn.Linear(*shape, init=lambda n_in, n_out: np.ones((n_out, n_in), np.float32))])
    path = tmp_path / "model.safetensors"
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident_bytes("VmRSS")
    model.save(path)
    assert resident_bytes("VmHWM") - before < 1.5 * path.stat().st_size


@pytest.mark.parametrize("value", [0.0, -0.0, 2.0])
def test_a_broadcast_value_is_copied_exactly(value):
    values = np.broadcast_to(np.float32(value), (3, 5))
    assert Matrix.copy_of(values).values.tobytes() == values.tobytes()
