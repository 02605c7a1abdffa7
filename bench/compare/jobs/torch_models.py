"""Builds the models of the training steps in PyTorch. Horovod's environment has no torchvision."""

from collections.abc import Callable

import model_sizes as sizes
import torch
from torch import Tensor, nn

Loss = Callable[[nn.Module], Tensor]


def convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, middle: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * middle
        self.path = nn.Sequential(
            convolution(inputs, middle, 1),
            nn.ReLU(inplace=True),
            convolution(middle, middle, 3, stride),
            nn.ReLU(inplace=True),
            convolution(middle, outputs, 1),
        )
        self.skip = nn.Identity() if inputs == outputs else convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.skip(x)).relu_()


def resnet50(random: torch.Generator) -> tuple[nn.Module, Loss]:
    layers, width = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for middle, blocks, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            layers.append(Bottleneck(width, middle, stride if block == 0 else 1))
            width = 4 * middle
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, sizes.CLASSES)]
    images = torch.randn(sizes.IMAGES, 3, sizes.SIDE, sizes.SIDE, generator=random)
    labels = torch.randint(sizes.CLASSES, [sizes.IMAGES], generator=random)
    return nn.Sequential(*layers), lambda model: nn.functional.cross_entropy(model(images), labels)


def regression(random: torch.Generator, *shape: int) -> Loss:
    inputs, targets = torch.randn(2, *shape, generator=random)
    return lambda model: nn.functional.mse_loss(model(inputs), targets)


def transformer(random: torch.Generator) -> tuple[nn.Module, Loss]:
    blocks = [
        nn.TransformerEncoderLayer(sizes.WIDTH, sizes.HEADS, 4 * sizes.WIDTH, dropout=0)
        for _ in range(sizes.BLOCKS)
    ]
    return nn.Sequential(*blocks), regression(random, sizes.TOKENS, 1, sizes.WIDTH)


def small_layers(random: torch.Generator) -> tuple[nn.Module, Loss]:
    """The weights start as identities, so that no gradient vanishes into denormal numbers."""
    layers = [nn.Linear(sizes.SMALL_WIDTH, sizes.SMALL_WIDTH) for _ in range(sizes.SMALL_LAYERS)]
    for layer in layers:
        nn.init.eye_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers), regression(random, sizes.SMALL_BATCH, sizes.SMALL_WIDTH)


def build(model: str, rank: int) -> tuple[nn.Module, Loss]:
    """All ranks get the same weights, and each its own batch."""
    torch.manual_seed(0)
    make = {sizes.RESNET: resnet50, sizes.TRANSFORMER: transformer, sizes.SMALL: small_layers}
    return make[model](torch.Generator().manual_seed(rank + 1))
