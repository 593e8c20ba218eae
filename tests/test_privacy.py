"""Nothing reports to others, and names from files reach no terminal or log as anything but text."""

import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, HEXANE, Net, Project, hexane

TESTS = Path(__file__).parent

# It compiles, runs, and then asks the C library, since os.environ is only a copy.
APP = """
import ctypes, sys, numpy, hexane
hexane.load(hexane.compile(sys.argv[1], engine="cpu")).run(numpy.zeros((1, 3, 16, 16), "float32"))
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
print(getenv(b"ORT_DISABLE_TELEMETRY"))
"""


@pytest.mark.parametrize("choice", [None, "0"])
def test_onnx_runtimes_telemetry_never_starts(choice, cnn, tmp_path):
    """It would store a device id under HOME. It also stays off where it sees signs of CI, so there are none."""
    home = tmp_path / "home"
    home.mkdir()
    env = {"HOME": str(home), "PYTHONPATH": f"{TESTS.parent / 'build/python'}:{TESTS}"}
    env |= {} if choice is None else {"ORT_DISABLE_TELEMETRY": choice}

    def run(*command, **options):
        return subprocess.run(command, env=env, check=True, capture_output=True, **options).stdout

    run(HEXANE, "compile", cnn.onnx, "--engine", "cpu", "-o", cnn.package)
    run(HEXANE, "run", cnn.package, cnn.input)
    run(BUILD / "tests/cpp_client", cnn.package, input=cnn.samples[0]["x"].tobytes())
    assert run(sys.executable, "-c", APP, cnn.onnx, text=True) == f"{choice and choice.encode()}\n"
    run(sys.executable, "-c", "import harness")
    assert list(home.iterdir()) == []


@pytest.mark.qairt
def test_nor_does_it_in_the_worker_that_runs_qnn(cnn, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    subprocess.run([HEXANE, *cnn.compile_arguments(), "--engine", "qnn", "--no-cache"], env={"HOME": home}, check=True)
    assert list(home.iterdir()) == []


FORGERY = "\nerror: forged\r\x1b[2J\x7f\x85\x9b2J\u2028é"


def assert_only_text(output):
    text = output.decode()  # and so it has no lone byte of C1
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Zl")} <= {"\n"}
    assert "forged" in text and "é" in text
    assert not any(line.lstrip().startswith("error: forged") for line in text.splitlines())


def test_controls_in_names_reach_no_terminal(tmp_path):
    net = Net()
    net.Det(net.Relu(net.input(1, 4, 4, name="x" + FORGERY), output="a" + FORGERY), output="y" + FORGERY)
    for node in net.nodes:
        node.name += FORGERY
    project = Project(tmp_path, net, samples=[])
    np.save(project.calib / "0.npy", net.normal(1, 4, 4))
    loud = tmp_path / f"loud{FORGERY}\udc9b.npy"
    np.save(loud, np.full((1, 4, 4), 1e6, np.float32))
    for command in [
        project.compile_arguments(),
        [*project.compile_arguments(), "--no-fallback"],
        ["inspect", project.package, "--nodes"],
        ["inspect", loud],
        ["run", project.package, loud, "--device", "host", "-v", "-o", tmp_path / "out"],
        ["bench", project.package, "--device", "host"],
        ["compare", project.onnx, project.package, project.calib, "--device", "host"],
        ["doctor", loud],
    ]:
        assert_only_text(subprocess.run([HEXANE, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout)
    assert [file.name for file in (tmp_path / "out/Result_0").iterdir()] == ["y_error_ forged__[2J___2J_é.npy"]

    hexane("bundle", project.package, "--platform", "linux-x86_64", "-o", tmp_path / "bundle")
    for inputs in [[loud], [tmp_path / f"absent{FORGERY}"]]:
        command = ["sh", tmp_path / "bundle/run.sh", "run", project.package, *inputs, "--device", "host"]
        assert_only_text(subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout)
    assert_only_text(subprocess.run([BUILD / "tests/c_client", loud, "SA8295"], capture_output=True).stdout)
