"""Language models come in from folders and GGUF files, and bad ones are refused."""

import json
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest

from decoders import CONTEXT, LINEAR_ROPE, LLAMA3_ROPE, SAMPLING, Decoder, write_json
from harness import hexane, hexane_json, sqnr

TOKENS = np.random.default_rng(0).integers(0, Decoder.vocabulary, 40)
INDEX = "model.safetensors.index.json"
EMBEDDING = "model.embed_tokens.weight"
NORM = "model.norm.weight"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reaches the real hub or the user's cache of it, and each has a working folder of its own."""
    for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path):
    return Decoder("qwen3").save(tmp_path / "model")


def compile_model(model, quant="q8", **options):
    flags = ["--quant", quant] if quant else []
    return hexane("compile", model, "--soc", "SA8295", *flags, "--max-seq-len", 256, "-o", "m.hxn", **options).stderr


def refusal(model, **options):
    return compile_model(model, status=1, **options)


def assert_logits(decoder, weights=None, least=28):
    np.save("tokens.npy", TOKENS)
    hexane("run", "m.hxn", "tokens.npy", "-o", "out", "--device", "host")
    assert sqnr(np.load("out/Result_0/logits.npy"), decoder.logits(TOKENS, weights)) > least


def change_json(path, changes):
    write_json(path, json.loads(path.read_text()) | changes)


@pytest.mark.parametrize(
    ("family", "options", "saving"),
    [
        ("llama", {"rope": LLAMA3_ROPE}, {"dtype": "BF16"}),
        ("llama", {"rope": LINEAR_ROPE, "biases": True, "tied": False}, {"dtype": "F16", "version": 5}),
        ("qwen2", {}, {"shards": 3}),
        ("qwen3", {"biases": True}, {"dtype": "BF16", "version": 5}),
    ],
)
def test_folders(family, options, saving):
    decoder = Decoder(family, **options)
    assert "requantised" not in compile_model(decoder.save("model", **saving))
    assert_logits(decoder)


@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        ("llama", "F32", {"rope": LLAMA3_ROPE, "biases": True}),
        ("qwen2", "F16", {"rope": LINEAR_ROPE, "tied": False}),
        ("qwen3", "BF16", {}),
    ],
)
def test_gguf_floats(family, kind, options):
    decoder = Decoder(family, **options)
    weights = decoder.save_gguf("model.gguf", kind)
    assert "requantised" not in compile_model("model.gguf")
    assert_logits(decoder, weights)


def embedding():
    np.save("tokens.npy", TOKENS)
    hexane("run", "m.hxn", "tokens.npy", "-o", "out", "--device", "host", "--tap", "model.embed_tokens")
    return np.load("out/Result_0/model.embed_tokens.npy")


# The bits that each type is stored with, and the dB that its weights keep. Rounding again to 4 bits would leave 22.
@pytest.mark.parametrize(
    ("kind", "bits", "least"),
    [
        ("Q4_0", 4, 80),
        ("Q8_0", 8, 80),
        ("Q4_1", 4, 38),
        ("Q4_K", 4, 38),
        ("IQ4_NL", 4, 55),
        ("IQ4_XS", 4, 55),
        ("Q5_0", 5, 55),
        ("Q5_1", 5, 38),
        ("Q5_K", 5, 38),
        ("MXFP4", 5, 55),
        ("Q3_K", 5, 31),
        ("Q6_K", 6, 36),
        ("Q2_K", 8, 44),
    ],
)
def test_a_quantised_file_keeps_its_size_and_its_weights(kind, bits, least):
    decoder = Decoder("llama", layers=1, width=256, hidden=256, head_size=64, tied=False)
    weights = decoder.save_gguf("model.gguf", kind, others={"lm_head": "Q8_0"})
    assert ("requantised" in compile_model("model.gguf", None)) == (kind == "Q2_K")
    assert sqnr(embedding(), weights[EMBEDDING][TOKENS]) > least
    assert_logits(decoder, weights, least=min(28, least - 8))
    stored = sum(w.size * (8.5 if "lm_head" in name else bits + 0.5) / 8 for name, w in weights.items() if w.ndim == 2)
    assert stored < Path("m.hxn").stat().st_size < stored + 90_000


def test_a_named_recipe_requantises_what_has_other_bits():
    decoder = Decoder("llama", layers=1, width=256, hidden=256, head_size=64)
    weights = decoder.save_gguf("model.gguf", "Q4_K", others={"v_proj": "Q5_K", "embed": "Q6_K"})
    assert "its Q6_K head weights are requantised to 8 bits" in compile_model("model.gguf", None)
    assert "its Q5_K weights are requantised to 4 bits" in compile_model("model.gguf", "q4")
    assert_logits(decoder, weights, least=17)
    assert "its Q4_K, Q5_K, Q6_K head weights are requantised to 8 bits" in compile_model("model.gguf", "q8")
    assert_logits(decoder, weights)


def test_split_gguf_in_a_folder(tmp_path):
    decoder = Decoder("llama")
    decoder.save_gguf(tmp_path / "model.gguf", split_max_tensors=8)
    (tmp_path / "._model.gguf").write_text("a twin from macOS")
    compile_model(tmp_path)
    assert_logits(decoder)
    (tmp_path / "model-00002-of-00003.gguf").unlink()
    assert "model-00002-of-00003.gguf is missing" in refusal("model-00001-of-00003.gguf")


def test_a_file_stands_for_its_folder_and_extras_do_no_harm(tmp_path):
    decoder = Decoder("qwen2")
    decoder.weights["lm_head.weight"] = decoder.weights["model.embed_tokens.weight"]
    decoder.weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(16)
    folder = decoder.save(tmp_path / "a model", shards=2)
    change_json(folder / "config.json", {"sliding_window": 16, "use_sliding_window": False, "max_window_layers": 1})
    for stray in ("adapter.safetensors", "old.gguf", "pytorch_model.bin"):
        (folder / stray).write_text("stray")
    compile_model(folder / "config.json")
    compile_model(folder / "model-00002-of-00002.safetensors")
    assert_logits(decoder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma2"}, "its family is 'gemma2'"),
        (
            {"model_type": "qwen3_moe", "num_experts": 128},
            "num_experts is 128; Hexane does not run mixtures of experts",
        ),
        ({"model_type": "qwen3_5_moe", "text_config": {"num_experts": 256}}, "mixtures of experts"),
        ({"model_type": "granitemoehybrid"}, "mixtures of experts"),
        ({"model_type": "granitemoehybrid", "num_local_experts": 0}, "Hexane does not run Mamba layers"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "attends only to earlier tokens"),
        ({"model_type": "llama", "sliding_window": 16}, "this family has no sliding window"),
        ({"model_type": "phi3", "partial_rotary_factor": 0.1}, "RoPE rotates is 3; that must be even"),
        ({"model_type": "phi3", "rope_scaling": {"type": "longrope", "short_factor": [1]}}, "a list of 16 numbers"),
        ({"model_type": "phi3", "auto_map": {"AutoModelForCausalLM": "own.Phi3ForCausalLM"}}, "auto_map is"),
        ({"model_type": "granite", "residual_multiplier": 0}, "residual_multiplier is 0"),
        ({"model_type": "lfm2", "conv_L_cache": 1}, "from 2 to 8"),
        ({"model_type": "qwen3_5_text", "linear_num_value_heads": 17}, "not a multiple of its 16 heads of keys"),
        ({"layer_types": ["full_attention", "conv"]}, 'no layer of the type "conv"'),
        ({"layer_types": ["full_attention"]}, "it must list the types of 2 layers"),
        ({"residual_multiplier": 0.5}, "this family's decoder lacks"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding window"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, 'type is "dynamic"'),
        ({"partial_rotary_factor": 0.5}, "the whole of each head"),
        ({"num_experts": 8}, "experts"),
        ({"quantization_config": {"quant_method": "awq"}}, "use the float model"),
        ({"is_causal": False}, "is_causal is false"),
        ({"attention_chunk_size": 16}, "attention_chunk_size is 16"),
        ({"per_layer_config": {"1": {"rms_norm_eps": 1}}}, "per_layer_config is"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30"),
        ({"rope_interleaved": True}, "rope_interleaved is true"),
        ({"rope_scaling": LINEAR_ROPE | {"new_trick": 2}}, "rope_scaling: new_trick is 2"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "auto_map is"),
        ({"architectures": ["Qwen3BidirectionalModel"]}, "architectures is"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights is"),
        ({"num_hidden_layers": 2**40}, "from 1 to 256"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight has no place"),
        ({"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        ({"intermediate_size": 192}, "is 160x64, but the configuration calls for 192x64"),
        ({"head_dim": 33}, "must be even"),
        ({"num_key_value_heads": 3}, "not a multiple"),
        ({"rms_norm_eps": "small"}, "positive number"),
    ],
)
def test_bad_configurations(folder, changes, message):
    change_json(folder / "config.json", changes)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": "F8_E4M3"}, "F8_E4M3"),
        ({"shape": [2**32, 2**32]}, "a tensor must have"),
        ({"shape": [-64]}, "not all sizes"),
        ({"shape": [32]}, "take 128 bytes"),
        ({"data_offsets": [0, 256]}, "overlap"),
        ({"data_offsets": [2**63 - 257, 2**63 - 1]}, "truncated or damaged"),
        ({"shape": json.loads("[" * 99 + "]" * 99)}, "nested"),
    ],
)
def test_lying_safetensors(folder, changes, message):
    data = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header[NORM] |= changes
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data[end:])
    assert message in refusal(folder)


def test_truncated_files(folder):
    Decoder("llama").save_gguf(folder / "model.gguf")
    for file in (folder / "model.gguf", folder / "model.safetensors"):
        data = file.read_bytes()
        for size in (6, 1000, len(data) - 1):
            file.write_bytes(data[:size])
            assert "truncated" in refusal(file)
        file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
        assert "git lfs pull" in refusal(file)


def test_weights_that_are_not_finite():
    decoder = Decoder("llama")
    decoder.weights["model.layers.1.mlp.up_proj.weight"][7, 7] = np.inf
    assert "up_proj.weight holds a value that is not finite" in refusal(decoder.save("model", "F16"))


def test_incomplete_folders():
    folder = Decoder("llama").save("model", shards=2)
    shard = (folder / "model-00002-of-00002.safetensors").rename(folder.parent / "outside.safetensors")
    assert "model-00002-of-00002.safetensors is missing" in refusal(folder)
    for name in ("../outside.safetensors", str(shard.resolve())):
        change_json(folder / INDEX, {"weight_map": {NORM: name}})
        assert "inside the model's folder" in refusal(folder)
    (folder / INDEX).unlink()
    (folder / "model-00001-of-00002.safetensors").rename(folder / "pytorch_model.bin")
    assert "only pytorch_model.bin" in refusal(folder)


# Each patch goes at some distance past the end of a name.
@pytest.mark.parametrize(
    ("name", "distance", "patch", "message"),
    [
        (b"GGUF", 0, struct.pack("<I", 1), "version 1"),
        (b"GGUF", 4, struct.pack("<Q", 2**60), "tensors; the limit"),
        (b"GGUF", 12, struct.pack("<Q", 2**60), "keys; the limit"),
        (b"general.architecture", 4, struct.pack("<Q", 2**64 - 1), "truncated or damaged"),
        (b"general.architecture", 12, b"mamba", "its family is 'mamba'"),
        (b"tokenizer.ggml.tokens", 8, struct.pack("<Q", 2**61), "values; the limit"),
        (b"tokenizer.ggml.tokens", 4, struct.pack("<IQ", 9, 1) * 9, "nested"),
        (b"output_norm.weight", -1, b"s", "no tensor output_norm.weight"),
        (b"output_norm.weight", 0, struct.pack("<I", 2**31), "axes"),
        (b"token_embd.weight", 4, struct.pack("<QQ", 2**32, 2**32), "a tensor must have"),
        (b"output_norm.weight", 12, struct.pack("<I", gguf.GGMLQuantizationType.IQ2_XS), "its type is IQ2_XS"),
        (b"output_norm.weight", 12, struct.pack("<I", gguf.GGMLQuantizationType.Q6_K), "a multiple of 256"),
        (b"output_norm.weight", 16, struct.pack("<Q", 0), "overlap"),
        (b"output_norm.weight", 16, struct.pack("<Q", 2**64 - 32), "truncated or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lying_gguf(tmp_path, name, distance, patch, message):
    Decoder("llama").save_gguf("model.gguf")
    data = (tmp_path / "model.gguf").read_bytes()
    at = data.index(name) + len(name) + distance
    (tmp_path / "model.gguf").write_bytes(data[:at] + patch + data[at + len(patch) :])
    assert message in refusal("model.gguf")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda writer: writer.add_string("llama.rope.scaling.type", "dynamic"), "dynamic"),
        (lambda writer: writer.add_final_logit_softcapping(30.0), "soft caps"),
        (lambda writer: writer.add_residual_scale(0.5), "llama.residual_scale is 0.5"),
        (lambda writer: writer.add_rope_dimension_count(16), "the whole of each head"),
        (lambda writer: writer.add_expert_count(8), "experts"),
        (lambda writer: writer.add_causal_attention(False), "llama.attention.causal is false"),
        (lambda writer: writer.add_logit_scale(0.5), "llama.logit_scale is 0.5"),
        (lambda writer: writer.add_attention_scale(0.5), "llama.attention.scale is 0.5"),
        (lambda writer: writer.add_uint32("llama.new_trick", 1), "llama.new_trick is 1"),
        (lambda writer: writer.add_sampling_top_p(2.0), "general.sampling.top_p is 2"),
        (lambda writer: writer.add_tensor("rope_freqs.weight", np.zeros(16, np.float32)), "a frequency of inf"),
        (lambda writer: writer.add_tensor("blk.0.attn_sinks.weight", np.ones(4, np.float32)), "has no place"),
    ],
)
def test_gguf_that_would_run_wrongly(edit, message):
    Decoder("llama").save_gguf("model.gguf", edit=edit)
    assert message in refusal("model.gguf")


SAVED = {
    "_name_or_path": "owner/name",
    "attention_dropout": 0.0,
    "initializer_range": 0.02,
    "pad_token_id": 0,
    "torch_dtype": "bfloat16",
    "transformers_version": "4.51.0",
    "use_cache": True,
}
QWEN = {"max_window_layers": 2, "sliding_window": 32768, "use_sliding_window": False, "use_mrope": False}


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("llama", {"pretraining_tp": 1, "is_llama_config": True, "rope_interleaved": False}),
        ("llama", {"transformers.js_config": {"kv_cache_dtype": {}}, "unsloth_fixed": True, "unsloth_version": "1"}),
        ("qwen2", QWEN | {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}),
        ("qwen3", QWEN | {"layer_types": ["full_attention"], "sliding_window": None, "is_causal": True}),
    ],
)
def test_bookkeeping_passes_without_a_note(family, keys):
    generation = {"_from_model_config": True, "bos_token_id": 1, "max_length": CONTEXT, "num_beams": 1} | SAMPLING
    folder = Decoder(family, layers=1, generation=generation).save("model")
    change_json(folder / "config.json", SAVED | keys | {"architectures": [f"{family.title()}ForCausalLM"]})
    assert "does not apply" not in compile_model(folder)


def test_all_that_transformers_saves_is_known():
    import transformers  # slow to import, and every worker collects this file

    for family in ("llama", "qwen2", "qwen3"):
        decoder = Decoder(family, layers=1, rope=LLAMA3_ROPE)
        folder = decoder.save(family)
        transformers.AutoConfig.from_pretrained(folder).to_json_file(folder / "config.json", use_diff=False)
        transformers.GenerationConfig(**SAMPLING).to_json_file(folder / "generation_config.json", use_diff=False)
        assert "does not apply" not in compile_model(folder)
        assert_logits(decoder)

    usual = transformers.GenerationConfig._get_default_generation_params()
    write_json(folder / "generation_config.json", {"do_sample": True})
    compile_model(folder)
    assert all(sampling()[key] == usual[key] for key in ("temperature", "top_k", "top_p", "repetition_penalty"))

    # The length of the first context may stand beside the object, and then comes before the object's own.
    own = LLAMA3_ROPE | {"original_max_position_embeddings": 1024}
    write_json(folder / "config.json", decoder.config() | {"rope_scaling": own, "original_max_position_embeddings": 48})
    config = transformers.AutoConfig.from_pretrained(folder)
    config.standardize_rope_params()
    assert config.rope_parameters["original_max_position_embeddings"] == 48
    compile_model(folder)
    assert_logits(decoder)


def test_what_is_not_applied_is_named(folder):
    change_json(folder / "config.json", {"new_trick": 3})
    write_json(folder / "generation_config.json", {"num_beams": 4, "typical_p": 1.0, "stop_strings": ["x"], "newer": 1})
    notes = compile_model(folder)
    assert "settings of config.json: new_trick is 3\n" in notes
    assert 'settings of generation_config.json: newer is 1, num_beams is 4, stop_strings is ["x"]\n' in notes


HEXANES = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1}
HEXANES |= {"repetition_window": 0, "temperature_first": False}
TRANSFORMERS = HEXANES | {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0, "temperature_first": True}


def sampling(package="m.hxn"):
    return hexane_json("inspect", package)["language_model"]["sampling"]


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, HEXANES),
        ({"repetition_penalty": 1.1}, HEXANES | {"repetition_penalty": 1.1}),
        ({"do_sample": True, "top_k": 0, "min_p": 0.1}, TRANSFORMERS | {"top_k": 0, "min_p": 0.1}),
        ({"temperature": 0.6}, TRANSFORMERS | {"temperature": 0.6}),
        ({"do_sample": False, "temperature": 0.6, "top_p": 0.8}, TRANSFORMERS | {"temperature": 0, "top_p": 0.8}),
    ],
)
def test_a_folders_sampling_is_the_packages(file, given, expected):
    folder = Decoder("llama", layers=1, generation={} if file != "config.json" else None).save("model")
    change_json(folder / file, given)
    assert "does not apply" not in compile_model(folder)
    assert sampling() == expected


@pytest.mark.parametrize("given", [{"top_p": 2}, {"temperature": "hot"}, {"top_k": 1.5}, {"repetition_penalty": 0}])
def test_bad_sampling_is_refused(folder, given):
    write_json(folder / "generation_config.json", given)
    assert f"generation_config.json: {next(iter(given))} is" in refusal(folder)


def test_a_ggufs_sampling_is_the_packages():
    def edit(writer):
        writer.add_sampling_temp(0.6)
        writer.add_sampling_top_k(20)
        writer.add_sampling_penalty_repeat(1.1)
        writer.add_sampling_mirostat(2)
        writer.add_sampling_xtc_probability(0.0)
        writer.add_vocab_size(Decoder.vocabulary)
        writer.add_expert_used_count(0)
        writer.add_quantized_by("someone")

    Decoder("llama", layers=1).save_gguf("model.gguf", edit=edit)
    assert "of the GGUF file: general.sampling.mirostat is 2\n" in compile_model("model.gguf")
    assert sampling() == HEXANES | {"temperature": 0.6, "top_k": 20, "repetition_penalty": 1.1, "repetition_window": 64}
    assert "sampling: temperature 0.6, top_k 20, " in hexane("inspect", "m.hxn").stdout


def test_a_released_package_keeps_its_sampling():
    assert sampling(Path(__file__).parent / "released/6fad6e0/hvx-q8.hxn") == HEXANES
