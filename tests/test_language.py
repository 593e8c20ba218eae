"""Language models on hvx: their logits against float, and the same bits however they are run."""

import os
import subprocess

import numpy as np
import pytest

from decoders import LLAMA3_ROPE, Decoder, Language, write_json
from harness import HEXANE, error_of, hexane, hexane_json, sqnr
from spoil import OpenPackage

TOKENS = np.random.default_rng(1).integers(0, Decoder.vocabulary, 70)
CHIPS = ["SA8295", "SM8450", "SM8550", "SM8650", "SM8750", "SA8797"]
PLAIN_Q4 = ["--quant", "q4", "--calib", "none"]

DECODERS = {
    "llama": Decoder("llama", rope=LLAMA3_ROPE),
    "every bias": Decoder("llama", biases=True, tied=False, kv_heads=4),
    "qwen2": Decoder("qwen2", head_size=64, kv_heads=1),
    "qwen3": Decoder("qwen3", head_size=128, heads=2, kv_heads=1),
    "odd sizes": Decoder("qwen3", width=72, hidden=100, heads=3, kv_heads=3, head_size=20),
    "wide heads": Decoder("qwen2", head_size=80, hidden=1100),
}


def worst_token(actual, expected):
    return min(map(sqnr, actual, expected))


@pytest.mark.parametrize("decoder", DECODERS.values(), ids=DECODERS)
def test_every_token_gets_the_float_models_logits(decoder, tmp_path):
    """Rounding weights and activations to 8 bits leaves about 33 dB. A wrong position or head leaves under 15."""
    model = Language(tmp_path, decoder, "--quant", "q8")
    assert worst_token(model.logits(TOKENS), decoder.logits(TOKENS)) > 26


@pytest.mark.parametrize("group", [32, 64, 128])
def test_four_bits_keep_a_files_integers(group, tmp_path):
    decoder = Decoder("qwen3", width=224, hidden=288)
    weights = decoder.save_gguf(tmp_path / "m.gguf", "Q4_0")
    model = Language(tmp_path, tmp_path / "m.gguf", "--group-size", group)
    assert worst_token(model.logits(TOKENS), decoder.logits(TOKENS, weights)) > 28
    np.testing.assert_array_equal(model.logits(TOKENS[:9], "--device", "sim"), model.logits(TOKENS[:9]))


@pytest.mark.parametrize(
    "others",
    [
        {"v_proj": "Q8_0", "gate_proj": "IQ4_NL", "o_proj": "Q5_0"},
        {"q_proj": "Q8_0", "k_proj": "Q5_1", "up_proj": "Q4_0"},
    ],
)
def test_the_parts_of_a_projection_keep_their_own_formats(others, tmp_path):
    decoder = Decoder("llama", biases="q_proj" in others, width=224, hidden=288)
    weights = decoder.save_gguf(tmp_path / "m.gguf", "Q4_1", others=others)
    model = Language(tmp_path, tmp_path / "m.gguf")
    assert not any("Q5" in note for note in model.summary["targets"][0]["notes"])
    assert worst_token(model.logits(TOKENS), decoder.logits(TOKENS, weights)) > 25
    np.testing.assert_array_equal(model.logits(TOKENS[:9], "--device", "sim"), model.logits(TOKENS[:9]))


@pytest.mark.parametrize("kind", ["Q4_1", "Q5_1"])
def test_blocks_of_one_sign_do_not_overflow(kind, tmp_path):
    """Equal activations make the largest sums. Each row's blocks are alike, so that a wrapped sum would show."""
    decoder, name = Decoder("llama", layers=1), "model.layers.0.self_attn.q_proj.weight"
    decoder.weights["model.embed_tokens.weight"][:] = decoder.weights["model.layers.0.input_layernorm.weight"][:] = 1
    blocks = [
        [0] + [1] * 31,
        [-0.1] + [1] * 31,
        [0.1] + [-1] * 31,
        [1] * 32,
        [-1] * 32,
        [0] * 32,
        np.linspace(2, 3, 32),
    ]
    decoder.weights[name][:] = np.resize(np.tile(blocks, 2), decoder.weights[name].shape)
    weights = decoder.save_gguf(tmp_path / "m.gguf", kind)
    tap = "model.layers.0.self_attn.qkv_proj"
    model = Language(tmp_path, tmp_path / "m.gguf")
    assert not any("8 bits, since" in note for note in model.summary["targets"][0]["notes"])
    actual = model.logits(TOKENS[:1], "--tap", tap, name=tap)
    np.testing.assert_allclose(actual[0, : len(weights[name])], weights[name].sum(1), rtol=0.02, atol=0.01)


def test_the_stream_holds_outliers_of_8000_times_the_rest(tmp_path):
    decoder = Decoder("qwen3", layers=3, outliers=8000)
    model = Language(tmp_path, decoder, "--quant", "q8")
    stream = np.abs(model.logits(TOKENS, "--tap", "model.layers.1.output", name="model.layers.1.output"))
    assert np.median(stream.max(1) / np.median(stream, 1)) > 3000
    assert sqnr(model.logits(TOKENS), decoder.logits(TOKENS)) > 23


def test_all_skels_and_thread_counts_give_the_hosts_bits(tmp_path):
    model = Language(tmp_path, DECODERS["odd sizes"], *PLAIN_Q4, "--prefill-ar-len", 32, "--model-mode", "hybrid")
    expected = model.logits(TOKENS[:35], "--threads", 1)
    for chip, threads in zip(CHIPS, [4, 1, 2, 3, 6, 8], strict=True):
        actual = model.logits(TOKENS[:35], "--device", "sim", "--soc", chip, "--threads", threads)
        np.testing.assert_array_equal(actual, expected, err_msg=chip)


@pytest.mark.parametrize("mode", ["hybrid", "lookahead"])
def test_logits_do_not_depend_on_how_a_text_is_cut_into_steps(mode, tmp_path):
    expected = Language(tmp_path, Decoder("qwen3"), "--model-mode", "kv", "--max-seq-len", 70).logits(TOKENS)
    model = Language(tmp_path, Decoder("qwen3"), "--model_mode", mode, "--prefill_ar_len", 8, "--max_seq_len", 70)
    for length in [1, 7, 8, 9, 70]:
        np.testing.assert_array_equal(model.logits(TOKENS[:length]), expected[:length])


def test_a_long_context_keeps_its_accuracy(tmp_path):
    decoder, tokens = Decoder("llama", layers=1), np.resize(TOKENS, 1500)
    model = Language(tmp_path, decoder, "--quant", "q8", "--max-seq-len", 1500)
    assert sqnr(model.logits(tokens)[-50:], decoder.logits(tokens)[-50:]) > 31


def test_methods_and_chips_share_the_weights(tmp_path):
    decoder = Decoder("llama", width=256, hidden=1024)
    one = Language(tmp_path, decoder, *PLAIN_Q4, "--model_mode", "KV").summary
    several = Language(tmp_path, decoder, *PLAIN_Q4, "--soc", "SA8797").summary
    assert [method["name"] for method in one["methods"]] == ["decode"]
    assert [method["name"] for method in several["methods"]] == ["prefill", "decode"]
    assert several["language_model"]["mode"] == "lookahead"
    assert [target["cpu_nodes"] for target in several["targets"]] == [[], []]
    assert several["bytes"] < 1.06 * one["bytes"] < 0.8 * sum(weights.size for weights in decoder.weights.values())


def sentences(seed, count):
    words = ["the", "cat", "sat", "on", "a", "mat", "and", "then", "it", "ran", "far", "away."]
    return " ".join(np.random.default_rng(seed).choice(words, count))


def test_calibration_does_better_on_another_text(tmp_path):
    decoder = Decoder("llama", width=128)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.TXT").write_text(sentences(0, 1500))
    (tmp_path / "texts/stray.png").write_bytes(b"\0")
    plain = Language(tmp_path, decoder, *PLAIN_Q4)
    tokens = hexane_json("tokenize", plain.package, sentences(1, 40))["tokens"]
    before = sqnr(plain.logits(tokens), decoder.logits(tokens))
    calibrated = Language(tmp_path, decoder, "--quant", "q4", "--calib", tmp_path / "texts")
    assert 10 < before < sqnr(calibrated.logits(tokens), decoder.logits(tokens)) - 3


def test_four_bits_are_calibrated_unasked_and_eight_are_not(tmp_path):
    decoder = Decoder("llama", layers=1)
    plain = Language(tmp_path, decoder, *PLAIN_Q4)
    tokens = hexane_json("tokenize", plain.package, sentences(1, 40))["tokens"]
    before = sqnr(plain.logits(tokens), decoder.logits(tokens))
    default = Language(tmp_path, decoder, "--quant", "q4")
    assert sqnr(default.logits(tokens), decoder.logits(tokens)) > before + 1
    assert default.summary["options"]["calibrated"] == "built-in"

    decoder.save_gguf(tmp_path / "m.gguf", "Q4_0")
    for model in (plain, Language(tmp_path, decoder, "--quant", "q8"), Language(tmp_path, tmp_path / "m.gguf")):
        assert "calibrated" not in model.summary["options"]

    (tmp_path / "none").write_text(sentences(0, 100))
    named = hexane_json("compile", plain.source, "-m", "SA8295", "--calib", "./none", cwd=tmp_path)
    assert named["options"]["calibrated"] == "yes"


def test_calibration_takes_odd_sizes_and_gives_one_package_on_any_cores(tmp_path):
    decoder = Decoder("qwen3", layers=1, width=200, hidden=212, heads=3, kv_heads=3, head_size=20)
    plain = Language(tmp_path, decoder, *PLAIN_Q4).summary["targets"][0]["measured_sqnr"]
    model = Language(tmp_path, decoder, "--quant", "q4")
    assert model.summary["targets"][0]["measured_sqnr"] > plain + 2
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0))), HEXANE, "compile", model.source, "-m", "SA8295"]
    expected = model.logits(TOKENS)
    subprocess.run([*one_core, "--quant", "q4", "-o", model.package], check=True, capture_output=True)
    np.testing.assert_array_equal(model.logits(TOKENS), expected)


@pytest.mark.parametrize("recipe", ["auto", "q4"])
def test_the_reported_figure_is_what_another_text_gives(recipe, tmp_path):
    decoder = Decoder("qwen3")
    model = Language(tmp_path, decoder, "--quant", recipe, "--calib", "none", "--soc", "SA8797")
    actual = sqnr(model.logits(TOKENS), decoder.logits(TOKENS))
    assert (actual < 20) == (recipe == "q4")
    for target in model.summary["targets"]:
        assert target["measured_sqnr"] == pytest.approx(actual, abs=2)
        assert f"{target['measured_sqnr']:.1f} dB against float" in target["notes"][-1]


def test_the_figure_is_not_of_the_calibration_text(tmp_path):
    """Rounding on a few words, over and over, fits those far better than any others."""
    decoder = Decoder("llama", width=128)
    (tmp_path / "text.txt").write_text("the cat sat. " * 100)
    model = Language(tmp_path, decoder, "--quant", "q4", "--calib", tmp_path / "text.txt")
    seen = hexane_json("tokenize", model.package, "the cat sat. " * 5)["tokens"]
    figure = model.summary["targets"][0]["measured_sqnr"]
    assert figure == pytest.approx(sqnr(model.logits(TOKENS), decoder.logits(TOKENS)), abs=2)
    assert figure < sqnr(model.logits(seen), decoder.logits(seen)) - 5


def test_auto_fails_where_no_width_serves_and_names_the_layer(tmp_path):
    decoder, package = Decoder("qwen2", layers=3), tmp_path / "m.hxn"
    for name, size in [("q", 256), ("k", 16384)]:
        decoder.weights[f"model.layers.1.self_attn.{name}_proj.bias"][15] = size
    source = decoder.save(tmp_path / "source")
    assert "'model.layers.1.self_attn'" in error_of("compile", source, "-m", "SA8295", "-o", package)
    assert not package.exists()
    named = Language(tmp_path, source, "--quant", "q8")
    assert max(named.summary["targets"][0]["measured_sqnr"], sqnr(named.logits(TOKENS), decoder.logits(TOKENS))) < 20


def test_a_model_whose_logits_are_all_zero_has_no_figure(tmp_path):
    decoder = Decoder("llama", layers=1)
    decoder.weights["model.norm.weight"][:] = 0
    assert Language(tmp_path, decoder).summary["targets"][0]["measured_sqnr"] is None


def test_the_default_context_is_no_longer_than_the_model_was_trained_for(tmp_path):
    decoder = Decoder("llama", layers=1)
    source = decoder.save(tmp_path / "source")
    write_json(source / "config.json", decoder.config() | {"max_position_embeddings": 16})
    assert Language(tmp_path, source).summary["language_model"]["context"] == 16


def test_perplexity_scores_the_second_half_of_each_chunk(tmp_path):
    decoder, text = Decoder("qwen2"), sentences(2, 60).replace(". ", ".\n")
    model = Language(tmp_path, decoder, "--quant", "q8")
    surprises = []
    for chunk in np.reshape(hexane_json("tokenize", model.package, text)["tokens"][:96], (3, 32)):
        logits = decoder.logits(chunk)
        surprises += [np.logaddexp.reduce(logits[i]) - logits[i, chunk[i + 1]] for i in range(16, 31)]

    def measured(saved):
        (tmp_path / "text").write_bytes(saved.encode())
        return hexane_json("perplexity", model.package, tmp_path / "text", "--ctx", 32, "--chunks", 3)

    result = measured(text)
    assert (result["tokens"], result["perplexity"]) == (45, pytest.approx(np.exp(np.mean(surprises)), rel=0.02))
    assert measured("\ufeff" + text.replace("\n", "\r\n")) == result
    assert "less than one chunk of 200" in error_of("perplexity", model.package, tmp_path / "text", "--ctx", 200)


def test_bench_counts_each_phases_useful_macs(tmp_path):
    model = Language(tmp_path, Decoder("llama", layers=1), "--prefill-ar-len", 4)
    result = hexane_json("bench", model.package, "-p", 6, "-n", 2)
    layer, head, attention = 64 * (256 + 128 + 3 * 160), 64 * Decoder.vocabulary, 2 * 128
    assert (result["prefill"]["tokens"], result["decode"]["tokens"]) == (6, 2)
    assert result["prefill"]["macs"] == 6 * layer + head + sum(range(1, 7)) * attention
    assert result["decode"]["macs"] == 2 * (layer + head) + (7 + 8) * attention
    assert result["packets"] == result["prefill"]["packets"] + result["decode"]["packets"]
    assert 0 < sum(op["packets"] for op in result["ops"]) < result["packets"]


@pytest.mark.parametrize("recipe", ["q4", "q8"])
def test_compare_finds_a_spoiled_matrix(recipe, tmp_path):
    model = Language(tmp_path, DECODERS["odd sizes"], "--quant", recipe, "--calib", "none", "--kv-bits", 16)
    np.save(tmp_path / "tokens.npy", TOKENS)

    def compared(package):
        return hexane_json("compare", model.source, package, tmp_path / "tokens.npy", "--device", "host")

    healthy = compared(model.package)
    assert healthy["blame"] == {"q4": "quantisation", "q8": None}[recipe]
    assert min(layer["own_sqnr"] for layer in healthy["layers"] if layer["type"] not in ("Gemm", "Gather")) > 55

    # Texts of different lengths are pooled, in either order.
    np.save(tmp_path / "short.npy", TOKENS[:3])
    texts = [tmp_path / "tokens.npy", tmp_path / "short.npy"]
    pooled = [hexane_json("compare", model.source, model.package, *t, "--device", "host") for t in (texts, texts[::-1])]
    figures = [[layer["sqnr"] for layer in report["layers"]] for report in (healthy, *pooled)]
    assert figures[0] != figures[1] == pytest.approx(figures[2])

    package = OpenPackage(model.package)
    partition, node = package.node("model.layers.1.mlp.down_proj")
    multipliers = package.blob(partition.program.constants[0])[partition.values[node.inputs[1]].placement.offset :]
    multipliers[:128].view(np.int16)[:] //= 2
    spoiled = compared(package.save(tmp_path / "spoiled.hxn"))
    assert (spoiled["blame"], spoiled["first_wrong_layer"]) == ("engine", "model.layers.1.mlp.down_proj")


def test_a_quiet_projection_corrects_the_stream_and_compare_does_not_blame_it(tmp_path):
    decoder = Decoder("llama")
    decoder.weights["model.layers.1.mlp.down_proj.weight"] /= 100
    model = Language(tmp_path, decoder, "--quant", "q4")
    np.save(tmp_path / "tokens.npy", TOKENS)
    report = hexane_json("compare", model.source, model.package, tmp_path / "tokens.npy", "--device", "host")
    assert next(layer for layer in report["layers"] if layer["name"].endswith("1.mlp.down_proj"))["own_sqnr"] < 5
    assert report["blame"] != "engine"


def test_damage_that_passes_the_checksums_is_refused_or_harmless(tmp_path):
    model = Language(tmp_path, Decoder("qwen3", layers=1))
    np.save(tmp_path / "tokens.npy", TOKENS[:3])
    random = np.random.default_rng(0)
    for _ in range(30):
        package = OpenPackage(model.package)
        commands = package.blob(package.partitions[0].program.commands).view(np.uint32)
        runs = [value.shape for value in package.partitions[0].values if value.rows]
        words = commands if random.random() < 0.7 else runs[random.integers(len(runs))]
        words[random.integers(len(words))] = random.choice([0, 1, 33, 128, 1 << 20])
        arguments = [package.save(tmp_path / "damaged.hxn"), tmp_path / "tokens.npy", "--tap", "model.norm"]
        hexane("run", *arguments, "--device", "host", status=(0, 1, 2))


def test_bad_requests_are_explained(cnn, tmp_path):
    model = Language(tmp_path, Decoder("llama", layers=1))
    for arguments, message in [
        (["--quant", "8a8w"], "--quant takes auto, q8, q4"),
        (["--group-size", 48], "32, 64 or 128"),
        (["--model-mode", "fast"], "kv, hybrid or lookahead"),
        (["--model-mode", ""], "kv, hybrid or lookahead"),
        (["--max-seq-len", 10**6], "2 to 32768"),
        (["--prefill-ar-len", 0], "1 to 1024"),
        (["--calib", "none", "--calib", tmp_path], "excludes any other"),
        (["--engine", "cpu"], "only on --engine hvx"),
    ]:
        assert message in error_of("compile", model.source, "-m", "SA8295", "-o", model.package, *arguments, status=2)
    assert "takes no images" in hexane("compile", model.source, "-m", "SA8295", "--mean", 0.5, cwd=tmp_path).stderr
    assert "q4 is for language models" in error_of(*cnn.compile_arguments(), "--quant", "q4", status=2)
    assert "none is for language models" in error_of(*cnn.compile_arguments(), "--calib", "none", status=2)
    np.save(tmp_path / "tokens.npy", [1, Decoder.vocabulary])
    assert "there is no token 288" in error_of("run", model.package, tmp_path / "tokens.npy", status=2)

    wide = Decoder("llama", layers=96, width=32, hidden=32, heads=4, kv_heads=4, head_size=128).save(tmp_path / "wide")
    assert "lower --max-seq-len" in error_of(
        "compile", wide, "-m", "SA8295", "-o", model.package, "--max-seq-len", 32768
    )


def test_the_package_is_named_after_the_folder(tmp_path):
    Decoder("llama", layers=1).save(tmp_path / "Qwen3-0.6B")
    hexane("compile", "Qwen3-0.6B/", "-m", "SA8295", cwd=tmp_path)
    assert (tmp_path / "Qwen3-0.6B.hxn").exists()
