"""Frames become a model's input on the DSP. Pillow's resizing and the standards' colour matrices are the reference."""

import subprocess

import numpy as np
import pytest
from PIL import Image

import hexane
from harness import BUILD, Net, Project, assert_same, error_of, hexane_json, small_cnn, sqnr
from harness import hexane as command

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
NORMALISED = ["--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]
# From Y, Cb and Cr, less 16 (or 0), 128 and 128, as ITU-R BT.601 and BT.709 and the JFIF standard print them.
MATRICES = {
    "bt601": (16, [[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]]),
    "bt709": (16, [[1.164, 0, 1.793], [1.164, -0.213, -0.533], [1.164, 2.112, 0]]),
    "jfif": (0, [[1, 0, 1.402], [1, -0.34414, -0.71414], [1, 1.772, 0]]),
}


def texture(height, width, channels, seed=0):
    """Smooth enough to be a picture, and rough enough that a shift of half a pixel shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (channels, height // 4 + 2, width // 4 + 2), np.uint8)
    return np.stack([np.asarray(Image.fromarray(c).resize((width, height), Image.BICUBIC)) for c in coarse], -1)


def passing_on(folder, shape, *flags, dtype=np.float32):
    """A model that gives twice its input, calibrated on black and white."""
    net = Net()
    x = net.input(*shape, dtype=dtype)
    net.Mul(net.Cast(x, to=1) if dtype == np.uint8 else x, np.float32(2), output="y")
    project = Project(folder, net, samples=[])
    Image.fromarray(np.kron(np.uint8([[0, 255]]), np.ones((64, 32), np.uint8))).save(project.calib / "halves.png")
    project.info = project.compile("--quant", "16a8w", *flags)
    return project


def resized(plane, box, size):
    left, top, right, bottom = box
    whole = Image.fromarray(plane[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))].astype(np.float32))
    return np.asarray(whole.resize(size, Image.BILINEAR, (left % 1, top % 1, right - int(left), bottom - int(top))))


def levels_of(frame, kind, space, camera, height, width):
    """The model's image, from 0 to 255."""
    source, target = camera["source"], camera["target"]
    box = np.array([source["left"], source["top"], source["left"] + source["width"], source["top"] + source["height"]])
    size = target["width"], target["height"]
    if kind.startswith("nv"):
        luma, chroma = np.split(frame, [camera["height"]])
        order = (0, 1) if kind == "nv12" else (1, 0)
        planes = [resized(luma, box, size), *(resized(chroma[:, i::2], box / 2, size) for i in order)]
        black, matrix = MATRICES[space]
        part = np.clip((np.stack(planes, -1) - [black, 128, 128]) @ np.transpose(matrix), 0, 255)
    else:
        part = np.stack([resized(frame[..., c], box, size) for c in ((2, 1, 0) if kind == "bgr" else (0, 1, 2))], -1)
    image = np.full((height, width, 3), 114.0)
    image[target["top"] :, target["left"] :][: size[1], : size[0]] = part
    return image


def any_frame(kind, width, height, seed=0):
    if not kind.startswith("nv"):
        return texture(height, width, len(kind), seed)
    return np.vstack(
        [texture(height, width, 1, seed)[..., 0], texture(height // 2, width // 2, 2, seed + 1).reshape(-1, width)]
    )


@pytest.mark.parametrize(
    ("camera", "fit", "source", "target"),
    [
        ("nv12:320x180", "stretch", (0, 0, 320, 180), (0, 0, 56, 40)),
        ("nv12:320x180:bt709", "letterbox", (0, 0, 320, 180), (0, 4, 56, 32)),
        ("NV21:130x202:jfif", "crop", (0, 55, 130, 92), (0, 0, 56, 40)),
        ("nv21:306x100", "crop", (83, 0, 140, 100), (0, 0, 56, 40)),
        ("nv12:20x30", "letterbox", (0, 0, 20, 30), (14, 0, 27, 40)),
        ("rgb:56x40", "stretch", (0, 0, 56, 40), (0, 0, 56, 40)),
        ("bgr:201x77", "crop", (47, 0, 107, 77), (0, 0, 56, 40)),
        ("x=rgba:1001x33", "letterbox", (0, 0, 1001, 33), (0, 19, 56, 2)),
    ],
)
def test_a_frame_is_fitted_converted_and_normalised(camera, fit, source, target, tmp_path):
    project = passing_on(tmp_path, (1, 3, 40, 56), "--camera", camera, "--fit", fit, *NORMALISED)
    [port] = project.info["methods"][0]["inputs"]
    seen = port["camera"]
    assert (tuple(seen["source"].values()), tuple(seen["target"].values())) == (source, target)
    frame = any_frame(seen["format"], seen["width"], seen["height"])
    assert (port["name"], port["type"], tuple(port["shape"])) == ("x.frame", "uint8", frame.shape)
    result = hexane.load(project.package, "sim").run(frame)
    np.testing.assert_array_equal(result, hexane.load(project.package, "host").run(frame))

    levels = (result[0].transpose(1, 2, 0) / 2 * STD + MEAN) * 255
    errors = levels - levels_of(frame, seen["format"], seen.get("colour_space"), seen, 40, 56)
    # Each pass rounds to a level, and the colour matrix magnifies that of chroma.
    assert np.abs(errors).max() < (3.5 if "colour_space" in seen else 1.6)
    assert np.abs(errors.mean()) < 0.15


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 24, 40, 3), np.float32), ((1, 24, 40, 3), np.uint8), ((1, 1, 24, 40), np.float32)]
)
def test_a_model_may_take_channels_last_or_bytes_or_grey(shape, dtype, tmp_path):
    project = passing_on(tmp_path, shape, "--camera", "bgr:100x60", dtype=dtype)
    frame = any_frame("bgr", 100, 60)
    expected = levels_of(frame, "bgr", None, project.info["methods"][0]["inputs"][0]["camera"], 24, 40)
    expected = expected if shape[-1] == 3 else expected @ [0.299, 0.587, 0.114]
    levels = hexane.load(project.package, "sim").run(frame).squeeze() / 2 * (1 if dtype == np.uint8 else 255)
    assert np.abs(levels - expected).max() < 1.6


def test_padded_rows_and_separate_planes_change_nothing(tmp_path):
    project = passing_on(tmp_path, (1, 3, 24, 40), "--camera", "nv12:150x90")
    frame = any_frame("nv12", 150, 90)
    for device in ("sim", "host"):
        model = hexane.load(project.package, device)
        expected = model.run(frame)
        for memory in (model.allocate_buffer(3 + 160 * 171).array, np.zeros(3 + 160 * 171, np.uint8)):
            rows = memory[3:].reshape(160, 171)[:, 21:]  # the last row ends where the memory does
            rows[-135:] = frame
            np.testing.assert_array_equal(model.run(rows[-135:]), expected)
            rows[:90] = frame[:90]
            np.testing.assert_array_equal(model.run(hexane.Planes(rows[:90], rows[-45:])), expected)
            np.testing.assert_array_equal(model.run_checked(hexane.Planes(rows[:90], rows[-45:]))[0], expected)
        np.testing.assert_array_equal(model.run(hexane.Planes(frame[:90].copy(), frame[90:].copy())), expected)
        np.testing.assert_array_equal(model.run(np.asfortranarray(frame)), expected)


@pytest.mark.parametrize("fit", ["crop", "stretch", "letterbox"])
def test_run_makes_a_frame_of_a_photograph(fit, tmp_path):
    Image.fromarray(texture(9, 16, 3)).resize((480, 270), Image.BICUBIC).save(photograph := tmp_path / "p.png")
    results = []
    for flags in ([], ["--camera", "nv21:320x180:bt709"]):
        (folder := tmp_path / str(len(flags))).mkdir()
        results.append(passing_on(folder, (1, 3, 48, 48), "--fit", fit, *flags).run(path=photograph)["y"] / 2 * 255)
    assert np.abs(results[0] - results[1]).max() < 6
    assert np.allclose(results[0][..., :10, :], 114, atol=0.1) == (fit == "letterbox")


def test_raw_frames_calibrate_and_run(tmp_path):
    project = Project(tmp_path, small_cnn(), samples=[])
    frames = [any_frame("nv12", 64, 48, seed) for seed in range(0, 24, 2)]
    for number, frame in enumerate(frames):
        frame.tofile(project.calib / f"{number}.nv12")
    info = project.compile("--camera", "nv12:64x48", "--quant", "auto")
    assert info["targets"][0]["measured_sqnr"] > 35
    assert (
        "x.frame: uint8 72x64, nv12 frames of 64x48, for the model's 1x3x16x16"
        in command("inspect", project.package).stdout
    )
    result = project.run("--tap", "x", path=project.calib / "0.nv12")
    image = levels_of(frames[0], "nv12", "bt601", info["methods"][0]["inputs"][0]["camera"], 16, 16)
    assert sqnr(result.pop("x")[0].transpose(1, 2, 0), image / 255) > 38
    assert_same(result, {"logits": hexane.load(project.package, "host").run(frames[0])})
    assert hexane_json("bench", project.package)["ops"][0]["type"] == "CameraFrame"
    assert "without --camera" in error_of("compare", project.onnx, project.package, project.calib / "0.nv12", status=2)
    np.stack(frames[:3]).tofile(tmp_path / "clip.yuv")
    assert "holds 3 frames of 64x48" in error_of("run", project.package, tmp_path / "clip.yuv")
    frames[0][1:].tofile(tmp_path / "short.yuv")
    assert "must have 4608 bytes" in error_of("run", project.package, tmp_path / "short.yuv")


def test_two_cameras_and_an_input_that_the_cpu_reads(tmp_path):
    net = Net()
    left, right = net.input(1, 3, 16, 16, name="left"), net.input(1, 3, 16, 16, name="right")
    net.Sub(left, net.LRN(right, size=3, alpha=1e-9), output="y")
    project = Project(
        tmp_path,
        net,
        samples=[{name: texture(16, 16, 3, seed).T[None] / np.float32(255) for seed, name in enumerate(net.shapes)}],
    )
    assert "needs the input's name" in error_of(*project.compile_arguments(), "--camera", "rgb:16x16", status=2)
    project.compile("--quant", "16a8w", "--camera", "left=rgb:16x16", "--camera", "right=bgr:16x16")
    frames = {"left.frame": texture(16, 16, 3, 0), "right.frame": texture(16, 16, 3, 1)}
    expected = (frames["left.frame"] / 255 - frames["right.frame"][..., ::-1] / 255).transpose(2, 0, 1)
    np.testing.assert_allclose(hexane.load(project.package, "sim").run(frames)[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--camera nv12", "as in nv12:1920x1080"),
        ("--camera yuyv:64x48", "nv12, nv21, rgb, bgr or rgba"),
        ("--camera nv12:63x48", "even width and height"),
        ("--camera rgb:0x48", "from 1 to 8192"),
        ("--camera rgb:64x48:bt709", "only nv12 and nv21"),
        ("--camera image=rgb:64x48", "names 'image'"),
        ("--camera rgb:64x48 --camera x=bgr:64x48", "twice"),
        ("--camera rgb:64x48", "with no --mean an image becomes 0 to 1"),
        ("--camera rgb:64x48 --engine cpu", "takes no frames"),
    ],
)
def test_a_bad_camera_is_refused(flags, reason, cnn):
    assert reason in error_of(*cnn.compile_arguments(), *flags.split(), status=2)


def test_a_1080p_frame_reaches_640x640_in_under_one_and_a_half_million_packets(tmp_path):
    net = Net()
    net.Conv(net.input(1, 3, 640, 640), net.weights(4, 3, 1, 1), strides=[32, 32])
    project = Project(tmp_path, net, samples=[net.sample()])
    project.compile("--quant", "16a8w", "--camera", "nv12:1920x1080", *NORMALISED)
    assert hexane_json("bench", project.package)["ops"][0]["packets"] < 1_500_000


def test_the_c_example_finds_the_bright_spot_in_each_frame(tmp_path):
    """Its one class scores the brightness of each cell."""
    net, cells = Net(), []
    x = net.ReduceMean(net.input(1, 3, 64, 64), [1])
    for stride in (8, 16, 32):
        centres = np.mgrid[stride / 2 : 64 : stride, stride / 2 : 64 : stride].reshape(2, -1)[::-1]
        boxes = np.float32([*centres, *np.full_like(centres, stride)])[None]
        scores = net.Reshape(net.AveragePool(x, kernel_shape=[stride] * 2, strides=[stride] * 2), [1, 1, -1])
        cells.append((boxes, scores))
    net.Concat(np.concatenate([b for b, _ in cells], 2), net.Concat(*(s for _, s in cells), axis=2), axis=1)
    project = Project(tmp_path, net, samples=[{"x": np.full((1, 3, 64, 64), level, np.float32)} for level in (0, 1)])
    project.compile("--camera", "nv12:256x128", "--fit", "letterbox")
    frames = np.zeros((3, 192, 256), np.uint8)
    frames[:, 128:] = 128
    for frame, (x, y) in zip(frames, [(0, 0), (96, 64), (224, 32)], strict=True):
        frame[y : y + 32, x : x + 32] = 255
    frames.tofile(tmp_path / "frames")

    lines = subprocess.check_output([BUILD / "tests/detect", project.package, tmp_path / "frames"], text=True)
    assert [line.split(", at ")[1] for line in lines.splitlines()] == ["16,16, 32x32", "112,80, 32x32", "240,48, 32x32"]
