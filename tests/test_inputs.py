"""Images, arrays, folders and labels as users have them. The model here returns its input, to show what was read."""

import io
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageOps, PngImagePlugin

from harness import Net, Project, assert_same, error_of, hexane, hexane_json, sqnr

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


def encoded(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def grey_levels_apart(echo, path, image):
    seen = (echo.run(path=path)["y"][0].transpose(1, 2, 0) * STD + MEAN) * 255
    return np.abs(seen - np.asarray(image.convert("RGB"))).max()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[("a.jpg", "RGB"), ("a.JPEG", "L"), ("a.png", "RGB"), ("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P")],
        *[("a.webp", "RGB"), ("a.webp", "RGBA"), *(("a.bmp", mode) for mode in ["RGB", "RGBA", "L", "P", "1"])],
    ],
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


def test_a_classifier_gets_the_middle_of_the_image(cnn):
    cnn.compile("--mean", 0.4, "--std", 0.3)
    photo(40, 16).save(cnn.folder / "wide.png")
    photo(40, 16).crop((12, 0, 28, 16)).save(cnn.folder / "middle.png")
    assert_same(cnn.run(path=cnn.folder / "wide.png"), cnn.run(path=cnn.folder / "middle.png"))
    assert cnn.compile("--fit", "stretch")["preprocessing"]["fit"] == "stretch"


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
    np.save(tmp_path / "vast.npy", np.empty((0, 2**30, 2**30), np.uint8))
    np.savez(tmp_path / "keys.npz", a=ARRAY, b=ARRAY)
    (tmp_path / "notes.txt").write_text("hello")
    for name, cause in {
        "nhwc.npy": "input 'x' must have shape 1x3x24x32, but this has 1x24x32x3",
        "text.npy": "not plain real numbers",
        "vast.npy": "over the limit",
        "keys.npz": "no array 'x'",
        "notes.txt": "not a JPEG or PNG",
        "absent.jpg": "no file or folder",
    }.items():
        assert cause in error_of("run", echo.package, tmp_path / name, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.npy", "a.npz"])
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


def inputs_of(echo, folder):
    result = hexane("run", echo.package, folder, "--json")
    return [str(Path(one["input"]).relative_to(folder)) for one in json.loads(result.stdout)["results"]], result.stderr


def test_links_are_followed_and_nothing_is_read_twice(echo, tmp_path):
    for name in ["in/own/a.npy", "other/b.npy", "lone.npy", "beside.npy"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, ARRAY)
    links = {"in/linked": "../other", "in/c.npy": "../lone.npy", "in/self": "self"}
    repeats = {"in/again": "own", "in/a.npy": "own/a.npy", "in/up": "..", "other/back": "../in", "in/own/root": "."}
    for name, target in (links | repeats).items():
        (tmp_path / name).symlink_to(target)
    names, notes = inputs_of(echo, tmp_path / "in")
    assert names == ["c.npy", "linked/b.npy", "own/a.npy"]
    assert "5 paths that would be read twice" in notes and "such as self" in notes
    (tmp_path / "in/gone.npy").symlink_to("nowhere")
    assert "gone.npy" in error_of("run", echo.package, tmp_path / "in")


def test_images_of_other_formats_are_named(echo, tmp_path):
    formats = {"a.gif": "GIF", "b.tif": "TIFF", "c.avif": "AVIF", "d.HEIC": "HEIC"}
    for name in ["a.gif", "b.tif"]:
        photo().save(tmp_path / name)
    for name, brand in [("c.avif", b"avif"), ("d.HEIC", b"heic")]:
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftyp" + brand + bytes(12))
    for name, kind in formats.items():
        (tmp_path / "list.txt").write_text(name)
        for given in [[tmp_path / name], ["--input-list", tmp_path / "list.txt"]]:
            assert f"does not read {kind} images" in error_of("run", echo.package, *given)
    for name in ["e.bmp", "f.webp"]:
        photo().save(tmp_path / name)
    names, notes = inputs_of(echo, tmp_path)
    assert names == ["e.bmp", "f.webp"]
    assert all(f"1 {kind} image in {tmp_path}, such as {name}" in notes for name, kind in formats.items())


def test_webp_and_bmp_that_cannot_be_read_say_why(echo, tmp_path):
    bmp = encoded(photo(), "BMP")
    for data, cause in [
        (encoded(photo(), "WEBP", save_all=True, append_images=[photo().rotate(180)]), "animation"),
        (bmp[:30] + b"\1" + bmp[31:], "compressed"),
        (bmp[:18] + struct.pack("<ii", 2**15, -(2**31)) + bmp[26:], "from 1 to 268435456 pixels"),
        (bmp[:-1], "truncated"),
    ]:
        (tmp_path / "image").write_bytes(data)
        assert cause in error_of("run", echo.package, tmp_path / "image")


def test_a_bmp_may_run_from_the_top(echo, tmp_path):
    data = encoded(ImageOps.flip(photo()), "BMP")
    (tmp_path / "a.bmp").write_bytes(data[:22] + struct.pack("<i", -HEIGHT) + data[26:])
    assert grey_levels_apart(echo, tmp_path / "a.bmp", photo()) < 0.01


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
    [
        ["--mean", "1,2"],
        ["--mean", "124,116,104"],
        ["--std", "255"],
        ["--std", "0"],
        ["--mean", "red"],
        ["--engine", "gpu"],
        ["--quant", "3a3w"],
        ["--frob"],
    ],
)
def test_bad_usage_exits_with_2(extra, cnn):
    assert "error: " in error_of(*cnn.compile_arguments(), *extra, status=2)


def test_executorch_spellings(cnn):
    for flag in ["-m", "--soc_model"]:
        package = hexane_json(
            "compile", flag, "SM8650", "--no_fallback", "--quant=8a8w", "--calib", cnn.calib, cnn.onnx, cwd=cnn.folder
        )
        assert package["targets"][0]["soc"] == "SM8650"


def test_a_method_without_samples_is_calibrated_at_its_own_shape(tmp_path):
    """Its sums are far beyond those of the method that has samples."""
    net = Net()
    net.ReduceSum(net.input(1, "length", 4), [1], output="y")
    project = Project(tmp_path, net, samples=[{"x": 3 + net.normal(1, 8, 4)} for _ in range(8)])
    shapes = ["--shape", "x=1x8x4", "--shape", "x=1x100x4"]
    assert "no calibration sample fits x: float32 1x100x4" in hexane(*project.compile_arguments(), *shapes).stderr
    np.save(tmp_path / "long.npy", x := 3 + net.normal(1, 100, 4))
    assert sqnr(project.run(path=tmp_path / "long.npy")["y"], x.sum(1, keepdims=True)) > 30


@pytest.mark.parametrize("scale", [1, 3])
def test_sixteen_bit_images_keep_every_level(scale, echo, tmp_path):
    """A sensor's 12 bits, which would leave 16 levels in 8."""
    levels = np.asarray(photo(HEIGHT * scale, WIDTH * scale).convert("L"), np.uint16) * 16
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(levels).save(tmp_path / "a.png", exif=exif)
    expected = Image.fromarray(np.float32(np.rot90(levels, -1))).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
    seen = (echo.run(path=tmp_path / "a.png")["y"][0].transpose(1, 2, 0) * STD + MEAN) * 65535
    assert np.abs(seen - np.asarray(expected)[..., None])[1:-1, 1:-1].max() < 1


def test_inks_become_light(echo, tmp_path):
    Image.merge("CMYK", [*photo().split(), photo().convert("L")]).save(tmp_path / "a.jpg")
    assert grey_levels_apart(echo, tmp_path / "a.jpg", Image.open(tmp_path / "a.jpg")) < 1.01


def test_a_png_is_turned_upright_and_its_gamma_and_transparency_ignored(echo, tmp_path):
    exif, chunks = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x112] = 6
    chunks.add(b"gAMA", (100000).to_bytes(4, "big"))
    stored = photo(HEIGHT, WIDTH).convert("P")
    stored.save(tmp_path / "a.png", exif=exif, pnginfo=chunks, transparency=stored.getpixel((0, 0)))
    assert grey_levels_apart(echo, tmp_path / "a.png", stored.transpose(Image.Transpose.ROTATE_270)) < 0.01


def test_stray_bytes_in_a_jpeg_do_no_harm(echo, tmp_path):
    photo().save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes().replace(b"\xff\xda", b"\0\0\0\xff\xda", 1))
    assert grey_levels_apart(echo, tmp_path / "b.jpg", Image.open(tmp_path / "a.jpg")) < 0.01


SCAN, END = b"\xff\xda", b"\xff\xd9"


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_is_read_unless_it_has_lost_pixels(progressive, echo, tmp_path):
    whole, path = encoded(photo(), progressive=progressive), tmp_path / "a.jpg"
    harmless = [whole[:-2], whole.replace(b"JFIF\0\1", b"JFIF\0\3"), whole + b"a trailer"]
    if not progressive:  # Some phones leave a scan's range of coefficients at zero.
        harmless.append(whole.replace(b"\x11\0\x3f\0", b"\x11\0\0\0"))
    for data in harmless:
        path.write_bytes(data)
        assert data != whole and grey_levels_apart(echo, path, Image.open(io.BytesIO(whole))) < 0.01

    after_a_warning = whole.replace(SCAN, b"\0\0" + SCAN, 1)[:-20]
    for data in [whole[:-20], after_a_warning, whole[: whole.rindex(SCAN)]]:
        path.write_bytes(data)
        assert "truncated" in error_of("run", echo.package, path)
    fine = encoded(photo(), progressive=progressive, quality=100)
    path.write_bytes(fine[: len(fine) // 2] + bytes(len(fine) * 4))  # a download that was cut off
    assert "truncated" in error_of("run", echo.package, path)
    path.write_bytes(whole[:-20] + END)
    assert "premature end" in error_of("run", echo.package, path)


def test_exif_is_found_wherever_it_stands(echo, tmp_path):
    def segment(marker, data):
        return marker + struct.pack(">H", len(data) + 2) + data

    exif, stored = Image.Exif(), photo(HEIGHT, WIDTH)
    exif[0x112] = 6
    jpeg, app1 = encoded(stored), segment(b"\xff\xe1", exif.tobytes())
    others = segment(b"\xff\xfe", b"a comment") + segment(b"\xff\xe1", b"http://ns.adobe.com/xap/1.0/\0<x/>")
    png = encoded(stored, "PNG", exif=exif)
    digits, as_text = exif.tobytes().hex(), PngImagePlugin.PngInfo()
    as_text.add_text("Raw profile type exif", f"\nexif\n{len(digits) // 2:8}\n{digits[:40]}\n{digits[40:]}\n", zip=True)
    start, end = png.index(b"eXIf") - 4, png.index(b"IDAT") - 4
    for data in [
        jpeg[:2] + others + segment(b"\xff\xe2", bytes(65000)) * 2 + app1 + others + jpeg[2:],
        jpeg.replace(SCAN, app1 + SCAN),
        jpeg[:-2] + app1 + END,
        png[:start] + png[end:-12] + png[start:end] + png[-12:],
        png[:-12],
        encoded(stored, "PNG", pnginfo=as_text),
        encoded(stored, "WEBP", exif=exif, lossless=True),
    ]:
        (tmp_path / "image").write_bytes(data)
        pixels = Image.open(io.BytesIO(jpeg)) if data.startswith(jpeg[:2]) else stored
        assert grey_levels_apart(echo, tmp_path / "image", pixels.transpose(Image.Transpose.ROTATE_270)) < 0.01


@pytest.mark.parametrize("size", [(1, 1), (5000, 2), (3, 900)])
def test_images_may_have_any_size(size, echo, tmp_path):
    Image.new("RGB", size, (10, 200, 90)).save(tmp_path / "a.png")
    assert grey_levels_apart(echo, tmp_path / "a.png", Image.new("RGB", (WIDTH, HEIGHT), (10, 200, 90))) < 0.01


def test_an_image_gets_the_method_nearest_its_size_and_proportions(tmp_path):
    net = Net()
    net.Relu(net.input(1, 3, "height", "width"))
    project = Project(tmp_path, net, samples=[])
    project.compile("--engine", "cpu", *(f"--shape=x=1x3x{size}" for size in ["16x16", "64x64", "32x64", "64x32"]))
    for (width, height), size in {
        (20, 18): "16x16",
        (500, 480): "64x64",
        (900, 500): "32x64",
        (9, 20): "64x32",
    }.items():
        photo(width, height).save(tmp_path / "a.png")
        assert hexane_json("run", project.package, tmp_path / "a.png")["results"][0]["method"] == f"forward_1x3x{size}"
    np.zeros(3 * 32 * 64, np.float32).tofile(tmp_path / "a.raw")
    assert "choose one with --method" in error_of("run", project.package, tmp_path / "a.raw", status=2)


PAIR = {"a": np.float32([[1.5, -2, 3]]), "b": np.int64([[7, 0, 300]])}


@pytest.fixture
def pair(tmp_path):
    """Returns its two inputs. Its folder has files for them."""
    net = Net()
    outputs = [net.Identity(net.input(1, 3, name=n, dtype=a.dtype), output=n.upper()) for n, a in PAIR.items()]
    project = Project(tmp_path, net, *outputs, samples=[PAIR])
    project.compile("--engine", "cpu")
    for name, array in {"a.raw": PAIR["a"], "b": PAIR["b"], "calib/b float.raw": np.float32(PAIR["b"])}.items():
        array.tofile(tmp_path / name)
    np.save(tmp_path / "a.npy", PAIR["a"])
    return project


def test_input_lists_as_both_peers_take_them(pair):
    lines = [
        "a.raw b",
        "b:=b \t a:=a.raw ",
        f"{pair.folder}/a.npy ./b",
        'a.raw "calib\\b float.raw"',
        'a:=a.raw b:="b float.raw"',  # in the current folder
        "calib/0.npz",
    ]
    (pair.folder / "list.txt").write_bytes(("\ufeff#A B\r\n%A\r\n" + "\r\n\r\n".join(lines)).encode())
    results = hexane_json("run", pair.package, "--input_list", "../list.txt", "-o", "out", cwd=pair.calib)["results"]
    assert len(results) == len(lines)
    for folder in (pair.calib / "out").iterdir():
        assert_same({name: np.load(folder / f"{name.upper()}.npy") for name in PAIR}, PAIR)


def test_a_wrong_input_list_names_what_is_wrong(pair):
    (pair.calib / "b").write_bytes(bytes(24))
    for text, cause in {
        "# a header\n": "lists no inputs",
        "a.raw a.raw\n\na.raw absent.raw": "line 3: there is no file absent.raw",
        "a.raw b": "both beside the list and in the current folder",
        "a.raw": "only one of the inputs",
        "a.raw a.raw a.raw": "that is 3 files, but the model has 2 inputs",
        "a:=a.raw a:=a.raw": "names the input 'a' twice",
        "a:=a.raw c:=a.raw": "no array 'b'",
        "a.raw list.txt": "must have 24 bytes, or 12 as float32, but this has 14",
        "a.raw a.raw": "read as float32, as its size suggests: the value 1.5 does not fit int64",
    }.items():
        (pair.folder / "list.txt").write_text(text)
        assert cause in error_of("run", pair.package, "--input-list", pair.folder / "list.txt", cwd=pair.calib)
    assert "no input was given" in error_of("run", pair.package, status=2)


def test_a_raw_file_that_could_be_either_type_is_refused(tmp_path):
    net = Net()
    net.Identity(net.input(3, dtype=np.int32), output="y")
    project = Project(tmp_path, net, samples=[])
    project.compile("--engine", "cpu")
    np.int32([101, 0, -7]).tofile(tmp_path / "a.raw")
    assert project.run(path=tmp_path / "a.raw")["y"].tolist() == [101, 0, -7]
    np.float32([101, 0, -7]).tofile(tmp_path / "a.raw")
    assert "could be float32, such as 101, or int32" in error_of("run", project.package, tmp_path / "a.raw")


def test_an_input_list_calibrates(compiled):
    expected = compiled.package.read_bytes()
    for number, sample in enumerate(compiled.samples):
        sample["x"].tofile(compiled.folder / f"my {number}.raw")
    compiled.calib = compiled.folder / "list.txt"
    compiled.calib.write_text("".join(f"x:=my {number}.raw\n" for number in range(len(compiled.samples))))
    compiled.compile()
    assert compiled.package.read_bytes() == expected


def colour_scores(net, stride=1):
    """Class 0 is dark, 1 red, 2 green and 3 blue."""
    weights = np.float32(np.vstack([np.zeros(3), np.eye(3)])).reshape(4, 3, 1, 1)
    return net.Conv(net.input(1, 3, 32, 32), weights, np.float32([0.5, 0, 0, 0]), strides=[stride] * 2)


def red_logit(net):
    return net.Conv(net.input(1, 3, 32, 32), np.float32([8, 0, 0]).reshape(1, 3, 1, 1), np.float32([-4]))


def run_on_patch(folder, build, *flags):
    """The photograph is 240x120 once upright, and dark but for a red patch at the top, left of the middle."""
    net = Net()
    project = Project(folder, net, build(net), samples=[])
    project.compile("--engine", "cpu", *flags)
    pixels = np.full((120, 240, 3), 30, np.uint8)
    pixels[:60, 60:120, 0] = 220
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(np.rot90(pixels)).save(folder / "a.png", exif=exif)
    result = hexane_json("run", project.package, folder / "a.png", "-o", folder / "out")
    return pixels, result["results"][0]["outputs"][0]


@pytest.mark.parametrize(
    ("build", "fit"),
    [
        (colour_scores, "crop"),
        (colour_scores, "stretch"),
        (lambda net: net.Transpose(colour_scores(net, stride=2), perm=[0, 2, 3, 1]), "stretch"),
        (lambda net: net.ArgMax(colour_scores(net), axis=1, keepdims=0), "stretch"),
        (red_logit, "stretch"),
        (lambda net: net.Sigmoid(red_logit(net)), "crop"),
    ],
)
def test_a_mask_is_painted_where_its_class_is(build, fit, tmp_path):
    pixels, output = run_on_patch(tmp_path, build, "--fit", fit)
    share = 0.25 if fit == "crop" else 0.125
    assert [(found["index"], found["share"]) for found in output["classes"]] == [(0, 1 - share), (1, share)]

    expected = pixels.astype(int)
    expected[:60, 60:120] = (expected[:60, 60:120] + ImageColor.getrgb(output["classes"][1]["colour"])) // 2
    if fit == "crop":
        expected[:, np.r_[:60, 180:240]] //= 3
    assert np.mean(np.any(np.asarray(Image.open(output["mask"])) != expected, axis=2)) < 0.015


def test_labels_name_a_masks_classes(tmp_path):
    (tmp_path / "labels.txt").write_text("night\nrose\nleaf\nsky\n")
    run_on_patch(tmp_path, lambda net: net.ArgMax(colour_scores(net), axis=1), "--labels", tmp_path / "labels.txt")
    assert "12.5%  class 1: rose" in hexane("run", tmp_path / "model.hxn", tmp_path / "a.png").stdout


@pytest.mark.parametrize(
    "build",
    [
        lambda net: net.Resize(net.input(1, 3, 32, 32), "", np.float32([1, 1, 2, 2])),
        lambda net: net.Sqrt(net.input(1, 3, 32, 32)),
        lambda net: net.Softplus(red_logit(net)),
        lambda net: net.Sigmoid(red_logit(net), output="disparity"),
        lambda net: net.Conv(net.input(1, 3, 32, 32), net.weights(256, 3, 4, 4), strides=[4, 4]),
    ],
    ids=["larger", "brighter", "depth", "disparity", "features"],
)
def test_other_maps_are_not_masks(build, tmp_path):
    assert not run_on_patch(tmp_path, build)[1].keys() & {"classes", "mask"}
    forced = hexane_json("run", tmp_path / "model.hxn", tmp_path / "a.png", "-o", tmp_path / "out", "--mask", "on")
    assert "mask" in forced["results"][0]["outputs"][0]


def test_text_in_a_windows_code_page_is_refused_by_its_line(cnn):
    (cnn.folder / "labels.txt").write_bytes("tea\r\ncafé\r\n".encode("cp1252"))
    message = error_of(*cnn.compile_arguments(), "--labels", cnn.folder / "labels.txt")
    assert "line 2 of" in message and "not UTF-8" in message
