"""Models whose outputs feed their next run, against ONNX Runtime running the same loop."""

import os
import signal

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import hexane
from harness import Net, Project, children_of, error_of, hexane_json, reference, sqnr
from harness import hexane as command


def recurrent(folder, *, through_cpu=False, sequences=8, steps=30):
    """A leaky cell, and a cache of the last three inputs."""
    net = Net()
    cell, x, cache = net.input(1, 16, name="cell:0"), net.input(1, 8), net.input(1, 3, 8, name="cache")
    joined = net.Concat(cache, net.Reshape(x, [1, 1, 8]), axis=1)
    net.Slice(joined, [1], [4], [1], output="next_cache")
    drive = net.Tanh(
        net.Add(net.MatMul(net.Flatten(joined), net.weights(16, 32).T), net.MatMul(cell, net.weights(16, 16)))
    )
    drive = net.Flatten(net.LRN(net.Reshape(drive, [1, 16, 1, 1]), size=3)) if through_cpu else drive
    net.Add(net.Mul(cell, np.float32(0.9)), drive, output="next:0")
    net.MatMul("next:0", net.weights(4, 16).T, output="y")
    project = Project(
        folder, net, "next_cache", "y", "next:0", samples=[{"x": net.normal(steps, 8)} for _ in range(sequences)]
    )
    project.ties = {"next:0": "cell:0", "next_cache": "cache"}
    project.flags = [flag for pair in project.ties.items() for flag in ("--state", ":".join(pair))]
    project.fresh = net.normal(40, 1, 8)
    return project


def in_float(project, steps, output="y"):
    shapes = {port.name: [d.dim_value for d in port.type.tensor_type.shape.dim] for port in project.model.graph.input}
    state, results = {name: np.zeros(shapes[name], np.float32) for name in project.ties.values()}, []
    for x in steps:
        outputs = reference(project.model, {"x": x, **state})
        state = {name: outputs[tied] for tied, name in project.ties.items()}
        results.append(outputs[output])
    return np.stack(results), state


def stream(model, steps):
    return np.stack([model.run(x) for x in steps])


@pytest.mark.parametrize("kind", ["on the DSP", "across partitions", "on the cpu engine"])
def test_a_stream_follows_the_float_model_and_can_be_reset_read_and_written(kind, tmp_path):
    project = recurrent(tmp_path, through_cpu=kind == "across partitions")
    info = project.compile("--quant", "auto", *project.flags, *(["--engine", "cpu"] if "engine" in kind else []))
    assert [[port["name"] for port in info["methods"][0][side]] for side in ("inputs", "outputs")] == [["x"], ["y"]]
    assert {state["output"]: state["name"] for state in info["states"]} == project.ties
    expected, last_state = in_float(project, project.fresh)

    model = hexane.load(project.package, "sim")
    results = stream(model, project.fresh)
    assert sqnr(results, expected) > 32
    assert all(sqnr(state, last_state[name]) > 30 for name, state in model.read_state().items())
    np.testing.assert_array_equal(stream(hexane.load(project.package, "host"), project.fresh), results)

    model.reset_state()
    stream(model, project.fresh[:25])
    other = hexane.load(project.package, "sim")
    other.write_state(model.read_state())
    np.testing.assert_array_equal(stream(other, project.fresh[25:]), results[25:])
    jobs = [model.submit(x, priority=number) for number, x in enumerate(project.fresh[25:])]
    np.testing.assert_array_equal([job.result() for job in jobs], results[25:])
    with pytest.raises(hexane.UsageError, match=r"no state cache \(8,\); it has"):
        model.write_state({"cache": np.zeros(8)})


def test_calls_on_a_stream_keep_their_order(tmp_path):
    net = Net()
    net.Add(net.input(1, 4096), net.input(1, 4096, name="sum"), output="y")
    project = Project(tmp_path, net, samples=[{"x": np.ones((16, 4096), np.float32)}])
    project.compile("--quant", "16a8w", "--state", "y:sum")
    model, x = hexane.load(project.package, "sim"), np.ones((1, 4096), np.float32)
    jobs = [model.submit(x, priority=step) for step in range(6)]
    assert round(model.run(x, priority=9).mean()) == 7
    assert [round(job.result().mean()) for job in jobs] == [1, 2, 3, 4, 5, 6]
    for _ in range(3):
        model.submit(x)
    assert round(model.read_state()["sum"].mean()) == 10
    model.submit(x)
    model.reset_state()
    assert round(model.run(x).mean()) == 1


def test_a_run_that_fails_or_a_dsp_that_dies_loses_no_state(tmp_path):
    project = recurrent(tmp_path)
    project.compile(*project.flags)
    expected = stream(hexane.load(project.package, "host"), project.fresh[:6])
    before = set(children_of(os.getpid()))
    with hexane.load(project.package, "sim", soc="SM8650") as model:
        results = list(stream(model, project.fresh[:3]))
        with pytest.raises(hexane.TimedOutError):
            model.run(project.fresh[9], timeout=1e-9)
        [emulator] = set(children_of(os.getpid())) - before
        os.kill(emulator, signal.SIGKILL)
        np.testing.assert_array_equal([*results, *stream(model, project.fresh[3:6])], expected)


def integrator(folder, sequences):
    net = Net()
    net.Add(net.input(1, 32, name="sum"), net.Mul(net.input(1, 32), np.float32(0.001)), output="y")
    project = Project(folder, net, samples=[{"x": net.normal(200, 32) + 1} for _ in range(sequences)])
    project.ties, project.fresh = {"y": "sum"}, net.normal(200, 1, 32) + 1
    return project


@pytest.mark.parametrize(("sequences", "held_out"), [(1, 50), (8, 400)])
@pytest.mark.parametrize("recipe", ["auto", "8a8w"])
def test_a_slow_integrator_rises_and_its_figure_is_of_whole_sequences(recipe, sequences, held_out, tmp_path):
    project = integrator(tmp_path, sequences)
    [target] = project.compile("--quant", recipe, "--state", "y:sum")["targets"]
    actual = sqnr(stream(hexane.load(project.package, "host"), project.fresh), in_float(project, project.fresh)[0])
    assert actual > 35
    assert abs(target["measured_sqnr"] - actual) < 6
    assert f"on {held_out} held-out samples" in " ".join(target["notes"])


def test_a_state_that_outgrows_its_range_is_reported(tmp_path):
    project = integrator(tmp_path, 1)
    project.compile("--state", "y:sum")
    model = hexane.load(project.package, "host")
    assert model.run_checked(project.fresh[0])[1] == []
    model.write_state({"sum": np.full((1, 32), 1000)})
    assert ("clipped", "sum") in [warning[:2] for warning in model.run_checked(project.fresh[0])[1]]


def test_run_and_compare_take_a_stacked_file_or_files_in_the_order_of_their_numbers(tmp_path):
    project = recurrent(tmp_path)
    project.compile("--quant", "16a8w", *project.flags)
    expected = stream(hexane.load(project.package, "host"), project.fresh[:12])
    np.save(stacked := tmp_path / "all.npy", project.fresh[:12])
    np.testing.assert_array_equal(project.run(path=stacked)["y"], expected)
    for clip in ("a", "b"):
        (tmp_path / "steps" / clip).mkdir(parents=True)
        for number, x in enumerate(project.fresh[:12]):
            np.save(tmp_path / "steps" / clip / f"step{number}.npy", x)
    command("run", project.package, tmp_path / "steps", "--tap", "next:0", "-o", tmp_path / "out")
    results = [np.load(tmp_path / f"out/Result_{number}/y.npy") for number in range(24)]
    np.testing.assert_array_equal(results, [*expected, *expected])
    for inputs in (stacked, tmp_path / "steps"):
        report = hexane_json("compare", project.onnx, project.package, inputs)
        assert (report["blame"], [output["name"] for output in report["outputs"]]) == (None, ["y"])
    assert "state   cache: float32 1x3x8, from the output next_cache" in command("inspect", project.package).stdout


def test_compare_sees_errors_build_up_in_the_state(tmp_path):
    """At 8 bits, each step's increment is rounded the same way."""
    net = Net()
    net.Add(net.Tanh(net.input(1, 64)), net.input(1, 64, name="sum"), output="next")
    net.Sin("next", output="y")
    steps = np.tile(net.normal(1, 64), (200, 1))
    project = Project(tmp_path, net, "y", "next", samples=[{"x": steps}])
    project.compile("--state", "next:sum", "--quant-node", "sin*=16a8w")
    project.ties = {"next": "sum"}
    report = hexane_json("compare", project.onnx, project.package, project.input, "--device", "host")
    streamed = sqnr(project.run("--device", "host")["y"], in_float(project, steps[:, None])[0])
    assert report["outputs"][0]["sqnr"] == pytest.approx(streamed, abs=0.1) and streamed < 20
    assert "build up in the state" in report["verdict"]


def test_a_counter_that_outgrows_its_samples_is_named(tmp_path):
    net = Net()
    net.Add(net.input(1, name="count", dtype=np.int64), [1], output="next")
    net.Div(net.input(1, 8), net.Cast("next", to=1), output="y")
    project = Project(tmp_path, net, "y", "next", samples=[{"x": net.normal(40, 8)}])
    assert "'count' is still growing at 39" in command(*project.compile_arguments(), "--state", "next:count").stderr
    model = hexane.load(project.package, "host")
    assert model.run_checked(net.normal(1, 8) / 2)[1] == []
    model.write_state({"count": [60]})
    assert ("too_large", "count") in [warning[:2] for warning in model.run_checked(net.normal(1, 8))[1]]


def test_steps_in_another_form_get_advice(tmp_path):
    project = recurrent(tmp_path)
    assert "compile with --state next_cache:cache" in error_of(*project.compile_arguments(), *project.flags[:2])
    project.compile(*project.flags)
    np.savez(tmp_path / "dump.npz", x=project.fresh[0], cache=np.zeros((1, 3, 8), np.float32))
    assert "array for the state 'cache'" in error_of("run", project.package, tmp_path / "dump.npz")
    np.save(tmp_path / "turned.npy", project.fresh.T)
    assert "as in STEPSx1x8" in error_of("run", project.package, tmp_path / "turned.npy")


def test_methods_share_the_state(tmp_path):
    net = Net()
    net.Add(net.input(1, 4, name="sum"), net.ReduceSum(net.input("steps", 4), [0]), output="y")
    project = Project(tmp_path, net, samples=[{"x": net.normal(20, steps, 4)} for steps in (2, 3)])
    project.compile("--quant", "16a8w", "--state", "y:sum", "--shape", "x=2x4", "--shape", "x=3x4")
    model, chunks = hexane.load(project.package, "sim"), [net.normal(steps, 4) for steps in (2, 3, 3, 2)]
    np.testing.assert_allclose(stream(model, chunks)[-1, 0], np.concatenate(chunks).sum(0), atol=0.02)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--state cache:next_cache", "the model's outputs are next_cache, y, next:0"),
        ("--state y:cache", "same type and shape"),
        ("--state next_cache:cache --state next_cache:cache", "tied already"),
        ("--fix rate=1", "the model's inputs are"),
        ("--fix x=1,2", "2 numbers for x: float32 1x8"),
        ("--fix x=fast", "'fast' is not a number"),
    ],
)
def test_a_bad_state_or_fixed_input_is_refused(flags, reason, tmp_path):
    assert reason in error_of(*recurrent(tmp_path).compile_arguments(), *flags.split(), status=2)


def test_an_if_on_a_fixed_input_is_folded(tmp_path):
    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, [1, 8])
        return helper.make_graph([helper.make_node(op, ["x"], [op])], op, [], [result])

    net = Net()
    net.input(1, 8)
    is_fast = net.Equal(net.input(name="sample rate", dtype=np.int64), np.int64(16000))
    net.If(is_fast, then_branch=branch("Tanh"), else_branch=branch("Relu"), output="y")
    project = Project(tmp_path, net, samples=[{"x": net.normal(1, 8)} for _ in range(4)])
    for rate, function in ((16000, np.tanh), (8000, lambda x: x.clip(0))):
        package = hexane.compile(
            onnx.load(project.onnx),
            soc="SA8295",
            quant="16a8w",
            calibration=project.calib,
            no_fallback=True,
            fix={"sample rate": rate},
        )
        x = project.samples[0]["x"]
        np.testing.assert_allclose(hexane.load(package, "host").run(x), function(x), atol=1e-3)
    package.save(project.package)
    assert hexane_json("compare", project.onnx, project.package, project.input)["blame"] is None
