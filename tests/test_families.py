"""Each family of language models against `transformers`: from its folder and from GGUF, on both engines."""

import copy

import numpy as np
import pytest

from decoders import Language
from families import CONFIGS, DENSE, HYBRID, IN_GGUF, LONG_ROPE, SHORT, TOKENS, YARN, Family, text_config
from harness import error_of, hexane, hexane_json

CHIPS = ["SA8295", "SM8450", "SM8550", "SM8650", "SM8750", "SA8797"]
Q8 = ["--quant", "q8", "--max-seq-len", len(TOKENS)]
MODES = {"kv": [], "hybrid": ["--prefill-ar-len", 128], "lookahead": ["--prefill-ar-len", 7]}
LEAST, LEAST_ON_QNN = 25, 22  # dB


def least_of(name):
    """On any engine."""
    return LEAST_ON_QNN if name in DENSE else LEAST


def compiled(folder, family, *flags, config=None):
    return Language(folder, family.save(folder / "source", config), *Q8, *flags)


@pytest.mark.parametrize("name", CONFIGS)
def test_every_mode_gives_the_logits_of_transformers_in_the_same_bits(name, tmp_path):
    family, logits = Family(name), []
    for (mode, flags), config in zip(MODES.items(), [None, None, family.config], strict=True):
        model = compiled(tmp_path, family, "--model-mode", mode, *flags, config=config)
        logits.append(model.logits(TOKENS))
        np.testing.assert_array_equal(logits[-1], logits[0])
    assert family.sqnr(logits[0]) > LEAST
    assert family.sqnr(model.logits(TOKENS[:SHORT])) > LEAST


@pytest.mark.parametrize("name", CONFIGS)
def test_all_that_transformers_saves_is_known(name, tmp_path):
    result = hexane("compile", Family(name).save(tmp_path), "--soc", "SA8295", *Q8, "-o", tmp_path / "m.hxn")
    assert "does not apply" not in result.stderr
    assert ("its package takes only text" in result.stderr) == ("text_config" in CONFIGS[name])


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("name", CONFIGS)
def test_the_six_skels_give_the_hosts_bits(name, bits, tmp_path):
    """The text goes round a sliding layer's ring, and ends in a short step."""
    tokens = TOKENS[:135]
    model = compiled(tmp_path, Family(name), "--prefill-ar-len", 66, "--kv-bits", bits)
    expected = model.logits(tokens, "--threads", 1)
    for chip, threads in zip(CHIPS, [4, 1, 2, 3, 6, 8], strict=True):
        actual = model.logits(tokens, "--device", "sim", "--soc", chip, "--threads", threads)
        np.testing.assert_array_equal(actual, expected, err_msg=chip)


@pytest.mark.parametrize("name", IN_GGUF)
@pytest.mark.parametrize("kind", ["F32", "Q8_0"])
def test_gguf_gives_them_too(name, kind, tmp_path):
    family = Family(name)
    model = Language(tmp_path, family.save_gguf(tmp_path / "m.gguf", kind), *Q8)
    assert not any("requantised" in note and "o_proj" not in note for note in model.summary["targets"][0]["notes"])
    assert family.sqnr(model.logits(TOKENS)) > LEAST
    assert family.sqnr(model.logits(TOKENS[:SHORT])) > LEAST


@pytest.mark.qairt
@pytest.mark.parametrize("name", DENSE)
def test_qnn_gives_them_too_in_every_mode(name, tmp_path):
    """The longest step is longer than a sliding layer's ring. One chip has a 16-bit cache, and the other 8 bits."""
    family = Family(name)
    for mode, chip, step in [("kv", "SA8295", None), ("hybrid", "SM8750", 64), ("lookahead", "SA8295", 7)]:
        flags = ["--engine", "qnn", "--model-mode", mode, *(["--prefill-ar-len", step] if step else [])]
        model = Language(tmp_path, family.save(tmp_path / "source"), *Q8, *flags, soc=chip)
        assert family.sqnr(model.logits(TOKENS)) > LEAST_ON_QNN
    assert family.sqnr(model.logits(TOKENS[:SHORT], "--device", "sim")) > LEAST_ON_QNN


@pytest.mark.qairt
@pytest.mark.parametrize("name", ["qwen3.5", "lfm2"])
def test_qnn_names_hvx_for_a_hybrid(name, tmp_path):
    arguments = ["compile", Family(name).save(tmp_path), "--soc", "SA8295", "--engine", "qnn", "-o", tmp_path / "m.hxn"]
    assert "has recurrent state, which the qnn engine does not keep; use --engine hvx" in error_of(*arguments)


def test_a_gguf_file_may_list_its_layers_and_have_one_that_only_drafts(tmp_path):
    family = Family("qwen3.5")
    family.weights |= {
        name.replace("layers.1.", "layers.3."): values for name, values in family.weights.items() if "layers.1." in name
    }
    changes = {"block_count": 4, "nextn_predict_layers": 1, "full_attention_interval": 4}
    path = family.save_gguf(tmp_path / "m.gguf", changes=changes | {"attention.recurrent_layers": [True, False] * 2})
    assert family.sqnr(Language(tmp_path, path, *Q8).logits(TOKENS)) > LEAST


def test_granites_gguf_file_says_whether_it_has_rope(tmp_path):
    path = Family("granite 4").save_gguf(tmp_path / "m.gguf", changes={"rope.scaling.finetuned": False})
    assert Family("granite 4 without rope").sqnr(Language(tmp_path, path, *Q8).logits(TOKENS)) > LEAST


def test_a_null_is_the_familys_default(tmp_path):
    family = Family("gemma 3")
    config = family.config | dict.fromkeys(["hidden_activation", "rope_theta", "sliding_window_pattern"])
    assert family.sqnr(compiled(tmp_path, family, config=config).logits(TOKENS)) > LEAST


def test_a_multimodal_model_ends_at_its_language_models_token(tmp_path):
    family = Family("qwen3.5")
    config = family.config | {"text_config": text_config(family.config) | {"eos_token_id": ord("x")}}
    assert hexane_json("tokenize", compiled(tmp_path, family, config=config).package, "wxy")["end_positions"] == [1]


def test_a_context_in_which_queries_would_be_scaled_is_refused(tmp_path):
    arguments = ["compile", Family("ministral 3").save(tmp_path), "--soc", "SA8295", "-o", tmp_path / "m.hxn"]
    assert "beyond 512 tokens (llama_4_scaling_beta)" in error_of(*arguments, "--max-seq-len", 513)


def rope(**changes):
    return {"rope_parameters": text_config(HYBRID["qwen3.5"])["rope_parameters"] | changes}


# What the configuration would be to a reader that passed over the setting, or was one off.
IGNORED_SETTINGS = {
    "the window": ("mistral", {"sliding_window": None}),
    "the window's last position": ("mistral", {"sliding_window": 23}),
    "layer_types": ("ministral", {"layer_types": ["sliding_attention"] * 2}),
    "max_window_layers": ("qwen2 with a window", {"max_window_layers": 0}),
    "yarn": ("qwen3 with yarn", {"rope_scaling": YARN | {"factor": 1, "attention_factor": 1.277}}),
    "yarn's ramp": ("qwen3 with yarn", {"rope_scaling": YARN | {"beta_fast": 2}}),
    "yarn's attention factor": ("qwen3 with yarn", {"rope_scaling": YARN | {"attention_factor": 1}}),
    "mscale_all_dim": ("ministral 3", {"rope_parameters": YARN | {"original_max_position_embeddings": 512}}),
    "the pattern of windows": ("gemma 3", {"sliding_window_pattern": 7}),
    "the local base": ("gemma 3", {"rope_local_base_freq": 1e6}),
    "the global layers' scaling": ("gemma 3 with pictures", {"rope_scaling": None}),
    "query_pre_attn_scalar": ("gemma 3 with pictures", {"query_pre_attn_scalar": 32}),
    "geglu": ("gemma 3", {"hidden_activation": "silu"}),
    "longrope's long factors": ("phi-4-mini", {"rope_scaling": LONG_ROPE | {"long_factor": LONG_ROPE["short_factor"]}}),
    "longrope's short factors": (
        "phi-4-mini",
        {"rope_scaling": LONG_ROPE | {"short_factor": LONG_ROPE["long_factor"]}},
    ),
    "longrope's attention factor": ("phi-4-mini", {"rope_scaling": LONG_ROPE | {"attention_factor": 1}}),
    "partial rope": ("qwen3.5", rope(partial_rotary_factor=1)),
    "no_rope_layers": ("smollm3", {"no_rope_layers": [1] * 4}),
    "position_embedding_type": ("granite 4 without rope", {"position_embedding_type": "rope"}),
    "attention_multiplier": ("granite 3", {"attention_multiplier": 0.25}),
    "embedding_multiplier": ("granite 3", {"embedding_multiplier": 1}),
    "residual_multiplier": ("granite 4", {"residual_multiplier": 1}),
    "logits_scaling": ("granite 4", {"logits_scaling": 1}),
}


@pytest.mark.parametrize(("name", "changes"), IGNORED_SETTINGS.values(), ids=IGNORED_SETTINGS)
def test_ignoring_a_setting_would_fail(name, changes, tmp_path):
    family = Family(name)
    config = copy.deepcopy(family.config)
    text_config(config).update(changes)
    model = compiled(tmp_path, family, config=config)
    assert min(family.sqnr(model.logits(TOKENS[:count])) for count in (SHORT, len(TOKENS))) < least_of(name)


def swap_halves(values):
    return np.roll(values, len(values) // 2, 0)


# What some tensors would be to a reader that passed over a part of the model, or took it in another order.
IGNORED_PARTS = {
    "the norms after a branch": ("gemma 3", ".post_", np.zeros_like),
    "the one that is added to gains": ("gemma 3", "_norm.", lambda gains: gains - 1),
    "the order of fused attention": ("phi-3", "qkv_proj", swap_halves),
    "the order of a fused gate": ("granite 4", "input_linear", swap_halves),
    "attention's gate": ("qwen3.5", "q_proj", lambda rows: rows * (np.arange(len(rows)) // 32 % 2 == 0)[:, None]),
    "the decay": ("qwen3.5", "A_log", lambda log: log - 20),
    "the decay's bias": ("qwen3.5", "dt_bias", lambda bias: bias * 0),
    "the decay's input": ("qwen3.5", "in_proj_a", np.zeros_like),
    "the rate of writing": ("qwen3.5", "in_proj_b", np.zeros_like),
    "the oldest tap": ("qwen3.5", "conv1d", lambda taps: taps * [0, 1, 1, 1]),
    "the order of the taps": ("lfm2", "conv.conv", lambda taps: taps[..., ::-1]),
    "the convolution's bias": ("lfm2 with biases", "conv.conv.bias", np.zeros_like),
}


@pytest.mark.parametrize(("name", "word", "change"), IGNORED_PARTS.values(), ids=IGNORED_PARTS)
def test_ignoring_a_part_would_fail(name, word, change, tmp_path):
    family = Family(name)
    family.weights |= {
        key: change(values).astype(np.float32, "C") for key, values in family.weights.items() if word in key
    }
    assert family.sqnr(compiled(tmp_path, family).logits(TOKENS)) < least_of(name)


@pytest.mark.parametrize("name", ["gemma 3", "phi-4-mini", "granite 4", "qwen3.5", "lfm2"])
def test_calibrated_four_bits_beat_plain_rounding_and_compare_finds_no_fault(name, tmp_path):
    family = Family(name)
    plain = family.sqnr(compiled(tmp_path, family, "--quant", "q4", "--calib", "none").logits(TOKENS))
    (tmp_path / "text.txt").write_text("".join(map(chr, np.random.default_rng(0).integers(33, 256, 900))))
    model = compiled(tmp_path, family, "--quant", "q4", "--calib", tmp_path / "text.txt")
    assert family.sqnr(model.logits(TOKENS)) > max(plain, 10)
    report = hexane_json("compare", model.source, model.package, tmp_path / "tokens.npy", "--device", "host")
    assert report["blame"] != "engine"
    assert (
        min(layer["own_sqnr"] for layer in report["layers"] if layer["type"] in ("Mul", "Reshape", "CausalConv")) > 55
    )
