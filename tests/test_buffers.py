"""Shared buffers, strides, quantised tensors and background runs. Each must give the bits of a plain run."""

import gc
import mmap
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import hexane
from harness import BUILD, Net, Project
from harness import hexane as command


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """An output of two parts, one that the CPU reads too, and one that the CPU gives."""
    net = Net()
    features = net.Conv(net.input(1, 6, 9, 11), net.weights(5, 6, 3, 3), output="features")
    net.Concat(net.Mul(features, np.float32(100)), net.Sigmoid(features), axis=1, output="parts")
    net.LRN(features, size=3, output="late")
    net.Transpose(net.Relu(features), perm=[0, 2, 3, 1], output="turned")
    made = Project(tmp_path_factory.mktemp("buffers"), net, "features", "parts", "late", "turned")
    made.compile("--quant", "16a8w", "--quant-node", "relu*=8a8w")
    return made


@pytest.fixture(params=["sim", "host"])
def model(project, request):
    return hexane.load(project.package, request.param)


def assert_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def layouts_of(shape, dtype=np.float32):
    yield np.zeros(shape[::-1], dtype).T
    yield np.zeros([size + 3 for size in shape], dtype)[tuple(slice(size) for size in shape)]
    yield np.zeros((*shape, 2), dtype)[..., 1]
    yield np.zeros((shape[0], *shape[2:], shape[1]), dtype).transpose(0, 3, 1, 2)
    yield np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + 1, np.uint8)[1:].view(dtype).reshape(shape)


def test_any_strides_serve_for_inputs_and_outputs(model, project):
    x = project.samples[0]["x"]
    expected = model.run(x)
    outputs = zip(*(layouts_of(array.shape) for array in expected.values()), strict=True)
    for given, arrays in zip(layouts_of(x.shape), outputs, strict=True):
        given[...], out = x, dict(zip(expected, arrays, strict=True))
        assert_equal(model.run(given, out=out), expected)
        assert_equal(out, expected)
        assert_equal(model.run_checked(given)[0], expected)
    assert_equal(model.run(x[:, ::-1].copy()[:, ::-1]), expected)
    repeated = np.broadcast_to(x[:, :1], x.shape)
    assert_equal(model.run(repeated), model.run(repeated.copy()))


def test_quantised_tensors_are_the_integers_of_the_same_numbers(model, project):
    x, encoding = project.samples[0]["x"], model.encoding("x")
    expected = model.run(x)
    codes = (np.rint(x / np.float32(encoding.scale)) + encoding.zero_point).astype(encoding.dtype)
    for given in layouts_of(x.shape, encoding.dtype):
        given[...] = codes
        results = model.run(hexane.Quantised(given, encoding), quantised=True)
        assert [name for name, result in results.items() if isinstance(result, hexane.Quantised)] == [
            "features",
            "turned",
        ]
        for name in ("features", "turned"):
            values, own = results[name].values, results[name].encoding
            assert (own, values.dtype) == (model.encoding(name), own.dtype)
            results[name] = (values.astype(np.float32) - own.zero_point) * np.float32(own.scale)
        assert_equal(results, expected)
    with pytest.raises(hexane.UsageError, match="'x' has Encoding"):
        model.run(hexane.Quantised(codes, model.encoding("turned")))


def test_a_buffer_is_shared_by_its_descriptor_and_outlives_the_model(project):
    x = project.samples[0]["x"]
    with hexane.load(project.package, "sim") as model:
        expected, buffer = model.run(x), model.allocate_buffer(x.nbytes)
        fd = os.memfd_create("camera")
        os.write(fd, b"\0" * 4 + x.tobytes())
        imported = model.import_buffer(fd)
        read_only = model.import_buffer(other := os.open(f"/proc/self/fd/{fd}", os.O_RDONLY))
        assert os.lseek(fd, 0, os.SEEK_CUR) == 4 + x.nbytes
        with mmap.mmap(fd, 0) as camera:
            camera[:4] = b"live"
        os.close(fd)
        os.close(other)
        assert imported.array[:4].tobytes() == b"live" and not read_only.array.flags.writeable
        buffer.array[:] = imported.array[4:]
        for array in (buffer.array, imported.array[4:], read_only.array[4:]):
            assert_equal(model.run(array.view(np.float32).reshape(x.shape)), expected)
        with pytest.raises(hexane.UsageError, match="cannot map the descriptor -1"):
            model.import_buffer(-1)
        with pytest.raises(hexane.UsageError, match="from 1 byte to"):
            model.allocate_buffer(2**40)
    view = buffer.array[4:]
    del buffer, model
    gc.collect()
    assert view.tobytes() == x.tobytes()[4:]


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    net = Net()
    x = net.input(1, 32, 48, 48)
    for _ in range(12):
        x = net.Tanh(net.Conv(x, net.weights(32, 32, 3, 3), pads=[1] * 4))
    made = Project(tmp_path_factory.mktemp("slow"), net, samples=[net.sample()])
    made.compile()
    return made


@pytest.mark.parametrize("device", ["sim", "host"])
def test_a_run_is_given_up_between_its_commands(device, slow):
    model, x = hexane.load(slow.package, device), slow.samples[0]["x"]
    expected = model.run(x)
    with pytest.raises(hexane.TimedOutError, match="time-out"):
        model.run(x, timeout=0.002 if device == "sim" else 0.0003)
    np.testing.assert_array_equal(model.run(x, timeout=60), expected)


def test_the_most_urgent_run_goes_next_and_a_late_one_never_starts(slow):
    model, x = hexane.load(slow.package, "sim"), slow.samples[0]["x"]
    first = model.submit(x, priority=9)
    unwritten = np.zeros((1, 32, 48, 48), np.float32)
    low, late, high = (
        model.submit(x, priority=-1),
        model.submit(x, out=unwritten, timeout=0.001),
        model.submit(x, priority=5),
    )
    with pytest.raises(TimeoutError):
        late.result()
    assert not first.done()
    high.result()
    assert not low.done() and not unwritten.any()
    model.close()
    np.testing.assert_array_equal(low.result(), first.result())


def test_an_urgent_run_lends_its_priority_to_the_run_that_holds_it_up(slow):
    (urgent, *busy), x = (hexane.load(slow.package, "sim") for _ in range(3)), slow.samples[0]["x"]
    others = [model.submit(x, priority=5) for _ in range(4) for model in busy]
    urgent.submit(x, priority=0)
    time.sleep(0.05)  # It has started, and waits for the DSP.
    urgent.submit(x, priority=np.int32(100)).result()
    assert not all(job.done() for job in others)


def test_a_run_that_ends_late_is_late_on_every_engine(slow, tmp_path):
    command("compile", slow.onnx, "--engine", "cpu", "-o", tmp_path / "cpu.hxn")
    with pytest.raises(hexane.TimedOutError):
        hexane.load(tmp_path / "cpu.hxn", "host").run(slow.samples[0]["x"], timeout=0.0005)


def test_a_forked_process_is_told_to_open_the_model_again(slow):
    script = f"""if True:
        import os, hexane
        model = hexane.load("{slow.package}", "host")
        model.submit("{slow.input}").result()
        if os.fork() == 0:
            try:
                model.submit("{slow.input}")
            except hexane.UsageError as error:
                print(error)
        else:
            os.wait()"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert "forked" in subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=60)


def test_a_job_that_is_dropped_goes_on_and_closing_waits_for_it(slow):
    x, out = slow.samples[0]["x"], np.zeros((1, 32, 48, 48), np.float32)
    with hexane.load(slow.package, "sim") as model:
        model.submit(x.copy(), out=out)
        assert not out.any()
    np.testing.assert_array_equal(out, hexane.load(slow.package, "host").submit(x).result())


def test_arrays_to_write_to_must_suit_the_outputs(model, project):
    x = project.samples[0]["x"]
    out = model.run(x)
    with pytest.raises(hexane.UsageError, match="out takes a dict"):
        model.submit(x, out=out["late"])
    with pytest.raises(hexane.UsageError, match="must be a writable array of float32"):
        model.run(x, out={"late": out["late"].astype(np.float64)})


def streaming_camera(folder):
    """For the clients: a camera, a state, and an output that has an encoding."""
    net = Net()
    net.Add(net.GlobalAveragePool(net.input(1, 3, 16, 16)), net.input(1, 3, 1, 1, name="sum"), output="y")
    project = Project(folder, net, samples=[{"x": np.ones((6, 3, 16, 16), np.float32)}])
    project.compile("--quant", "16a8w", "--camera", "nv12:64x48:jfif", "--fit", "letterbox", "--state", "y:sum")
    return project


# White frames, under bars of 114 that cover a quarter of the input.
CLIENT_LINES = [
    "camera: 0 64x48, 16x12 at 0,2",
    "state: sum 12",
    "allocated: 0.86",
    "quantised: 1.72",
    "read: 1.72",
    "written: 2.59",
    "late: 4",
    "reset: 0.86",
]


@pytest.mark.parametrize("device", ["sim", "host"])
def test_c_and_cpp_have_it_all(device, tmp_path):
    command = [BUILD / "tests/stream_client", streaming_camera(tmp_path).package, device]
    assert subprocess.check_output(command, text=True).splitlines() == [
        *CLIENT_LINES,
        "imported: 1.72",
        "2 input x.frame: uint8 72x64: its strides are 63, 1, but a frame's are 64, 1, or have longer rows",
        "2 input x.frame: uint8 72x64 takes 7184 bytes in this layout, but its buffer has 7183",
        "2 input x.frame: uint8 72x64 runs past the end of its shared buffer, which has 8000 bytes",
        "2 input x.frame: uint8 72x64 cannot be bound as quantised, since the NPU does not hold it in one encoding",
        "2 the package has no state 'y'; it has sum",
        "closed: every job has ended",
    ]
