"""Write a small data set in Fashion-MNIST's format: write_idx.py FOLDER good|FLAW"""

import gzip
import random
import struct
import sys
from pathlib import Path

COUNT = 400


def idx(shape, data):
    return gzip.compress(struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape) + data)


seeded = random.Random(1)
pixels = bytes(value // 2 for value in seeded.randbytes(COUNT * 28 * 28))
classes = bytes(seeded.randrange(10) for _ in range(COUNT))
images, labels = idx((COUNT, 28, 28), pixels), idx((COUNT,), classes)

train_images, train_labels, test_labels = {
    "good": (images, labels, labels),
    "text": (b"<html>Not found</html>", labels, labels),
    "huge": (idx((2**32 - 1, 28, 28), pixels), labels, labels),
    "shape": (idx((COUNT, 14, 56), pixels), labels, labels),
    "cut": (images[:-1000], labels, labels),
    "checksum": (images[:-8] + bytes(4) + images[-4:], labels, labels),
    "extra": (idx((COUNT - 1, 28, 28), pixels), labels, labels),
    "count": (images, idx((COUNT - 1,), classes[1:]), labels),
    "label": (images, idx((COUNT,), classes[1:] + b"\x0a"), labels),
    "missing": (images, labels, None),
}[sys.argv[2]]

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
for name, content in {
    "train-images-idx3-ubyte.gz": train_images,
    "train-labels-idx1-ubyte.gz": train_labels,
    "t10k-images-idx3-ubyte.gz": images,
    "t10k-labels-idx1-ubyte.gz": test_labels,
}.items():
    (folder / name).unlink(missing_ok=True)
    if content:
        (folder / name).write_bytes(content)
