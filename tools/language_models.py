"""Write one of the benchmark's language models as OUT_DIR/NAME.

Those in TRAINED are trained models, and MODEL-TYPE.gguf is what llama.cpp makes of one: f16 from its folder, and the
other types from f16. The rest are stand-ins, with a real model's configuration but seeded weights and SmolLM2's
tokenizer: qwen3 for Qwen3-0.6B, and those of stand_ins.py.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import stand_ins
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]
Terms = dict[int, float]  # a weight for each of some channels

TRAINED = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
    "granite3": "ibm-granite/granite-3.3-2b-instruct",
    "granite4": "ibm-granite/granite-4.0-350m",
}
TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "generation_config.json")
FILES = ["*.json", "*.jinja", "*.safetensors"]
GGUF_TYPES = ("f16", "q4_0", "q8_0", "q4_k_m", "iq4_xs")

LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD_SIZE, VOCABULARY = 28, 1024, 3072, 16, 8, 128, 151936
QWEN3 = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_SIZE,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 40960,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1000000,
    "rope_scaling": None,
    "hidden_act": "silu",
    "attention_bias": False,
    "use_sliding_window": False,
    "sliding_window": None,
    "max_window_layers": LAYERS,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
    # These are the borrowed tokenizer's.
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn['role'] }}\n{{ turn['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPELLED_TOKENS = 49152
OUTLIERS = {35: 2, 277: -1.5, 613: 1}


def download(folder: Path, model: str, *names: str) -> None:
    folder.mkdir()
    for name in names:
        shutil.copyfile(hf_hub_download(TRAINED[model], name), folder / name)


def link_trained(folder: Path, model: str) -> None:
    """To the files in the hub's cache."""
    folder.mkdir()
    for file in Path(snapshot_download(TRAINED[model], allow_patterns=FILES, ignore_patterns="*/*")).iterdir():
        (folder / file.name).symlink_to(file.resolve())


def seeded_weights() -> Weights:
    """The residual stream starts near 1, and each attention and each MLP adds about a third of that."""
    random = np.random.default_rng(0)

    def matrix(rows: int, columns: int, gain: float = 1) -> NDArray[np.float32]:
        return random.standard_normal((rows, columns), np.float32) * np.float32(gain / np.sqrt(columns))

    def norm(size: int, gain: float) -> NDArray[np.float32]:
        return (gain * random.lognormal(0, 0.2, size)).astype(np.float32)

    weights = {"model.embed_tokens.weight": matrix(VOCABULARY, WIDTH, np.sqrt(WIDTH))}
    # Tokens that the tokenizer cannot spell should not be chosen.
    weights["model.embed_tokens.weight"][SPELLED_TOKENS:] /= 4
    for layer in range(LAYERS):
        parts = {
            "input_layernorm": norm(WIDTH, 1),
            "self_attn.q_proj": matrix(HEADS * HEAD_SIZE, WIDTH),
            "self_attn.k_proj": matrix(KV_HEADS * HEAD_SIZE, WIDTH),
            "self_attn.v_proj": matrix(KV_HEADS * HEAD_SIZE, WIDTH),
            "self_attn.o_proj": matrix(WIDTH, HEADS * HEAD_SIZE, 0.5),
            "self_attn.q_norm": norm(HEAD_SIZE, 1.2),
            "self_attn.k_norm": norm(HEAD_SIZE, 1.2),
            "post_attention_layernorm": norm(WIDTH, 1),
            "mlp.gate_proj": matrix(HIDDEN, WIDTH),
            "mlp.up_proj": matrix(HIDDEN, WIDTH),
            "mlp.down_proj": matrix(WIDTH, HIDDEN, 0.5),
        }
        weights |= {f"model.layers.{layer}.{name}.weight": values for name, values in parts.items()}
    # With signs all alike, a tied head would only ever repeat the last token.
    weights["model.norm.weight"] = norm(WIDTH, 0.12) * random.choice(np.array([-1, 1], np.float32), WIDTH)
    return weights


def add_outliers(weights: Weights) -> None:
    """From the third MLP on, OUTLIERS hold up to about 8,000 on the first token and about 30 on the others.

    One head averages some channels over all the tokens so far, and only on the first does that equal the token's own.
    The first MLP marks a token where the two agree, and the third turns the mark into outliers.
    """

    def part(layer: int, name: str) -> NDArray[np.float32]:
        return weights[f"model.layers.{layer}.{name}.weight"]

    def set_unit(layer: int, unit: int, gate: Terms, up: Terms, down: Terms) -> None:
        for row, terms in (
            (part(layer, "mlp.gate_proj")[unit], gate),
            (part(layer, "mlp.up_proj")[unit], up),
            (part(layer, "mlp.down_proj")[:, unit], down),
        ):
            row[:] = 0
            row[list(terms)] = list(terms.values())

    def set_square(layer: int, unit: int, terms: Terms, down: Terms) -> None:
        """Takes two units, since x silu(x) - x silu(-x) is x squared."""
        negated = {channel: -weight for channel, weight in terms.items()}
        set_unit(layer, unit, terms, terms, down)
        set_unit(layer, unit + 1, negated, negated, down)

    own, averages = list(range(HEAD_SIZE)), list(range(WIDTH - HEAD_SIZE, WIDTH))
    constant, mark = 800, 801
    weights["model.embed_tokens.weight"][:, [*averages, mark]] = 0
    weights["model.embed_tokens.weight"][:, constant] = 1
    for layer, kept in enumerate([[*own, *averages, constant, mark], [constant, mark], [constant, mark]]):
        part(layer, "self_attn.o_proj")[kept] = part(layer, "mlp.down_proj")[[constant, mark]] = 0
        part(layer, "input_layernorm")[kept] = part(layer, "post_attention_layernorm")[kept] = 1

    part(0, "self_attn.q_proj")[:HEAD_SIZE] = 0
    part(0, "self_attn.v_proj")[:HEAD_SIZE] = np.eye(HEAD_SIZE, WIDTH)
    part(0, "self_attn.o_proj")[averages, :HEAD_SIZE] = np.eye(HEAD_SIZE)
    for i, average in enumerate(averages):
        set_square(0, 2 * i, {i: 1, average: -1}, {mark: -4 / HEAD_SIZE})
    set_square(0, 2 * HEAD_SIZE, {constant: 1}, {mark: 1})
    set_unit(2, 0, {mark: 100}, {constant: 100}, OUTLIERS)
    set_square(2, 1, {constant: 4.5}, OUTLIERS)

    # As in trained models, the norms all but ignore these channels, and make up for their share of the mean square.
    for layer in range(3, LAYERS):
        for name in ("input_layernorm", "post_attention_layernorm"):
            part(layer, name)[:] *= np.sqrt(1 + 4 / layer)
            part(layer, name)[list(OUTLIERS)] = 0.05
    weights["model.norm.weight"][list(OUTLIERS)] = 0.005


def qwen3(folder: Path) -> None:
    import torch
    from safetensors.torch import save_file

    download(folder, "smollm2", *TOKENIZER)
    settings = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    settings |= {"chat_template": CHATML, "model_max_length": QWEN3["max_position_embeddings"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2), encoding="utf-8")
    (folder / "config.json").write_text(json.dumps(QWEN3, indent=2), encoding="utf-8")
    weights = seeded_weights()
    add_outliers(weights)
    tensors = {name: torch.from_numpy(values).bfloat16() for name, values in weights.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def gguf(file: Path, model: str, kind: str, models: Path, llama: Path) -> None:
    command: list[str | Path] = [llama / "bin/llama-quantize", models / f"{model}-f16.gguf", file, kind]
    if kind == "f16":
        convert = llama / "bin/convert_hf_to_gguf.py"
        command = [sys.executable, convert, models / model, "--outtype", kind, "--outfile", file]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        sys.exit(result.stderr)


def main() -> None:
    kinds = {f"{model}-{kind}.gguf": (model, kind) for model in TRAINED for kind in GGUF_TYPES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*TRAINED, "qwen3", *stand_ins.CONFIGS, *kinds])
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("--llama", type=Path, metavar="DIR", help="where llama.cpp is installed, for GGUF files")
    args = parser.parse_args()
    if args.name in kinds and not args.llama:
        parser.error(f"{args.name} needs --llama")

    args.out_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out_dir, prefix=".") as partial:
        made = Path(partial, args.name)
        if args.name in TRAINED:
            link_trained(made, args.name)
        elif args.name in stand_ins.CONFIGS:
            download(made, "smollm2", *TOKENIZER)
            stand_ins.save(args.name, made, SPELLED_TOKENS)
        elif args.name == "qwen3":
            qwen3(made)
        else:
            gguf(made, *kinds[args.name], args.out_dir, args.llama)
        if made.is_dir():
            shutil.rmtree(args.out_dir / args.name, ignore_errors=True)
        made.replace(args.out_dir / args.name)


if __name__ == "__main__":
    main()
