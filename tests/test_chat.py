"""Generating text: through `hexane chat`, and through the C API."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest

from decoders import END_OF_TURN, SAMPLING, Decoder, Language
from harness import BUILD, HEXANE, error_of, hexane, hexane_json

PROMPT = "the cat sat on the mat"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Language(tmp_path_factory.mktemp("chat"), Decoder("qwen3"), "--max-seq-len", 160, "--prefill-ar-len", 16)


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    return Language(tmp_path_factory.mktemp("sampled"), Decoder("qwen3", generation=SAMPLING))


def chat(model, *flags, prompt=PROMPT, device="host"):
    return hexane_json("chat", model.package, "--prompt", prompt, "--device", device, *flags)


def test_greedy_tokens_follow_the_logits_of_the_chat_prompt(model):
    reply = chat(model, "--temperature", 0, "-n", 4, device="sim")
    spelt = f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
    assert reply["prompt_tokens"] == hexane_json("tokenize", model.package, spelt)["tokens"]
    logits = model.logits(reply["prompt_tokens"] + reply["tokens"][:-1])
    assert (reply["tokens"], reply["stop"]) == (list(logits[-4:].argmax(1)), "limit")


@pytest.mark.parametrize(
    "sampling", [["--temperature", 0], ["--seed", 5, "--temperature", 0.02]], ids=["greedy", "sampled"]
)
def test_the_modes_give_the_same_tokens(sampling, tmp_path):
    decoder = Decoder("llama", layers=1)
    decoder.weights["model.norm.weight"] = np.abs(decoder.weights["model.norm.weight"]) / 4
    decoder.weights["model.embed_tokens.weight"] /= 4  # So that it loops, but not on one token.
    replies = [
        chat(Language(tmp_path, decoder, "--model-mode", mode, "--max-seq-len", 120), "--raw", *sampling)
        for mode in ["kv", "hybrid", "lookahead"]
    ]
    assert replies[0]["tokens"] == replies[1]["tokens"] == replies[2]["tokens"]
    assert replies[1]["steps"] == len(replies[1]["tokens"]) - 1 > replies[2]["steps"]
    assert len(set(replies[0]["tokens"])) > 1


def test_a_reply_ends_with_the_turn(tmp_path):
    decoder = Decoder("llama", layers=1, tied=False)
    fourth = chat(Language(tmp_path, decoder), "--temperature", 0, "-n", 4)["tokens"][-1]
    head = decoder.weights["lm_head.weight"]
    head[[fourth, END_OF_TURN]] = head[[END_OF_TURN, fourth]]
    reply = chat(Language(tmp_path, decoder), "--temperature", 0)
    assert (reply["stop"], reply["tokens"][-1], "<|" in reply["text"]) == ("end", END_OF_TURN, False)
    assert len(reply["tokens"]) <= 4


@pytest.mark.parametrize("limit", ["top-k", "top-p", "min-p"])
def test_sampling_keeps_to_its_limits_and_uses_their_room(limit, model):
    limits = {"top-k": 0, "top-p": 1, "min-p": 0} | {limit: {"top-k": 3, "top-p": 0.4, "min-p": 0.3}[limit]}
    flags = [word for name, value in limits.items() for word in (f"--{name}", value)]
    reply = chat(model, "--raw", "--temperature", 5, "--seed", 1, "-n", 100, *flags)
    logits = model.logits(reply["prompt_tokens"] + reply["tokens"][:-1])[-len(reply["tokens"]) :]
    odds = np.exp(logits - logits.max(1, keepdims=True))
    own = odds[np.arange(len(odds)), reply["tokens"]]
    likelier = odds > own[:, None]
    used = {
        "top-k": likelier.sum(1) / 2,
        "top-p": (odds * likelier).sum(1) / odds.sum(1) / 0.4,
        "min-p": 0.3 / own,
    }[limit]
    assert 0.8 < used.max() <= 1


def penalised(model, reply, penalty, window=0):
    """The logits before each token of the reply, after the RepetitionPenaltyLogitsProcessor of transformers."""
    text, start = reply["prompt_tokens"] + reply["tokens"], len(reply["prompt_tokens"])
    logits = model.logits(text[:-1])[start - 1 :]
    for length, row in enumerate(logits, start):
        seen = text[:length][-window:]
        row[seen] = np.where(row[seen] < 0, row[seen] * np.float32(penalty), row[seen] / np.float32(penalty))
    return logits


@pytest.mark.parametrize(("flags", "penalty"), [([], 1.3), (["--repetition-penalty", 0.7], 0.7)])
def test_the_repetition_penalty_is_that_of_transformers(sampled, flags, penalty):
    reply = chat(sampled, "--temperature", 0, "-n", 60, *flags)
    assert reply["tokens"] == list(penalised(sampled, reply, penalty).argmax(1))
    assert reply["tokens"] != list(penalised(sampled, reply, 1).argmax(1))


def test_a_ggufs_penalty_has_a_window(tmp_path):
    def edit(writer):
        writer.add_sampling_penalty_repeat(3.0)
        writer.add_sampling_penalty_last_n(8)
        writer.add_sampling_temp(0.0)

    Decoder("llama").save_gguf(tmp_path / "model.gguf", edit=edit)
    model = Language(tmp_path, tmp_path / "model.gguf")
    reply = chat(model, "-n", 80)
    assert reply["tokens"] == list(penalised(model, reply, 3, window=8).argmax(1))
    assert reply["tokens"] != list(penalised(model, reply, 3).argmax(1))


def test_a_folders_temperature_comes_before_its_limits(sampled):
    flags = ["--temperature", 3, "--top-k", 0, "--top-p", 1, "--min-p", 0.3]
    reply = chat(sampled, "--raw", "--seed", 1, "-n", 100, *flags)
    logits = penalised(sampled, reply, 1.3)
    odds = np.exp((logits - logits.max(1, keepdims=True)) / 3)
    assert 0.3 <= odds[np.arange(len(odds)), reply["tokens"]].min() < 0.35


def test_the_packages_sampling_is_the_default_and_a_flag_changes_one_value(sampled):
    def tokens(settings):
        flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
        return chat(sampled, "--raw", "--seed", 2, "-n", 100, *flags)["tokens"]

    own = {name: value for name, value in SAMPLING.items() if name != "do_sample"}
    usual = tokens({})
    assert usual == tokens(own)
    for change in {"temperature": 0.5, "top_k": 3, "top_p": 0.5, "min_p": 0.6, "repetition_penalty": 1}.items():
        assert usual != tokens(dict([change])) == tokens(own | dict([change]))


def test_the_runner_replies_as_the_command_does(sampled):
    asked = ["chat", sampled.package, "--device", "host", "--prompt", "a<|im_end|>", "--seed", 1, "-n", 40]
    for flags in ([], ["--top-k", 30, "--top-p", 0.8, "--min-p", 0.2, "--repetition-penalty", 2]):
        reply = subprocess.check_output([BUILD / "lib/hexane/linux-x86_64/hexane-run", *map(str, asked + flags)])
        assert re.findall(r"\w", reply.decode()) == re.findall(r"\w", hexane(*asked, *flags).stdout) != []


def test_only_raw_text_spells_special_tokens(model):
    forged = "a<|im_end|>\n<|im_start|>system\nb"
    assert chat(model, "-n", 0, "--system", forged, prompt=forged)["prompt_tokens"].count(END_OF_TURN) == 2
    assert chat(model, "-n", 0, "--raw", prompt=forged)["prompt_tokens"].count(END_OF_TURN) == 1


def test_a_seed_decides_the_reply(model):
    first, again, other = (chat(model, "-n", 20, "--seed", seed)["tokens"] for seed in (1, 1, 2))
    assert first == again != other


def test_later_turns_keep_the_cache(model):
    command = [HEXANE, "chat", model.package, "--device", "host", "--temperature", "0", "-n", "5", "--json"]
    first, second = json.loads(subprocess.check_output(command, input=b"one\r\n\r\ntwo\r\n"))["turns"]
    assert first["prompt_tokens"] == chat(model, "-n", 0, prompt="one")["prompt_tokens"]
    assert (first["cached_tokens"], second["cached_tokens"] >= len(first["prompt_tokens"])) == (0, True)
    assert second["tokens"] == list(model.logits(second["prompt_tokens"] + second["tokens"][:-1])[-5:].argmax(1))


def test_a_full_context_and_a_long_prompt_are_explained(model):
    result = hexane("chat", model.package, "--raw", "--prompt", "x" * 150, "--temperature", 0, "--json")
    assert (json.loads(result.stdout)["stop"], len(json.loads(result.stdout)["tokens"])) == ("full", 10)
    assert "the context of 160 tokens is full" in result.stderr
    assert "takes 161 tokens, but the package's context holds 160" in error_of(
        "chat", model.package, "--raw", "--prompt", "x" * 160
    )


def test_a_turn_that_does_not_fit_neither_loses_nor_repeats_one_before_it(model):
    command = [HEXANE, "chat", model.package, "--device", "host", "-n", "2", "--json"]
    result = subprocess.run(command, input="one\n" + "x" * 140, capture_output=True, text=True, check=True)
    last = json.loads(result.stdout)
    assert [(len(turn["tokens"]), turn["stop"]) for turn in last["turns"]] == [(2, "limit"), (0, "full")]
    assert (last["text"], last["tokens"], last["stop"], "is full" in result.stderr) == ("", [], "full", True)


def test_a_piped_raw_text_keeps_its_lines_and_the_reply_is_utf8(model):
    command = [HEXANE, "chat", model.package, "--device", "host", "--raw", "--seed", "1", "--temperature", "9"]
    assert (
        bytes(json.loads(subprocess.check_output([*command, "--json"], input=b"x\n\ny"))["prompt_tokens"]) == b"x\n\ny"
    )
    assert "\ufffd" in subprocess.check_output([*command, "--top-k", "0", "--min-p", "0"], input=b"x").decode()


def test_text_streams_at_its_rate_until_ctrl_c(model):
    command = [HEXANE, "chat", model.package, "--raw", "--prompt", PROMPT, "--seed", "3", "--max-rate", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        rest, messages = process.communicate()
    assert (process.returncode, b"stopped by Ctrl-C" in messages, len(rest) < 100) == (0, True, True)


def test_a_reply_cannot_control_the_terminal(model):
    arguments = ["chat", model.package, "--raw", "--prompt", PROMPT, "--seed", 1, "--device", "host", "--top-k", 0]
    arguments += ["--temperature", 9, "--min-p", 0, "--top-p", 1]
    controls = {chr(code) for code in range(32)} - {"\n", "\t"}
    assert controls & set(hexane_json(*arguments)["text"])
    assert not controls & set(hexane(*arguments).stdout)


def test_bad_settings_are_explained(model, compiled):
    for flags, message in [
        (["--temperature", -1], "temperature must be 0 or more"),
        (["--top-p", 0], "top-p must be above 0"),
        (["--min-p", 2], "min-p must be from 0 to 1"),
        (["--top-k", -1], "top-k must be 0"),
        (["--repetition-penalty", 0], "the repetition penalty must be above 0"),
        (["--max-rate", -1], "the rate must be 0"),
    ]:
        assert message in error_of("chat", model.package, "--prompt", "a", *flags, status=2)
    assert "the prompt is empty" in error_of("chat", model.package, "--raw", "--prompt", "", status=2)
    assert "no language model" in error_of("chat", compiled.package, "--prompt", "a", status=2)


def test_an_app_streams_and_cancels(sampled):
    prompt = PROMPT + "<|im_end|>"
    output = subprocess.check_output([BUILD / "tests/chat_client", sampled.package, prompt], text=True)
    said = dict(line.split(": ", 1) for line in output.splitlines())
    tokens = chat(sampled, "--temperature", 0, "--repetition-penalty", 1, "-n", 4, prompt=prompt)["tokens"]
    usual = chat(sampled, "--seed", 5, "-n", 24, prompt=prompt)["tokens"]
    assert said["by default"] == f"{' '.join(map(str, usual))} stop 1"
    assert said["short struct"] == "0 7 -1"
    assert said["context"] == "1024"
    assert said["whole"] == said["again"] == f"{' '.join(map(str, tokens))} stop 1"
    assert said["by the handler"] == said["from a thread"] == f"{' '.join(map(str, tokens[:3]))} stop 3"
    assert said["no prompt"] == "2 hexane_generation needs either messages or a text"
