"""`hexane doctor`, on this machine."""

import shutil

import pytest

from harness import BUILD, hexane_json

NO_QNN = {"HEXANE_QNN_DIR": "/nonexistent"}


def findings(*arguments, **options):
    result = hexane_json("doctor", *arguments, **options)["findings"]
    return {
        kind: " ".join(one["cause"] for one in result if one["severity"] == kind) for kind in ("ok", "warning", "error")
    }


def test_it_tests_every_kernel_and_the_package(compiled):
    found = findings(compiled.package, env=NO_QNN)
    assert "all 49 kernels equal their twins" in found["ok"] and "hvx target loads" in found["ok"]
    assert "DMA works" in found["ok"]
    assert "Qualcomm's libraries" in found["warning"] and not found["error"]
    compiled.compile(soc="SM8650")
    assert "built for SM8650" in findings(compiled.package, "--soc", "SA8295", env=NO_QNN, status=3)["error"]
    compiled.package.write_bytes(compiled.package.read_bytes()[:-1])
    assert "truncated" in findings(compiled.package, env=NO_QNN, status=1)["error"]


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        ({"HEXANE_SIM_FAULTS": "dma-faults"}, "DMA fails its test"),
        ({"HEXANE_SIM_FAULTS": "no-vtcm"}, "DMA cannot be tested"),
        ({"HEXANE_DMA": "off"}, "DMA is off"),
    ],
)
def test_it_says_why_there_is_no_dma(env, warning):
    found = findings(env=NO_QNN | env)
    assert warning in found["warning"] and "DMA" not in found["ok"]


def test_it_finds_a_wrong_skel_and_wrong_paths(tmp_path):
    shutil.copy(BUILD / "lib/hexane/libhexane_v73_skel.so", tmp_path / "libhexane_v68_skel.so")
    board = NO_QNN | {"LD_LIBRARY_PATH": str(BUILD / "lib/hexane/sim"), "ADSP_LIBRARY_PATH": f"/a:/b;{tmp_path}"}
    warnings = findings(env=board)["warning"]
    assert "joined with ':'" in warnings and f"{tmp_path}/libhexane_v68_skel.so differs" in warnings
    assert "built for v73" in findings(env=board | {"HEXANE_LIBRARY_DIR": str(tmp_path)}, status=1)["error"]
