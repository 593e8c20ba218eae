"""LSTM and GRU on the hvx engine, against ONNX Runtime. A step is 2^-15, of a hidden state that lies within 1."""

import itertools

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from harness import Net, Project, assert_same, hexane_json, reference, sqnr

F = np.float32
GATES = {"LSTM": 4, "GRU": 3}
CELLS = pytest.mark.parametrize(
    ("op", "attributes"), [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})], ids=["lstm", "gru", "after"]
)


def layer(net, op, x, inputs, units, *rest, memory=0, **attributes):
    """Returns all its outputs. `memory` is added to the bias of the gate that keeps the state."""
    directions, gates = 1 + (attributes.get("direction") == "bidirectional"), GATES[op]
    biases = net.normal(directions, 2, gates, units) / 2
    biases[:, 0, 2 if op == "LSTM" else 0] += memory
    weights = [net.normal(directions, gates * units, size) / F(size**0.5) for size in (inputs, units)]
    first = getattr(net, op)(x, *weights, biases.reshape(directions, -1), *rest, hidden_size=units, **attributes)
    net.nodes[-1].output.extend(f"{first}.{state}" for state in "hc"[: gates - 2])
    return list(net.nodes[-1].output)


def assert_within_steps(actual, expected, steps):
    errors = {name: np.abs(actual[name] - x).max() / max(np.abs(x).max(), 1) * 2**15 for name, x in expected.items()}
    assert [x.shape for x in expected.values()] == [actual[name].shape for name in expected]
    assert {name: error for name, error in errors.items() if error > steps} == {}


def checked(folder, net, outputs, steps, recipe="16a8w"):
    project = Project(folder, net, *outputs, samples=[net.sample()])
    project.compile("--quant", recipe, "--no-fallback")
    actual = project.run("--device", "host")
    assert_within_steps(actual, reference(project.model, project.samples[0]), steps)
    return project, actual


@CELLS
def test_every_direction_with_and_without_first_states(op, attributes, tmp_path):
    net, outputs = Net(), []
    sizes = itertools.cycle([(5, 3, 7, 20), (1, 1, 130, 70), (3, 4, 9, 97), (4, 2, 33, 65)])
    for number, (direction, has_states) in enumerate(
        itertools.product(("forward", "reverse", "bidirectional"), (0, 1))
    ):
        steps, batch, inputs, units = next(sizes)
        shape = (1 + (direction == "bidirectional"), batch, units)
        states = [net.input(*shape, name=f"{state}{number}") for state in "hc"[: (GATES[op] - 2) * has_states]]
        lengths = np.full(batch, steps, np.int32) if has_states else ""
        x = net.input(steps, batch, inputs, name=f"x{number}")
        outputs += layer(net, op, x, inputs, units, lengths, *states, direction=direction, **attributes)
    project, actual = checked(tmp_path, net, outputs, 12)
    assert_same(project.run("--device", "sim"), actual)


@CELLS
def test_a_long_memory_does_not_drift_or_repeat_its_weights(op, attributes, tmp_path):
    net, steps, units = Net(), 400, 96
    outputs = layer(net, op, net.input(steps, 1, 16), 16, units, memory=5, **attributes)
    project, actual = checked(tmp_path, net, outputs, np.inf)
    # Rounding the input alone moves some of the LSTM's results by 60 steps.
    for name, wanted in reference(project.model, project.samples[0]).items():
        assert sqnr(actual[name][-50:], wanted[-50:]) > 60
    assert project.package.stat().st_size < 2 * project.onnx.stat().st_size
    assert sum(node["macs"] for node in project.nodes()) == steps * GATES[op] * units * (16 + units)


@pytest.mark.parametrize("recipe", ["auto", "8a8w", "16a16w"])
def test_a_stream_keeps_its_state_in_16_bits(recipe, tmp_path):
    """Each run is one step, and is given the states that the last one left."""
    net, units = Net(), 128
    states = [net.input(1, 1, units, name=name) for name in "hc"]
    _, *outputs = layer(net, "LSTM", net.input(1, 1, units), units, units, "", *states, memory=3)
    model, samples = net.model(*outputs), [net.sample() | dict.fromkeys("hc", np.zeros((1, 1, units), F))]
    for _ in range(40):
        samples.append(net.sample() | dict(zip("hc", reference(model, samples[-1]).values(), strict=True)))
    project = Project(tmp_path, net, *outputs, samples=samples)
    project.compile("--quant", recipe, "--no-fallback")
    state = {name: samples[0][name] for name in "hc"}
    for sample in samples[:20]:
        np.savez(path := tmp_path / "step.npz", **sample | state)
        state = dict(zip("hc", map(project.run("--device", "host", path=path).get, outputs), strict=True))
    assert sqnr(state["c"], samples[20]["c"]) > (65 if recipe == "16a16w" else 40)
    assert hexane_json("bench", project.package)["packets"] < 20_000


@pytest.mark.parametrize("engine", ["hvx", "cpu"])
@pytest.mark.parametrize("op", GATES)
def test_batches_may_come_first(op, engine, tmp_path):
    """ONNX Runtime has no such layout, so the reference is ONNX's own."""
    net = Net()
    activations = ["Sigmoid", "Tanh", "Tanh"][: GATES[op] - 1]
    outputs = layer(net, op, net.input(3, 5, 6), 6, 10, layout=1, activations=activations)[:2]
    del net.nodes[-1].output[2:]
    project = Project(tmp_path, net, *outputs, samples=[net.sample()])
    project.compile("--engine", engine, "--quant", "16a8w", *["--no-fallback"] * (engine == "hvx"))
    expected = ReferenceEvaluator(onnx.load(project.onnx)).run(None, project.samples[0])
    assert_within_steps(project.run("--device", "host"), dict(zip(outputs, expected, strict=True)), 12)


def test_other_forms_are_refused_by_name(tmp_path):
    net = Net()
    x = net.input(4, 2, 6)
    outputs = {
        "'clip'": layer(net, "LSTM", x, 6, 8, clip=0.5),
        "'input_forget'": layer(net, "LSTM", x, 6, 8, input_forget=1),
        "'activations'": layer(net, "GRU", x, 6, 8, activations=["Sigmoid", "Relu"]),
        "peepholes": layer(net, "LSTM", x, 6, 8, "", "", "", net.normal(1, 24)),
        "sequence_lens": layer(net, "GRU", x, 6, 8, np.int32([4, 2])),
    }
    project = Project(tmp_path, net, *(names[0] for names in outputs.values()))
    reasons = project.compile()["targets"][0]["cpu_reasons"]
    assert [word for word, names in outputs.items() if word not in reasons[names[0].removesuffix(".out")]] == []
    assert_within_steps(project.run("--device", "host"), reference(project.model, project.samples[0]), 0.1)
