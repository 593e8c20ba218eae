"""Language models come by name from a hub, which these tests serve on the loopback interface."""

import hashlib
import os
import pty
import shutil
import socket
import subprocess
import sys
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from decoders import Decoder, write_json
from harness import BUILD, HEXANE, hexane_json, wait_for
from test_checkpoints import assert_logits, change_json, compile_model, refusal
from test_lora import Adapter, compile_with

COMMIT = "c0ffee" * 6 + "1234"
WEIGHTS = "model.safetensors"
OPTIONAL = ["adapter_config.json", "generation_config.json"]
Request = namedtuple("Request", "method path headers")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reaches the real hub or the user's cache of it, and each has a working folder of its own."""
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "HEXANE_PYTHON"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append(Request(self.command, self.path, self.headers))
        file = server.folder / name
        whole = file.read_bytes() if file.exists() else b""
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(whole).hexdigest(), "Content-Length": 0}
        fault = server.status or server.faults.pop((self.command, name), None)
        if isinstance(fault, int):
            status = fault
        elif not file.exists():
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        elif server.store and file.suffix != ".json":
            status, headers["Location"], headers["X-Linked-Size"] = 302, f"{server.store.url}/{name}", len(whole)
        else:
            status, headers["Content-Length"] = 206 if start else 200, len(whole) - start
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET" and status < 300:
            self.wfile.write(whole[start : -1 if fault else None])
        if fault == "stall":
            self.rfile.read()

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """Serves a folder under any name. Like the hub, it sends for large files to a store elsewhere.

    `faults` has a status, "cut" or "stall" for the next request of a method and a name; `status` is for all requests.
    """

    def __init__(self, folder, store=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.store, self.url = folder, store, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.status, self.faults = [], None, {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def names(self):
        return {request.path.rpartition("/")[2] for request in self.requests}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Server(tmp_path / "served") as store, Server(tmp_path / "served", store) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield server
        server.shutdown()
        store.shutdown()


@pytest.fixture
def no_hub():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def large_gguf(hub):
    """Larger than the 10 MB that huggingface_hub reads at a time."""
    hub.folder.mkdir()
    Decoder("llama").save_gguf(hub.folder / "tiny.gguf", "Q8_0")
    os.truncate(hub.folder / "tiny.gguf", 12 << 20)
    return "owner/tiny-GGUF/tiny.gguf"


def test_a_download_has_the_stored_token_and_outlasts_a_rate_limit(hub, tmp_path):
    decoder = Decoder("qwen3")
    decoder.save(hub.folder, shards=2)
    for name in ("pytorch_model.bin", "README.md"):
        (hub.folder / name).write_text("not needed")
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("secret\n")
    hub.faults["HEAD", "config.json"] = hub.store.faults["GET", "model-00002-of-00002.safetensors"] = 429
    assert "429" in compile_model("Owner/Tiny-0.6B")
    assert_logits(decoder)
    assert not hub.faults and not hub.store.faults
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer secret"}
    assert {request.headers["Authorization"] for request in hub.store.requests} == {None}
    assert {path for _, path, _ in hub.requests if COMMIT not in path} == {"/Owner/Tiny-0.6B/resolve/main/config.json"}
    assert hub.names() >= set(OPTIONAL) and not hub.names() & {"pytorch_model.bin", "README.md"}

    hub.requests.clear()
    assert "cache" not in compile_model("Owner/Tiny-0.6B", env={"HEXANE_PYTHON": "/nonexistent"})
    assert not hub.requests


def test_an_adapter_comes_from_the_hub_alone_or_with_its_base(hub):
    adapter = Adapter(Decoder("llama"), base_model_name_or_path="owner/base").add_projections()
    adapter.save(hub.folder)
    assert "give its base, owner/base," in refusal("owner/adapter")
    compile_with(adapter.decoder.save("model"), "owner/adapter")
    adapter.assert_merged()
    adapter.decoder.save(hub.folder)
    compile_with("owner/both")
    adapter.assert_merged()


def test_tokenize_downloads_no_weights(hub):
    change_json(Decoder("llama").save(hub.folder) / "config.json", {"model_type": "gpt2"})
    assert hexane_json("tokenize", "owner/tiny", "a")["tokens"] == [ord("a")]
    assert WEIGHTS not in hub.names()


def test_a_mirror_need_not_say_what_it_lacks(hub):
    Decoder("llama").save(hub.folder)
    hub.faults["HEAD", "adapter_config.json"] = 404
    compile_model("owner/tiny")
    assert not hub.faults and WEIGHTS in hub.store.names()


def test_the_python_package_downloads_with_its_own_interpreter(hub):
    script = "import hexane, os, sys; print(os.environ['HEXANE_PYTHON'] == sys.executable)\n"
    script += f"hexane.compile({large_gguf(hub)!r}, soc='SA8295', max_seq_len=256, progress=print)"
    env = os.environ | {"PATH": "", "PYTHONPATH": str(Path(__file__).parents[1] / "build/python")}
    said = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert said.startswith("True\n") and "downloading tiny.gguf (MB) 12 12" in said


def test_a_cut_download_resumes_and_shows_its_progress(hub):
    hub.store.faults["GET", "tiny.gguf"] = "cut"
    screen, terminal = pty.openpty()
    subprocess.run([HEXANE, "tokenize", large_gguf(hub), "a"], stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert "downloading tiny.gguf (MB)" in shown and "10/12" in shown
    assert [headers["Range"] for method, _, headers in hub.store.requests if method == "GET"] == [
        None,
        f"bytes={10 << 20}-",
    ]
    assert hub.names() == {"tiny.gguf"}


def test_a_download_ends_with_the_command(hub, tmp_path):
    hub.store.faults["GET", "tiny.gguf"] = "stall"
    with subprocess.Popen([HEXANE, "tokenize", large_gguf(hub), "a"]) as command:
        wait_for(lambda: not hub.store.faults)
        assert list(tmp_path.glob("hf/**/*.incomplete"))
        command.kill()
    wait_for(lambda: not list(tmp_path.glob("hf/**/*.incomplete")))
    assert not list(tmp_path.glob("hf/**/tiny.gguf"))


def test_download_errors(hub, no_hub, tmp_path):
    hasty = f"""#!{sys.executable}
import runpy, sys, time
time.sleep = lambda seconds: None
runpy.run_path(sys.argv[-1], run_name="__main__")
"""
    env = {"HEXANE_PYTHON": str(program(tmp_path / "hasty", hasty))}
    for hub.status, message in {401: "hf auth login", 403: "terms", 404: "check the name", 503: "503 for"}.items():
        assert message in refusal("owner/tiny", env=env)
    assert "HF_HUB_OFFLINE" in refusal("owner/tiny", env={"HF_HUB_OFFLINE": "1"})
    assert "check the network" in refusal("owner/tiny", env=env | no_hub)

    hub.status = None
    change_json(Decoder("llama").save(hub.folder) / "config.json", {"model_type": "gpt2"})
    assert "gpt2" in refusal("owner/tiny")
    assert WEIGHTS not in hub.names()


def test_mistyped_paths_are_not_names(hub, tmp_path):
    (tmp_path / "here").mkdir()
    for path in ("models/net.onnx", "models/net.gguf", "./x/y", "x/y/z", "here/model", "x/--help", "x/$(id)"):
        compile_model(path, status=[1, 2])
    assert not hub.requests


def test_the_child_imports_nothing_from_the_working_folder_and_has_no_telemetry(hub, tmp_path):
    for name in ("huggingface_hub", "json", "sitecustomize", "tqdm"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    # With telemetry, huggingface_hub tells the hub of PyTorch.
    (tmp_path / "site/torch-9.dist-info").mkdir(parents=True)
    (tmp_path / "site/torch-9.dist-info/METADATA").write_text("Name: torch\nVersion: 9\n")
    compile_model(large_gguf(hub), env={"PYTHONPATH": f":.:{tmp_path}/site", "HF_HUB_DISABLE_TELEMETRY": "0"})
    assert not (tmp_path / "imported").exists()
    assert [("torch" in request.headers["User-Agent"]) for request in hub.requests] == [False]


def test_an_installed_command_finds_huggingface_hub_or_says_how_to_install_it(hub, tmp_path):
    (tmp_path / "lib/hexane").mkdir(parents=True)
    shutil.copy(BUILD / "lib/hexane/download.py", tmp_path / "lib/hexane")
    command = [shutil.copy(HEXANE, tmp_path), "tokenize", large_gguf(hub), "a"]

    def errors(folder, status):
        shutil.rmtree(tmp_path / "hf", ignore_errors=True)
        done = subprocess.run(command, env=os.environ | {"PATH": f":{folder}"}, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr

    with_it = f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'
    program(tmp_path / "python3", with_it)
    assert "no python3" in errors(tmp_path / "bin", 1)
    program(tmp_path / "bin/python3", with_it.replace('"$@"', '-S "$@"'))
    message = errors(tmp_path / "bin", 1)
    assert "No module named 'huggingface_hub'" in message and "pip install huggingface_hub" in message

    program(tmp_path / "pipx/python3", with_it)
    assert "downloading" in errors(tmp_path / "pipx", 0)
    (tmp_path / "bin/hf").symlink_to(program(tmp_path / "pipx/hf", ""))
    assert "downloading" in errors(tmp_path / "bin", 0)


@pytest.fixture
def snapshot(hub, tmp_path):
    """As another program leaves a model in the standard cache, with nothing said of the files that it did not need."""
    repository = tmp_path / "hf/hub/models--owner--tiny"
    snapshot = repository / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    shutil.copytree(Decoder("llama").save(hub.folder, shards=2), repository / "blobs")
    for blob in (repository / "blobs").iterdir():
        if blob.name not in OPTIONAL:
            (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    return snapshot


def test_a_cached_model_gets_only_what_it_lacks(hub, snapshot):
    write_json(hub.folder / "generation_config.json", {"top_k": 1})
    cached = {file.name for file in snapshot.iterdir()}
    compile_model("owner/tiny")
    assert (snapshot / "generation_config.json").exists()
    assert hub.names() >= set(OPTIONAL) and not hub.names() & cached
    assert all(COMMIT in request.path for request in hub.requests)

    hub.requests.clear()
    compile_model("owner/tiny")
    assert not hub.requests

    (snapshot / "model-00001-of-00002.safetensors").resolve().unlink()
    compile_model("owner/tiny")
    assert hub.store.names() == {"model-00001-of-00002.safetensors"}


def test_a_cached_model_serves_without_the_hub_and_says_what_is_unknown(hub, snapshot, no_hub):
    for env in [{"HF_HUB_OFFLINE": "1"}, {"HEXANE_PYTHON": "/nonexistent"}, no_hub]:
        notes = compile_model("owner/tiny", env=env)
        assert "may differ" in notes and all(name in notes for name in OPTIONAL) and "Retry" not in notes
    assert not hub.requests


def test_the_caches_list_of_a_commits_files_spares_the_question(hub, snapshot):
    (trees := snapshot.parents[1] / "trees").mkdir()
    write_json(trees / f"{COMMIT}.json", {"format_version": 1, "files": {file.name: {} for file in snapshot.iterdir()}})
    assert "may differ" not in compile_model("owner/tiny")
    assert not hub.requests
