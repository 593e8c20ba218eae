"""Language models come by name from a hub, which these tests serve on the loopback interface."""

import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from decoders import Decoder, write_json
from harness import hexane, sqnr

TOKENS = np.random.default_rng(0).integers(0, Decoder.vocabulary, 40)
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
