"""What the commands write: nothing of the user's is replaced or removed, and nothing is left behind."""

import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from decoders import Decoder, Language
from harness import HEXANE, Net, Project, error_of, hexane, small_cnn, wait_for
from test_lora import Adapter

HERE = "linux-x86_64"
SCALING = ["--mean", "0.5", "--std", "0.125"]  # so that an image is like the samples

# Each command that writes, and its flag for the place.
WRITERS = {
    "compile": "--output",
    "run": "--output",
    "bundle": "--output",
    "bench": "--trace",
    "compare": "--html",
    "doctor": "--report",
}
DEBUG_WRITERS = {("compile", "--dump-graphs")}
ONLY_READ = {"--soc-file", "--labels", "--input-list", "--libraries", "--log", "--file", "--messages", "--cache-dir"}


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Every kind of file that a command reads. Those that may have any name have a package's."""
    folder = tmp_path_factory.mktemp("workspace")
    project = Project(folder, small_cnn())
    onnx.save(project.model, project.onnx, save_as_external_data=True, location="weights.hxn", size_threshold=0)
    np.save(project.calib / "array.npy", project.samples[0]["x"])
    project.samples[0]["x"].tofile(folder / "bytes.raw")
    (folder / "inputs.txt").write_text("bytes.raw\n")
    Image.new("RGB", (16, 16), "teal").save(project.calib / "photo.png")
    (folder / "labels.hxn").write_text("".join(f"class {letter}\n" for letter in "abcdefghij"))
    (folder / "socs.toml").touch()
    project.compile(*SCALING)
    Decoder("llama", layers=1).save_gguf(folder / "model.gguf")
    Language(folder, Decoder("llama", layers=1), "--quant", "q8", "--max-seq-len", 128)
    Adapter(Decoder("llama", layers=1)).add_projections().save(folder / "adapter")
    (folder / "text.txt").write_text("the cat sat on a mat. " * 4)
    return folder


VISION = ["model.onnx", "weights.hxn"]
SAMPLES = ["calib/0.npz", "calib/array.npy", "calib/photo.png", "inputs.txt", "bytes.raw"]
CHECKPOINT = [f"source/{name}" for name in ["config.json", "tokenizer.json", "model.safetensors"]]
SESSION = "--device host --soc-file socs.toml"
READS = {
    "compile model.onnx --engine cpu --calib calib --calib inputs.txt --labels labels.hxn --soc-file socs.toml": [
        *VISION,
        *SAMPLES,
        "labels.hxn",
        "socs.toml",
    ],
    "compile source --soc SA8295 --calib text.txt": [*CHECKPOINT, "text.txt"],
    "compile model.gguf --soc SA8295 --lora adapter": [
        "model.gguf",
        "adapter/adapter_config.json",
        "adapter/adapter_model.safetensors",
    ],
    f"run model.hxn calib --input-list inputs.txt {SESSION}": ["model.hxn", *SAMPLES, "socs.toml"],
    "run language.hxn text.txt --device host": ["language.hxn", "text.txt"],
    "bench model.hxn --soc-file socs.toml": ["model.hxn", "socs.toml"],
    f"compare model.onnx model.hxn calib --input-list inputs.txt {SESSION}": [
        *VISION,
        "model.hxn",
        *SAMPLES,
        "socs.toml",
    ],
    "compare source language.hxn text.txt --device host": [*CHECKPOINT, "language.hxn", "text.txt"],
    "doctor --soc-file socs.toml": ["socs.toml"],
    f"bundle model.hxn --platform {HERE}": ["model.hxn"],
}


def test_every_flag_that_names_a_file_is_known_to_write_or_only_to_read():
    """So that a new output cannot be left out of the test below."""
    commands = re.findall(r"^  (\w+) ", hexane("--help").stdout, re.MULTILINE)
    helps = {command: hexane(command, "--help").stdout for command in commands}
    flags = {
        (name, flag)
        for name in commands
        for flag in re.findall(r"^  (?:-\w,)?(--[\w-]+)\S* (?:FILE|DIR)", helps[name], re.M)
    }
    assert {(command, flag) for command, flag in flags if flag not in ONLY_READ} == WRITERS.items() | DEBUG_WRITERS
    assert {command.split()[0] for command in READS} == WRITERS.keys()


@pytest.mark.parametrize("command", READS, ids=lambda command: "-".join(command.split()[:2]))
def test_no_output_replaces_a_file_that_the_command_reads(command, workspace, tmp_path):
    folder = shutil.copytree(workspace, tmp_path / "work")
    words = [*command.split(), WRITERS[command.split()[0]]]
    before = contents(folder)
    # A command that fills a folder meets the file under a name that it would write there.
    place = {"run": "Result_0/logits.npy", "bundle": "run.sh"}.get(words[0], "link")
    link = tmp_path / place
    link.parent.mkdir(exist_ok=True)
    for victim in READS[command]:
        link.unlink(missing_ok=True)
        link.symlink_to(folder / victim)
        for output in [victim, link if place == "link" else tmp_path]:
            said = error_of(*words, output, cwd=folder, status=[1, 2])
            assert re.search("would replace|is there already|cannot create", said), said
    assert contents(folder) == before

    hexane(*words, tmp_path / "fresh", cwd=folder)  # so it was the output alone that was refused
    assert contents(folder) == before


@pytest.mark.parametrize(
    "command",
    ["compile model.onnx --engine cpu -o", "bench model.hxn --trace", "compare model.onnx model.hxn calib --html"],
)
def test_an_output_replaces_only_its_own_kind(command, workspace, tmp_path):
    output = tmp_path / "output.json"
    mine = "<!DOCTYPE html>\n<p>Mine" if "html" in command else '{"mine": true}'
    output.write_text(mine)
    assert "output.json, which is not a" in error_of(*command.split(), output, cwd=workspace, status=2)
    assert output.read_text() == mine
    output.write_text("")
    for _ in range(2):
        hexane(*command.split(), output, cwd=workspace)
    assert output.stat().st_size > 0 and names(tmp_path) == ["output.json"]


def test_a_package_keeps_its_mode_and_its_link(compiled, tmp_path):
    (tmp_path / "releases").mkdir()
    real = compiled.package.rename(tmp_path / "releases/v1.hxn")
    real.chmod(0o640)
    compiled.package.symlink_to("releases/v1.hxn")
    old = real.read_bytes()
    compiled.compile("--quant", "16a8w")
    assert compiled.package.readlink() == Path("releases/v1.hxn")
    assert real.stat().st_mode & 0o777 == 0o640 and real.read_bytes() != old

    real.unlink()
    compiled.compile()
    assert compiled.package.is_symlink() and real.read_bytes() == old
    (tmp_path / "loop.hxn").symlink_to("loop.hxn")
    assert "symbolic links" in error_of(*compiled.compile_arguments()[:-1], tmp_path / "loop.hxn")


@pytest.mark.qairt
def test_a_linked_packages_graphs_go_beside_it_and_other_files_there_stay(cnn, tmp_path):
    cnn.package.symlink_to("v1.hxn")
    cnn.compile("--engine", "qnn")
    for package in [cnn.package, tmp_path / "v1.hxn"]:
        hexane("run", package, cnn.input, "--device", "host")
    (tmp_path / "next.hxn").symlink_to("v2.hxn")
    (tmp_path / "next.hxn.qdq").symlink_to("v1.hxn.qdq")
    hexane("compile", cnn.onnx, "--engine", "cpu", "-o", tmp_path / "next.hxn")
    hexane("run", tmp_path / "v1.hxn", cnn.input, "--device", "host")
    shutil.copy(cnn.onnx, tmp_path / "v1.hxn.qdq/0123456789abcdef.onnx")
    cnn.compile()
    assert names(tmp_path / "v1.hxn.qdq") == ["0123456789abcdef.onnx"]


@pytest.mark.qairt
def test_the_cache_removes_only_its_own_files(cnn, cache):
    (cache / "0123456789abcdef.bin").write_text("another program's")
    (cache / "0123456789abcdef.key").write_text("another program's")
    hexane(*cnn.compile_arguments(), "--engine", "qnn", env={"HEXANE_CACHE_MB": "0"})
    assert names(cache) == ["0123456789abcdef.bin", "0123456789abcdef.key"]


def test_a_run_replaces_the_earlier_results_and_nothing_else(compiled, tmp_path):
    net = Net()
    net.Relu(net.input(1, 3, 16, 16), output="scores")
    (tmp_path / "other").mkdir()
    other = Project(tmp_path / "other", net)
    other.compile(*SCALING)
    Image.new("RGB", (16, 16), "teal").save(tmp_path / "photo.png")
    out = tmp_path / "out"
    hexane("run", other.package, *[tmp_path / "photo.png"] * 4, "--mask", "on", "--device", "host", "-o", out)
    assert names(out / "Result_3") == ["scores.npy", "scores.png"]
    Image.open(out / "Result_3/scores.png").verify()

    shutil.copytree(out / "Result_0", out / "Result_0 before")
    (out / "Result_9").symlink_to("Result_0 before")
    (out / "Result_2/notes.txt").write_text("mine")
    np.save(out / "Result_0/expected.npy", np.zeros((1, 10), np.float32))
    shutil.copy(tmp_path / "photo.png", out / "Result_0/scores.png")
    (out / "Result_0").chmod(0o700)
    (out / "Result_0/logits.npy").write_text("mine")
    before = contents(out)
    run = ["run", compiled.package, "--device", "host", "-o", out]
    assert "would be replaced" in error_of(*run, compiled.input, out / "Result_2/scores.npy", status=2)
    assert "must have shape" in error_of(*run, out / "Result_0/expected.npy")
    assert "not a .npy file" in error_of(*run, compiled.input, status=2)
    assert contents(out) == before
    (out / "Result_0/logits.npy").unlink()
    (out / "Result_0/logits.npy").symlink_to("../Result_0 before/scores.npy")
    assert "leads to" in error_of(*run, compiled.input, status=2)
    (out / "Result_0/logits.npy").unlink()

    assert f"such as {out}/Result_2," in hexane(*run, compiled.input).stderr
    assert (out / "Result_0").stat().st_mode & 0o777 == 0o700
    assert names(out) == [
        "Result_0",
        "Result_0 before",
        "Result_0 before/scores.npy",
        "Result_0 before/scores.png",
        "Result_0/expected.npy",
        "Result_0/logits.npy",
        "Result_0/scores.png",
        "Result_2",
        "Result_2/notes.txt",
        "Result_9",
    ]


def test_a_bundle_removes_only_what_a_bundle_wrote(compiled, tmp_path):
    def bundle(package, folder):
        hexane("bundle", package, "--platform", HERE, "-o", folder, cwd=tmp_path)
        return sorted(file.name for file in (tmp_path / folder).glob("*.hxn"))

    for name in ["first.hxn", "second.hxn"]:
        shutil.copy(compiled.package, tmp_path / name)
    assert bundle("first.hxn", ".") == bundle("second.hxn", ".") == ["first.hxn", "model.hxn", "second.hxn"]

    (tmp_path / "out").mkdir()
    shutil.copy(compiled.package, tmp_path / "out/first.hxn")
    assert bundle("first.hxn", "out") == ["first.hxn"]
    assert bundle("second.hxn", "out") == bundle("out/second.hxn", "out") == ["first.hxn", "second.hxn"]
    assert bundle("model.hxn", "out") == ["first.hxn", "model.hxn"]

    # The only copy, under a name that the manifest has.
    hexane("compile", compiled.onnx, "--engine", "cpu", "-o", tmp_path / "out/model.hxn")
    assert "has been changed" in error_of("bundle", compiled.package, "--platform", HERE, "-o", tmp_path / "out")
    assert bundle("out/model.hxn", "out") == ["first.hxn", "model.hxn"]
    assert bundle("second.hxn", "out") == ["first.hxn", "model.hxn", "second.hxn"]

    (tmp_path / "out/manifest.txt").unlink()
    for package in ["second.hxn", "first.hxn", shutil.copy(compiled.package, tmp_path / "third.hxn"), "third.hxn"]:
        bundle(package, "out")

    checksums = [line for line in (tmp_path / "out/manifest.txt").read_text().splitlines() if "third.hxn" in line]
    (tmp_path / "calib/manifest.txt").write_text(checksums[0])
    assert "not a bundle's" in error_of("bundle", compiled.package, "--platform", HERE, "-o", compiled.calib)


@pytest.mark.parametrize("command", ["compile model.onnx --engine cpu -o model.hxn", "run model.hxn calib -o ."])
def test_a_command_that_is_stopped_as_it_writes_leaves_no_part_of_a_file(command, workspace, tmp_path):
    folder = shutil.copytree(workspace, tmp_path / "work")
    before = contents(folder)

    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    flags = ["--device", "host"] if command.startswith("run") else []
    ended = subprocess.run([HEXANE, *command.split(), *flags], cwd=folder, preexec_fn=limit, capture_output=True)
    assert ended.returncode == -signal.SIGXFSZ
    assert contents(folder) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_command_leaves_no_temporary_folder(stop, workspace, tmp_path):
    """It waits for an adb that never answers, and whose errors go to a temporary folder."""
    (tmp_path / "adb").write_text("#!/bin/sh\nread -r never\nwhile kill -0 $PPID; do sleep 0.05; done 2>/dev/null\n")
    (tmp_path / "adb").chmod(0o755)
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(temporary)}

    def listen():
        signal.signal(stop, signal.SIG_DFL)

    command = [HEXANE, "run", "model.hxn", "calib", "--device", "adb"]
    with subprocess.Popen(command, cwd=workspace, env=env, preexec_fn=listen) as process:
        folder = wait_for(lambda: next(temporary.glob("*/errors"), None)).parent
        (folder / "deeper").mkdir()
        (folder / "deeper/link").symlink_to(workspace / "calib")
        for number in range(100):
            (folder / f"deeper/{number}").touch()
        process.send_signal(stop)
    assert (process.returncode, names(temporary)) == (-stop, [])
    assert (workspace / "calib/0.npz").exists()
