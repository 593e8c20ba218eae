"""Small seeded language models, their files in both formats, and their logits in float."""

import json
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from harness import hexane, hexane_json

CONTEXT = 2048
EPSILON = 1e-5
DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}

LINEAR_ROPE = {"rope_type": "linear", "factor": 4.0}
# The first context is short, so that the scaling shows within a few dozen tokens.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}

CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn['role'] }}\n{{ turn['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
HIDDEN = [byte for byte in range(256) if byte not in VISIBLE]
MERGES = [f"Ġ {letter}" for letter in "abcdefghilmnoprstuwy"]
MERGES += ["h e", "Ġt he", "i n", "e r", "a n", "o n", "r e", "a t", "e n"]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# A byte's id is its value.
TOKENS = [chr(byte if byte in VISIBLE else 256 + HIDDEN.index(byte)) for byte in range(256)]
TOKENS += [merge.replace(" ", "") for merge in MERGES] + SPECIAL
END_OF_TEXT, END_OF_TURN = TOKENS.index("<|endoftext|>"), TOKENS.index("<|im_end|>")

# The gguf package reads these types but cannot write them. For each: where a block has its float16 scale and, if an
# offset follows that, the ratio between the two that centres the values.
RANDOM_BLOCKS = {
    "IQ4_NL": (0, None),
    "IQ4_XS": (0, None),
    "Q2_K": (80, 1.5),
    "Q3_K": (108, None),
    "Q4_K": (0, 7.5),
    "Q5_K": (0, 15.5),
    "Q6_K": (208, None),
}

# A generation_config.json, none of whose values is a default.
SAMPLING = {"do_sample": True, "temperature": 1.5, "top_k": 7, "top_p": 0.9, "min_p": 0.02, "repetition_penalty": 1.3}


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def save_tokenizer(folder):
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"special": True} | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": TOKENS.index(token), "content": token, **flags} for token in SPECIAL],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(TOKENS)}, "merges": MERGES},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": CHATML}
    write_json(folder / "tokenizer_config.json", settings)


def add_tokenizer(writer):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([gguf.TokenType.CONTROL if token in SPECIAL else gguf.TokenType.NORMAL for token in TOKENS])
    writer.add_token_merges(MERGES)
    writer.add_bos_token_id(END_OF_TEXT)
    writer.add_eos_token_id(END_OF_TURN)
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHATML)


def encoded(values, kind, random):
    """For the types in RANDOM_BLOCKS, only the values' shape and spread are kept."""
    if kind.name not in RANDOM_BLOCKS:
        return gguf.quantize(values, kind)
    (at, ratio), (block, size) = RANDOM_BLOCKS[kind.name], gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (values.size // block, size), np.uint8)
    if kind.name in ("Q4_K", "Q5_K"):
        blocks[:, 4:12] |= 0xA0  # Each group's scale and offset get their top bit, so its values lie about zero.
    scales = random.uniform(0.5, 1.5, (len(blocks), 1)) * ([1, ratio] if ratio else [1])
    field = blocks[:, at : at + 2 * scales.shape[1]]
    field[:] = scales.astype(np.float16).view(np.uint8)
    field[:] = (scales * values.std() / gguf.dequantize(blocks, kind).std()).astype(np.float16).view(np.uint8)
    return blocks.reshape(len(values), -1)


class Decoder:
    """`rope` is config.json's rope_scaling. `biases` gives every projection one, if the family allows; qwen2 always
    has its three. From the first MLP on, two channels of the residual stream are `outliers` times the usual size.

    `generation` is a folder's generation_config.json. The weights are exact in F16 and BF16 alike.
    """

    vocabulary = len(TOKENS)

    def __init__(
        self,
        family,
        layers=2,
        width=64,
        hidden=160,
        heads=4,
        kv_heads=2,
        head_size=32,
        tied=True,
        biases=False,
        rope=None,
        outliers=1,
        seed=0,
        generation=None,
    ):
        self.family, self.layers, self.width, self.hidden = family, layers, width, hidden
        self.heads, self.kv_heads, self.head_size = heads, kv_heads, head_size
        self.tied, self.biases, self.rope, self.seed = tied, biases, rope or {}, seed
        self.base, self.generation = 50000.0, generation
        self.weights = self.seeded_weights()
        if outliers != 1:
            self.add_outliers(outliers)
        for values in self.weights.values():
            values[:] = values.astype(ml_dtypes.bfloat16).astype(np.float32).astype(np.float16)

    def seeded_weights(self):
        random, weights = np.random.default_rng(self.seed), {}

        def matrix(name, rows, columns, gain=1.0, bias=False):
            weights[f"{name}.weight"] = random.normal(0, gain / np.sqrt(columns), (rows, columns))
            if bias:
                weights[f"{name}.bias"] = random.normal(0, 0.3, rows)

        def norm(name, size, gain=1.0):
            weights[f"{name}.weight"] = gain * random.lognormal(0, 0.2, size)

        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        qwen2, mlp_biases = self.family == "qwen2", self.biases and self.family == "llama"
        matrix("model.embed_tokens", self.vocabulary, self.width, np.sqrt(self.width))
        for layer in (f"model.layers.{i}" for i in range(self.layers)):
            norm(f"{layer}.input_layernorm", self.width)
            matrix(f"{layer}.self_attn.q_proj", queries, self.width, 1.2, self.biases or qwen2)
            matrix(f"{layer}.self_attn.k_proj", keys, self.width, 1.2, self.biases or qwen2)
            matrix(f"{layer}.self_attn.v_proj", keys, self.width, 1.0, self.biases or qwen2)
            matrix(f"{layer}.self_attn.o_proj", self.width, queries, 1.0, self.biases and not qwen2)
            if self.family == "qwen3":
                norm(f"{layer}.self_attn.q_norm", self.head_size, 1.2)
                norm(f"{layer}.self_attn.k_norm", self.head_size, 1.2)
            norm(f"{layer}.post_attention_layernorm", self.width)
            matrix(f"{layer}.mlp.gate_proj", self.hidden, self.width, 1.0, mlp_biases)
            matrix(f"{layer}.mlp.up_proj", self.hidden, self.width, 1.0, mlp_biases)
            matrix(f"{layer}.mlp.down_proj", self.width, self.hidden, 0.8, mlp_biases)
        # With signs all alike, a tied head would only ever repeat the last token.
        norm("model.norm", self.width, random.choice([-2, 2], self.width) / np.sqrt(self.width))
        if not self.tied:
            matrix("lm_head", self.vocabulary, self.width, np.sqrt(self.width))
        return {name: values.astype(np.float32) for name, values in weights.items()}

    def add_outliers(self, size):
        """Units whose gate and up are the same are never negative, so the sum of many is large on every token."""
        channels, units = [3, self.width - 5], 32
        gate, up, down = (self.weights[f"model.layers.0.mlp.{name}_proj.weight"] for name in ("gate", "up", "down"))
        up[:units] = gate[:units]
        down[channels, :units] = np.array([[2], [-2]]) * size / units
        for name, values in self.weights.items():
            if name == "model.norm.weight" or (name.endswith("layernorm.weight") and ".0." not in name):
                quiet = values[channels] / 4
                values *= np.sqrt(1 + len(channels) * size**2 / self.width / 2)
                values[channels] = quiet

    def slowing(self):
        """What the scaling divides each frequency by."""
        if self.rope.get("rope_type") != "llama3":
            return np.full(self.head_size // 2, self.rope.get("factor", 1.0))
        turns = self.rope["original_max_position_embeddings"] * self.unscaled_frequencies() / (2 * np.pi)
        bounds = [self.rope["low_freq_factor"], self.rope["high_freq_factor"]]
        return 1 / np.interp(turns, bounds, [1 / self.rope["factor"], 1])

    def unscaled_frequencies(self):
        return self.base ** -(np.arange(0, self.head_size, 2) / self.head_size)

    def logits(self, tokens, weights=None):
        weights, count = weights or self.weights, len(tokens)
        angles = np.outer(np.arange(count), self.unscaled_frequencies() / self.slowing())

        def norm(x, name):
            return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPSILON) * weights[f"{name}.weight"]

        def project(x, name):
            return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

        def heads(x, name, kind):
            x = project(x, f"{name}.{kind}_proj").reshape(count, -1, self.head_size).swapaxes(0, 1)
            if kind != "v":
                low, high = np.split(norm(x, f"{name}.{kind}_norm") if self.family == "qwen3" else x, 2, -1)
                turned = (low + 1j * high) * np.exp(1j * angles)
                x = np.concatenate([turned.real, turned.imag], -1)
            return np.repeat(x, self.heads // len(x), 0)

        def attention(x, name):
            q, k, v = (heads(x, name, kind) for kind in "qkv")
            scores = np.where(np.tri(count), q @ k.swapaxes(1, 2) / np.sqrt(self.head_size), -np.inf)
            shares = np.exp(scores - scores.max(-1, keepdims=True))
            mixed = shares @ v / shares.sum(-1, keepdims=True)
            return project(mixed.swapaxes(0, 1).reshape(count, -1), f"{name}.o_proj")

        def mlp(x, name):
            gate = project(x, f"{name}.gate_proj")
            silu = gate * (1 + np.tanh(gate / 2)) / 2
            return project(silu * project(x, f"{name}.up_proj"), f"{name}.down_proj")

        x = weights["model.embed_tokens.weight"][np.asarray(tokens)].astype(np.float64)
        for layer in (f"model.layers.{i}" for i in range(self.layers)):
            x += attention(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn")
            x += mlp(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        return project(norm(x, "model.norm"), "model.embed_tokens" if self.tied else "lm_head").astype(np.float32)

    def config(self, version=4):
        """As that version of transformers writes it."""
        rope = {"rope_theta": self.base, "rope_scaling": self.rope or None}
        if version == 5:
            rope = {"rope_parameters": {"rope_type": "default", "rope_theta": self.base} | self.rope}
        return rope | {
            "model_type": self.family,
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.hidden,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": CONTEXT,
            "rms_norm_eps": EPSILON,
            "hidden_act": "silu",
            "tie_word_embeddings": self.tied,
            "attention_bias": self.biases,
            "mlp_bias": self.biases,
            "bos_token_id": END_OF_TEXT,
            "eos_token_id": END_OF_TURN,
        }

    def save(self, folder, dtype="F32", shards=1, version=4):
        """`dtype` is F32, F16 or BF16. Returns the folder."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / "config.json", self.config(version))
        if self.generation is not None:
            write_json(folder / "generation_config.json", self.generation)
        save_tokenizer(folder)
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        places = {name: files[i % shards] if shards > 1 else "model.safetensors" for i, name in enumerate(self.weights)}
        for file in set(places.values()):
            tensors = {name: self.weights[name].astype(DTYPES[dtype]) for name in places if places[name] == file}
            save_file(tensors, folder / file, {"format": "pt"})
        if shards > 1:
            write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})
        return folder

    def gguf_order(self, name):
        """llama.cpp puts side by side the two rows that llama's RoPE turns together."""
        rows = np.arange(len(self.weights[name]))
        if self.family == "llama" and ("q_proj" in name or "k_proj" in name):
            return rows.reshape(-1, 2, self.head_size // 2).swapaxes(1, 2).ravel()
        return rows

    def save_gguf(self, path, type="F32", edit=lambda writer: None, others=None, **options):
        """Matrices get the type; K-quants need rows of a multiple of 256. Returns the weights that the file holds.

        `others` gives another type to the matrices that have some word in their names. `edit` may change the
        gguf.GGUFWriter before it writes, and `options` go to its constructor.
        """
        writer = gguf.GGUFWriter(path, self.family, **options)
        writer.add_block_count(self.layers)
        writer.add_context_length(CONTEXT)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.hidden)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(EPSILON)
        writer.add_rope_freq_base(self.base)
        if self.rope.get("rope_type") == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self.rope["factor"])
        elif self.rope.get("rope_type") == "llama3":
            writer.add_tensor("rope_freqs.weight", self.slowing().astype(np.float32))
        add_tokenizer(writer)

        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.family.upper()], self.layers)
        random, held = np.random.default_rng(self.seed), {}
        for name, values in self.weights.items():
            own = next((other for word, other in (others or {}).items() if word in name), type)
            kind, order = gguf.GGMLQuantizationType[own if values.ndim == 2 else "F32"], self.gguf_order(name)
            data = encoded(values[order], kind, random)
            writer.add_tensor(names.get_name(name, (".weight", ".bias")), data, raw_dtype=kind)
            held[name] = gguf.dequantize(data, kind)[np.argsort(order)]
        edit(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return held


class Language:
    """A language model's package, made in a folder from a Decoder or from a file."""

    def __init__(self, folder, source, *flags, soc="SA8295"):
        self.folder, self.package = folder, folder / "language.hxn"
        self.source = source.save(folder / "source") if isinstance(source, Decoder) else source
        self.summary = hexane_json("compile", self.source, "--soc", soc, "-o", self.package, *flags)

    def logits(self, tokens, *flags, name="logits"):
        """On the host, unless the flags say otherwise."""
        np.save(self.folder / "tokens.npy", tokens)
        device = [] if "--device" in flags else ["--device", "host"]
        hexane("run", self.package, self.folder / "tokens.npy", "-o", self.folder, *device, *flags)
        return np.load(self.folder / f"Result_0/{name}.npy")
