"""`inspect` on the files of other tools, with none of Qualcomm's libraries."""

import zipfile
from pathlib import Path

import pytest

from harness import BUILD, error_of, foreign, hexane, hexane_json

SKELS = BUILD / "lib/hexane"


@pytest.fixture(autouse=True)
def no_libraries(monkeypatch):
    monkeypatch.setenv("HEXANE_QNN_DIR", "/nonexistent")
    monkeypatch.setenv("HEXANE_ONNXRUNTIME", "/nonexistent")


def apk(folder, members):
    with zipfile.ZipFile(folder / "app.apk", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("classes.dex", "dex\n" * 100)
        archive.writestr("res/empty", "")
        for name, path in members.items():
            archive.write(path, name)
    return folder / "app.apk"


@pytest.mark.parametrize("name", ["qnn_header20.pte", "qnn_header256.pte"])
def test_an_apk_with_a_model_for_another_chip_is_refused(name, tmp_path):
    (target,) = hexane_json("inspect", foreign(name))["targets"]
    assert (target["soc"], target["arch"], target["vtcm_mb"], target["engine"]) == ("SM8650", 75, 8, "qnn")
    app = apk(tmp_path, {"assets/renamed.bin": foreign(name)})
    sentence = "assets/renamed.bin: built for SM8650 (v75); this device is SA8295 (v68); recompile it for SA8295"
    assert sentence in error_of("inspect", app, "--soc", "SA8295", status=3)
    assert hexane_json("inspect", app, "--soc", "SM8650")["fit"] == {"fits": True, "remark": ""}


def test_what_a_file_does_not_say_is_not_guessed():
    assert "nothing for the NPU" in hexane("inspect", foreign("no_delegate.pte")).stdout
    result = hexane_json("inspect", foreign("epcontext_embedded.onnx"), "--soc", "SA8295")
    assert result["targets"][0]["soc"] is None and result["targets"][0]["binary_bytes"] > 0
    assert "cannot be checked" in result["fit"]["remark"]


def test_an_app_needs_the_skel_of_the_chips_own_architecture(tmp_path):
    members = {f"lib/arm64-v8a/libQnnHtpV{v}Skel.so": SKELS / f"libhexane_v{v}_skel.so" for v in (69, 75)}
    app = apk(tmp_path, members | {"lib/arm64-v8a/libmine_skel.so": SKELS / "libhexane_v73_skel.so"})
    assert [target["arch"] for target in hexane_json("inspect", app, "--soc", "SM8650")["targets"]] == [69, 75, 73]
    assert "ship libQnnHtpV73Skel.so" in error_of("inspect", app, "--soc", "SM8550", status=3)
    assert "libmine_skel.so: built for v73" in error_of("inspect", app, "--soc", "SM8450", status=3)
    assert "ship libhexane_v68_skel.so" in error_of(
        "inspect", SKELS / "libhexane_v73_skel.so", "--soc", "SA8295", status=3
    )


@pytest.mark.parametrize(
    ("names", "fault"),
    [
        (["libQnnHtp.so", "libQnnHtpV75Stub.so"], "not libQnnHtpV75Skel.so"),
        (["libQnnHtp.so", "libQnnHtpV68Stub.so", "libQnnHtpV75Skel.so"], "not libQnnHtpV75Stub.so"),
        (["libhexane.so"], "not libhexane_v75_skel.so"),
        (["libQnnHtpV73Skel.so"], "built for v75, in spite of its name"),
    ],
)
def test_an_app_that_lacks_part_of_its_runtime_is_refused(names, fault, tmp_path):
    skel = SKELS / "libhexane_v75_skel.so"
    app = apk(tmp_path, {f"lib/arm64-v8a/{name}": skel if "Skel" in name else __file__ for name in names})
    assert fault in error_of("inspect", app, "--soc", "SM8650", status=3)
    store = apk(tmp_path, {"base.apk": app.rename(tmp_path / "base.apk")})
    assert fault in error_of("inspect", store, "--soc", "SM8650", status=3)


def test_an_apk_may_hold_a_package_and_may_be_damaged(tmp_path):
    app = apk(tmp_path, {"assets/model.hxn": Path(__file__).parent / "released/6fad6e0/hvx-8a8w.hxn"})
    assert hexane_json("inspect", app, "--soc", "SM8650")["targets"][0]["kind"] == "hxn"
    app.write_bytes(app.read_bytes()[:-30])
    assert "damaged or truncated" in error_of("inspect", app)
