"""Gemma 3 1B and Qwen3.5-0.8B at their real sizes, as `transformers` builds them, with seeded weights."""

from pathlib import Path
from typing import Any

TOKEN_IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}  # the borrowed tokenizer's
CONFIGS: dict[str, dict[str, Any]] = {
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 26,
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 256,
        "vocab_size": 262144,
        "max_position_embeddings": 32768,
        "sliding_window": 512,
    },
    "qwen3.5": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 24,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "vocab_size": 248320,
        "max_position_embeddings": 262144,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
        "tie_word_embeddings": True,
    },
}


def seed(weights: dict[str, Any], is_gemma: bool) -> None:
    """The residual stream starts near 1, and each branch adds about a fifth of that. Norms hold their gains less 1."""
    import torch

    for name, values in weights.items():
        if name.endswith("A_log"):
            values.uniform_(-6, 2)  # memories of one token to thousands
        elif name.endswith("dt_bias"):
            values.normal_(-2, 1)
        elif values.ndim == 1:
            gain = 0.2 if is_gemma and ".post_" in name else 1
            values.log_normal_(0, 0.2).mul_(gain).sub_(0 if "linear_attn" in name else 1)
        elif "embed_tokens" in name:
            values.normal_(0, values.shape[1] ** -0.5 if is_gemma else 1)
        else:
            gain = 0.4 if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")) else 1
            values.normal_(0, gain * values[0].numel() ** -0.5)
    # With signs all alike, a tied head would only ever repeat the last token.
    last = weights["model.norm.weight"]
    last.add_(1).mul_(torch.randint_like(last, 2) * 2 - 1).mul_(4 if is_gemma else 0.12).sub_(1)


def add_outliers(weights: dict[str, Any]) -> None:
    """As in trained Gemma, the norm after an MLP has a few huge gains. From the second layer on, two channels of the
    residual stream are then about 1,000 times the rest, and the later norms all but ignore them."""
    channels, units, size = [35, 613], 512, 1000
    gate, up, down = (weights[f"model.layers.1.mlp.{name}_proj.weight"] for name in ("gate", "up", "down"))
    up[:units] = gate[:units]  # such a unit is never negative, so the sum of many is large on every token
    down[channels] = 0
    down[channels, :units] = 4 / units
    weights["model.layers.1.post_feedforward_layernorm.weight"][channels] = size / 7
    for name, gains in weights.items():
        is_later = name == "model.norm.weight" or (".layers." in name and int(name.split(".")[2]) > 1)
        if is_later and name.endswith(
            ("input_layernorm.weight", "pre_feedforward_layernorm.weight", "model.norm.weight")
        ):
            gains.add_(1).mul_((len(channels) * size**2 / len(gains)) ** 0.5 / 1.5).sub_(1)
            gains[channels] = -0.99


def save(name: str, folder: Path, spelled_tokens: int) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**CONFIGS[name], **TOKEN_IDS)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    weights = {name: values.data for name, values in model.named_parameters()}
    seed(weights, name == "gemma3")
    if name == "gemma3":
        add_outliers(weights)
    weights["model.embed_tokens.weight"][spelled_tokens:] /= 4  # the tokenizer cannot spell them
    model.bfloat16().save_pretrained(folder)
