"""A stand-in for YOLOv8n: its architecture and its usual joined output, with seeded weights.

Its batch norms have the statistics of real photographs, and its scores are as rare and as peaked as a detector's.
"""

from pathlib import Path

import torch
from deeplab import SIZE, measure, photographs
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 80
BINS = 16  # Each side of a box is the mean of a distribution over so many distances.
STRIDES = (8, 16, 32)
SCORES_OVER_A_HALF = 8  # In a typical image.


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    norm = nn.BatchNorm2d(outputs, eps=1e-3)
    nn.init.normal_(norm.bias, 0.5, 0.5)  # Around zero, SiLU would make some images' features a hundred times others'.
    return nn.Sequential(layer, norm, nn.SiLU())


class CrossStage(nn.Module):
    """Half of the channels go through a row of bottlenecks, and every result on the way is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last, self.residual = conv(inputs, outputs), conv((2 + depth) * half, outputs), residual
        self.blocks = nn.ModuleList(nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        kept = list(self.first(x).split(self.first[0].out_channels // 2, 1))
        for block in self.blocks:
            kept.append(kept[-1] + block(kept[-1]) if self.residual else block(kept[-1]))
        return self.last(torch.cat(kept, 1))


class PoolPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = conv(channels, channels // 2), conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        kept = [self.first(x)]
        for _ in range(3):
            kept.append(functional.max_pool2d(kept[-1], 5, 1, 2))
        return self.last(torch.cat(kept, 1))


def stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    return nn.Sequential(conv(inputs, outputs, 3, 2), CrossStage(outputs, outputs, depth, residual=True))


def branch(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(conv(inputs, width, 3), conv(width, width, 3), nn.Conv2d(width, width, 1))


def doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class Yolo(nn.Module):
    """Gives [batch, 4 + classes, cells]: each cell's box, as centre and size in pixels, and then its scores."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv(3, 16, 3, 2), stage(16, 32, 1), stage(32, 64, 2))
        self.middle = stage(64, 128, 2)
        self.coarse = nn.Sequential(stage(128, 256, 1), PoolPyramid(256))
        widths = [(384, 128), (192, 64), (192, 128), (384, 256)]
        self.merge = nn.ModuleList(CrossStage(*pair, 1, residual=False) for pair in widths)
        self.down = nn.ModuleList(conv(width, width, 3, 2) for width in (64, 128))
        self.sides = nn.ModuleList(branch(width, 4 * BINS) for width in (64, 128, 256))
        self.classes = nn.ModuleList(branch(width, CLASSES) for width in (64, 128, 256))
        self.mean = nn.Conv2d(BINS, 1, 1, bias=False)
        self.mean.weight.data = torch.arange(BINS, dtype=torch.float32).view(1, BINS, 1, 1)

        cells = [torch.cartesian_prod(*[torch.arange(size // stride) + 0.5] * 2).flip(1) for stride in STRIDES]
        self.centres = torch.cat(cells).T[None]
        self.strides = torch.cat([torch.full((1, len(c)), float(s)) for c, s in zip(cells, STRIDES, strict=True)], 1)

    def logits(self, image: Tensor) -> list[Tensor]:
        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.merge[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.merge[1](torch.cat([doubled(middle), fine], 1))
        middle = self.merge[2](torch.cat([self.down[0](fine), middle], 1))
        coarse = self.merge[3](torch.cat([self.down[1](middle), coarse], 1))
        levels = [torch.cat([self.sides[i](x), self.classes[i](x)], 1) for i, x in enumerate((fine, middle, coarse))]
        return list(torch.cat([level.flatten(2) for level in levels], 2).split([4 * BINS, CLASSES], 1))

    def forward(self, image: Tensor) -> Tensor:
        sides, classes = self.logits(image)
        distances = self.mean(sides.unflatten(1, (4, BINS)).transpose(1, 2).softmax(1)).flatten(1, 2)
        before, after = distances.split(2, 1)
        first, last = self.centres - before, self.centres + after
        return torch.cat([torch.cat([(first + last) / 2, last - first], 1) * self.strides, classes.sigmoid()], 1)


@torch.no_grad()
def yolov8n(folder: Path, size: int = SIZE) -> nn.Module:
    torch.manual_seed(0)
    model = Yolo(size)
    images = functional.interpolate(photographs(folder)[:: (size // SIZE) ** 2], size, mode="bilinear")
    measure(model, images)
    spread = model.eval().logits(images)[1].std()
    for head in (*model.sides, *model.classes):
        head[-1].weight *= 2 / spread
    threshold = model.logits(images)[1].flatten(1).topk(SCORES_OVER_A_HALF).values[:, -1].median()
    for head in model.classes:
        head[-1].bias -= threshold
    return model
