"""Read Fashion-MNIST, as Debian's dataset-fashion-mnist installs it."""

import gzip
import sys
from pathlib import Path

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")

Split = tuple[np.ndarray, np.ndarray]


def read_idx(path: Path) -> np.ndarray:
    """An IDX file has a type, the number of dimensions, their extents, and then the data."""
    try:
        data = gzip.decompress(path.read_bytes())
        if data[:3] != b"\0\0\x08":
            raise ValueError("not an IDX file of bytes")
        shape = np.frombuffer(data, ">u4", data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except FileNotFoundError:
        sys.exit(f"{path} is missing: install dataset-fashion-mnist, or pass --data FOLDER")
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"{path}: {error}")


def load(folder: Path = FOLDER) -> tuple[Split, Split]:
    """Return the training and test sets. Images are 28 by 28 float32 values from 0 to 1."""

    def split(name: str) -> Split:
        images = read_idx(Path(folder, f"{name}-images-idx3-ubyte.gz"))
        labels = read_idx(Path(folder, f"{name}-labels-idx1-ubyte.gz"))
        return images / np.float32(255), labels.astype(np.int32)

    return split("train"), split("t10k")
