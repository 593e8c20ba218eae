"""Matching a package to a device, and what happens when the device is missing or dies."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, HEXANE, Net, Project, assert_same, children_of, error_of, hexane, hexane_json, wait_for

NO_QEMU = {"PATH": "/nonexistent"}


def test_a_newer_architecture_is_refused_before_the_dsp_is_touched(cnn):
    cnn.compile(soc="SM8450")
    sentence = "built for SM8450 (v69); this device is SA8295 (v68); recompile with --soc SA8295"
    assert sentence in error_of("run", cnn.package, cnn.input, "--soc", "SA8295", status=3, env=NO_QEMU)
    assert sentence in error_of("bench", cnn.package, "--soc", "SA8295P", status=3)
    assert sentence in error_of("inspect", cnn.package, "--soc", "SA8295", status=3)


def test_an_older_architecture_runs_with_a_note(compiled):
    messages = hexane("run", compiled.package, compiled.input, "--soc", "SM8650").stderr
    assert "note: built for SA8295 (v68); this device is SM8650 (v75)" in messages
    assert "ran on sim, an emulated SM8650 (v75): hvx engine, 100% of the work on the NPU" in messages


@pytest.mark.parametrize(
    ("device", "target"),
    [("SA8295", "SA8295"), ("SM8350", "QCM6490"), ("SM8650", "SM8550"), ("SM8850", "SM8550"), ("SA8787", "SA8797")],
)
def test_the_nearest_target_that_has_its_vtcm_is_chosen(device, target, cnn):
    cnn.compile(soc="QCS6490,SA8797,SM8550,SA8295")
    assert hexane_json("inspect", cnn.package, "--soc", device)["fit"]["soc"] == target


def test_the_next_engine_serves_where_the_first_cannot(cnn):
    cnn.compile("--engine", "hvx,cpu", soc="SM8450")
    assert hexane_json("run", cnn.package, cnn.input)["engine"] == "hvx"
    assert "cpu engine, 0% of the work on the NPU" in hexane("run", cnn.package, cnn.input, "--soc", "SA8295").stderr


def test_a_machine_with_libcdsprpc_is_asked_what_it_is(cnn):
    cnn.compile(soc="SM8550")
    board = {"LD_LIBRARY_PATH": str(BUILD / "lib/hexane/sim"), "HEXANE_SIM_ARCH": "75"}
    assert hexane_json("run", cnn.package, cnn.input, env=board)["device"] == "local"
    assert_same(cnn.run(env=board), cnn.run("--device", "host"))
    old_board = {**board, "HEXANE_SIM_ARCH": "69"}
    assert "an unlisted SoC (v69)" in error_of("run", cnn.package, cnn.input, env=old_board, status=3)
    assert "no NPU" in error_of("run", cnn.package, cnn.input, "--device", "local")


def test_the_simulator_has_no_complaint(compiled):
    assert "simulator:" not in hexane("run", compiled.package, compiled.input, "-v").stderr


def test_an_hvx_package_needs_no_onnx_runtime(compiled):
    absent = {"HEXANE_ONNXRUNTIME": "/nonexistent/libonnxruntime.so"}
    assert_same(compiled.run(env=absent), compiled.run())
    assert "pip install onnxruntime" in error_of(*compiled.compile_arguments(), env=absent)


def test_a_missing_qemu_is_named(compiled):
    assert "qemu-hexagon" in error_of("run", compiled.package, compiled.input, env=NO_QEMU)
    assert "logits" in compiled.run("--device", "host", env=NO_QEMU)


def test_a_missing_skel_is_named(compiled):
    shutil.copy(HEXANE, compiled.folder)
    shutil.copytree(BUILD / "lib/hexane/sim", compiled.folder / "sim")
    # Not the process's own environment, where a model that another test has loaded left the skel's folder.
    result = subprocess.run(
        [compiled.folder / "hexane", "bench", compiled.package], capture_output=True, text=True, env=os.environ
    )
    assert result.returncode == 1
    assert "libhexane_v68_skel.so" in result.stderr


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def long_run(tmp_path):
    """A run that has written its first result and has many to go, and the pid of its emulator."""
    net = Net()
    net.Conv(net.input(1, 64, 56, 56), net.weights(64, 64, 3, 3), output="y")
    project = Project(tmp_path, net, samples=[net.sample()])
    project.compile()
    command = [HEXANE, "run", project.package, *[project.input] * 2000, "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        wait_for((tmp_path / "out/Result_0/y.npy").exists)
        (emulator,) = children_of(process.pid)
        yield process, emulator
        process.kill()


def test_the_simulator_dies_with_its_host(long_run):
    process, emulator = long_run
    assert is_alive(emulator)
    process.kill()
    wait_for(lambda: not is_alive(emulator))
