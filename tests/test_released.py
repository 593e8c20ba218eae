"""Packages that earlier releases wrote must open and give the same results. Never regenerate one; add the next."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import hexane, hexane_json, sqnr

PACKAGES = sorted((Path(__file__).parent / "released").glob("format?.hxn"))


def test_the_current_format_has_a_sample(compiled):
    assert f"format{hexane_json('inspect', compiled.package)['format']}.hxn" in [package.name for package in PACKAGES]


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.stem)
def test_a_released_package_still_runs(package, tmp_path):
    """Each has every opcode of its day for SM8450, and a cpu target, which an older chip turns to."""
    sample = package.with_suffix(".npz")
    expected = np.load(sample)

    def logits(*arguments):
        hexane("run", package, sample, "-o", tmp_path, *arguments)
        return np.load(tmp_path / "Result_0/logits.npy")

    np.testing.assert_array_equal(logits("--device", "sim"), expected["hvx"])
    np.testing.assert_array_equal(logits("--device", "host"), expected["hvx"])
    assert sqnr(logits("--soc", "SA8295"), expected["cpu"]) > 100
    assert hexane_json("inspect", package)["labels"] == 5


@pytest.mark.parametrize("device", ["sim", "host"])
def test_a_released_language_model_still_chats(device):
    package = PACKAGES[0].with_name("language2.hxn")
    expected = json.loads(package.with_suffix(".json").read_text())
    reply = hexane_json("chat", package, "--prompt", "the cat", "--temperature", 0, "-n", 24, "--device", device)
    assert {key: reply[key] for key in expected} == expected
