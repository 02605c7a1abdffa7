"""Defines ResNet-50, since Horovod's environment has no torchvision."""

from torch import Tensor, nn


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


def resnet50(classes: int) -> nn.Module:
    layers, width = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for middle, blocks, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            layers.append(Bottleneck(width, middle, stride if block == 0 else 1))
            width = 4 * middle
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))
