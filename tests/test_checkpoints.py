"""Language models come in from folders, GGUF files and a hub, and bad ones are refused."""

import json
import shutil
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import gguf
import numpy as np
import pytest

from decoders import LINEAR_ROPE, LLAMA3_ROPE, Decoder, write_json
from harness import hexane, sqnr

TOKENS = np.random.default_rng(0).integers(0, Decoder.vocabulary, 40)
INDEX = "model.safetensors.index.json"
NORM = "model.norm.weight"
COMMIT = "c0ffee" * 6 + "1234"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reaches the real hub or the user's cache of it, and each has a working folder of its own."""
    for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path):
    return Decoder("qwen3").save(tmp_path / "model")


def compile_model(model, quant="q8", **options):
    flags = ["--quant", quant] if quant else []
    return hexane("compile", model, "--soc", "SA8295", *flags, "--max-seq-len", 256, "-o", "m.hxn", **options).stderr


def refusal(model, **options):
    return compile_model(model, status=1, **options)


def assert_logits(decoder, weights=None):
    np.save("tokens.npy", TOKENS)
    hexane("run", "m.hxn", "tokens.npy", "-o", "out", "--device", "host")
    assert sqnr(np.load("out/Result_0/logits.npy"), decoder.logits(TOKENS, weights)) > 28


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
        *[("llama", kind, {}) for kind in ("Q4_0", "Q8_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4")],
        *[("llama", f"Q{bits}_K", {"layers": 1, "width": 256, "hidden": 256, "head_size": 64}) for bits in range(2, 7)],
    ],
)
def test_gguf_types(family, kind, options):
    decoder = Decoder(family, **options)
    weights = decoder.save_gguf("model.gguf", kind)
    kept = kind in ("Q4_0", "Q8_0")
    notes = compile_model("model.gguf", None if kept else "q8")
    if kept or kind in ("F32", "F16", "BF16"):
        assert "requantised" not in notes
    else:
        assert "requantised" in notes and kind in notes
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
        ({"model_type": "gemma3"}, "its family is 'gemma3'"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}, "sliding window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding window"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, 'type is "yarn"'),
        ({"partial_rotary_factor": 0.5}, "the whole of each head"),
        ({"num_experts": 8}, "experts"),
        ({"quantization_config": {"quant_method": "awq"}}, "use the float model"),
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
        (lambda writer: writer.add_rope_scaling_type(gguf.RopeScalingType.YARN), "yarn"),
        (lambda writer: writer.add_rope_dimension_count(16), "the whole of each head"),
        (lambda writer: writer.add_expert_count(8), "experts"),
        (lambda writer: writer.add_sliding_window(16), "sliding window"),
        (lambda writer: writer.add_tensor("rope_freqs.weight", np.zeros(16, np.float32)), "a frequency of inf"),
        (lambda writer: writer.add_tensor("blk.0.attn_sinks.weight", np.ones(4, np.float32)), "has no place"),
    ],
)
def test_gguf_that_would_run_wrongly(edit, message):
    Decoder("llama").save_gguf("model.gguf", edit=edit)
    assert message in refusal("model.gguf")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append((self.path, self.headers["Authorization"]))
        file = server.folder / name
        status = server.status or (
            404 if not file.exists() else 302 if server.store and file.suffix != ".json" else 200
        )
        body = file.read_bytes() if status == 200 else b"not the file"
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(body)))
        if status == 302:
            self.send_header("Location", f"{server.store.url}/{name}")
        self.end_headers()
        self.wfile.write(body[:-1] if name == server.cut_short else body)

    def log_message(self, *arguments):
        pass


class Server(HTTPServer):
    """Serves a folder under any name. Like the hub, it sends for large files to a store elsewhere."""

    def __init__(self, folder, store=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.store, self.url = folder, store, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.status, self.cut_short = [], None, None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Server(tmp_path / "served") as store, Server(tmp_path / "served", store) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield server
        server.shutdown()
        store.shutdown()


def test_download(hub, cache, monkeypatch):
    decoder = Decoder("qwen3")
    decoder.save(hub.folder, shards=2)
    monkeypatch.setenv("HF_TOKEN", "secret")
    hub.store.cut_short = "model-00002-of-00002.safetensors"
    assert f"cannot download {hub.store.cut_short}" in refusal("Owner/Tiny-0.6B")
    assert not [*cache.rglob(hub.store.cut_short), *cache.rglob("*.tmp")]

    hub.store.cut_short = None
    compile_model("Owner/Tiny-0.6B")
    assert_logits(decoder)
    assert {token for _, token in hub.requests} == {"Bearer secret"}
    assert [token for _, token in hub.store.requests] == [None] * 3
    assert {path for path, _ in hub.requests if COMMIT not in path} == {"/Owner/Tiny-0.6B/resolve/main/config.json"}

    hub.requests.clear()
    compile_model("Owner/Tiny-0.6B")
    assert not hub.requests


def test_download_of_one_gguf(hub):
    hub.folder.mkdir()
    Decoder("llama").save_gguf(hub.folder / "tiny.gguf", "Q8_0")
    compile_model("owner/tiny-GGUF/tiny.gguf")
    assert hub.requests == [("/owner/tiny-GGUF/resolve/main/tiny.gguf", None)]


def test_download_errors(hub):
    for hub.status, message in {401: "needs HF_TOKEN", 403: "terms", 404: "check the name", 503: "503"}.items():
        assert message in refusal("owner/tiny")
    assert "HF_HUB_OFFLINE" in refusal("owner/tiny", env={"HF_HUB_OFFLINE": "1"})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "network" in refusal("owner/tiny", env={"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"})

    hub.status = None
    change_json(Decoder("llama").save(hub.folder) / "config.json", {"model_type": "gpt2"})
    assert "gpt2" in refusal("owner/tiny")
    assert not hub.store.requests


def test_mistyped_paths_are_not_names(hub, tmp_path):
    (tmp_path / "here").mkdir()
    for path in ("models/net.onnx", "models/net.gguf", "./x/y", "x/y/z", "here/model"):
        compile_model(path, status=[1, 2])
    assert not hub.requests


def test_the_standard_cache(hub, tmp_path):
    repository = tmp_path / "hf/hub/models--owner--tiny"
    snapshot = repository / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    shutil.copytree(Decoder("llama").save(hub.folder, shards=2), repository / "blobs")
    for blob in (repository / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    compile_model("owner/tiny")
    assert not hub.requests

    (repository / "blobs/model-00001-of-00002.safetensors").unlink()
    compile_model("owner/tiny")
    assert hub.requests
