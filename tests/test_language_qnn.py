"""Language models on Qualcomm's own compiler and emulator."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from decoders import LLAMA3_ROPE, Decoder, Language
from harness import BUILD, HEXANE, error_of, hexane, hexane_json, sqnr

pytestmark = pytest.mark.qairt

TOKENS = np.random.default_rng(1).integers(0, Decoder.vocabulary, 24)
STEP = 8
QNN = ["--engine", "qnn", "--prefill_ar_len", STEP, "--max_seq_len", len(TOKENS)]
SIM = ["--device", "sim"]
REPLY = ["--raw", "--prompt", "on the on the on", "--temperature", 0, "-n", 10]
DECODER = Decoder("qwen3", layers=3)


def worst_token(actual, expected):
    return min(map(sqnr, actual, expected))


def target(model, number=0):
    return model.summary["targets"][number]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return Language(tmp_path_factory.mktemp("whole"), DECODER, *QNN, "--no-cache")


@pytest.mark.parametrize(
    "decoder",
    [
        Decoder("llama", rope=LLAMA3_ROPE, biases=True, tied=False, kv_heads=4, outliers=30),
        Decoder("qwen3", width=72, hidden=100, heads=3, kv_heads=1, head_size=20),
    ],
    ids=["biases and outliers", "odd sizes"],
)
def test_the_emulator_gives_the_graphs_logits_and_those_are_the_float_models(decoder, tmp_path):
    """8-bit weights leave about 33 dB, and a wrong position or head under 15. On v68, QNN and the CPU round a few of
    the 8-bit keys differently."""
    model = Language(tmp_path, decoder, *QNN, "--soc", "SM8650", "--weight-sharing", "off")
    for chip, least in [("SA8295", 36), ("SM8650", 45)]:
        on_host = model.logits(TOKENS, "--soc", chip)
        assert worst_token(on_host, decoder.logits(TOKENS)) > 25
        figure = next(entry["measured_sqnr"] for entry in model.summary["targets"] if entry["soc"] == chip)
        assert figure == pytest.approx(sqnr(on_host, decoder.logits(TOKENS)), abs=3)
        assert worst_token(model.logits(TOKENS, *SIM, "--soc", chip), on_host) > least
    caches = [entry["memory_bytes"]["cache"] for entry in model.summary["targets"]]
    assert caches == [size * 2 * decoder.layers * decoder.kv_heads * decoder.head_size * 23 for size in (1, 2)]


def test_a_unit_that_bursts_on_one_token_leaves_the_others_accurate(tmp_path):
    """The chip drops the low byte of a sum, and here that is what limits it."""
    decoder, channel, token = Decoder("llama", layers=1, hidden=2048), 7, ord("e")
    part = {name.split(".")[-2]: values for name, values in decoder.weights.items()}
    part["embed_tokens"][:, channel] = np.arange(decoder.vocabulary) == token
    part["o_proj"][channel] = part["gate_proj"][0] = part["up_proj"][0] = part["down_proj"][:, 0] = 0
    part["gate_proj"][0, channel] = part["up_proj"][0, channel] = 32
    part["down_proj"][3, 0] = 4
    model, tokens = Language(tmp_path, decoder, *QNN), TOKENS[token != TOKENS][:STEP]
    for device, least in [("sim", 21), ("host", 27)]:
        assert sqnr(model.logits(tokens, "--device", device), decoder.logits(tokens)) > least


def test_outliers_on_one_token_do_not_blur_the_stream_layer_after_layer(tmp_path):
    """Rounding each sum afresh leaves 19.6 and 23 dB. The stream's finer terms also cross from shard to shard."""
    decoder = Decoder("llama", layers=6, hidden=32, heads=1, kv_heads=1, tied=False)
    decoder.weights["model.embed_tokens.weight"][ord("e"), 7] = 16000
    model = Language(tmp_path, decoder, *QNN, "--quant", "q8", "--model-mode", "kv", "--num-sharding", 2)
    tokens = TOKENS[ord("e") != TOKENS]
    for device, text, least in [("host", tokens, 21), ("sim", tokens[:4], 26)]:
        assert sqnr(model.logits(text, "--device", device), decoder.logits(text)) > least


def test_attention_over_a_long_context_keeps_its_sum(tmp_path):
    """QNN's own Softmax would lose 1.6% of it here, and leave 45 dB."""
    decoder, tokens = Decoder("llama", layers=1, hidden=32, heads=1, kv_heads=1), np.resize(TOKENS[:2], 2100)
    decoder.weights["model.layers.0.self_attn.q_proj.weight"] /= 4
    decoder.weights["model.layers.0.self_attn.o_proj.weight"] *= 4
    flags = ["--engine", "qnn", "--max-seq-len", len(tokens), "--prefill-ar-len", 700]
    model = Language(tmp_path, decoder, *flags)
    assert sqnr(model.logits(tokens, *SIM)[-500:], model.logits(tokens)[-500:]) > 55


def test_prompts_of_any_length_get_the_same_logits(whole):
    expected = whole.logits(TOKENS, *SIM)
    assert worst_token(expected, DECODER.logits(TOKENS)) > 25
    for length in [1, STEP - 1, STEP, STEP + 1, 2 * STEP + 1]:
        assert worst_token(whole.logits(TOKENS[:length], *SIM), expected[:length]) > 40, length
    np.save(whole.folder / "long.npy", [*TOKENS, 1])
    assert "--max-seq-len" in error_of("run", whole.package, whole.folder / "long.npy")


def test_three_shards_give_what_one_does(whole, tmp_path):
    sharded = Language(tmp_path, DECODER, *QNN, "--num_sharding", 3)
    assert (target(whole)["shards"], target(sharded)["shards"], len(target(sharded)["graphs"])) == (1, 3, 7)
    assert target(sharded)["cpu_nodes"] == ["model.embed_tokens"]
    for device in ["sim", "host"]:
        flags = ["--device", device]
        np.testing.assert_array_equal(sharded.logits(TOKENS, *flags), whole.logits(TOKENS, *flags))
    assert hexane_json("chat", sharded.package, *REPLY) == hexane_json("chat", whole.package, *REPLY)
    refusal = error_of("compile", sharded.source, "-m", "SA8295", *QNN, "--num-sharding", 4, status=2)
    assert "only 3 layers" in refusal


def test_every_mode_replies_as_the_float_model_would(whole, tmp_path):
    """Each token must be one whose logit is within the rounding of the best."""
    assert whole.summary["language_model"]["mode"] == "hybrid"
    packages = [whole.package]
    for mode in ["kv", "lookahead"]:
        (tmp_path / mode).mkdir()
        packages.append(Language(tmp_path / mode, whole.source, *QNN, "--model_mode", mode).package)
    for package in packages:
        reply = hexane_json("chat", package, *REPLY[:-1], 100)
        text = reply["prompt_tokens"] + reply["tokens"]
        assert len(text) == len(TOKENS)
        logits = DECODER.logits(text)[len(reply["prompt_tokens"]) - 1 : -1]
        assert np.all(logits.max(1) - logits[np.arange(len(logits)), reply["tokens"]] < 0.1 * logits.std())


def test_the_chip_decides_the_form_of_four_bits(tmp_path):
    decoder = Decoder("qwen2", layers=1, width=256, hidden=768)
    model = Language(tmp_path, decoder, *QNN, "--soc", "SA8797", "--quant", "q4", "--weight-sharing", "off")
    assert model.summary["options"]["quant"] == "16a4w,16a4w_block"
    assert "each row has one scale" in target(model)["notes"][0] and len(target(model, 1)["notes"]) == 1
    accuracies = []
    for chip in ["SA8295", "SA8797"]:
        on_host = model.logits(TOKENS[:9], "--soc", chip)
        assert sqnr(model.logits(TOKENS[:9], *SIM, "--soc", chip), on_host) > 36
        accuracies.append(sqnr(on_host, decoder.logits(TOKENS[:9])))
    assert 13 < accuracies[0] < accuracies[1] < 25

    shared = hexane_json("compile", model.source, "-m", "SA8797", *QNN, "--quant", "q4", "-o", tmp_path / "shared.hxn")
    saving = target(model, 1)["memory_bytes"]["weights"] - shared["targets"][0]["memory_bytes"]["weights"]
    assert saving > 0.8 * sum(w.size for name, w in decoder.weights.items() if "proj.weight" in name) / 2
    assert "--weight-sharing off" in error_of("chat", tmp_path / "shared.hxn", *REPLY, status=3)


def test_an_interrupted_compile_resumes_to_the_same_package(tmp_path, cache):
    model = Language(tmp_path, Decoder("llama", layers=1), *QNN, "--model-mode", "kv")
    expected = model.logits(TOKENS)
    keys = sorted(cache.glob("*.hexane-key"), key=os.path.getmtime)
    kept = {key: key.stat().st_ino for key in keys[:3] + keys[-1:]}
    for key in keys[3:-1]:
        key.unlink()
    again = Language(tmp_path, model.source, *QNN, "--model-mode", "kv")
    assert sorted(cache.glob("*.hexane-key")) == sorted(keys)
    assert kept == {key: key.stat().st_ino for key in kept}
    np.testing.assert_array_equal(again.logits(TOKENS), expected)


def test_hvx_stands_in_where_qnn_is_missing(tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat on the mat, and then ran in the rain. " * 20)
    decoder = Decoder("llama", layers=1)
    flags = ["--engine", "qnn,hvx", "--model-mode", "kv", "--calib", tmp_path / "text.txt"]
    model = Language(tmp_path, decoder, *flags)
    assert "hvx engine" in hexane("chat", model.package, *REPLY, env={"HEXANE_QNN_DIR": "/nonexistent"}).stderr
    assert sqnr(model.logits(TOKENS), decoder.logits(TOKENS)) > 28


def test_a_driver_that_refuses_shared_memory_changes_no_token(whole):
    """The emulator cannot register the memory; and with few descriptors, not all of it can be had."""
    expected = hexane("chat", whole.package, *REPLY).stdout
    board = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "lib/hexane/sim")}
    for descriptors, sign in [(1024, "memRegister"), (16, "rpcmem_alloc")]:
        command = ["prlimit", f"--nofile={descriptors}", HEXANE, "chat", whole.package, *map(str, REPLY), "-v"]
        result = subprocess.run(command, env=board, capture_output=True, text=True, errors="replace", check=True)
        assert sign in result.stderr and "inputs and outputs are copied" in result.stderr
        assert result.stdout == expected
    assert error_of("chat", whole.package, *REPLY, env={"HEXANE_CACHE_MB": "x"}, status=2).startswith("error: HEXANE")


def test_silent_queries_are_no_harm_and_keys_with_outliers_get_more_bits(tmp_path):
    decoder = Decoder("qwen2")
    decoder.weights["model.layers.0.self_attn.q_proj.weight"][:] = 0
    decoder.weights["model.layers.0.self_attn.q_proj.bias"][:] = 0
    for name, size in [("q", 32), ("k", 256)]:
        decoder.weights[f"model.layers.1.self_attn.{name}_proj.bias"][15] = size
    model = Language(tmp_path, decoder, *QNN, "--model-mode", "kv")
    assert target(model)["memory_bytes"]["cache"] == (2 + 3) * decoder.kv_heads * decoder.head_size * 23
    for device in ["host", "sim"]:
        assert sqnr(model.logits(TOKENS[:12], "--device", device), decoder.logits(TOKENS[:12])) > 25


def test_auto_fails_where_rotation_spreads_outliers_over_every_token(tmp_path):
    source = Decoder("qwen3", outliers=8000).save(tmp_path / "source")
    message = error_of("compile", source, "-m", "SA8295", *QNN, "--model-mode", "kv", "-o", tmp_path / "m.hxn")
    assert "'model.layers.1.self_attn'" in message and "--engine hvx" in message
    assert not (tmp_path / "m.hxn").exists()


def test_bench_compare_and_perplexity_take_it(whole, tmp_path):
    result = hexane_json("bench", whole.package, "-p", STEP, "-n", 1)
    assert result["prefill"]["macs"] > 4 * result["decode"]["macs"] > 0
    assert all(op["cycles"] > 0 for op in result["decode"]["ops"] if op["type"] in ("Gemm", "Attention"))

    np.save(tmp_path / "tokens.npy", TOKENS)
    assert "Nothing is wrong." in hexane("compare", whole.source, whole.package, tmp_path / "tokens.npy").stdout

    (tmp_path / "text.txt").write_text("the cat sat on the mat, and then ran in the rain. " * 3)
    scores = [
        hexane_json("perplexity", whole.package, tmp_path / "text.txt", "--ctx", 24, "--device", device)["perplexity"]
        for device in ["host", "sim"]
    ]
    assert scores[0] == pytest.approx(scores[1], rel=0.01)

    shutil.copy(whole.package, tmp_path / "alone.hxn")
    assert "copy those too" in error_of("chat", tmp_path / "alone.hxn", *REPLY, "--device", "host")
