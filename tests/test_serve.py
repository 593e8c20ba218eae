"""`hexane serve`, on a port of loopback that it chooses."""

import http.client
import json
import os
import select
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import openai
import pytest

from decoders import Decoder, Language
from harness import HEXANE, SANITIZER_STATUS, error_of, hexane_json, wait_for

ASKED = {"model": "any", "messages": [{"role": "user", "content": "the cat"}], "seed": 3, "max_tokens": 24}


@contextmanager
def serving(package, *flags, **env):
    command = [HEXANE, "serve", package, "--port", "0", "--json", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | SANITIZER_STATUS | env) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
            assert process.poll() is None
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return Language(
        tmp_path_factory.mktemp("served"), Decoder("qwen3"), "--model-mode", "kv", "--max-seq-len", 8192
    ).package


@pytest.fixture(scope="module")
def expected(package):
    return hexane_json("chat", package, "--prompt", "the cat", "--seed", 3, "-n", 24, "--device", "host")


@pytest.fixture(scope="module")
def url(package):
    with serving(package, "--device", "host", "--max-request-bytes", 100_000) as url:
        yield url


def chat(url, **changes):
    return openai.OpenAI(base_url=url, api_key="none", max_retries=0).chat.completions.create(**ASKED | changes)


def ask(url, body, path="/v1/chat/completions", kind="application/json", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    body = json.dumps(ASKED | body) if isinstance(body, dict) else body
    connection.request("POST", path, body, {"Content-Type": kind, **headers})
    return connection


def send(*arguments, **options):
    return ask(*arguments, **options).getresponse()


def test_the_official_client_gets_the_commands_reply(url, expected):
    assert url.startswith("http://127.0.0.1:")
    *chunks, last = chat(url, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected["text"]
    assert len(chunks) > 5
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (len(expected["prompt_tokens"]), 24)
    assert [model.id for model in openai.OpenAI(base_url=url, api_key="none").models.list()] == ["language"]


def test_a_stop_ends_the_reply_and_half_of_one_does_not(url, expected):
    text = expected["text"]
    stop = text[6:10]
    streamed = [chunk.choices[0] for chunk in chat(url, stream=True, stop=["never", stop])]
    assert "".join(choice.delta.content or "" for choice in streamed) == text[: text.index(stop)]
    assert streamed[-1].finish_reason == "stop"
    assert chat(url, stop=text[-2:] + "never").choices[0].message.content == text


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not JSON"),
        (b'{"messages": "\xff"}', 400, "not JSON"),
        (b"[" * 40_000 + b"]" * 40_000, 400, "'messages'"),
        ({"messages": [7]}, 400, "'role'"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "only text"),
        ({"messages": [{"role": "user", "content": "x" * 9000}]}, 400, "--max-seq-len"),
        ({"temperature": "hot"}, 400, "'temperature' must be a number"),
        ({"temperature": 1e300}, 400, "temperature"),
        ({"max_tokens": -1}, 400, "at least 1"),
        ({"stop": [1]}, 400, "'stop'"),
        ({"tools": [{}]}, 400, "not supported"),
        (b" " * 100_001, 413, "--max-request-bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_explained_and_disturbs_nothing(url, expected, body, status, cause):
    response = send(url, body)
    assert (response.status, cause in json.load(response)["error"]["message"]) == (status, True)
    assert json.load(send(url, {}))["choices"][0]["message"]["content"] == expected["text"]


def test_other_paths_types_and_noise_are_refused(url, package, expected):
    assert send(url, b"", path="/v1/embeddings").status == 404
    assert send(url, b"", kind="text/plain").status == 415
    place = urlsplit(url)
    head = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Type: application/json\r\n"
    for noise in [b"\x00\xff\r\n\r\n", head + b"Content-Length: 99\r\n\r\n{"]:
        with socket.create_connection((place.hostname, place.port)) as connection:
            connection.sendall(noise)
    assert chat(url).choices[0].message.content == expected["text"]
    assert "--port" in error_of("serve", package, "--port", place.port, "--device", "host")


@pytest.mark.parametrize("stream", [True, False])
def test_a_full_queue_refuses_and_a_dropped_client_frees_it(package, expected, stream):
    """In the simulator, this prompt would take minutes."""
    long = {"messages": [{"role": "user", "content": "x" * 8000}], "stream": stream}
    with serving(package, "--max-queue", 1) as url:
        clients = [ask(url, long) for _ in range(3)]
        (refused,), _, _ = select.select([client.sock for client in clients], [], [], 60)
        assert refused.recv(12) == b"HTTP/1.1 429"
        assert send(url, {}).status == 429
        for client in clients:
            client.close()
        response = wait_for(lambda: (attempt := send(url, {})).status == 200 and attempt)
        assert json.load(response)["choices"][0]["message"]["content"] == expected["text"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example:8080"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:1@other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "LocalHost:9000", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "[::1]:9000", "Origin": "https://127.0.0.1"}, 200),
    ],
    ids=str,
)
def test_on_loopback_only_this_machines_names_are_served(url, headers, status):
    assert send(url, {"max_tokens": 1}, **headers).status == status


def test_another_address_needs_a_key_and_a_key_is_checked(package, expected):
    for host in ["0.0.0.0", "::"]:  # it fails before it would listen
        assert "--api-key" in error_of("serve", package, "--host", host, "--api-key", "", status=2)
    for flags, env in [(["--api-key", "secret"], {}), ([], {"HEXANE_API_KEY": "secret"})]:
        with serving(package, "--device", "host", *flags, **env) as url:
            assert send(url, {}).status == 401
            for key in ["secre", "secreT", "secrets"]:
                with pytest.raises(openai.AuthenticationError):
                    openai.OpenAI(base_url=url, api_key=key).models.list()
            reply = openai.OpenAI(base_url=url, api_key="secret").chat.completions.create(**ASKED)
            assert reply.choices[0].message.content == expected["text"]


def test_slow_uploads_and_huge_headers_hold_nobody_up(url, expected):
    """There are more of them than the server keeps, and none of them times out in the time that a reply may take."""
    place = urlsplit(url)
    head = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Type: application/json\r\n"
    with ExitStack() as stack:
        for start in [b"", head, head + b"Content-Length: 9999\r\n\r\n{"] * 280:
            stack.enter_context(socket.create_connection((place.hostname, place.port))).sendall(start)
        client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=20)
        assert client.chat.completions.create(**ASKED).choices[0].message.content == expected["text"]

    for headers in [b"Long: " + b"x" * 40_000, b"Many: x\r\n" * 4000]:
        with socket.create_connection((place.hostname, place.port), timeout=20) as connection:
            with suppress(ConnectionError):
                connection.sendall(head + headers)
            assert connection.recv(12) == b"HTTP/1.1 431"
    assert send(url, iter([b" " * 60_000] * 2)).status == 413  # in chunks, with no length


def test_clients_that_all_connect_before_they_send_are_all_answered(package):
    with serving(package, "--device", "host", "--max-queue", 256) as url:
        clients = [http.client.HTTPConnection(urlsplit(url).netloc, timeout=60) for _ in range(250)]
        for client in clients:
            client.connect()
        body = json.dumps(ASKED | {"max_tokens": 1})
        for client in clients:
            client.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        assert {client.getresponse().status for client in clients} == {200}


def test_a_failure_is_never_200(package, tmp_path):
    """The emulator dies, and cannot be started again."""
    qemu = tmp_path / "qemu"
    real = os.environ.get("HEXANE_QEMU", "qemu-hexagon")
    qemu.write_text(f'#!/bin/sh\necho $$ > {tmp_path}/pid\nexec {real} "$@"\n')
    qemu.chmod(0o755)
    with serving(package, HEXANE_QEMU=str(qemu)) as url:
        stream = send(url, {"stream": True, "max_tokens": 8000, "temperature": 0})
        assert stream.status == 200
        qemu.write_text("#!/bin/sh\nexit 1\n")
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        with pytest.raises(http.client.IncompleteRead) as broken:
            stream.read()
        assert json.loads(broken.value.partial.rpartition(b"data: ")[2])["error"]["type"] == "server_error"

        for streams in [False, True]:
            response = send(url, {"stream": streams})
            assert (response.status, json.load(response)["error"]["type"]) == (500, "server_error")
