"""Stand-ins for torchvision's trained DeepLabV3 models, whose weights are not on huggingface.co.

They have the real architectures. A trained ResNet-50 is their teacher: its class maps, pooled into 21 groups, are what
they learn to draw. So their masks have real regions, and their activations the statistics of real photographs.
"""

import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models
from torchvision.transforms.functional import normalize, to_tensor

CLASSES = 21
SIZE = 224
TEACHER_STRIDE = 16
MAX_CLASS_SHARE = 0.6


def photographs(folder: Path) -> Tensor:
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in {".jpg", ".jpeg", ".png"})
    if len(files) < 64:
        sys.exit(f"{folder} holds {len(files)} JPEG or PNG images; fitting DeepLabV3 takes at least 64")
    images = [to_tensor(ImageOps.fit(Image.open(file).convert("RGB"), (SIZE, SIZE))) for file in files[:128]]
    return normalize(torch.stack(images), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def trained_resnet50() -> nn.Module:
    model = models.resnet50(replace_stride_with_dilation=[False, False, True])
    model.load_state_dict(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    return model.eval()


@torch.no_grad()
def class_maps(teacher: nn.Module, images: Tensor) -> Tensor:
    """Each group's standardised score at each place. Neighbours in ImageNet's order of classes are related."""
    backbone = nn.Sequential(*list(teacher.children())[:-2])
    scores = torch.cat([teacher.fc(backbone(batch).movedim(1, -1)) for batch in images.split(4)])
    groups = torch.stack([group.amax(-1) for group in scores.tensor_split(CLASSES, -1)], 1)
    groups = functional.avg_pool2d(groups, 3, 1, 1, count_include_pad=False)
    groups = functional.normalize(groups - groups.mean(1, keepdim=True))  # Backgrounds count as much as objects.
    return functional.batch_norm(groups, None, None, training=True)


def measure(module: nn.Module, x: Tensor) -> Tensor:
    """Runs the module, and leaves its batch norms with the statistics of this batch."""
    for norm in module.eval().modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train().momentum = 1.0
    return module(x)


def regress(conv: nn.Conv2d, x: Tensor, target: Tensor) -> Tensor:
    """The weights with which `conv` best turns x into the target, but for a bias: ridge regression."""
    gram = cross = 0
    for image, wanted in zip(x - x.mean((0, 2, 3), keepdim=True), target, strict=True):
        patches = functional.unfold(image, conv.kernel_size, padding=conv.padding)
        gram, cross = gram + patches @ patches.T, cross + patches @ wanted.flatten(1).T
    ridge = torch.eye(len(patches)) * torch.trace(gram) / len(patches)
    return torch.linalg.solve(gram + ridge, cross).T.reshape(conv.weight.shape)


@torch.no_grad()
def fit_head(model: nn.Module, images: Tensor, maps: Tensor) -> nn.Module:
    """Fits the head in closed form, a layer at a time. Its dilated and pooled branches stay random."""
    x = measure(model.backbone, images)["out"]
    maps = functional.interpolate(maps, x.shape[2:], mode="bilinear")
    aspp, *hidden, classifier = model.classifier

    def fit(block: nn.Sequential, x: Tensor) -> Tensor:
        # Each channel learns a mix of the maps. Adding that to the random weights keeps their rank full.
        mixes = torch.randn(block[0].out_channels, CLASSES, 1, 1) / CLASSES**0.5
        block[0].weight += regress(block[0], x, functional.conv2d(maps, mixes))
        return measure(block, x)

    x = torch.cat([fit(aspp.convs[0], x), *(measure(branch, x) for branch in aspp.convs[1:])], 1)
    x = fit(nn.Sequential(*hidden), fit(aspp.project, x))
    classifier.weight.copy_(regress(classifier, x, 4 * maps))
    classifier.bias -= classifier(x).mean((0, 2, 3))

    winners = classifier(x).argmax(1).flatten()
    if (share := winners.bincount().max() / len(winners)) > MAX_CLASS_SHARE:
        sys.exit(f"One class takes {share:.0%} of the pixels, which makes agreement too easy; use more varied images")
    return model


def resnet(depth: int, folder: Path) -> nn.Module:
    """ResNet-50's trained blocks. A deeper third stage repeats its own, and the copies share their contribution."""
    torch.manual_seed(0)
    model = models.get_model(f"deeplabv3_resnet{depth}", weights_backbone=None, num_classes=CLASSES)
    teacher = trained_resnet50()
    model.backbone.load_state_dict(teacher.state_dict(), strict=False)
    trained = teacher.layer3[1:]
    for source, copies in zip(trained, torch.arange(1, len(model.backbone.layer3)).tensor_split(5), strict=True):
        for block in (model.backbone.layer3[i] for i in copies.tolist()):
            block.load_state_dict(source.state_dict())
            for parameter in block.bn3.parameters():
                parameter.data /= len(copies)
    images = photographs(folder)[::2]
    return fit_head(model, images, class_maps(teacher, images))


def distil(backbone: nn.Module, channels: int, images: Tensor, maps: Tensor, steps: int = 200) -> None:
    """A short training on crops. An untrained backbone is chaotic: it amplifies noise as no trained one does."""
    probe = nn.Conv2d(channels, CLASSES, 1)
    optimiser = torch.optim.AdamW([*backbone.parameters(), *probe.parameters()])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=steps)
    side = maps.shape[-1] // 2

    def crops(batch: Tensor, places: list[list[int]], cell: int) -> Tensor:
        cut = [batch[i, :, y * cell : (y + side) * cell, x * cell : (x + side) * cell] for i, y, x in places]
        return torch.stack(cut).contiguous(memory_format=torch.channels_last)

    backbone.train()
    for _ in range(steps):
        places = torch.stack([torch.randint(end, (16,)) for end in (len(images), side + 1, side + 1)], 1).tolist()
        x, spreads = crops(images, places, TEACHER_STRIDE), []
        for block in backbone.values():
            x = block(x)
            spreads.append(x.square().mean((1, 2, 3)).log().var())
        # On so few images it would otherwise learn to make some images' features a hundred times the size of others'.
        loss = functional.mse_loss(probe(x), crops(maps, places, 1)) + torch.stack(spreads[4:]).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()


def mobilenet(folder: Path) -> nn.Module:
    """There is no trained backbone either, so one is distilled from the teacher."""
    torch.manual_seed(0)
    model = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES)
    # Channels of very different ranges are what makes a trained MobileNet hard, and a short training gives none.
    for norm in model.backbone.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.weight.data.log_normal_(0, 0.5)
    images = photographs(folder)
    maps = class_maps(trained_resnet50(), images)
    distil(model.backbone, model.classifier[0].convs[0][0].in_channels, images, maps)
    return fit_head(model, images, maps)


if __name__ == "__main__":  # deeplab.py PHOTOGRAPHS FILE saves the MobileNet's state.
    torch.save(mobilenet(Path(sys.argv[1])).state_dict(), sys.argv[2])
