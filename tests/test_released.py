"""Packages that earlier releases wrote must open and give the same results. Never regenerate one; add the next."""

import json
import re

import numpy as np
import pytest

from harness import assert_same, hexane, hexane_json, sqnr
from record_release import DEVICES, RELEASED, outputs_of, reply_of

RECORDED = [
    pytest.param(path, id=f"{path.parent.name}/{path.stem}", marks=[pytest.mark.qairt] if "qnn" in path.stem else [])
    for path in sorted(RELEASED.glob("*/*.hxn"))
]
# The package format and the last opcode of each.
RELEASES = {"6fad6e0": {"format": 2, "opcode": 28}}
UNUSED_OPCODE = 7
PARTLY_ON_THE_CPU = {"cpu", "hvx-detector", "hvx-fallback", "qnn-fallback", "qnn-language"}


def test_every_earlier_format_has_a_sample(compiled):
    formats = {hexane_json("inspect", package)["format"] for package in RELEASED.rglob("*.hxn")}
    assert formats >= set(range(2, hexane_json("inspect", compiled.package)["format"]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("package", RECORDED)
def test_a_recorded_package_gives_its_releases_answers(package, device):
    """The hvx engine keeps its bits. Float kernels differ among CPUs, which can move a rounding by a step."""
    expected = dict(np.load(package.with_suffix(f".{device}.npz")))
    actual = outputs_of(package, next(package.parent.glob(f"{package.stem}.input.*")), device)
    described = hexane_json("inspect", package, "--nodes")
    (target,) = described["targets"]
    assert described["format"] == RELEASES[package.parent.name]["format"]
    assert target["engine"] == package.stem.partition("-")[0]
    assert bool(target["cpu_nodes"]) == (package.stem in PARTLY_ON_THE_CPU)
    if "reply" in expected:
        np.testing.assert_array_equal(reply_of(package, device), expected.pop("reply"))
    if not target["cpu_nodes"] and (target["engine"], device) != ("qnn", "host"):
        assert_same(actual, expected)
    assert actual.keys() == expected.keys()
    assert min(sqnr(actual[name], expected[name]) for name in expected) > (100 if package.stem == "cpu" else 45)


@pytest.mark.parametrize("release", [folder.name for folder in RELEASED.iterdir() if folder.is_dir()])
def test_a_release_is_recorded_with_every_opcode_that_it_writes(release, tmp_path):
    headers = "".join(file.read_text() for file in RELEASED.parents[1].glob("dsp/wire/*.h"))
    names = {int(opcode): name for opcode, name in re.findall(r'kOpcode = (\d+);\s.*kName = "(\w+)"', headers)}
    ran = set()
    for package in (RELEASED / release).glob("hvx-*.hxn"):
        hexane("bench", package, "-p", 8, "-n", 1, "--threads", 1, "--trace", tmp_path / "trace.json")
        ran |= {event.get("cat") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    written = set(range(1, RELEASES[release]["opcode"] + 1)) - {UNUSED_OPCODE}
    assert {names[opcode] for opcode in written} <= ran
    assert UNUSED_OPCODE not in names
