"""`hexane serve`, on a port of loopback that it chooses."""

import http.client
import json
import os
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import openai
import pytest

from decoders import Decoder, Language
from harness import HEXANE, SANITIZER_STATUS, error_of, hexane_json, wait_for

ASKED = {"model": "any", "messages": [{"role": "user", "content": "the cat"}], "seed": 3, "max_tokens": 24}


@contextmanager
def serving(package, *flags):
    command = [HEXANE, "serve", package, "--port", "0", "--json", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | SANITIZER_STATUS) as process:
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


def send(url, body, path="/v1/chat/completions", kind="application/json"):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(
        "POST", path, json.dumps(ASKED | body) if isinstance(body, dict) else body, {"Content-Type": kind}
    )
    return connection.getresponse()


def test_the_official_client_gets_the_commands_reply(url, expected):
    assert url.startswith("http://127.0.0.1:")
    *chunks, last = chat(url, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected["text"]
    assert len(chunks) > 5
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (len(expected["prompt_tokens"]), 24)
    parts = [{"type": "text", "text": "the "}, {"type": "text", "text": "cat"}]
    assert chat(url, messages=[{"role": "user", "content": parts}]).choices[0].message.content == expected["text"]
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
        running, waiting = send(url, long), send(url, long)
        assert (running.status, waiting.status, send(url, {}).status) == (200, 200, 429)
        running.close()
        waiting.close()
        response = wait_for(lambda: (attempt := send(url, {})).status == 200 and attempt)
        assert json.load(response)["choices"][0]["message"]["content"] == expected["text"]
