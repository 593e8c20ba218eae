"""From torchvision's DeepLabV3 to a coloured mask, computed as SA8295 would."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.models import segmentation
from torchvision.transforms.functional import normalize, to_tensor

import hexane

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photograph", type=Path)
parser.add_argument("calibration", type=Path, help="a folder of typical photographs")
parser.add_argument("mask", type=Path, help="the picture to write")
parser.add_argument("--weights", type=Path, help="a state dict; by default torchvision downloads its own")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--device", default="", help="by default the NPU, or else the simulator")
args = parser.parse_args()

model = segmentation.deeplabv3_mobilenet_v3_large(weights=None if args.weights else "DEFAULT", weights_backbone=None)
model.aux_classifier = None
if args.weights:
    model.load_state_dict(torch.load(args.weights))

photograph = ImageOps.exif_transpose(Image.open(args.photograph)).convert("RGB")
x = normalize(to_tensor(photograph.resize((args.size, args.size))), MEAN, STD)[None]

package = hexane.compile(model, x, soc="SA8295", quant="16a8w", calibration=args.calibration, mean=MEAN, std=STD)
package.save(args.mask.with_suffix(".hxn"))
scores, warnings = hexane.load(package, args.device).run_checked(x)
for warning in warnings:
    print(warning.message)
classes = scores[0].argmax(0)

mask = Image.fromarray(classes.astype(np.uint8))
mask.putpalette(bytes(3) + np.random.default_rng(0).bytes(255 * 3))  # The background is black.
Image.blend(photograph, mask.resize(photograph.size).convert("RGB"), 0.5).save(args.mask)

with torch.no_grad():
    agreement = np.mean(classes == model.eval()(x)["out"][0].argmax(0).numpy())
print(f"wrote {args.mask}; {agreement:.1%} of its pixels have the float model's class")
