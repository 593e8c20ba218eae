"""A small seeded checkpoint of each family, and the logits that `transformers` gives for it.

record_families.py runs `transformers` and llama.cpp's converter, and keeps what they make in recorded/. So the tests
need neither PyTorch nor llama.cpp.
"""

import functools
import json
import zlib
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from decoders import END_OF_TEXT, END_OF_TURN, Decoder, add_tokenizer, encoded, save_tokenizer, write_json
from harness import sqnr

RECORDED = Path(__file__).parent / "recorded"
# Many times any window, and more than twice round the ring that holds one.
TOKENS = np.random.RandomState(1).randint(0, END_OF_TEXT, 300)
SHORT = 60  # tokens, which are within LongRoPE's original context
COLUMNS = slice(0, None, 9)  # of the logits, which are recorded

COMMON = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": Decoder.vocabulary,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": END_OF_TURN,
    "pad_token_id": None,
}
YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 64}
LONG_ROPE = {
    "type": "longrope",
    "short_factor": [1 + i / 4 for i in range(12)],
    "long_factor": [2.0 + i * i for i in range(12)],
}
GEMMA = {
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 24,
    "sliding_window_pattern": 6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 100.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "num_hidden_layers": 6,
    "num_key_value_heads": 1,
}
GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 12, "residual_multiplier": 0.4, "logits_scaling": 4}
QWEN3_5 = {
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 32,
    "linear_num_value_heads": 4,
    "linear_value_head_dim": 32,
}
LFM2 = {
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "conv_L_cache": 3,
    "norm_eps": 1e-5,
    "rms_norm_eps": None,
    "block_ff_dim": 160,
    "block_auto_adjust_ff_dim": True,
    "block_ffn_dim_multiplier": 1.0,
    "block_multiple_of": 32,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def text_model(model_type, **settings):
    return {"model_type": model_type} | {key: value for key, value in (COMMON | settings).items() if value != ...}


def multimodal(model_type, text, vision, **settings):
    return {"model_type": model_type, "text_config": text, "vision_config": vision} | settings


# As their makers write config.json. Each is also tried as `transformers` saves it.
DENSE = {
    "mistral": text_model("mistral", sliding_window=24),
    "ministral": text_model(
        "ministral", head_dim=32, sliding_window=24, layer_types=["full_attention", "sliding_attention"]
    ),
    "ministral 3": multimodal(
        "mistral3",
        text_model(
            "ministral3",
            head_dim=32,
            rope_theta=...,
            max_position_embeddings=8192,
            rope_parameters=YARN
            | {"rope_theta": 1e4, "original_max_position_embeddings": 512, "llama_4_scaling_beta": 0.1}
            | {"mscale": 1.0, "mscale_all_dim": 1.0},
        ),
        VISION | {"model_type": "pixtral", "head_dim": 16},
        tie_word_embeddings=False,
    ),
    "qwen3 with yarn": text_model("qwen3", head_dim=32, rope_scaling=YARN),
    "qwen2 with a window": text_model("qwen2", use_sliding_window=True, sliding_window=24, max_window_layers=1),
    "gemma 3": text_model("gemma3_text", **GEMMA),
    "gemma 3 with pictures": multimodal(
        "gemma3",
        text_model(
            "gemma3_text", **GEMMA | {"query_pre_attn_scalar": 80, "num_hidden_layers": 2, "sliding_window_pattern": 2}
        ),
        VISION | {"image_size": 16, "patch_size": 4},
        mm_tokens_per_image=4,
    ),
    "phi-3": text_model("phi3", hidden_size=96, sliding_window=23, original_max_position_embeddings=1024),
    "phi-4-mini": text_model(
        "phi3",
        hidden_size=128,
        partial_rotary_factor=0.75,
        rope_scaling=LONG_ROPE,
        original_max_position_embeddings=64,
        sliding_window=262144,
        tie_word_embeddings=True,
    ),
    "smollm3": text_model("smollm3", num_hidden_layers=4, no_rope_layers=[1, 1, 1, 0]),
    "granite 3": text_model("granite", **GRANITE, tie_word_embeddings=True),
    "granite 4": text_model(
        "granitemoehybrid",
        **GRANITE,
        tie_word_embeddings=True,
        layer_types=["attention"] * 2,
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=128,
        position_embedding_type="rope",
    ),
}
DENSE["granite 4 without rope"] = DENSE["granite 4"] | {"position_embedding_type": "nope"}
HYBRID = {
    "qwen3.5": multimodal(
        "qwen3_5",
        text_model(
            "qwen3_5_text",
            **QWEN3_5,
            rope_theta=...,
            rope_parameters={"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.25}
            | {"mrope_section": [2, 1, 1], "mrope_interleaved": True},
            tie_word_embeddings=True,
        ),
        {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 64},
        tie_word_embeddings=True,
    ),
    "qwen3.5 of odd sizes": text_model(
        "qwen3_5_text",
        **QWEN3_5 | {"head_dim": 24, "linear_key_head_dim": 20, "linear_value_head_dim": 136},
        hidden_size=72,
    ),
    "lfm2": text_model("lfm2", **LFM2),
    "lfm2 with biases": text_model(
        "lfm2", **LFM2 | {"layer_types": ..., "conv_L_cache": 5}, full_attn_idxs=[2], conv_bias=True, hidden_size=72
    ),
}
CONFIGS = DENSE | HYBRID
# llama.cpp's converter drops a setting of each of the others.
IN_GGUF = ["ministral 3", "qwen3 with yarn", "gemma 3", "phi-3", "phi-4-mini", "smollm3", "granite 3", "granite 4"]
IN_GGUF += ["qwen3.5", "lfm2"]


def text_config(config):
    return config.get("text_config", config)


def seeded(config, name, shape):
    """Every layer adds about as much to the residual stream as the embedding gave. The values are exact in BF16."""
    random, config = np.random.RandomState(zlib.crc32(name.encode())), text_config(config)
    is_gemma = config["model_type"] == "gemma3_text"
    if name.endswith("A_log"):
        values = random.uniform(-3, 0, shape)
    elif name.endswith("bias"):
        values = random.normal(0, 2 if "dt_" in name else 0.3, shape)
    elif len(shape) == 1:
        values = random.lognormal(-1 if is_gemma and ".post_" in name else 0, 0.2, shape)
        if "layers." not in name:  # with signs all alike, a tied head would only ever repeat the last token
            values *= random.choice([-1, 1], shape)
        if (is_gemma or config["model_type"] == "qwen3_5_text") and "linear_attn" not in name:
            values -= 1
    elif "embed_tokens" in name:
        values = random.normal(0, 1 / (shape[1] ** 0.5 if is_gemma else config.get("embedding_multiplier", 1)), shape)
    else:
        values = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)


@functools.cache
def recorded():
    return json.loads((RECORDED / "families.json").read_text())


class Family:
    def __init__(self, name, record=None):
        self.name, self.config = name, CONFIGS[name]
        self.record = record or recorded()[name]
        self.weights = {name: seeded(self.config, name, shape) for name, shape in self.record["shapes"].items()}

    def save(self, folder, config=None):
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / "config.json", config or self.record["config"])
        save_tokenizer(folder)
        save_file(self.weights, folder / "model.safetensors", {"format": "pt"})
        return folder

    def sqnr(self, logits):
        """Of a run on all of TOKENS, or on the SHORT first."""
        expected = np.load(RECORDED / "families.npz")[f"{self.name}/{len(logits)}"]
        return sqnr(logits[:, COLUMNS], expected.astype(np.float32))

    def gguf_tensors(self):
        """As llama.cpp's converter names and changes them."""
        config, metadata = text_config(self.config), self.record["gguf"]
        architecture = metadata["general.architecture"]
        number = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
        names, tensors = gguf.get_tensor_name_map(number, 8), {}

        def swapped(values, axis, outer, inner, first=0):
            rows = np.arange(first, values.shape[axis]).reshape(outer + inner).swapaxes(len(outer) - 1, len(outer))
            return values.take([*range(first), *rows.ravel()], axis)

        for name, values in self.weights.items():
            name = name.replace("model.language_model.", "model.").removeprefix("language_model.")
            if not name.startswith(("model.layers", "model.embed", "model.norm", "lm_head")):
                continue
            if architecture in ("mistral3", "smollm3", "granite") and name.endswith(("q_proj.weight", "k_proj.weight")):
                half = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"]) // 2
                values = swapped(values, 0, (-1, 2), (half,))
            if architecture in ("gemma3", "qwen35") and name.endswith("norm.weight") and "linear_attn" not in name:
                values = values + 1
            if "linear_attn" in name and "norm" not in name:
                heads = config["linear_num_key_heads"]
                first = 2 * heads * config["linear_key_head_dim"] if "qkv" in name or "conv" in name else 0
                sharing = config["linear_num_value_heads"] // heads
                values = swapped(values, int("out_proj" in name), (heads,), (sharing, -1), first)
                values = -np.exp(values) if name.endswith("A_log") else values
            parts = {name.replace("dt_bias", "dt_proj.bias"): values.squeeze()}
            if "shared_mlp" in name:
                kinds = ["gate", "up"] if "input_linear" in name else ["down"]
                own = [f"{name.split('shared')[0]}mlp.{kind}_proj.weight" for kind in kinds]
                parts = dict(zip(own, np.split(values, len(kinds)), strict=True))
            tensors |= {names.get_name(name, (".weight", ".bias")): values for name, values in parts.items()}
        for kind in ("long", "short"):
            if factors := (config.get("rope_scaling") or {}).get(f"{kind}_factor"):
                tensors[f"rope_factors_{kind}.weight"] = np.float32(factors)
        return tensors

    def save_gguf(self, path, kind="F32", changes=None):
        """Matrices get the type, if their rows are whole blocks. `changes` are to the keys after the family's name."""
        metadata = dict(self.record["gguf"])
        architecture = metadata.pop("general.architecture")
        metadata |= {f"{architecture}.{key}": value for key, value in (changes or {}).items()}
        writer = gguf.GGUFWriter(path, architecture)
        for key, value in metadata.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        add_tokenizer(writer)
        for name, values in self.gguf_tensors().items():
            own = gguf.GGMLQuantizationType[kind if values.ndim == 2 and values.shape[1] % 32 == 0 else "F32"]
            writer.add_tensor(name, encoded(values, own, None), raw_dtype=own)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
