"""Images, arrays, folders and labels as users have them. The model here returns its input, to show what was read."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from harness import Net, Project, assert_same, error_of, hexane, hexane_json, small_cnn

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.25, 0.5])
HEIGHT, WIDTH = 24, 32


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    net = Net()
    net.Identity(net.input(1, 3, HEIGHT, WIDTH), output="y")
    project = Project(tmp_path_factory.mktemp("echo"), net)
    project.compile("--engine", "cpu", "--mean", "0.4,0.5,0.6", "--std", "0.2,0.25,0.5")
    return project


def photo(width=WIDTH, height=HEIGHT):
    coarse = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def grey_levels_apart(echo, path, image):
    seen = (echo.run(path=path)["y"][0].transpose(1, 2, 0) * STD + MEAN) * 255
    return np.abs(seen - np.asarray(image.convert("RGB"))).max()


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "RGB"), ("a.JPEG", "L"), ("a.png", "RGB"), ("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P")],
)
def test_images_decode_as_pillow_decodes_them(name, mode, echo, tmp_path):
    photo().convert(mode).save(tmp_path / name)
    assert grey_levels_apart(echo, tmp_path / name, Image.open(tmp_path / name)) < 0.01


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_turned_upright(orientation, echo, tmp_path):
    exif = Image.Exif()
    exif[0x112] = orientation
    (photo() if orientation < 5 else photo(HEIGHT, WIDTH)).save(tmp_path / "a.jpg", exif=exif)
    assert grey_levels_apart(echo, tmp_path / "a.jpg", ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))) < 0.01


def test_other_sizes_are_stretched(echo, tmp_path):
    photo(300, 100).save(tmp_path / "a.png")
    expected = photo(300, 100).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
    assert grey_levels_apart(echo, tmp_path / "a.png", expected) < 5


def test_a_classifier_gets_the_middle_of_the_image(compiled):
    photo(40, 16).save(compiled.folder / "wide.png")
    photo(40, 16).crop((12, 0, 28, 16)).save(compiled.folder / "middle.png")
    assert_same(compiled.run(path=compiled.folder / "wide.png"), compiled.run(path=compiled.folder / "middle.png"))
    assert compiled.compile("--fit", "stretch")["preprocessing"]["fit"] == "stretch"


ARRAY = np.arange(3 * HEIGHT * WIDTH, dtype=np.float32).reshape(1, 3, HEIGHT, WIDTH) % 251


@pytest.mark.parametrize(
    "array",
    [ARRAY[0], np.asfortranarray(ARRAY), *(ARRAY.astype(kind) for kind in ["f2", "f8", ">f4", "u1", "i8"])],
)
def test_arrays_are_taken_as_they_are(array, echo, tmp_path):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", x=array, other=np.zeros(1))
    for name in ["a.npy", "a.npz"]:
        assert_same(echo.run(path=tmp_path / name), {"y": ARRAY})


def test_a_wrong_input_names_what_is_wrong(echo, tmp_path):
    np.save(tmp_path / "nhwc.npy", ARRAY.transpose(0, 2, 3, 1))
    np.save(tmp_path / "text.npy", ["a"])
    np.savez(tmp_path / "keys.npz", a=ARRAY, b=ARRAY)
    (tmp_path / "notes.txt").write_text("hello")
    for name, cause in {
        "nhwc.npy": "input 'x' must have shape 1x3x24x32, but this has 1x24x32x3",
        "text.npy": "not plain real numbers",
        "keys.npz": "no array 'x'",
        "notes.txt": "not a JPEG or PNG",
        "absent.jpg": "no file or folder",
    }.items():
        assert cause in error_of("run", echo.package, tmp_path / name, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.npy", "a.npz"])
def test_damaged_inputs_never_crash(name, echo, tmp_path):
    path = tmp_path / name
    {".npy": np.save, ".npz": np.savez}.get(path.suffix, lambda path, _: photo().save(path))(path, ARRAY)
    whole = path.read_bytes()
    for size in [0, 9, 40, len(whole) * 4 // 5]:
        path.write_bytes(whole[:size])
        assert name in error_of("run", echo.package, path)
    random = np.random.default_rng(0)
    for at in random.integers(0, 200, 10):
        path.write_bytes(whole[:at] + bytes([random.integers(256)]) + whole[at + 1 :])
        hexane("run", echo.package, path, status=[0, 1])


def test_folders_are_read_in_order_without_their_strays(echo, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    for number, name in enumerate(["a.npy", "b.npy", "sub/c.npy"]):
        np.save(tmp_path / "in" / name, ARRAY + number)
    for stray in ["Thumbs.db", "._a.npy", "README.txt"]:
        (tmp_path / "in" / stray).write_text("stray")
    assert "passing over 2 files" in hexane("run", echo.package, tmp_path / "in", "-o", tmp_path / "out").stderr
    assert [np.load(tmp_path / f"out/Result_{n}/y.npy").min() for n in range(3)] == [0, 1, 2]


def test_calibration_needs_samples(cnn):
    for file in cnn.calib.iterdir():
        file.rename(file.with_suffix(".bak"))
    assert "has no samples" in error_of(*cnn.compile_arguments())
    assert "--calib" in error_of("compile", cnn.onnx, "--soc", "SA8295", "-o", cnn.package, status=2)
    np.save(cnn.calib / "a.npy", np.zeros((1, 3, 8, 8)))
    assert "must have shape 1x3x16x16" in error_of(*cnn.compile_arguments())
    assert not cnn.package.exists()


def test_stacked_calibration_samples_count_one_by_one(compiled):
    expected = compiled.package.read_bytes()
    compiled.calib = compiled.folder / "all.npy"
    np.save(compiled.calib, np.concatenate([sample["x"] for sample in compiled.samples]))
    compiled.compile()
    assert compiled.package.read_bytes() == expected


@pytest.mark.parametrize("style", ["{}\n", "{}\r\n", " {} \r\n\r\n"])
def test_labels_name_the_top_classes(style, cnn):
    labels = cnn.folder / "labels.txt"
    labels.write_bytes(("\ufeff" + "".join(style.format(f"café {n}") for n in range(10))).encode())
    cnn.compile("--labels", labels)
    top = hexane_json("run", cnn.package, cnn.input)["results"][0]["outputs"][0]["top"]
    best = np.argsort(-cnn.run()["logits"][0], kind="stable")[:5]
    assert [(entry["index"], entry["label"]) for entry in top] == [(n, f"café {n}") for n in best]
    assert f"class {best[0]}: café {best[0]}" in hexane("run", cnn.package, cnn.input).stdout

    labels.write_text("cat\ndog\n")
    assert "has 2 labels" in error_of(*cnn.compile_arguments(), "--labels", labels)


def test_output_names_stay_text(tmp_path):
    net = Net()
    x = net.input(4)
    project = Project(tmp_path, net, *(net.Relu(x, output=name) for name in ["../up", "a/b", "a_b", "\x1b[2J"]))
    project.compile()
    assert project.run().keys() == {"_.._up", "a_b_1", "a_b", "_[2J"}
    assert "\x1b" not in hexane("run", project.package, project.input).stdout


@pytest.mark.parametrize(
    "extra",
    [["--mean", "1,2"], ["--std", "0"], ["--mean", "red"], ["--engine", "gpu"], ["--quant", "3a3w"], ["--frob"]],
)
def test_bad_usage_exits_with_2(extra, cnn):
    assert "error: " in error_of(*cnn.compile_arguments(), *extra, status=2)


def test_executorch_spellings(cnn):
    for flag in ["-m", "--soc_model"]:
        package = hexane_json(
            "compile", flag, "SM8650", "--no_fallback", "--calib", cnn.calib, cnn.onnx, cwd=cnn.folder
        )
        assert package["targets"][0]["soc"] == "SM8650"


def test_an_input_far_from_the_calibration_gets_a_note(compiled):
    np.save(compiled.folder / "raw.npy", compiled.samples[0]["x"] * 255)
    assert "outside its calibrated range" in hexane("run", compiled.package, compiled.folder / "raw.npy").stderr
    assert "note" not in hexane("run", compiled.package, compiled.input).stderr


def test_a_method_without_samples_gets_a_note(tmp_path):
    net = small_cnn(batch="n")
    project = Project(tmp_path, net, samples=[{"x": net.normal(3, 3, 16, 16)}])
    shapes = ["--shape", "x=2x3x16x16", "--shape", "x=4x3x16x16"]
    notes = hexane(*project.compile_arguments(), *shapes).stderr
    assert notes.count("no calibration sample fits") == 1
    assert "4x3x16x16" in notes
