"""LoRA adapters are merged into the weights before those are quantised."""

import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from decoders import END_OF_TURN, Decoder, save_tokenizer, write_json
from harness import Project, error_of, hexane, hexane_json, small_cnn, sqnr
from test_checkpoints import TOKENS, change_json, isolated  # noqa: F401

EMBEDDING, HEAD = "model.embed_tokens", "lm_head"
QUERY, DOWN = "model.layers.0.self_attn.q_proj", "model.layers.1.mlp.down_proj"


class Adapter:
    """A seeded adapter. `weights` are the decoder's with it merged, and `decoder` computes with them."""

    def __init__(self, decoder, seed=1, weights=None, **config):
        self.decoder, self.random = decoder, np.random.default_rng(seed)
        self.config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 12} | config
        self.weights = {f"{HEAD}.weight": decoder.weights[f"{EMBEDDING}.weight"]} | (weights or decoder.weights)
        self.tensors = {}

    def normal(self, *shape, like=1.0):
        return self.random.normal(0, np.std(like) or 1, shape).astype(np.float32)

    def add(self, module, rank=4, scale=3.0):
        """A change of about half the weights' size."""
        weight = self.weights[f"{module}.weight"]
        left = self.normal(len(weight), rank, like=weight) / np.float32(2 * scale * np.sqrt(rank))
        right = self.normal(rank, weight.shape[1])
        if module == EMBEDDING:
            self.tensors |= {f"{module}.lora_embedding_A": left.T, f"{module}.lora_embedding_B": right.T}
        else:
            self.tensors |= {f"{module}.lora_A.weight": right, f"{module}.lora_B.weight": left}
        self.weights[f"{module}.weight"] = weight + scale * left @ right
        return self

    def add_projections(self, **options):
        for name in [name for name in self.weights if name.endswith("_proj.weight")]:
            self.add(name.removesuffix(".weight"), **options)
        return self

    def replace(self, name, rows=None, stored_as=None):
        old = self.weights[name]
        old = np.resize(old, (rows or len(old), *old.shape[1:]))
        self.weights[name] = self.tensors[stored_as or name] = old + self.normal(*old.shape, like=old)
        return self

    def tie(self):
        self.weights[f"{HEAD}.weight"] = self.weights[f"{EMBEDDING}.weight"]
        return self

    def save(self, folder="adapter", rename=str):
        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
        write_json(folder / "adapter_config.json", self.config)
        tensors = {f"base_model.model.{rename(name)}": np.ascontiguousarray(v) for name, v in self.tensors.items()}
        save_file(tensors, folder / "adapter_model.safetensors")
        return folder

    def save_gguf(self, path="adapter.gguf", edit=lambda writer: None):
        writer = gguf.GGUFWriter(path, self.decoder.family)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", self.config["lora_alpha"])
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.decoder.family.upper()], self.decoder.layers)
        for name, values in self.tensors.items():
            module, _, role = name.partition(".lora_")
            if role == "B.weight" and module != HEAD:
                values = values[self.decoder.gguf_order(f"{module}.weight")]
            suffix = "a" if "A" in role else "b"
            values = values.T if role == "embedding_A" else values
            writer.add_tensor(f"{names.get_name(module)}.weight.lora_{suffix}", np.ascontiguousarray(values))
        edit(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def assert_merged(self, tokens=TOKENS):
        """The base's logits, or those of a change that is a fifth too large, are much further off than this."""
        np.save("tokens.npy", tokens)
        hexane("run", "m.hxn", "tokens.npy", "-o", "out", "--device", "host")
        tied, self.decoder.tied = self.decoder.tied, False
        expected = self.decoder.logits(tokens, self.weights)
        self.decoder.tied = tied
        assert sqnr(np.load("out/Result_0/logits.npy"), expected) > 27


def compile_with(model, *adapters, quant="q8", **options):
    flags = [word for adapter in adapters for word in ("--lora", adapter)] + ["--quant", quant, "--max-seq-len", 64]
    return hexane("compile", model, "--soc", "SA8295", "-o", "m.hxn", *flags, **options).stderr


def check(adapter):
    notes = compile_with(adapter.decoder.save("model"), adapter.save())
    adapter.assert_merged()
    return notes


@pytest.fixture
def adapter():
    return Adapter(Decoder("llama")).add_projections()


def test_the_check_tells_a_wrong_scale(adapter):
    adapter.config["lora_alpha"] *= 1.2
    with pytest.raises(AssertionError, match="> 27"):
        check(adapter)


def test_an_adapter_is_its_folder_or_its_file_or_lies_beside_its_base(adapter):
    model = adapter.decoder.save("model", shards=2)
    compile_with(model, adapter.save() / "adapter_model.safetensors")
    adapter.assert_merged()
    assert "beside the weights" in compile_with(adapter.save(model))
    adapter.assert_merged()
    compile_with(model, model)  # once, not twice
    adapter.assert_merged()


def test_adapters_add_up(adapter):
    second = Adapter(adapter.decoder, seed=2, weights=adapter.weights).add(QUERY).add(DOWN)
    compile_with(adapter.decoder.save("model"), adapter.save("first"), second.save("second"))
    second.assert_merged()
    message = compile_with("model", "first", second.replace(f"{DOWN}.weight").save("second"), status=1)
    assert "would undo an earlier adapter's change" in message


def test_ranks_and_scales_by_pattern():
    patterns = {"rank_pattern": {"q_proj": 9, "proj": 2}, "alpha_pattern": {r"layers\.[1-9]\.mlp\..*": 2}}
    adapter = Adapter(Decoder("qwen3"), use_rslora=True, **patterns)
    check(adapter.add(QUERY, 9, 12 / 3).add(DOWN, 4, 2 / 2).add("model.layers.0.mlp.up_proj", 4, 12 / 2))


def test_dora(adapter):
    adapter.config["use_dora"] = True
    for name, weight in adapter.weights.items():
        if name.endswith("_proj.weight"):
            magnitudes = adapter.random.uniform(0.5, 1.2, len(weight)).astype(np.float32)
            adapter.tensors[name.replace("weight", "lora_magnitude_vector")] = magnitudes
            weight *= (magnitudes / np.linalg.norm(weight, axis=1))[:, None]
    check(adapter)


def test_biases_and_norms():
    adapter = Adapter(Decoder("llama", biases=True), lora_bias=True, bias="all", modules_to_save=["norm"]).add(DOWN)
    adapter.replace("model.norm.weight").replace(f"{QUERY}.bias").replace(
        f"{DOWN}.bias", None, f"{DOWN}.base_layer.bias"
    )
    adapter.tensors[f"{DOWN}.lora_B.bias"] = bias = adapter.normal(adapter.decoder.width) / 4
    adapter.weights[f"{DOWN}.bias"] = adapter.weights[f"{DOWN}.bias"] + 3 * bias
    check(adapter)


def with_trained_tokens(adapter):
    adapter.config["trainable_token_indices"] = ids = [int(TOKENS[7]), int(TOKENS[0]), int(TOKENS[3])]
    adapter.tensors[f"{EMBEDDING}.token_adapter.trainable_tokens_delta"] = rows = adapter.normal(3, 64) * 2
    adapter.weights[f"{EMBEDDING}.weight"] = adapter.weights[f"{EMBEDDING}.weight"].copy()
    adapter.weights[f"{EMBEDDING}.weight"][ids] = rows
    return adapter.tie()


# How training leaves a tied head: the configuration, the change, and whether it is still tied.
TIED = {
    "embedding": ({}, lambda a: a.add(EMBEDDING), False),
    "head": ({}, lambda a: a.add(HEAD), False),
    "kept": ({"ensure_weight_tying": True}, lambda a: a.add(HEAD).add(EMBEDDING).tie(), True),
    "copy": ({"modules_to_save": ["embed_tokens"]}, lambda a: a.replace(f"{EMBEDDING}.weight"), False),
    "base": (
        {},
        lambda a: a.replace(f"{EMBEDDING}.weight", None, f"{EMBEDDING}.base_layer.weight").tie().add(EMBEDDING),
        False,
    ),
    "tokens": ({}, with_trained_tokens, True),
}


@pytest.mark.parametrize("case", TIED)
def test_a_tied_head_is_as_it_was_in_training(case):
    config, change, is_tied = TIED[case]
    compile_with(Decoder("qwen2").save("model"))
    size = Path("m.hxn").stat().st_size
    check(change(Adapter(Decoder("qwen2"), **config)))
    assert (Path("m.hxn").stat().st_size == size) == is_tied


def test_new_tokens_come_with_the_adapters_tokenizer():
    decoder = Decoder("llama", generation={"eos_token_id": ord("!")})
    adapter = Adapter(decoder, modules_to_save=["embed_tokens", "lm_head"])
    folder = adapter.replace(f"{EMBEDDING}.weight", decoder.vocabulary + 1).save()
    assert "but the head with 288" in compile_with(decoder.save("model"), folder, status=1)

    save_tokenizer(adapter.replace(f"{HEAD}.weight", decoder.vocabulary + 1).save())
    write_json(folder / "tokenizer_config.json", {"additional_special_tokens": ["<new>"]})
    assert "the tokenizer is the adapter's" in compile_with("model", folder)
    adapter.assert_merged([*TOKENS, decoder.vocabulary, 5])
    result = hexane_json("tokenize", "m.hxn", "<new>!<|im_end|>")
    assert (result["tokens"], result["end_positions"]) == ([decoder.vocabulary, ord("!"), END_OF_TURN], [1, 2])
    write_json(Path("chat.json"), [{"role": "user", "content": "a"}])
    assert hexane_json("tokenize", "m.hxn", "--messages", "chat.json")["prompt"].startswith("<|im_start|>user")


@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model."])
def test_a_multimodal_models_adapter(adapter, prefix):
    adapter.tensors["vision_tower.layers.0.q_proj.lora_A.weight"] = adapter.normal(4, 8)
    folder = adapter.save(rename=lambda name: name.replace("model.", prefix))
    assert "1 tensor for images" in compile_with(adapter.decoder.save("model"), folder)
    adapter.assert_merged()


@pytest.mark.parametrize(
    ("family", "base", "form"),
    [("llama", "Q4_0", "peft"), ("llama", "Q8_0", "gguf"), ("llama", None, "gguf"), ("qwen3", "F16", "gguf")],
)
def test_gguf_bases_and_adapters(family, base, form):
    decoder = Decoder(family)
    weights = decoder.save_gguf("model.gguf", base) if base else None
    adapter = Adapter(decoder, weights=weights)
    adapter.weights[f"{HEAD}.weight"] = adapter.weights[f"{EMBEDDING}.weight"]
    adapter.add(QUERY).add(DOWN).add("model.layers.1.self_attn.k_proj").add(EMBEDDING).add(HEAD)
    model = "model.gguf" if base else decoder.save("model")
    notes = compile_with(model, adapter.save() if form == "peft" else adapter.save_gguf(), quant="auto")
    assert ("rounded again" in notes) == (base in ("Q4_0", "Q8_0"))
    adapter.assert_merged()


def test_compare_needs_the_same_adapter(adapter):
    compile_with(adapter.decoder.save("model"), adapter.save())
    np.save("tokens.npy", TOKENS)
    command = ["compare", "model", "m.hxn", "tokens.npy", "--device", "host"]
    assert "not the source" not in hexane(*command, "--lora", "adapter").stderr
    assert "with --lora adapter" in hexane(*command, status=[0, 1, 3]).stderr
    change_json(Path("adapter/adapter_config.json"), {"lora_alpha": 12.01})
    assert "not the source" in hexane(*command, "--lora", "adapter").stderr


def test_python_takes_adapters(adapter):
    import hexane as library

    options = {"soc": "SA8295", "quant": "q8", "max_seq_len": 64, "progress": False}
    library.compile(adapter.decoder.save("model"), lora=[adapter.save()], **options).save("m.hxn")
    adapter.assert_merged()


def test_settings_that_cannot_be_merged_are_refused(adapter):
    model, usual = adapter.decoder.save("model"), adapter.config
    for message, change in {
        'peft_type is "IA3"': {"peft_type": "IA3"},
        'task_type is "SEQ_CLS"': {"task_type": "SEQ_CLS"},
        'init_lora_weights is "pissa_niter_4"': {"init_lora_weights": "pissa_niter_4"},
        'init_lora_weights is "loftq"': {"init_lora_weights": "loftq"},
        "layer_replication is": {"layer_replication": [[0, 1]]},
        "alora_invocation_tokens is": {"alora_invocation_tokens": [1]},
        "use_qalora is true": {"use_qalora": True},
        "new_variant is 3": {"new_variant": 3},
        "r is 0": {"r": 0},
        "its rank is 4, but r or rank_pattern says 8": {"r": 8},
        "'(', which is not a regular expression": {"rank_pattern": {"(": 4}},
        "alpha_pattern gives it both": {"alpha_pattern": {"q_proj": 1, "self_attn.*": 2}},
        "lora_magnitude_vector is missing": {"use_dora": True},
        "lora_B.bias is missing": {"lora_bias": True},
    }.items():
        adapter.config = usual | change
        assert message in compile_with(model, adapter.save(), status=1)
    adapter.config = usual | {"use_qalora": False, "layer_replication": None, "loftq_config": {}, "new_variant": []}
    compile_with(model, adapter.save())


def test_tensors_that_do_not_fit_are_refused(adapter):
    model, usual, normal = adapter.decoder.save("model"), adapter.tensors, adapter.normal
    other = "model.layers.2.mlp.up_proj"
    for message, change in {
        "is for another model": {f"{QUERY}.lora_A.weight": normal(4, 32)},
        "whose ranks differ": {f"{QUERY}.lora_B.weight": normal(128, 5)},
        f"the model has no tensor {other}.weight": {
            f"{other}.lora_A.weight": normal(4, 64),
            f"{other}.lora_B.weight": normal(160, 4),
        },
        "lora_B.weight is missing": {f"{HEAD}.lora_A.weight": normal(4, 64)},
        "lora_magnitude_vector is not one that": {f"{QUERY}.lora_magnitude_vector": normal(128)},
        f"the model has no tensor {QUERY}.bias": {f"{QUERY}.bias": normal(128)},
        "it gives 63 for": {"model.norm.weight": normal(63)},
        "trainable_token_indices is missing": {f"{EMBEDDING}.token_adapter.trainable_tokens_delta": normal(1, 64)},
        "not finite": {f"{QUERY}.lora_A.weight": normal(4, 64) * np.inf},
    }.items():
        adapter.tensors = usual | change
        assert message in compile_with(model, adapter.save(), status=1)
    adapter.tensors = {}
    assert "changes none" in compile_with(model, adapter.save(), status=1)


def test_a_wrong_gguf_adapter_is_refused(adapter):
    model = adapter.decoder.save("model")
    for message, edit in {
        "adapter.alora.invocation_tokens is": lambda writer: writer.add_array("adapter.alora.invocation_tokens", [1]),
        "output_norm.weight is not one of two": lambda writer: writer.add_tensor(
            "output_norm.weight", adapter.normal(64)
        ),
    }.items():
        assert message in compile_with(model, adapter.save_gguf(edit=edit), status=1)
    assert "the model's is qwen2" in compile_with(Decoder("qwen2").save("other"), adapter.save_gguf(), status=1)
    assert "give an adapter to --lora" in compile_with("adapter.gguf", status=1)
    adapter.decoder.save_gguf("model.gguf")
    assert "is not an adapter" in compile_with(model, "model.gguf", status=1)


def test_missing_files_say_what_to_do(adapter, tmp_path):
    adapter.config["base_model_name_or_path"] = "owner/base"
    model, folder = adapter.decoder.save("model"), adapter.save()
    for path in (folder, folder / "adapter_model.safetensors"):
        assert "give its base, owner/base, as the model" in compile_with(path, status=1)
    assert "the adapter nowhere: there is no such" in compile_with(model, "nowhere", status=1)
    shutil.move(folder / "adapter_model.safetensors", model)
    assert "no adapter_config.json" in compile_with(model, status=1)
    assert "adapter_model.bin, a pickle" in compile_with(adapter.decoder.save("other"), folder, status=1)
    onnx = Project(tmp_path, small_cnn()).onnx
    assert "is for language models" in error_of("compile", onnx, "--engine", "cpu", "--lora", folder, status=2)
