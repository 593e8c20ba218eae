"""Prefix reuse, drafts and restarts, for models whose state cannot go back to just any position."""

import os
import signal
import subprocess

import openai
import pytest

from decoders import END_OF_TURN, Language, write_json
from families import Family
from harness import HEXANE, children_of, hexane, hexane_json
from test_serve import serving

HYBRIDS = ["qwen3.5", "lfm2"]


def compiled(folder, family, *flags):
    return Language(folder, family.save(folder / "source"), "--quant", "q8", *flags)


def endless(family):
    """Its tied head gives the end of a turn a logit of zero."""
    next(values for name, values in family.weights.items() if "embed_tokens" in name)[END_OF_TURN] = 0
    return family


@pytest.mark.parametrize("name", [*HYBRIDS, "gemma 3", "phi-4-mini"])
def test_drafts_change_no_token(name, tmp_path):
    """A penalty under 1 keeps it to a few tokens, and it takes either of the two likeliest. The reply goes round a
    sliding layer's ring, and past LongRoPE's short context."""
    flags = ["--raw", "--prompt", "xyz0", "-n", 200, "--repetition-penalty", 0.2]
    flags += ["--temperature", 1000, "--top-k", 2, "--top-p", 1, "--min-p", 0, "--seed", 1]
    (tmp_path / "source").mkdir()
    write_json(tmp_path / "source/generation_config.json", {"do_sample": True})  # the temperature comes first
    replies = []
    for mode, device in [("hybrid", "host"), ("lookahead", "sim")]:
        model = compiled(tmp_path, endless(Family(name)), "--model-mode", mode, "--prefill-ar-len", 8)
        replies.append(hexane_json("chat", model.package, *flags, "--device", device))
    plain, drafted = replies
    assert plain["tokens"] == drafted["tokens"]
    assert 60 < drafted["steps"] < plain["steps"] - 10  # so some drafts were accepted, and many rejected


def ask(url, *texts):
    roles = ["system", *["user", "assistant"] * len(texts)]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
    reply = client.chat.completions.create(model="any", messages=messages, temperature=0, max_tokens=12)
    return reply.choices[0].message.content, reply.usage.prompt_tokens_details.cached_tokens


def length_of(package, *texts):
    """In tokens, up to the end of the last message."""
    roles = ["system", *["user", "assistant"] * len(texts)]
    spelt = "\n".join(f"<|im_start|>{role}\n{text}<|im_end|>" for role, text in zip(roles, texts, strict=False))
    return len(hexane_json("tokenize", package, spelt)["tokens"])


@pytest.mark.parametrize("mode", ["kv", "lookahead"])
@pytest.mark.parametrize("name", HYBRIDS)
def test_a_hybrid_goes_on_from_the_last_message_or_from_the_system_prompt(name, mode, tmp_path):
    package = compiled(tmp_path, Family(name), "--model-mode", mode).package
    system, first, edited, second = "Be brief.", "the cat sat", "It ran far away.", "and then?"
    requests = [
        ((system, first), 0),
        ((system, first), length_of(package, system, first)),
        ((system, first, edited, second), length_of(package, system, first)),
        ((system, first, edited, second, edited, first), length_of(package, system, first, edited, second)),
        ((system, second), length_of(package, system)),
        ((system, first), length_of(package, system)),
    ]
    with serving(package, "--device", "host") as url, serving(package, "--device", "host") as fresh:
        for texts, cached in requests:
            ask(fresh, "Another chat.", first)
            assert ask(url, *texts) == (ask(fresh, *texts)[0], cached)


@pytest.mark.parametrize("engine", ["hvx", pytest.param("qnn", marks=pytest.mark.qairt)])
def test_a_sliding_layer_starts_again_only_if_its_window_is_gone(engine, tmp_path):
    package = compiled(tmp_path, Family("mistral"), "--engine", engine, "--prefill-ar-len", 16).package
    system, long = "Be brief.", "the cat sat on the mat. " * 20
    requests = [
        ((system, long), 0),
        ((system, long, "Yes.", "and?"), length_of(package, system, long)),
        ((system, "and?"), 0),
        ((system, "why?"), length_of(package, system)),
    ]
    with serving(package, "--device", "host") as url, serving(package, "--device", "host") as fresh:
        for texts, cached in requests:
            ask(fresh, "Another chat.", "and?")
            assert ask(url, *texts) == (ask(fresh, *texts)[0], cached)


@pytest.mark.parametrize("engine", ["hvx", pytest.param("qnn", marks=pytest.mark.qairt)])
def test_a_sliding_layer_holds_only_its_window(engine, tmp_path):
    def cache_bytes(context):
        model = compiled(
            tmp_path, Family("mistral"), "--engine", engine, "--max-seq-len", context, "--model-mode", "kv"
        )
        return model.summary["language_model"]["cache_bytes"]

    assert cache_bytes(1024) == cache_bytes(128)


def test_a_sliding_layer_reads_only_its_window(tmp_path):
    package = compiled(tmp_path, Family("mistral"), "--max-seq-len", 4096).package
    near, far = (hexane_json("bench", package, "-d", depth, "-p", 0, "-n", 1) for depth in (32, 4000))
    assert (near["ddr_read_bytes"], near["macs"]) == (far["ddr_read_bytes"], far["macs"])


@pytest.mark.parametrize("name", [*HYBRIDS, "gemma 3"])
def test_a_reply_outlives_the_dsp(name, tmp_path):
    package = compiled(tmp_path, endless(Family(name))).package
    chat = ["chat", package, "--raw", "--prompt", "the cat", "--temperature", "0", "-n", "150"]
    expected = hexane(*chat, "--device", "host").stdout
    with subprocess.Popen([HEXANE, *chat], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        start = os.read(process.stdout.fileno(), 1)
        os.kill(children_of(process.pid)[0], signal.SIGKILL)
        rest, errors = process.communicate()
    assert b"the DSP restarted" in errors
    assert (start + rest).decode() == expected
