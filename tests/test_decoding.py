"""What makes decoding on hvx read fewer bytes, and read them faster: DMA, the KV cache and the coarse head."""

import json

import numpy as np
import pytest

from decoders import Decoder, Language
from harness import error_of, hexane, hexane_json, sqnr

TOKENS = np.random.default_rng(1).integers(0, Decoder.vocabulary, 1100)
CHIPS = ["SA8295", "SM8450", "SM8550", "SM8650", "SM8750", "SA8797"]
WITHOUT_DMA = [{"HEXANE_DMA": "off"}, {"HEXANE_SIM_FAULTS": "no-vtcm"}]


def reply(model, *flags, prompt="Hello there", env=None):
    device = [] if "--device" in flags else ["--device", "host"]
    result = hexane("chat", model.package, "--raw", "--prompt", prompt, "--json", *device, *flags, env=env)
    return json.loads(result.stdout)["tokens"]


def decode_step(model, position, *flags, env=None):
    result = hexane("bench", model.package, "-d", position, "-p", 0, "-n", 1, "--json", *flags, env=env)
    return json.loads(result.stdout)


def of_type(result, kind, key):
    return sum(op[key] for op in result["ops"] if op["type"] == kind)


def with_vocabulary(size, **sizes):
    """Its further tokens have no spelling."""
    return type("Wordy", (Decoder,), {"vocabulary": size})("llama", layers=1, **sizes)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_long_text_has_the_same_bits_with_dma_and_without(bits, tmp_path):
    """The last steps merge the cache's chunks, which earlier steps wrote and flushed."""
    decoder = Decoder("qwen3", layers=1, heads=3, kv_heads=1, head_size=96)
    model = Language(tmp_path, decoder, "--kv-bits", bits, "--prefill-ar-len", 52)
    tokens = TOKENS[: 52 * 5 + 3]
    expected = model.logits(tokens)
    assert sqnr(expected[-20:], decoder.logits(tokens)[-20:]) > 30
    np.save(tmp_path / "text.npy", tokens)
    runs = [(chip, env) for chip in CHIPS for env in ({}, WITHOUT_DMA[0])] + [(CHIPS[4], WITHOUT_DMA[1])]
    for chip, env in runs:
        hexane("run", model.package, tmp_path / "text.npy", "-o", tmp_path, "--soc", chip, env=env)
        np.testing.assert_array_equal(np.load(tmp_path / "Result_0/logits.npy"), expected, err_msg=f"{chip} {env}")


@pytest.mark.parametrize("bits", [8, 16])
def test_chunks_merge_alike_whether_threads_divide_them_or_the_queries(bits, tmp_path):
    decoder, flags = Decoder("llama", layers=1), ["--kv-bits", bits, "--max-seq-len", len(TOKENS)]
    expected = Language(tmp_path, decoder, *flags).logits(TOKENS)
    assert sqnr(expected[-50:], decoder.logits(TOKENS)[-50:]) > 31
    np.testing.assert_array_equal(Language(tmp_path, decoder, *flags, "--model-mode", "kv").logits(TOKENS), expected)


def test_rejected_drafts_leave_no_stale_keys_for_dma(tmp_path):
    """A repeated prompt draws drafts, which cross the ends of the cache's blocks and are then overwritten."""
    model, flags = Language(tmp_path, Decoder("qwen2")), ["--temperature", 0.6, "--seed", 1, "-n", 70]
    expected = reply(model, *flags, prompt="ab" * 12)
    assert len(expected) > 40
    assert reply(model, *flags, "--device", "sim", prompt="ab" * 12) == expected


def test_each_key_and_value_is_read_once_and_by_dma(tmp_path):
    decoder, position = Decoder("llama", layers=1, heads=8, kv_heads=2, head_size=64), 2047
    for bits in (8, 16):
        model = Language(tmp_path, decoder, "--kv-bits", bits, "--max-seq-len", position + 1, "--soc", "SA8797")
        cache = (position + 1) * 2 * 2 * (64 * bits // 8 + 4)
        assert model.summary["language_model"]["cache_bytes"] == cache
        for chip in ("SA8295", "SA8797"):
            result = decode_step(model, position, "--soc", chip)
            assert of_type(result, "Attention", "dma_bytes") == cache * 63 // 64  # all but the block being written
            assert cache <= of_type(result, "Attention", "ddr_read_bytes") < 1.01 * cache
            assert result["dma_bytes"] > 0.95 * result["ddr_read_bytes"]
    assert [decode_step(model, position, env=env)["dma_bytes"] for env in WITHOUT_DMA] == [0, 0]


def test_only_a_layer_that_8_bits_would_harm_keeps_16(tmp_path):
    """A large bias on its keys changes no softmax, but takes up all of a byte's range."""
    decoder = Decoder("qwen2", layers=3)
    decoder.weights["model.layers.1.self_attn.k_proj.bias"][15] = 800
    models = {bits: (tmp_path / bits).mkdir() or Language(tmp_path / bits, decoder, "--quant", "q8", "--kv-bits", bits)
              for bits in ("8", "16", "auto")}  # fmt: skip
    sizes = {bits: model.summary["language_model"]["cache_bytes"] for bits, model in models.items()}
    figures = {bits: sqnr(model.logits(TOKENS[:70]), decoder.logits(TOKENS[:70])) for bits, model in models.items()}
    assert 3 * sizes["auto"] == 2 * sizes["8"] + sizes["16"]
    assert any("16 bits in 1 of 3 layers" in note for note in models["auto"].summary["targets"][0]["notes"])
    assert [model.summary["options"]["kv-bits"] for model in models.values()] == ["8", "16", "8,16"]
    assert figures["8"] + 3 < figures["auto"] == pytest.approx(figures["16"], abs=1)

    np.save(tmp_path / "tokens.npy", TOKENS[:70])
    report = hexane_json(
        "compare", models["8"].source, models["8"].package, tmp_path / "tokens.npy", "--device", "host"
    )
    assert report["blame"] != "engine"


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """One model with a coarse head, and without. Its width and its vocabulary fill neither blocks nor tiles."""
    decoder = with_vocabulary(16500, width=150)
    return decoder, *(
        Language(tmp_path_factory.mktemp("head"), decoder, *flags) for flags in ([], ["--coarse-head", "off"])
    )


def test_the_whole_head_has_the_same_bits_beside_a_coarse_one(heads):
    decoder, coarse, whole = heads
    expected = whole.logits(TOKENS[:20])
    assert sqnr(expected, decoder.logits(TOKENS[:20])) > 26
    np.testing.assert_array_equal(coarse.logits(TOKENS[:20]), expected)
    np.testing.assert_array_equal(coarse.logits(TOKENS[:3], "--device", "sim"), expected[:3])


@pytest.mark.parametrize(
    "sampling",
    [
        ["--temperature", 0],
        ["--temperature", 1.5, "--top-k", 20, "--top-p", 1, "--min-p", 0],
        ["--temperature", 0, "--repetition-penalty", 1.3],
        ["--temperature", 9, "--top-k", 0, "--top-p", 1, "--min-p", 0],  # which needs the tail
    ],
)
def test_a_coarse_head_leaves_the_reply_as_it_was(sampling, heads):
    _, coarse, whole = heads
    flags = [*sampling, "--seed", 3, "-n", 40]
    assert reply(coarse, *flags) == reply(whole, *flags)


def test_every_skel_picks_the_hosts_candidates(heads):
    flags = ["--temperature", 9, "--top-k", 64, "--top-p", 1, "--min-p", 0, "--seed", 3, "-n", 3]
    expected = reply(heads[1], *flags)
    for chip, env in [(chip, {}) for chip in CHIPS] + [(CHIPS[0], env) for env in WITHOUT_DMA]:
        assert reply(heads[1], *flags, "--device", "sim", "--soc", chip, env=env) == expected


def test_bench_decodes_with_the_coarse_head_unless_told_not_to(heads):
    _, coarse, whole = heads
    steps = [decode_step(coarse, 1), decode_step(coarse, 1, "--coarse-head", "off"), decode_step(whole, 1)]
    assert decode_step(coarse, 0)["ops"][-1]["ddr_read_bytes"] == steps[1]["ops"][-1]["ddr_read_bytes"]
    picked, unpicked, plain = (step["ops"][-1]["ddr_read_bytes"] for step in steps)
    assert picked < 0.65 * plain < plain <= unpicked < 1.2 * plain
    assert any("coarse head keeps the top token at 47 of 47" in note for note in coarse.summary["targets"][0]["notes"])


def kept_by(model):
    (model.folder / "text").write_text("The cat sat on the mat, and then it ran far away.")
    flags = ["--ctx", 16, "--check-coarse-head", "--device", "host"]
    result = hexane_json("perplexity", model.package, model.folder / "text", *flags)
    return result["top_token_kept"], result["top_40_kept"]


def test_perplexity_counts_what_the_coarse_head_keeps(heads):
    assert kept_by(heads[1]) == (1, pytest.approx(1, abs=0.005))


def test_a_token_whose_row_rounds_badly_is_still_scored(tmp_path):
    """Huge weights for channels that are always zero add nothing to a logit, but much to its error at 2 bits."""
    decoder = with_vocabulary(16500, tied=False)
    decoder.weights["model.norm.weight"][:32] = 0
    decoder.weights["lm_head.weight"][::64] *= 2
    decoder.weights["lm_head.weight"][::64, :32] *= 30
    model = Language(tmp_path, decoder, "--quant", "q8", "--coarse-head", "on")
    assert kept_by(model) == (1, pytest.approx(1, abs=0.005))


def test_a_coarse_head_that_loses_tokens_is_left_out(tmp_path):
    """Rows that are nearly one row or its opposite differ by less than 2 bits can tell."""
    decoder = with_vocabulary(16500, tied=False)
    rows = decoder.weights["lm_head.weight"]
    rows[:] = np.resize([1, -1], len(rows))[:, None] * rows[0] + rows / 16
    flags = ["--quant", "q8"]
    model = Language(tmp_path, decoder, *flags)
    assert "coarse-head" not in model.summary["options"]
    assert any("has no coarse head" in note for note in model.summary["targets"][0]["notes"])
    assert kept_by(Language(tmp_path, decoder, *flags, "--coarse-head", "on"))[1] < 0.99


def test_a_model_whose_own_sampling_needs_the_tail_gets_no_coarse_head(heads, tmp_path):
    model = Language(tmp_path, with_vocabulary(16500, generation={"do_sample": True, "top_k": 0}), "--quant", "q8")
    assert ("coarse-head" in model.summary["options"], heads[1].summary["options"]["coarse-head"]) == (False, "on")


@pytest.mark.qairt
def test_a_target_without_a_coarse_head_is_not_said_to_keep_every_token(tmp_path):
    flags = ["--quant", "q8", "--coarse-head", "on", "--model-mode", "kv", "--engine", "qnn,hvx"]
    model = Language(tmp_path, Decoder("llama", layers=1), *flags)
    (tmp_path / "text").write_text("The cat sat on the mat, and then it ran far away.")
    flags = ["--ctx", 16, "--check-coarse-head", "--device", "host"]
    assert "no coarse head" in error_of("perplexity", model.package, tmp_path / "text", *flags, status=2)


def test_bad_settings_are_explained(tmp_path):
    decoder = Decoder("llama", layers=1)
    decoder.save_gguf(tmp_path / "m.gguf", "Q4_0")
    for flags, message in [
        (["--kv-bits", 4], "auto, 8 or 16"),
        (["--coarse-head", "yes"], "auto, on or off"),
        (["--coarse-head", "on"], "needs a head of 8 bits"),
    ]:
        assert message in error_of(
            "compile", tmp_path / "m.gguf", "-m", "SA8295", "-o", tmp_path / "m.hxn", *flags, status=2
        )
