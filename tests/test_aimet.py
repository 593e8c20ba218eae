"""The .encodings file that AIMET exports beside a float model. The reference is the same model as QDQ."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from harness import Net, Project, error_of, hexane, hexane_json, reference, sqnr


@dataclass
class Steps:
    """real = scale * (stored + offset), where stored is unsigned."""

    scale: np.ndarray
    offset: np.ndarray
    bits: int = 8
    axis: int | None = None

    @classmethod
    def of_activation(cls, low, high, bits=8):
        scale = np.float32((high - low) / (2**bits - 1))
        return cls(scale, np.round(low / scale), bits)

    @classmethod
    def of_weights(cls, weights, axis, bits=8):
        peaks = np.abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).max(1)
        return cls(np.float32(peaks / (2 ** (bits - 1) - 1)), np.full(len(peaks), -(2 ** (bits - 1))), bits, axis)

    def written(self, version, name):
        scales, offsets = np.ravel(self.scale).tolist(), np.ravel(self.offset).tolist()
        if version == "0.6.1":
            fixed = {"bitwidth": self.bits, "dtype": "int", "is_symmetric": str(self.axis is not None)}
            return [fixed | {"scale": scale, "offset": offset} for scale, offset in zip(scales, offsets, strict=True)]
        if version == "1.0.0":
            kind = "PER_TENSOR" if self.axis is None else "PER_CHANNEL"
            return {"name": name, "dtype": "INT", "enc_type": kind, "bw": self.bits, "scale": scales, "offset": offsets}
        if self.axis is None:
            return {"name": name, "output_dtype": f"uint{self.bits}", "y_scale": scales[0], "y_zero_point": -offsets[0]}
        return {"name": name, "output_dtype": f"int{self.bits}", "y_scale": scales, "axis": self.axis}


def document(version, steps):
    entries = {name: each.written(version, name) for name, each in steps.items()}
    if version == "2.0.0":
        return {"version": version, "encodings": list(entries.values())}
    kinds = {"activation_encodings": {}, "param_encodings": {}}
    for name, entry in entries.items():
        kinds["activation_encodings" if steps[name].axis is None else "param_encodings"][name] = entry
    return {"version": version} | {k: v if version == "0.6.1" else list(v.values()) for k, v in kinds.items()}


def network(bits=8, simulated=False):
    """With its encodings, which are coarse enough to tell from calibration's. Each product's weights are square."""
    net, steps = Net(21), {}

    def rounded(name, each):
        steps[name] = each
        if not simulated:
            return name
        if each.axis is None:
            zero, axis = np.array(-each.offset, f"uint{each.bits}"), {}
        else:
            zero, axis = np.zeros(len(each.scale), np.int8), {"axis": each.axis}
        return net.DequantizeLinear(net.QuantizeLinear(name, each.scale, zero, **axis), each.scale, zero, **axis)

    def weights(axis, *shape, bits=8):
        values = net.weights(*shape)
        return rounded(net.constant(values), Steps.of_weights(values, axis, bits))

    x = rounded(net.input(1, 3, 8, 8), Steps.of_activation(-1.5, 2, bits))
    x = net.Relu(net.Conv(x, weights(0, 8, 3, 3, 3, bits=4), net.normal(8), pads=[1] * 4), output="features")
    x = net.MaxPool(rounded(x, Steps.of_activation(0, 3, bits)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.Add(net.MatMul(net.Reshape(x, [8, 16]), weights(1, 16, 16)), net.normal(16), output="hidden")
    x = net.Gemm(rounded(x, Steps.of_activation(-4, 4, bits)), weights(0, 16, 16), net.normal(16), transB=1, output="y")
    rounded(x, Steps.of_activation(-7, 7, bits))
    return net, steps


def exported(folder, net, content):
    project = Project(folder, net, samples=[net.sample() for _ in range(8)])
    project.encodings = project.onnx.with_suffix(".encodings")
    project.encodings.write_text(content if isinstance(content, str) else json.dumps(content))
    project.command = ["compile", project.onnx, "--soc", "SA8295", "-o", project.package]
    return project


def simulation(project, bits=8):
    return next(iter(reference(network(bits, simulated=True)[0].model(), project.samples[0]).values()))


@pytest.mark.parametrize(("version", "bits"), [("0.6.1", 8), ("1.0.0", 8), ("2.0.0", 16)])
def test_the_encodings_are_used_without_samples(version, bits, tmp_path):
    net, steps = network(bits)
    project = exported(tmp_path, net, document(version, steps))
    assert "using 7 encodings from" in hexane(*project.command, "--no-fallback").stderr
    assert [(n["output"]["bits"], n["weight_bits"]) for n in project.nodes() if n["macs"]] == [
        (bits, w) for w in (4, 8, 8)
    ]
    errors = np.abs(project.run("--device", "host")["y"] - simulation(project, bits)) / steps["y"].scale
    assert errors.max() < 2.01
    assert errors.mean() < 0.3


@pytest.mark.qairt
def test_qnn_uses_them_and_misses_the_cache_when_they_change(tmp_path):
    net, steps = network()
    project = exported(tmp_path, net, document("1.0.0", steps))
    hexane(*project.command, "--engine", "qnn", "--no-fallback")
    assert sqnr(project.run()["y"], simulation(project)) > 35
    steps["y"] = Steps.of_activation(-32, 31.75)
    project.encodings.write_text(json.dumps(document("1.0.0", steps)))
    assert "cache" not in hexane(*project.command, "--engine", "qnn").stderr.replace(str(tmp_path), "")
    assert np.all(project.run()["y"] % 0.25 == 0)


def test_samples_fill_the_gaps_and_override_nothing(tmp_path):
    net, steps = network()
    steps["elsewhere"] = steps.pop("hidden")
    project = exported(tmp_path, net, "\ufeff" + json.dumps(document("1.0.0", steps), indent=1).replace("\n", "\r\n"))
    assert "no encoding of its own for 'hidden'" in error_of(*project.command, status=2)
    notes = hexane(*project.command, "--calib", project.calib, "--quant", "16a16w").stderr
    assert "1 tensor that the model does not have, such as 'elsewhere'" in notes
    scales = {node["output"]["name"]: node["output"]["scale"] for node in project.nodes()}
    assert [scales["features"], scales["y"]] == pytest.approx([steps["features"].scale, steps["y"].scale])


def test_a_float_entry_keeps_its_nodes_in_float(tmp_path):
    net, steps = network()
    content = document("1.0.0", steps)
    content["activation_encodings"][-1] = {"name": "y", "dtype": "FLOAT", "bw": 16, "enc_type": "PER_TENSOR"}
    project = exported(tmp_path, net, content)
    assert "(Gemm) runs on the CPU: the model's encodings keep it in float" in hexane(*project.command).stderr
    assert len(hexane_json("inspect", project.package)["targets"][0]["cpu_nodes"]) == 1
    errors = np.abs(project.run()["y"] - simulation(project)) / steps["y"].scale
    assert 0.1 < errors.mean() < 0.5


SCALES = np.float32([[0.02, 0.1, 0.04], [0.06, 0.02, 0.16]])  # of 2 blocks of inputs, for 3 outputs
MULTIPLES = np.int64(np.round(SCALES / 0.02))
OLD = {"name": "constant0", "dtype": "INT", "is_sym": True, "block_size": 4}
NEW = {"name": "constant0", "output_dtype": "int4", "axis": 0, "block_size": 4}
LPBQ = {"enc_type": "LPBQ", "bw": 8, "compressed_bw": 4, "scale": [0.02] * 3, "offset": [-128] * 3}
BLOCKS = {
    "1.0.0": OLD | {"enc_type": "PER_BLOCK", "bw": 4, "scale": SCALES.T.ravel().tolist(), "offset": [-8] * 6},
    "1.0.0 LPBQ": OLD | LPBQ | {"per_block_int_scale": MULTIPLES.T.ravel().tolist()},
    "2.0.0": NEW | {"y_scale": SCALES.tolist()},
    "2.0.0 LPBQ": NEW | {"per_channel_float_scale": [[0.02] * 3], "per_block_int_scale": MULTIPLES.tolist()},
    "2.1.0 LPBQ": NEW | {"y_scale": {"x": MULTIPLES.tolist(), "x_scale": [0.02] * 3, "axis": 1}},
}


@pytest.mark.parametrize("form", BLOCKS)
def test_weights_by_block(form, tmp_path):
    net = Net()
    weights = net.weights(8, 3) / 2
    net.MatMul(net.input(8, 8), net.constant(weights), output="y")
    key = "param_encodings" if form < "2" else "encodings"
    project = exported(tmp_path, net, {"version": form[:5], key: [BLOCKS[form]]})
    hexane(*project.command, "--engine", "cpu")
    scales = SCALES.repeat(4, 0)
    expected = project.samples[0]["x"] @ (np.clip(np.round(weights / scales), -8, 7) * scales)
    np.testing.assert_allclose(project.run()["y"], expected, atol=1e-5)


def one_entry(**changes):
    entry = {"name": "x", "dtype": "INT", "enc_type": "PER_TENSOR", "bw": 8, "scale": [0.1], "offset": [-5]} | changes
    return {"version": "1.0.0", "activation_encodings": [{k: v for k, v in entry.items() if v is not None}]}


FAULTS = {
    "model.encodings: its JSON is malformed": '{"version": "1.0.0", "activ',
    "it has no encodings": "[" * 100_000 + "]" * 100_000,
    "its version is '3.0.0'": {"version": "3.0.0"},
    "names none of this model's tensors, but others such as 'other'": one_entry(name="other"),
    "entry 0 of 'activation_encodings': it has no 'name'": one_entry(name=None),
    "'x': it has no 'offset'": one_entry(offset=None),
    "it has a scale of 0": one_entry(scale=[0]),
    "its 'scale' is not a number": one_entry(scale=[[1], 2]),
    "its 'bw' is 64": one_entry(bw=64),
    "'x': it has 4 bits": one_entry(bw=4),
    "an offset of 5": one_entry(offset=[5]),
    "its 2 numbers do not suit a tensor of 8x3x3x3": one_entry(name="constant0", scale=[0.1, 0.2]),
    "'float8e5m2'": {"version": "2.0.0", "encodings": [{"name": "x", "output_dtype": "float8e5m2", "y_scale": 1}]},
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_file_names_its_fault(cause, tmp_path):
    project = exported(tmp_path, network()[0], FAULTS[cause])
    assert cause in error_of(*project.command, "--calib", project.calib)
