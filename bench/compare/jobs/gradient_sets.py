"""Lists the sizes of real models' gradients, for the benchmarks in Python."""


def resnet50() -> list[int]:
    """Return the sizes of the 161 tensors, in the order of backpropagation."""
    convolutions, width = [(3, 64, 7)], 64
    for middle, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            convolutions += [(width, middle, 1), (middle, middle, 3), (middle, 4 * middle, 1)]
            convolutions += [(width, 4 * middle, 1)] * (block == 0)
            width = 4 * middle
    sizes = [size for a, b, side in convolutions for size in (a * b * side * side, b, b)]
    return [*sizes, width * 1000, 1000][::-1]


def bert_base() -> list[int]:
    """Return the sizes of the 199 tensors, in the order of backpropagation."""
    width = 768

    def linear(inputs: int, outputs: int) -> list[int]:
        return [inputs * outputs, outputs]

    norm = [width, width]
    attention = linear(width, width) * 4 + norm
    feed_forward = linear(width, 4 * width) + linear(4 * width, width) + norm
    embeddings = [rows * width for rows in (30522, 512, 2)] + norm
    return (embeddings + (attention + feed_forward) * 12 + linear(width, width))[::-1]


SETS = {"resnet50": resnet50(), "bert-base": bert_base(), "tiny": [256] * 1000}
