"""Read MNIST (LeCun, Cortes and Burges; CC BY-SA 3.0) from its IDX files, or fetch it from OpenML."""

import gzip
import math
import struct
from pathlib import Path
from typing import Literal

import numpy as np

UNSIGNED_BYTES = b"\x00\x00\x08"  # An IDX file starts with its element type, then its rank and sizes.


def read_idx(folder: Path, name: str) -> np.ndarray:
    """Return the array of bytes in the IDX file `name` or `name.gz`."""
    if (folder / name).is_file():
        content = (folder / name).read_bytes()
    elif (folder / f"{name}.gz").is_file():
        content = gzip.decompress((folder / f"{name}.gz").read_bytes())
    else:
        raise FileNotFoundError(f"{folder} holds neither {name} nor {name}.gz")

    if len(content) < 4 or content[:3] != UNSIGNED_BYTES or len(content) < 4 + 4 * content[3]:
        raise ValueError(f"{folder / name} is not an IDX file of unsigned bytes")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if values.size != math.prod(shape):
        raise ValueError(f"{folder / name} promises the shape {shape} but holds {values.size} values")
    return values.reshape(shape)


def load_mnist(
    folder: Path | None, split: Literal["train", "test"], rows: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `rows` of a split: float32 pixels in [0, 1], 784 to a row, and int64 digits.

    Without a folder, the data comes from OpenML, and scikit-learn keeps a copy for the next call.
    """
    if folder is None:
        from sklearn.datasets import fetch_openml

        images, digits = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
        part = slice(0, 60_000) if split == "train" else slice(60_000, None)
        images, digits = images[part], digits[part]
    else:
        prefix = "train" if split == "train" else "t10k"
        images = read_idx(folder, f"{prefix}-images-idx3-ubyte").reshape(-1, 784)
        digits = read_idx(folder, f"{prefix}-labels-idx1-ubyte")

    pixels = images[:rows].astype(np.float32, order="C")
    pixels /= 255
    return pixels, digits[:rows].astype(np.int64)
