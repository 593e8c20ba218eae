import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from decoders import Decoder, Language
from harness import BUILD, Net, Project, error_of, hexane, hexane_json, reference, small_cnn, sqnr


def test_inspect_describes_methods_and_targets(cnn):
    cnn.compile("--engine", "hvx,cpu", "--mean", "0.1,0.2,0.3", "--std", "0.5", soc="SA8295,sa8397")
    package = hexane_json("inspect", cnn.package)
    assert package["format"] == 3
    assert package["methods"] == [
        {
            "name": "forward",
            "inputs": [{"name": "x", "type": "float32", "shape": [1, 3, 16, 16]}],
            "outputs": [{"name": "logits", "type": "float32", "shape": [1, 10]}],
        }
    ]
    assert [(t["soc"], t["arch"], t["engine"], t["vtcm_mb"], len(t["cpu_nodes"])) for t in package["targets"]] == [
        ("SA8295", 68, "hvx", 8, 0),
        ("SA8797", 81, "hvx", 16, 0),
        ("SA8295", 68, "cpu", 8, 7),
        ("SA8797", 81, "cpu", 16, 7),
    ]
    assert package["preprocessing"]["std"] == [0.5] * 3
    assert "x: float32 1x3x16x16" in hexane("inspect", cnn.package, "--nodes").stdout


def test_the_same_input_gives_the_same_bytes(compiled):
    first = compiled.package.read_bytes()
    compiled.compile()
    assert compiled.package.read_bytes() == first


def test_methods_and_targets_share_their_weights(tmp_path):
    net = Net()
    net.Conv(net.input("n", 128, "size", "size"), net.weights(256, 128, 3, 3), output="y")
    samples = [{"x": net.normal(1, 128, 8, 8)}, {"x": net.normal(2, 128, 12, 12)}]
    project = Project(tmp_path, net, samples=samples)
    shapes = ["--shape", "x=1x128x8x8", "--shape", "x=2,128,12,12"]
    package = project.compile(*shapes, soc="SA8295,SA8797,QCS6490")
    assert [method["name"] for method in package["methods"]] == ["forward_1x128x8x8", "forward_2x128x12x12"]
    assert package["bytes"] < 1.2 * 256 * 128 * 9

    for number, sample in enumerate(samples):
        actual = project.run(path=project.calib / f"{number}.npz")
        assert sqnr(actual["y"], reference(project.model, sample)["y"]) > 30
    assert "must have shape" in error_of("run", project.package, project.input, "--method", "forward_2x128x12x12")
    assert "no method 'back'" in error_of("run", project.package, project.input, "--method", "back", status=2)


@pytest.mark.parametrize("place", [0.0001, 0.05, 0.5, 0.99])
def test_damage_is_refused(place, compiled):
    whole = compiled.package.read_bytes()
    at = int(place * len(whole))
    compiled.package.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
    assert "damaged" in error_of("run", compiled.package, compiled.input)
    compiled.package.write_bytes(whole[:at])
    assert "truncated" in error_of("inspect", compiled.package)


def test_another_kind_of_file_is_refused(cnn):
    assert "not a Hexane package" in error_of("run", cnn.onnx, cnn.input)
    assert "No such file" in error_of("inspect", cnn.package)
    assert "not a regular file" in error_of("inspect", cnn.folder)


def test_a_failed_compile_leaves_the_old_package_and_nothing_else(compiled):
    before = {file: file.read_bytes() for file in compiled.folder.iterdir() if file.is_file()}
    np.save(compiled.calib / "last.npy", np.full((1, 3, 16, 16), np.nan))
    assert "last.npy: value 'x': it has infinities or NaNs" in error_of(*compiled.compile_arguments())
    assert {file: file.read_bytes() for file in compiled.folder.iterdir() if file.is_file()} == before


def test_the_output_is_named_after_the_model_and_never_replaces_it(tmp_path):
    onnx.save(small_cnn().model(), tmp_path / "my net.v2.onnx")
    hexane("compile", "my net.v2.onnx", "--engine", "cpu", cwd=tmp_path)
    assert (tmp_path / "my net.v2.hxn").exists()
    arguments = ["compile", "my net.v2.onnx", "--engine", "cpu", "-o"]
    assert "one of the inputs" in error_of(*arguments, "./my net.v2.onnx", cwd=tmp_path, status=2)
    assert "cannot write absent/a.hxn" in error_of(*arguments, "absent/a.hxn", cwd=tmp_path)


# In a process of its own, which SIGBUS would end.
OVERWRITER = """
import pathlib, sys, numpy, hexane
path, device = pathlib.Path(sys.argv[1]), sys.argv[2]
model, unused = hexane.load(path, device), hexane.load(path, device)
x = numpy.linspace(-1, 1, 768, dtype="float32").reshape(1, 3, 16, 16)
is_language = "language_model" in model.info
def ask(model):
    return "".join(model.generate("the cat", max_tokens=4, temperature=0)) if is_language else model.run(x).tolist()
before = ask(model)
for replacement in [bytes(path.stat().st_size), b""]:
    path.write_bytes(replacement)
    assert ask(model) == before
    try:
        assert ask(unused) == before
    except hexane.Error as error:
        assert "overwritten while it was open" in str(error)
"""


@pytest.mark.parametrize(
    ("kind", "engine", "device"),
    [
        ("vision", "hvx", "host"),
        ("vision", "hvx", "sim"),
        ("vision", "cpu", "host"),
        ("language", "hvx", "host"),
        pytest.param("vision", "qnn", "sim", marks=pytest.mark.qairt),
        pytest.param("language", "qnn", "host", marks=pytest.mark.qairt),
    ],
)
def test_an_open_package_gives_its_old_answers_when_it_is_overwritten(kind, engine, device, cnn, tmp_path):
    if not (BUILD / "python").exists():
        pytest.skip("a sanitized build has no Python package")
    if kind == "vision":
        cnn.compile("--engine", engine)
        package = cnn.package
    else:
        flags = ["--engine", engine, "--quant", "16a8w", "--model-mode", "kv", "--max-seq-len", 64]
        package = Language(tmp_path, Decoder("llama", layers=1), *flags).package
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    subprocess.run([sys.executable, "-c", OVERWRITER, package, device], env=env, check=True)
