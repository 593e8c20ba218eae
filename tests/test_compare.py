"""`hexane compare` on healthy packages, badly quantised ones, and ones spoiled on purpose."""

import re
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from harness import Net, Project, error_of, hexane, hexane_json, reference, sqnr
from spoil import OpenPackage, xxh3

LAYERS = ["early", "middle", "last"]


def network():
    net = Net()

    def named(name, value):
        net.nodes[-1].name = name
        return value

    # Channels of unlike ranges, so that they are equalised.
    weights = net.weights(8, 3, 3, 3) * np.float32(np.geomspace(1, 0.1, 8)).reshape(8, 1, 1, 1)
    x = net.Relu(named("early", net.Conv(net.input(1, 3, 12, 12), weights, pads=[1] * 4)))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.Relu(net.Add(x, named("middle", net.Conv(x, net.weights(8, 8, 3, 3), pads=[1] * 4))))
    named("last", net.Gemm(net.Flatten(x), net.weights(10, 288), net.normal(10), transB=1, output="logits"))
    return net


def project_in(folder, *flags, net=None):
    net = net or network()
    project = Project(folder, net, samples=[net.sample() for _ in range(16)])
    project.compile(*flags)
    return project


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return project_in(tmp_path_factory.mktemp("healthy"))


def compare(project, *flags, package=None, inputs=None, device="host"):
    return hexane_json(
        "compare", project.onnx, package or project.package, inputs or project.calib, "--device", device, *flags
    )


def verdict(report):
    return report["blame"], report["first_wrong_layer"]


def layer(report, name):
    return next(entry for entry in report["layers"] if entry["name"] == name)


def test_a_healthy_package_is_measured_against_onnx_runtime(healthy):
    report = compare(healthy, inputs=healthy.input)
    assert verdict(report) == (None, None)
    assert [entry["name"] for entry in report["layers"]] == ["x", *(node["name"] for node in healthy.nodes())]
    assert all(entry["judged"] and entry["blame"] is None for entry in report["layers"])
    assert compare(healthy, inputs=healthy.input, device="sim")["layers"] == report["layers"]

    middle = layer(report, "middle")
    value, weights = middle["output"]["name"], healthy.model.graph.initializer[1]
    exposed = onnx.load(healthy.onnx)
    exposed.graph.output.append(onnx.helper.make_empty_tensor_value_info(value))
    expected = reference(exposed, healthy.samples[0])
    pooled = next(node.input[0] for node in exposed.graph.node if node.name == "middle")
    actual = healthy.run("--device", "host", "--tap", value, "--tap", pooled)
    assert middle["sqnr"] == pytest.approx(sqnr(actual[value], expected[value]), abs=0.01)
    assert report["outputs"][0]["sqnr"] == pytest.approx(sqnr(actual["logits"], expected["logits"]), abs=0.01)

    alone = Net()
    alone.Conv(alone.input(1, 8, 6, 6), numpy_helper.to_array(weights), pads=[1] * 4, output="y")
    own = sqnr(actual[value], reference(alone.model(), {"x": actual[pooled]})["y"])
    assert middle["own_sqnr"] == pytest.approx(own, abs=0.01)


def test_strange_inputs_are_not_the_engines_fault(healthy, tmp_path):
    for factor in [0, 0.01, -1, 50]:
        np.save(tmp_path / "a.npy", healthy.samples[0]["x"] * factor)
        assert compare(healthy, inputs=tmp_path / "a.npy")["blame"] != "engine"


def test_an_input_that_gives_no_numbers_proves_nothing(tmp_path):
    net = Net()
    net.Tanh(net.input(1, 8))
    project = Project(tmp_path, net)
    project.compile()
    np.save(tmp_path / "a.npy", np.full((1, 8), np.nan, np.float32))
    assert "nothing to compare with" in error_of("compare", project.onnx, project.package, tmp_path / "a.npy")


def spoil_activation(package, partition, node, factor):
    partition.values[node.outputs[0]].scales[0] *= factor


def spoil_weight(package, partition, node, factor):
    partition.values[node.inputs[1]].scales[1] *= factor


def spoil_multiplier(package, partition, node, factor):
    """Of one channel, wherever packing has put it."""
    source, weights = (partition.values[position] for position in node.inputs[:2])
    mantissa, _ = np.frexp(float(source.scales[0]) * weights.scales[1] / partition.values[node.outputs[0]].scales[0])
    words = package.blob(partition.program.constants[0])[weights.placement.offset :].view(np.uint32)
    at = np.flatnonzero((words >> 16 == round(mantissa * 2**15)) & (words & 0xFFE0 == 0))[0]
    mantissa, exponent = np.frexp(mantissa * factor)
    words[at] = int(mantissa * 2**15) << 16 | int(words[at] & 31) - int(exponent)


@pytest.mark.parametrize("factor", [1.3, 1 / 1.3, 16, 1 / 16])
@pytest.mark.parametrize("spoil", [spoil_activation, spoil_weight, spoil_multiplier])
def test_a_spoiled_scale_is_found(spoil, factor, healthy, tmp_path):
    for name in LAYERS:
        package = OpenPackage(healthy.package)
        spoil(package, *package.node(name), factor)
        report = compare(healthy, package=package.save(tmp_path / "spoiled.hxn"))
        assert verdict(report) == ("engine", name)
        if spoil is not spoil_activation:
            assert "channel 1 " in report["verdict"]
            assert [entry["name"] for entry in report["layers"] if entry["blame"]] == [name]
        if 0.5 < factor < 2:
            assert float(re.search(r"([\d.]+) times", report["verdict"])[1]) == pytest.approx(factor, abs=0.1)


@pytest.mark.parametrize(("factor", "cause"), [(0.05, "clipping"), (100, "rounding")])
def test_badly_scaled_calibration_is_blamed_on_quantisation(factor, cause, tmp_path):
    net = network()
    project = Project(tmp_path, net, samples=[{"x": net.sample()["x"] * np.float32(factor)} for _ in range(8)])
    project.compile()
    np.savez(tmp_path / "real.npz", **net.sample())
    report = compare(project, inputs=tmp_path / "real.npz")
    assert verdict(report) == ("quantisation", "x")
    assert layer(report, "x")["cause"] == cause
    assert "calibrate on samples like these" in report["verdict"]


def test_too_narrow_a_recipe_is_blamed_on_quantisation(tmp_path):
    project = project_in(tmp_path, "--quant", "16a4w")
    report = compare(project, "--min-sqnr", 35)
    assert verdict(report) == ("quantisation", "early")
    assert (layer(report, "early")["widths"], layer(report, "early")["cause"]) == ("16a4w", "weights")

    package = OpenPackage(project.package)
    spoil_activation(package, *package.node("middle"), 1.3)
    assert verdict(compare(project, package=package.save(tmp_path / "spoiled.hxn"))) == ("engine", "middle")


@pytest.mark.parametrize(("recipe", "least", "advice"), [("8a8w", 31, "More bits"), ("16a8w", 40, "16 bits already")])
def test_losses_that_add_up_get_advice_that_fits_the_recipe(recipe, least, advice, tmp_path):
    net = Net()
    x = net.input(1, 16, 8, 8)
    for _ in range(12):
        x = net.Conv(x, np.linalg.qr(net.normal(16, 16))[0].reshape(16, 16, 1, 1))
    project = Project(tmp_path, net)
    project.compile("--quant", recipe)
    assert advice in compare(project, "--min-sqnr", least)["verdict"]


def attention_with_a_cpu_node():
    net = Net(opset=20)
    x = net.LayerNormalization(net.input(1, 12, 16), 1 + net.normal(16) / 4, net.normal(16) / 4)
    q, k = (net.MatMul(x, net.weights(16, 16)) for _ in range(2))
    mask = np.where(np.tri(12), 0, np.finfo(np.float32).min).astype(np.float32)
    scores = net.Add(net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), np.float32(0.25)), mask)
    x = net.MatMul(net.Softmax(scores), x)
    x = net.Trilu(net.Mul(x, net.Sigmoid(x)))
    net.MatMul(net.Gelu(x), net.weights(16, 16))
    return net


@pytest.mark.parametrize("recipe", ["8a8w", "16a8w"])
def test_chains_masks_and_cpu_partitions(recipe, tmp_path):
    report = compare(project_in(tmp_path, "--quant", recipe, net=attention_with_a_cpu_node()))
    assert verdict(report) == (None, None)
    by_type = {entry["type"]: entry for entry in report["layers"]}
    assert by_type["Trilu"]["widths"] == "float32"
    assert by_type["Trilu"]["own_sqnr"] > 120 > by_type["Trilu"]["sqnr"]
    assert all(entry["judged"] for entry in report["layers"])


def test_the_cpu_engine_is_exact(tmp_path):
    project = project_in(tmp_path, "--engine", "cpu")
    report = compare(project)
    assert verdict(report) == (None, None)
    assert len(report["layers"]) == len(project.nodes())
    assert min(entry["sqnr"] for entry in report["layers"] + report["outputs"]) > 100


@pytest.mark.qairt
def test_qnn_is_held_against_its_qdq_graph(tmp_path):
    project = project_in(tmp_path, "--engine", "qnn")
    report = compare(project, inputs=project.input, device="sim")
    assert verdict(report) == (None, None)
    assert min(report["outputs"][0][key] for key in ["sqnr", "graph_sqnr", "engine_sqnr"]) > 25

    (graph,) = tmp_path.glob("model.hxn.qdq/*")
    model = onnx.load(graph)
    weights = next(node.input[1] for node in model.graph.node if node.name == "middle")
    name = next(node.input[1] for node in model.graph.node if node.output[0] == weights)
    scales = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    scales.raw_data = (numpy_helper.to_array(scales) * np.float32([1, 1.3, 1, 1, 1, 1, 1, 1])).tobytes()
    package, spoiled = OpenPackage(project.package), model.SerializeToString()
    package.replace_hash(package.partitions[0].program.qdqHash, xxh3(spoiled))
    graph.with_stem(f"{xxh3(spoiled):016x}").write_bytes(spoiled)
    assert verdict(compare(project, package=package.save(project.package))) == ("engine", "middle")


@pytest.mark.qairt
def test_mixed_widths_are_no_fault_even_where_they_clip(tmp_path):
    project = project_in(tmp_path, "--engine", "qnn", "--quant", "16a8w", "--quant-node", "middle=8a8w")
    np.save(tmp_path / "a.npy", project.samples[0]["x"] * 1.5)
    for inputs in [project.calib, tmp_path / "a.npy"]:
        assert compare(project, "--min-sqnr", 0, inputs=inputs)["blame"] is None


@pytest.mark.qairt
def test_a_context_binary_that_computes_something_else_is_the_engines_fault(tmp_path):
    projects = []
    for name, factor in {"right": 1, "wrong": 1.3}.items():
        net = Net()
        net.Conv(net.input(1, 8, 6, 6), net.weights(8, 8, 3, 3) * np.float32(factor))
        (tmp_path / name).mkdir()
        projects.append(project_in(tmp_path / name, "--engine", "qnn", net=net))
    right, wrong = (OpenPackage(project.package) for project in projects)
    # The right index and QDQ graph, around the wrong binary.
    wrong.replace_hash(wrong.partitions[0].program.qdqHash, right.partitions[0].program.qdqHash)
    wrong.replace_hash(wrong.index.sourceHash, right.index.sourceHash)
    for value, model in zip(wrong.partitions[0].values, right.partitions[0].values, strict=True):
        value.scales[:] = model.scales
    report = compare(projects[0], package=wrong.save(projects[0].package), inputs=projects[0].input, device="sim")
    assert verdict(report) == ("engine", None)
    assert report["outputs"][0]["graph_sqnr"] > 30 > report["outputs"][0]["engine_sqnr"]


def test_another_source_is_pointed_out(healthy, tmp_path):
    model = onnx.load(healthy.onnx)
    model.graph.initializer[1].raw_data = (numpy_helper.to_array(model.graph.initializer[1]) * 2).tobytes()
    onnx.save(model, tmp_path / "retrained.onnx")
    arguments = [healthy.package, healthy.input, "--device", "host"]
    assert "retrained.onnx is not the source of" in hexane("compare", tmp_path / "retrained.onnx", *arguments).stderr
    assert verdict(hexane_json("compare", tmp_path / "retrained.onnx", *arguments)) == ("source", "middle")

    onnx.save(attention_with_a_cpu_node().model(), tmp_path / "other.onnx")
    assert "other.onnx is not the source of" in error_of("compare", tmp_path / "other.onnx", *arguments, status=[1, 2])
    assert "would replace" in error_of("compare", healthy.onnx, *arguments, "--html", healthy.package, status=2)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    name = "\"><script src='a.js'></script>&amp;{}"
    net = network()
    net.nodes[0].name = name
    project = project_in(tmp_path, net=net)
    package = OpenPackage(project.package)
    spoil_activation(package, *package.node(name), 2)
    table = hexane("compare", project.onnx, package.save(project.package), project.input, "--html", tmp_path / "a.html")
    assert f"The first layer that goes wrong is '{name}' (Conv), and the engine" in table.stdout

    page = Page((tmp_path / "a.html").read_text())
    assert name in page.texts
    assert "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert page.tags.count("circle") == len(project.nodes()) + 1
