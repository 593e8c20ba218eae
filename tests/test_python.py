"""The Python package, from the build's folder."""

import gc
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import hexane
from decoders import SAMPLING, Decoder, Language
from harness import BUILD, HEXANE, Net, Project, children_of, hexane_json, reference, small_cnn, sqnr
from test_precompiled import executorch_program
from test_remote import Adb


class Foreign:
    """An array of another library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    return Language(tmp_path_factory.mktemp("language"), Decoder("qwen3", generation=SAMPLING), "--max-seq-len", 512)


def test_a_loader_gives_the_commands_package_and_results(compiled, tmp_path, caplog):
    samples = [sample["x"] for sample in compiled.samples]
    loader = iter([(np.concatenate(samples[:3]), np.arange(3)), [Foreign(samples[3]), np.arange(1)]])
    seen = []
    package = hexane.compile(
        compiled.onnx,
        samples[0],
        soc="SA8295",
        quant="8a8w",
        calibration=loader,
        progress=lambda *step: seen.append(step),
    )
    package.save(tmp_path / "a b.hxn")
    assert (tmp_path / "a b.hxn").read_bytes() == compiled.package.read_bytes()
    assert seen[-1] == ("compiling", 1, 1)

    expected, model = compiled.run()["logits"], hexane.load(package)
    temporary = Path(package)
    del package
    gc.collect()
    assert not temporary.exists()
    for x in [
        samples[0],
        samples[0][0],
        Foreign(samples[0]),
        np.asfortranarray(samples[0], float),
        compiled.samples[0],
    ]:
        np.testing.assert_array_equal(np.from_dlpack(model.run(x)), expected, strict=True)
    np.testing.assert_array_equal(model.run(compiled.input), expected)
    assert caplog.text.count("ran on sim, an emulated SA8295") == 1


def test_batches_of_any_size_are_regrouped_for_the_model(tmp_path, caplog):
    project = Project(tmp_path, small_cnn(batch=2))
    project.compile()
    rows = np.concatenate([sample["x"] for sample in project.samples] + [np.full((1, 3, 16, 16), 99, np.float32)])
    loader = ({"x": rows[start : start + 3], "file": ["a.jpg"], "label": np.arange(3)} for start in (0, 3, 6))
    package = hexane.compile(project.onnx, {"x": rows[:2]}, soc="SA8295", quant="8a8w", calibration=loader)
    assert Path(package).read_bytes() == project.package.read_bytes()
    assert "do not fill the model's batch of 2" in caplog.text


def test_flags_are_keywords_and_images_are_prepared(cnn, tmp_path):
    Image.effect_noise((40, 30), 60).convert("RGB").save(image := tmp_path / "-a.png")
    (labels := tmp_path / "labels.txt").write_text("\n".join("abcdefghié"), encoding="utf-8")
    flags = {"mean": np.float32([0.5, 0.25, 0]), "std": 0.5, "shape": {"x": (1, 3, 16, 16)}, "no_fallback": True}
    package = hexane.compile(
        cnn.onnx, soc=["SA8295", "SM8650"], quant="8a8w", calibration=[image], labels=labels, **flags
    )
    assert [target["soc"] for target in package.info["targets"]] == ["SA8295", "SM8650"]
    assert package.info["preprocessing"]["mean"] == [0.5, 0.25, 0]
    with hexane.load(package, "host", soc="SM8650") as model:
        best = hexane_json("run", os.fspath(package), image)["results"][0]["outputs"][0]["top"][0]
        assert (model.run(image).max(), model.labels[9]) == (best["score"], "é")
    with pytest.raises(hexane.UsageError, match="closed"):
        model.run(image)


def test_every_flag_of_the_command_is_a_keyword(cnn):
    names = re.findall(r"^  (\S*--\S+)", subprocess.check_output([HEXANE, "compile", "--help"], text=True), re.M)
    flags = {name[2:].replace("-", "_") for name in ",".join(names).split(",") if name.startswith("--")}
    keywords = {flag: [] for flag in flags - {"help", "json", "verbose", "output", "engine", "labels"}}
    assert {"soc_model", "serial", "dump_graphs"} <= keywords.keys()
    given = {"engine": "cpu", "std": "1,2,4", "weight_sharing": False, "no_cache": True, "target_sqnr": 1e-05}
    assert hexane.compile(cnn.onnx, **keywords | given).info["preprocessing"]["std"] == [1, 2, 4]
    for text, wrong in [
        ("--max-seq-len takes N, not '1.5'", {"max_seq_len": 1.5}),
        ("--no-cache takes True or False", {"no_cache": "never"}),
        ("--fit takes one value, not 2", {"fit": ["crop", "stretch"]}),
        ("--device excludes --serial", {"device": "adb", "serial": "1"}),
    ]:
        with pytest.raises(hexane.UsageError, match=text):
            hexane.compile(cnn.onnx, engine="cpu", **wrong)


def test_a_model_in_memory_gives_its_files_package(cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"soc": "SA8295", "quant": "8a8w", "calibration": cnn.calib}
    expected = bytes(hexane.compile(cnn.onnx.rename("model"), **flags))
    # Files of the name that it is given are not its own.
    Path("model").unlink()
    Path("model").mkdir()
    Path("model.encodings").write_text("damaged")
    contents = cnn.model.SerializeToString()
    for model in [cnn.model, contents, memoryview(contents)]:
        assert bytes(hexane.compile(model, **flags)) == expected

    onnx.save(cnn.model, "outer.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for text, model in [
        ("external file 'weights'.*give the model's path", Path("outer.onnx").read_bytes()),
        ("not an ONNX model", b""),
        ("not an ONNX model", contents[:100]),
        ("GGUF.*give its path", b"GGUF\3\0\0\0"),
    ]:
        with pytest.raises(hexane.Error, match=text):
            hexane.compile(model, **flags)


def test_a_package_loads_from_its_bytes(compiled, tmp_path, monkeypatch):
    for name, value in Adb(tmp_path).env.items():
        monkeypatch.setenv(name, value)
    expected, contents = compiled.run()["logits"], bytearray(compiled.package.read_bytes())
    models = [hexane.load(bytes(contents)), hexane.load(contents, "host"), hexane.load(memoryview(contents), "adb")]
    contents[-1] ^= 1
    with pytest.raises(hexane.Error, match=r"in memory.*checksum"):
        hexane.load(contents)
    for model in models:
        np.testing.assert_array_equal(model.run(compiled.samples[0]), expected)
        assert model.info["bytes"] == len(contents)


def test_several_inputs_and_outputs_keep_their_names_and_types(tmp_path):
    net = Net()
    rows = net.Gather(net.normal(9, 8), net.input(1, 4, name="ids", dtype=np.int64))
    total = net.Add(rows, net.input(1, 4, 8, name="x"), output="total")
    net.ArgMax(total, axis=2, output="best")
    samples = [{"ids": np.int64([[1, 8, 0, n]]), "x": net.normal(1, 4, 8)} for n in range(8)]
    project = Project(tmp_path, net, "total", "best", samples=samples)
    model = hexane.load(hexane.compile(project.onnx, soc="SA8295", calibration=samples), "host")
    result = model.run([[1, 8, 0, 0]], samples[0]["x"])
    assert sqnr(result["total"], reference(project.model, samples[0])["total"]) > 30
    assert (result["best"].dtype, result["best"].shape) == (np.int64, (1, 4, 1))
    with pytest.raises(hexane.UsageError, match="cannot hold"):
        model.run([[0.5, 1, 2, 3]], samples[0]["x"])


@pytest.mark.qairt
def test_a_saved_qnn_package_still_runs_on_the_host(cnn, tmp_path):
    package = hexane.compile(cnn.onnx, soc="SA8295", engine="qnn", quant="8a8w", calibration=cnn.calib)
    with pytest.raises(hexane.Error, match="open it from its file"):
        hexane.load(bytes(package), "host")
    package.save(tmp_path / "q.hxn")
    logits = hexane.load(tmp_path / "q.hxn", "host").run(cnn.samples[0])
    assert sqnr(logits, reference(cnn.model, cnn.samples[0])["logits"]) > 25


def test_precompiled_models_are_wrapped_from_bytes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ports = {"graph_input": "x=1", "graph_output": "y=1"}
    context = {"domain": "com.microsoft", "source": "QNN", "ep_cache_context": "binary"}

    def context_model(embed_mode):
        node = onnx.helper.make_node("EPContext", ["x"], ["y"], "graph", embed_mode=embed_mode, **context)
        x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
        return onnx.helper.make_model(onnx.helper.make_graph([node], "graph", [x], [y])).SerializeToString()

    for contents, flags in [(context_model(embed_mode=1), {}), (b"binary", ports), (executorch_program(b"binary"), {})]:
        (file := tmp_path / "model").write_bytes(contents)
        package = hexane.compile(contents, soc="SM8650", **flags)
        assert package.info["targets"][0]["engine"] == "qnn"
        assert bytes(package) == bytes(hexane.compile(file, soc="SM8650", **flags))
    with pytest.raises(hexane.Error, match="external file 'binary'"):
        hexane.compile(context_model(embed_mode=0), soc="SM8650")


def test_errors_are_exceptions_that_say_what_to_do(cnn, tmp_path):
    cnn.compile(soc="SM8650")
    model = hexane.load(cnn.package, "host")
    Image.new("RGB", (16, 16)).save(tmp_path / "a.png")
    for kind, text, call in [
        (hexane.DoesNotFitError, "recompile with soc=SA8295", lambda: hexane.load(cnn.package, soc="SA8295")),
        (hexane.Error, "missing.hxn", lambda: hexane.load(tmp_path / "missing.hxn")),
        (hexane.UsageError, "--colour", lambda: hexane.compile(cnn.onnx, soc="SA8295", colour="red")),
        (hexane.UsageError, "needs sample inputs", lambda: hexane.compile(cnn.onnx, soc="SA8295")),
        (hexane.UsageError, "as calibration", lambda: hexane.compile(cnn.onnx, cnn.samples[0], soc="SA8295")),
        (hexane.UsageError, "cannot hold", lambda: model.run(np.full((3, 16, 16), 1e40))),
        (hexane.UsageError, "with no --mean", lambda: model.run(tmp_path / "a.png")),
        (hexane.UsageError, "used up", lambda: hexane.compile(cnn.onnx, soc="SA8295", calibration=iter([]))),
        (hexane.UsageError, "'calibraton'", lambda: hexane.compile(cnn.onnx, soc="SA8295", calibraton=cnn.samples)),
        (hexane.UsageError, "--no-falback", lambda: hexane.compile(cnn.onnx, soc="SA8295", no_falback=False)),
        (hexane.UsageError, "a prompt is a text", lambda: model.generate([{"role": "user", "content": None}])),
        (hexane.UsageError, "a model is a path", lambda: hexane.compile(3, soc="SA8295")),
        (hexane.UsageError, r"takes \(3,\).*x: float32 \(1, 3, 16, 16\)", lambda: model.run(np.zeros(3))),
        (hexane.UsageError, "array of numbers", lambda: model.run(None)),
        (hexane.UsageError, "no language model", lambda: model.generate("hello")),
    ]:
        with pytest.raises(kind, match=text):
            call()


def test_a_run_is_checked_only_if_asked(compiled, caplog):
    model, x = hexane.load(compiled.package, "host"), compiled.samples[0]["x"]
    assert model.run_checked(x)[1] == []
    logits, warnings = model.run_checked(x * 255)
    np.testing.assert_array_equal(logits, model.run(x * 255))
    assert warnings[0][:2] == ("too_large", "x") and "its calibrated range" in warnings[0].message
    assert "calibrated" not in caplog.text


def test_a_packages_description_is_the_commands(cnn):
    package = hexane.compile(cnn.onnx, soc="SA8295", calibration=[{"x": x} for x in Net().normal(32, 1, 3, 16, 16)])
    assert package.info == hexane.load(package, "host").info == hexane_json("inspect", os.fspath(package))
    measured = package.info["targets"][0]["measured_sqnr"]
    assert f" {measured:.1f} dB" in subprocess.check_output([BUILD / "hexane", "inspect", package], text=True)


def test_an_exception_in_progress_ends_a_compile(cnn):
    with pytest.raises(ZeroDivisionError):
        hexane.compile(cnn.onnx, soc="SA8295", quant="8a8w", calibration=cnn.calib, progress=lambda *_: 1 / 0)


def test_notes_are_logged_and_a_terminal_gets_a_bar(cnn, caplog):
    with caplog.at_level(logging.WARNING):
        hexane.compile(cnn.onnx, soc="SA8295", quant="8a8w", calibration=cnn.calib, max_seq_len=9)
    assert "this is no language model" in caplog.text
    script = (
        "import hexane, sys; sys.stderr.isatty = lambda: True;"
        "hexane.compile(sys.argv[1], soc='SA8295', quant='8a8w', calibration=sys.argv[2])"
    )
    command = [sys.executable, "-c", script, cnn.onnx, cnn.calib]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": BUILD / "python"}, capture_output=True, check=True)
    assert b"compiling:" in result.stderr


def test_a_language_models_calibration_is_a_text_or_none(language, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("none").write_text("The cat sat on the mat. " * 40)
    options = [
        hexane.compile(language.source, soc="SA8295", quant="q4", kv_bits=8, calibration=text).info["options"]
        for text in ("none", Path("none"))
    ]
    assert [(each.get("calibrated"), each["kv-bits"]) for each in options] == [(None, "8"), ("yes", "8")]


def test_replies_are_the_commands_even_in_turns_and_threads(language):
    model = hexane.load(language.package, "host")
    prompts = ["the cat", "a dog \U0001f415<|im_end|>"]
    expected = [hexane_json("chat", language.package, "--prompt", p, "-n", 12, "--seed", 5) for p in prompts]
    replies = [model.generate(prompt, max_tokens=12, seed=5) for prompt in prompts]
    assert replies[0].stop is None
    while [piece for reply in replies if (piece := next(reply, None))]:
        pass
    assert [(r.text, r.tokens, r.stop) for r in replies] == [(e["text"], e["tokens"], e["stop"]) for e in expected]

    def answer(prompt):
        return "".join(model.generate([{"role": "user", "content": prompt}], max_tokens=12, seed=5))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, prompts * 2)) == [reply["text"] for reply in expected] * 2
    with pytest.raises(hexane.Error, match="a larger max_seq_len"):
        model.generate("x" * 600)


def test_a_keyword_changes_one_value_and_no_field_is_dropped(language):
    model = hexane.load(language.package, "host")
    reply = model.generate("the cat", max_tokens=24, seed=5, repetition_penalty=0.5)
    flags = ["--prompt", "the cat", "-n", 24, "--seed", 5, "--repetition-penalty", 0.5, "--device", "host"]
    assert "".join(reply) == hexane_json("chat", language.package, *flags)["text"]
    with pytest.raises(hexane.UsageError, match="'tool_calls' is not supported"):
        model.generate([{"role": "assistant", "content": "", "tool_calls": [{}]}])


def test_ctrl_c_from_another_thread_ends_a_long_prompt(language, tmp_path):
    """The thread runs only if the GIL is released, and no Python runs between the steps of a prompt."""
    model = hexane.load(Language(tmp_path, language.source, "--model-mode", "kv").package)
    reply = model.generate("x" * 1000, raw=True, max_tokens=1)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        next(reply)
    assert (reply.tokens, reply.stop) == ([], "cancelled")
    assert len(list(model.generate("x", raw=True, max_tokens=1))) <= 1


def test_many_models_share_one_dsp_session(compiled, language):
    """Together they have more buffers than the DSP can map, so the KV cache is unmapped in the middle of a reply."""
    sample = compiled.samples[0]["x"]
    expected = hexane.load(compiled.package, "host").run(sample)
    words = list(hexane.load(language.package, "host").generate("the cat", max_tokens=4, seed=5))

    earlier = set(children_of(os.getpid()))
    reply = hexane.load(language.package, "sim", soc="SM8550").generate("the cat", max_tokens=4, seed=5)
    pieces = [next(reply)]
    (emulator,) = set(children_of(os.getpid())) - earlier
    threads = len(list(Path(f"/proc/{emulator}/task").iterdir()))
    models = [hexane.load(compiled.package, "sim", soc="SM8550") for _ in range(20)]
    for model in models * 2:
        np.testing.assert_array_equal(model.run(sample), expected)
    assert pieces + list(reply) == words
    assert len(list(Path(f"/proc/{emulator}/task").iterdir())) == threads
