"""Write a photograph to classify, OUT_DIR/cat.png, and calibration crops of other photographs, OUT_DIR/calib/.
OUT_DIR/cat.raw is the first as an ImageNet model takes it.

They come from the scikit-image wheel, so the demo needs no data set. So few scenes are enough to show the compiler at
work; calibrate a real model on its own kind of input. Credits, as scikit-image gives them:

    chelsea.png (the cat)   Stefan van der Walt, CC0
    astronaut.png           NASA, public domain
    brick.png, gravel.png   CC0Textures, CC0
    camera.png              Lav Varshney, CC0
    coffee.png              Rachel Michetti, courtesy of Pikolo Espresso Bar, CC0
    coins.png               Brooklyn Museum Collection, no known copyright restrictions
    grass.png               linolafett on DeviantArt, CC0
    rocket.jpg              SpaceX, public domain
"""

import argparse
from collections.abc import Iterator
from importlib.metadata import distribution
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SIZE = (224, 224)
CALIBRATION = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "rocket.jpg",
]


def photograph(name: str) -> Image.Image:
    # Read as a file, since skimage.data would import SciPy, and download any photograph that the wheel lacks.
    with Image.open(str(distribution("scikit-image").locate_file(f"skimage/data/{name}"))) as image:
        return image.convert("RGB")


def crops(image: Image.Image) -> Iterator[Image.Image]:
    """The whole scene, then a closer view of each corner."""
    yield image
    side = min(image.size) * 2 // 3
    for top, left in product((0, image.height - side), (0, image.width - side)):
        yield image.crop((left, top, left + side, top + side))


def save(image: Image.Image, path: Path) -> None:
    """Never leaves half a file, which make would take for a finished one."""
    partial = path.with_name(f"{path.name}.partial")
    ImageOps.fit(image, SIZE).save(partial, "PNG")
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    out_dir = parser.parse_args().out_dir

    (out_dir / "calib").mkdir(parents=True, exist_ok=True)
    for name in CALIBRATION:
        for i, crop in enumerate(crops(photograph(name))):
            save(crop, out_dir / "calib" / f"{Path(name).stem}_{i}.png")
    pixels = np.asarray(ImageOps.fit(photograph("chelsea.png"), SIZE)) / 255
    ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1).astype("<f4").tofile(
        out_dir / "cat.raw"
    )
    save(photograph("chelsea.png"), out_dir / "cat.png")  # Last, so that it marks a finished folder.


if __name__ == "__main__":
    main()
