"""A stand-in for torchvision's trained SSDLite, whose weights are not on huggingface.co.

It is torchvision's own model, with its resizing, box decoding and suppression. The backbone has a trained
MobileNetV3's weights, cut to size where SSDLite's is narrower. The layers after it are seeded, with batch norms that
have the statistics of real photographs, and its scores are as rare as a detector's.
"""

from pathlib import Path

import timm
import torch
from deeplab import measure, photographs
from torch import nn
from torch.nn import functional
from torchvision.models import detection

SIZE = 320
CLASSES = 91
SCORES_OVER_A_HALF = 8  # In a typical image.


def load_backbone(backbone: nn.Module) -> None:
    """The two libraries name the layers differently, but list them in the same order."""
    trained = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True).state_dict().values()
    for own, source in zip(backbone.state_dict().values(), trained, strict=False):
        own.copy_(source[tuple(map(slice, own.shape))])


@torch.no_grad()
def ssdlite(folder: Path) -> nn.Module:
    """It takes pixels from 0 to 1."""
    torch.manual_seed(0)
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES)
    load_backbone(model.backbone.features)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = functional.interpolate(photographs(folder)[::2] * std + mean, SIZE, mode="bilinear") * 2 - 1
    features = list(measure(model.backbone, images).values())
    results = measure(model.head, features)
    model.eval()

    def last_layers(head: nn.Module) -> list[nn.Conv2d]:
        return [block[-1] for block in head.module_list]

    for layer in last_layers(model.head.regression_head):
        layer.weight /= results["bbox_regression"].std()
    for layer in last_layers(model.head.classification_head):
        layer.weight *= 2 / results["cls_logits"].std()
    objects = model.head(features)["cls_logits"][..., 1:].flatten(1)
    for layer in last_layers(model.head.classification_head):
        layer.weight[::CLASSES] = 0  # Each anchor's first class is the background.
        layer.bias[::CLASSES] = objects.topk(SCORES_OVER_A_HALF).values[:, -1].median()
    return model
