"""A DSP that dies, grants less than it is asked, or has other users."""

import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from decoders import Decoder, Language
from harness import BUILD, assert_same, children_of, error_of, hexane

# `make test-threads` sets these.
CLIENTS = Path(os.environ.get("HEXANE_CLIENTS", BUILD))
ROUNDS = int(os.environ.get("HEXANE_KILLS", "20"))


def test_the_simulator_is_killed_between_and_during_calls(compiled, tmp_path):
    language = Language(tmp_path, Decoder("llama", layers=1), "--prefill-ar-len", 4, "--max-seq-len", 32)
    command = [CLIENTS / "tests/surviving_client", compiled.package, language.package]
    errors = (tmp_path / "errors").open("w")
    with (
        errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True) as client,
    ):

        def play(kill_after=None):
            """Negative is before the round starts."""
            emulators = children_of(client.pid) if kill_after is not None else []
            if kill_after is not None and kill_after < 0:
                os.kill(emulators.pop(), signal.SIGKILL)
            print(file=client.stdin, flush=True)
            for emulator in emulators:
                time.sleep(kill_after)
                os.kill(emulator, signal.SIGKILL)
            assert client.stdout.readline() == "9\n"

        def holdings():
            process = Path(f"/proc/{client.pid}")
            shared = sum("memfd" in line for line in (process / "maps").read_text().splitlines())
            return len(list((process / "fd").iterdir())), shared, len(children_of(client.pid))

        play()
        start = time.monotonic()
        play()
        length, before, moments = time.monotonic() - start, holdings(), random.Random(1)
        for number in range(ROUNDS):
            play(-1 if number % 2 == 0 else moments.uniform(0, length))
            play()
        assert holdings() == before
    assert client.returncode == 0, (tmp_path / "errors").read_text()
    assert (tmp_path / "errors").read_text().count("the DSP restarted") >= ROUNDS


@pytest.mark.parametrize(
    ("fault", "sign"),
    [
        ("small-vtcm", "runs from DDR"),
        ("no-vtcm", "runs from DDR"),
        ("no-power", "HAP_power_set refused"),
        ("open-domain,no-vtcm", "runs from DDR"),
    ],
)
def test_a_grudging_dsp_gives_the_same_answer(fault, sign, compiled):
    env = {"HEXANE_SIM_FAULTS": fault}
    assert_same(compiled.run(env=env), compiled.run("--device", "host"))
    assert sign in hexane("run", compiled.package, compiled.input, "-v", env=env).stderr


@pytest.mark.parametrize(
    ("fault", "sign"),
    [
        ("no-dma", "never finished"),
        ("bad-dma", "copied wrongly"),
        ("dma-faults", "killed the DSP process"),
        ("busy-vtcm,bad-dma", "copied wrongly"),  # the test waits for a run that is granted VTCM
    ],
)
def test_a_dsp_whose_dma_fails_runs_without_it_and_says_so_once(fault, sign, tmp_path):
    language = Language(tmp_path, Decoder("llama", layers=1))
    chat = ["chat", language.package, "--prompt", "Hello there", "--temperature", 0, "-n", 4, "--json"]
    expected = json.loads(hexane(*chat, "--device", "host").stdout)["tokens"]
    for setting, notes in [("on", 1), ("off", 0)]:
        result = hexane(*chat, env={"HEXANE_SIM_FAULTS": fault, "HEXANE_DMA": setting})
        assert json.loads(result.stdout)["tokens"] == expected
        assert result.stderr.count("a test of DMA") == result.stderr.count(sign) == notes
        assert "restarted" not in result.stderr


def test_a_misspelt_dma_setting_is_refused(compiled):
    assert "on or off" in error_of("run", compiled.package, compiled.input, env={"HEXANE_DMA": "0"})


def test_a_misspelt_fault_is_refused(compiled):
    assert "no-vtcm" in error_of("run", compiled.package, compiled.input, env={"HEXANE_SIM_FAULTS": "novtcm"})


def test_two_processes_run_at_once(compiled):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: compiled.run(), range(2))
    assert_same(first, second)
