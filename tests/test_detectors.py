"""Outputs whose length depends on the data, and the boxes and pictures that `run -o` makes."""

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

import hexane
from harness import Net, Project, assert_same, error_of, hexane_json, reference
from harness import hexane as command


def suppressing(net):
    """As torchvision does it: a threshold, the best few, suppression, and then three lists."""
    boxes, scores = net.input(40, 4, name="corners"), net.Sigmoid(net.input(40, name="logits"))
    above = net.Reshape(net.NonZero(net.Greater(scores, np.float32(0.5))), [-1])
    count = net.ReduceMin(net.Concat(net.Shape(above), [30], axis=0))
    net.TopK(net.Gather(scores, above), count)
    best = net.nodes[-1].output[0]
    net.nodes[-1].output.append("order")
    picked = net.Gather(above, "order")
    boxes = net.Gather(boxes, picked)
    kept = net.NonMaxSuppression(
        net.Reshape(boxes, [1, -1, 4]), net.Unsqueeze(best, [0, 1]), [2**62], np.float32([0.5])
    )
    kept = net.Slice(net.Gather(kept, np.int64(2), axis=1), [0], [25])
    return [
        net.Gather(values, kept, output=name)
        for name, values in (("boxes", boxes), ("scores", best), ("labels", picked))
    ]


def test_each_output_has_the_largest_case_as_its_bound_and_comes_cut_to_its_length(tmp_path):
    net = Net()
    project = Project(tmp_path, net, *suppressing(net), samples=[net.sample() for _ in range(8)])
    info = project.compile("--quant", "16a16w")
    assert [(port["name"], port["shape"], port.get("length")) for port in info["methods"][0]["outputs"]] == [
        *(
            (name, [25, 4][: 1 + (name == "boxes")], {"output": f"{name}.length", "axis": 0})
            for name in ("boxes", "scores", "labels")
        ),
        *((f"{name}.length", [], None) for name in ("boxes", "scores", "labels")),
    ]
    assert len(info["targets"][0]["cpu_nodes"]) == 1
    model, lengths = hexane.load(project.package, "sim"), set()
    for shift in (-9, -1.5, 0, 1):
        sample = {**net.sample(), "logits": net.random.permutation(np.linspace(-2, 2, 40, dtype=np.float32)) + shift}
        actual, expected = model.run(sample), reference(project.model, sample)
        lengths.add(len(actual["labels"]))
        assert actual.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-3, strict=True)
    assert len(lengths) == 4 and 0 in lengths
    assert_same(project.run(), model.run(project.samples[0]))
    assert hexane_json("compare", project.onnx, project.package, project.input)["blame"] is None


@pytest.mark.parametrize("opset", [9, 19])
def test_a_bound_can_be_given_and_is_never_passed_silently(opset, tmp_path):
    net = Net(opset)
    net.NonZero(net.Greater(net.input(4, 8), np.float32(2)), output="y")
    project = Project(tmp_path, net)
    assert project.compile()["methods"][0]["outputs"][0]["shape"] == [2, 32]
    project.compile("--max-length", "y=8")
    model = hexane.load(project.package, "host")
    np.testing.assert_array_equal(model.run(3 * np.eye(4, 8)), [range(4), range(4)])
    with pytest.raises(hexane.Error, match="'y' came out as 2x32, but the model declares 2x8"):
        model.run(np.full((4, 8), 3))
    assert "names 'x'" in error_of(*project.compile_arguments(), "--max-length", "x=8", status=2)
    np.savez(project.calib / "crowded.npz", x=np.full((8, 4, 8), 3, np.float32))
    assert "raise --max-length" in error_of(*project.compile_arguments(), "--max-length", "y=8", "--quant", "auto")
    assert "as in boxes=100" in error_of(*project.compile_arguments(), "--max-length", "8", status=2)


def giving(folder, *outputs, flags=(), size=(64, 64)):
    """A model of an image, that gives these arrays whatever it sees."""
    net = Net()
    nothing = net.Mul(net.ReduceMean(net.input(1, 3, *size), keepdims=0), np.float32(0))
    names = []
    for array in outputs:
        total = net.Add(nothing, np.float32(array))
        names.append(net.Cast(total, to=TensorProto.INT64) if array.dtype == np.int64 else total)
    project = Project(folder, net, *names, samples=[])
    project.compile("--engine", "cpu", *flags)
    return project


def drawn(project, *flags, size=(200, 100)):
    Image.new("RGB", size, (90, 90, 90)).save(photograph := project.folder / "p.png")
    [result] = hexane_json("run", project.package, photograph, "-o", project.folder / "out", *flags)["results"]
    return result["outputs"][0]


def yolo(rows, anchors, objectness=False):
    table = np.zeros((anchors, 7 + objectness))
    for anchor, (box, kind, score) in enumerate(rows):
        table[anchor, :4], table[anchor, 4], table[anchor, 4 + objectness + kind] = (
            box,
            0.9 * objectness,
            score / (0.9 if objectness else 1),
        )
    return table[None]


def detr(no_object):
    logits, boxes = np.full((1, 10, 4), -9.0), np.full((1, 10, 4), 0.5)
    logits[..., 3] = 0 if no_object else -9
    logits[0, 0, 2], logits[0, 1, 0], logits[0, 2, 1] = np.log(0.8 / 0.2), np.log(0.6 / 0.4), -2
    boxes[0, :2] = np.array([row[0] for row in ROWS[:2]]) / 64
    return logits, boxes


# Centres and sizes. The third repeats the first, and the last is too faint.
ROWS = [((16, 32, 16, 16), 2, 0.8), ((48, 24, 8, 8), 0, 0.6), ((17, 32, 16, 16), 2, 0.7), ((30, 30, 4, 4), 1, 0.1)]
CORNERS = np.array([[8, 24, 24, 40], [44, 20, 52, 28], [0, 0, 9, 9.0]])
DETECTORS = {
    "YOLOv8": [yolo(ROWS, 84).transpose(0, 2, 1)],
    "YOLOv5": [yolo(ROWS, 252, objectness=True)],
    "YOLOv10": [np.column_stack([CORNERS, [0.8, 0.6, 0.1], [2, 0, 1]])[None]],
    "DETR": detr(no_object=True),
    "mmdeploy": [np.column_stack([CORNERS, [0.8, 0.6, 0.1]])[None], np.array([[2, 0, 1]])],
    "torchvision": [CORNERS, np.array([0.8, 0.6, 0.1]), np.array([2, 0, 1])],
}


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detectors_boxes_are_listed_and_drawn_in_the_photographs_pixels(name, tmp_path):
    (tmp_path / "labels").write_text("cat\ndog\nbird\n")
    project = giving(tmp_path, *DETECTORS[name], flags=["--fit", "letterbox", "--labels", tmp_path / "labels"])
    summary = drawn(project)
    assert [(found["index"], found["label"]) for found in summary["detections"]] == [(2, "bird"), (0, "cat")]
    np.testing.assert_allclose([found["score"] for found in summary["detections"]], [0.8, 0.6], atol=0.01)
    np.testing.assert_allclose(
        [found["box"] for found in summary["detections"]], (CORNERS[:2] - [0, 16, 0, 16]) * 200 / 64
    )
    is_painted = (np.asarray(Image.open(summary["picture"])) != 90).any(-1)
    assert is_painted[25:75, 25].all() and is_painted[74, 25:75].all() and not is_painted[30:70, 30:70].any()
    assert len(drawn(project, "--min-score", 0.7)["detections"]) == 1
    assert "class 2: bird, from 25,25 to 75,75" in command("run", project.package, tmp_path / "p.png").stdout


def test_boxes_and_scores_that_are_joined_before_a_suppression_stay_on_the_npu(tmp_path):
    """Its output is rows of corners, a score and a class."""
    net = Net()
    cells = net.Reshape(net.AveragePool(net.input(1, 3, 64, 64), kernel_shape=[8, 8], strides=[8, 8]), [1, 3, 64])
    corners = net.Add(net.MatMul(20 * net.weights(4, 3), cells), np.float32([0, 0, 3000, 3000])[:, None])
    rows = net.Transpose(net.Concat(corners, net.Sigmoid(net.Slice(cells, [0], [1], [1])), axis=1), perm=[0, 2, 1])
    boxes, scores = net.Slice(rows, [0], [4], [2]), net.Slice(rows, [4], [5], [2])
    kept = net.NonMaxSuppression(boxes, net.Transpose(scores, perm=[0, 2, 1]), [5], np.float32([0.5]))
    picked = (net.Gather(net.Squeeze(part, [0]), net.Gather(kept, np.int64(2), axis=1)) for part in (boxes, scores))
    net.Concat(*picked, net.Cast(net.Slice(kept, [1], [2], [1]), to=1), axis=1, output="rows")
    project = Project(tmp_path, net, samples=[{"x": net.random.random((1, 3, 64, 64), np.float32)} for _ in range(16)])
    [target] = project.compile("--quant", "auto")["targets"]
    assert target["cpu_nodes"] == ["rows"]
    summary = drawn(project, "--mask", "off")
    assert "top" not in summary and "picture" in summary
    assert summary["detections"][0]["score"] == pytest.approx(1 / (1 + np.exp(-90 / 255)), abs=0.01)


def test_a_detr_with_no_empty_class_scores_each_class_by_itself(tmp_path):
    scores = [found["score"] for found in drawn(giving(tmp_path, *detr(no_object=False)))["detections"]]
    np.testing.assert_allclose(scores, [0.8, 0.6], atol=0.01)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (255, 0), (2, -1)])
def test_a_picture_is_written_however_the_model_scales_it(gain, offset, tmp_path):
    net = Net()
    larger = net.Resize(net.input(1, 3, 20, 30), "", np.float32([1, 1, 2, 2]))
    net.Add(net.Mul(larger, np.float32(gain)), np.float32(offset), output="y")
    project = Project(tmp_path, net, samples=[])
    project.compile("--engine", "cpu")
    pixels = net.random.integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "p.png")
    [result] = hexane_json("run", project.package, tmp_path / "p.png", "-o", tmp_path / "out")["results"]
    np.testing.assert_array_equal(Image.open(result["outputs"][0]["picture"]), pixels.repeat(2, 0).repeat(2, 1))


def test_depths_are_stretched_from_black_to_white_and_other_outputs_are_no_pictures(tmp_path):
    depths = np.linspace(2, 80, 32 * 32).reshape(1, 1, 32, 32)
    project = giving(tmp_path, depths, np.zeros((1, 20, 384)), np.zeros((1, 3, 2, 5)))
    picture = np.asarray(Image.open(drawn(project)["picture"]))
    assert (picture.shape, picture.min(), picture.max()) == ((32, 32, 3), 0, 255)
    assert len(list((tmp_path / "out/Result_0").glob("*.png"))) == 1


def test_auto_clips_no_rare_peak_on_the_way_to_a_score(tmp_path):
    net = Net()
    x = net.input(1, 4, 200, 200)
    net.Sigmoid(net.Conv(x, np.float32([0.3, 0.1, 0.1, 0.1]).reshape(1, 4, 1, 1), np.float32([-4])))
    samples = [net.sample() for _ in range(32)]
    samples[1][x][0, 0, 0, 0] = 15  # in a sample that is not held out
    project = Project(tmp_path, net, samples=samples)
    project.compile("--quant", "auto", "--target-sqnr", "20")
    assert project.nodes()[0]["output"]["bits"] == 8
    [actual], [expected] = (
        project.run(path=project.calib / "1.npz").values(),
        reference(project.model, samples[1]).values(),
    )
    assert expected.max() > 0.5 and np.abs(actual - expected).max() < 0.03
