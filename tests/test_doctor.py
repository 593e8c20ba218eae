"""`hexane doctor`, on logs and on this machine."""

import gzip
import io
import lzma
import shutil
import subprocess
import zipfile

import pytest

from harness import BUILD, HEXANE, error_of, hexane, hexane_json

NO_QNN = {"HEXANE_QNN_DIR": "/nonexistent"}
LOGCAT = "12-26 10:00:01.123  4242  4250 E "

# A log for each way that deployment is known to fail, and words of its cause and of its remedy.
LOGS = [
    ("QnnDsp <E> Unsupported HTP arch 69\nQnnDsp <E> Failed to create device, error 14001", "newer chip", "recompile"),
    ("QnnDsp <E> Request feature arch with value 75 unsupported", "newer chip", "which file was packaged"),
    ("QnnDsp <E> Transport layer setup failed: 14001", "could not load QNN's skel", "dlerror"),
    ("QnnDsp <E> Failed to load skel, error: 4000", "could not load QNN's skel", "qnn_open"),
    (
        "QnnDsp <E> DspTransport.openSession qnn_open failed, 0x80000600\nFailed to load skel, error: 1003",
        "path",
        "first",
    ),
    ("adsprpc: remote_handle64_open failed with -2147482112", "not on the DSP's path", "ADSP_LIBRARY_PATH"),
    ("CDSP: RX VA 0xfff00000 outside ELF segment", "joined with ':'", "';'"),
    ("adsprpc: Error 0x80000406: open failed\nadsprpc: dlerror cannot open libc++.so.1", "C++ runtime", "libc++.so.1"),
    ("adsprpc: Error 0x80000406: dlerror signature verify start failed", "signed", "unsigned process"),
    ("adsprpc: Error 0x80000406: remote_handle64_open failed", "probably missing", "dlerror"),
    ("ggml-hex: failed to start session: 0x80000414", "clock vote", "optional"),
    ('dlopen failed: library "libcdsprpc.so" not found', "Android's linker", "uses-native-library"),
    ('dlopen failed: "libQnnHtpV73Skel.so" is 32-bit instead of 64-bit', "on the CPU", "DSP's path"),
    ("QnnDsp <E> Stub lib id mismatch: expected (v2.28.0), detected (v2.19.0)", "two releases", "one release"),
    ("QnnDsp <E> Failed to create transport for device, error: 1008", "two releases", "one release"),
    ("QnnDsp <E> Failed to create context from binary with err 0x1388", "older than", "upgrade"),
    ("QnnDsp <E> Request feature vtcm size with value 4194304 unsupported", "more VTCM", "--soc"),
    ("QnnDsp <E> Failed to register context to device, err 0x138d", "more VTCM", "--soc"),
    ("QnnDsp <E> Op has incorrect Value 68, expected >= 73\nvalidation failed with error 3110", "newer arch", "recipe"),
    ("QnnDsp <E> Failed to validate op with error 0xc26", "newer architecture", "recipe"),
    ("QnnDsp <E> Op has incorrect Value 0, expected >= 69", "probably older", "2.42"),
    ("QnnDsp <E> Failed to finalize graph with err 1002\nop requires 0x480000 bytes of TCM", "for VTCM", "split"),
    ("QnnDsp <E> Failed to map weights buffer to device! err 1002", "too little memory", "smaller"),
    ("QnnDsp <E> fastrpc memory map for fd: 42 failed with error: 0x1", "too little memory", "smaller"),
    ("QnnDsp <E> Failed to find available PD for contextId 5, err 0x3ea", "size limit", "more parts"),
    ("QnnDsp <E> graph requires estimated allocation of 2315255 KB, limit is 2097152 KB", "size limit", "more parts"),
    ("[Qnn ExecuTorch]: Failed to interpret QNN context binary. Error code 30010", "not a whole context", "again"),
    ("[Qnn ExecuTorch]: Unknown QNN BinaryInfo version 3.", "newer than its reader", "upgrade"),
    ("NPU crashed. SSR detected. Caused QNN graph execute error. Error code: 1007", "restarted", "try again"),
    ("QNN graph execute error. Error code: 1011", "cannot recover", "restart"),
    ("ggml-hex: dspqueue_read failed: 0x0000002e", "probably died", "architecture"),
    *[(f"QNN graph execute error. Error code: {code}", "no cause", "report") for code in (6001, 1100, 1009)],
    (
        "QnnDsp <V> fastrpc memory map for fd: 4 succeeded\nQnnDsp <E> Unsupported HTP arch 69",
        "newer chip",
        "recompile",
    ),
    ('dlopen failed: "libfoo.so" is 32-bit instead of 64-bit\nQnnDsp <E> Error 1011', "cannot recover", "restart"),
    ("GrpcClient: code 5000\nQnnDsp: rpc polling with 5000 us\nQnnDsp <E> Error 1011", "cannot recover", "restart"),
    ("adsprpc: Error 0x80000406: dlerror cannot open libQnnHtpV73Skel.so\nQnnDsp <E> error: 1008", "path", "first"),
    ("Failed to create QNN context: 5000", "older than", "upgrade"),
    ("QnnDsp : could not create op: q::Gather\nQnnDsp : Failed to finalize graph", "unknown (line 3: ", "logcat"),
    ("QnnDsp <E> Something new failed with error 4711", "unknown (line 3: ", "logcat"),
]


@pytest.mark.parametrize(("log", "cause", "remedy"), LOGS)
def test_a_log_gives_its_first_cause(log, cause, remedy, tmp_path):
    lines = ["ActivityManager: error 5000 in another app", "art: \xff read 1007 bytes", *log.split("\n")]
    (tmp_path / "log").write_text("".join(f"{LOGCAT}{line}\r\n" for line in lines), encoding="latin-1")
    first = hexane_json("doctor", "--log", tmp_path / "log")["findings"][0]
    assert first["severity"] == "error" and cause in first["cause"] and remedy in first["remedy"]


def test_a_log_without_errors_or_in_utf16_is_called_so(tmp_path):
    (tmp_path / "log").write_text("QnnDsp <I> all is well\n")
    assert "no error" in hexane("doctor", "--log", tmp_path / "log").stdout
    (tmp_path / "log").write_text("loading QnnHtp backend\nError: std::bad_alloc\n")
    assert "line 2: Error: std::bad_alloc" in hexane("doctor", "--log", tmp_path / "log").stdout
    for text, encoding, refusal in [
        ("error", "utf-16", "UTF-16"),
        ("error", "utf-16-le", "UTF-16"),
        ("", "utf-8", "empty"),
    ]:
        (tmp_path / "log").write_text(text, encoding=encoding)
        assert refusal in error_of("doctor", "--log", tmp_path / "log")
    piped = subprocess.check_output([HEXANE, "doctor", "--log", "-"], input="Error code: 1007", text=True)
    assert "the DSP restarted" in piped


HEALTHY, FAILED = b"QnnDsp <I> all is well\n" * 500, b"QnnDsp <E> Unsupported HTP arch 69\n"


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        lambda log: zipped({"version.txt": "2.0", "FS/a": bytes(9), "report.txt": log, "main_entry.txt": "report.txt"}),
        lambda log: zipped({"dumpstate_log.txt": "fine", "bugreport-phone-2026.txt": log}),
        lambda log: zipped({"logs/": "", "logs/logcat": log}),
        gzip.compress,
        lambda log: log + bytes(100_000),
        lambda log: b"\0\1\2" * 40 + log,
    ],
    ids=["main entry", "by name", "one file", "gzip", "zeros after a crash", "a serial line's noise"],
)
def test_a_log_is_read_however_it_is_packed(pack, tmp_path):
    (tmp_path / "log").write_bytes(data := pack(HEALTHY + FAILED))
    assert "newer chip (line 501: " in hexane("doctor", "--log", tmp_path / "log").stdout
    assert b"newer chip" in subprocess.check_output([HEXANE, "doctor", "--log", "-"], input=data)


def test_what_cannot_be_read_is_never_called_healthy(tmp_path):
    for data, cause in [
        (zipped({"a.txt": HEALTHY, "b.txt": FAILED}), "holds 2 files"),
        (zipped({"bugreport.txt": ""}), "bugreport.txt: it is empty"),
        (zipped({"logcat.xz": lzma.compress(FAILED)}), "not UTF-8 text"),
        (zipped({"bugreport.txt": HEALTHY})[:-30], "truncated"),
        (gzip.compress(HEALTHY)[:-10], "truncated"),
        (lzma.compress(FAILED), "not UTF-8 text"),
        (HEXANE.read_bytes()[:100_000], "not UTF-8 text"),
        (bytes(range(128, 256)), "not UTF-8 text"),
        (HEALTHY * 20 + FAILED.decode().encode("utf-16-le"), "UTF-16"),
        (b"\xef\xbb\xbf\t\r\n", "empty"),
    ]:
        (tmp_path / "log").write_bytes(data)
        assert cause in error_of("doctor", "--log", tmp_path / "log")
    with (tmp_path / "log").open("wb") as file:
        file.truncate(3 << 30)
    assert "the limit is 2" in error_of("doctor", "--log", tmp_path / "log")
    assert "directory" in error_of("doctor", "--log", tmp_path)


def findings(*arguments, **options):
    result = hexane_json("doctor", *arguments, **options)["findings"]
    return {
        kind: " ".join(one["cause"] for one in result if one["severity"] == kind) for kind in ("ok", "warning", "error")
    }


def test_it_tests_every_kernel_and_the_package(compiled):
    found = findings(compiled.package, env=NO_QNN)
    assert "all 47 kernels equal their twins" in found["ok"] and "hvx target loads" in found["ok"]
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
