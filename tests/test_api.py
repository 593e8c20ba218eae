"""libhexane, through programs that use it as an app would."""

import re
import subprocess
from pathlib import Path

import numpy as np

from harness import BUILD

ROOT = Path(__file__).parents[1]


def c_client(project, soc):
    command = [BUILD / "tests/c_client", project.package, soc]
    result = subprocess.run(command, input=project.samples[0]["x"].tobytes(), capture_output=True)
    return result.returncode, dict(line.split(": ", 1) for line in result.stdout.decode().splitlines())


def test_c_gets_the_command_lines_answer_and_clear_errors(compiled):
    status, said = c_client(compiled, "SM8550")
    assert status == 0
    assert said["model"] == "sim hvx SA8295 68 forward x 4"
    assert "the older architecture runs" in said["logged"]
    np.testing.assert_array_equal(np.float32(said["output"].split()), compiled.run()["logits"][0])
    assert said["short input"] == "2 input x: float32 1x3x16x16 takes 3072 bytes, but its buffer has 4"
    assert {said[call][0] for call in ["no size", "no path", "no outputs", "no method", "no model"]} == {"2"}
    assert said["scaled x"].startswith("1 'x' is from") and not any(call.startswith("as given") for call in said)


def test_c_is_told_when_a_package_does_not_fit(cnn):
    cnn.compile(soc="SM8450")
    status, said = c_client(cnn, "SA8295")
    assert status == 3
    assert said["open"].endswith("recompile with soc=SA8295")


def test_c_opens_bytes_with_a_files_checks_and_runs_in_any_buffers(compiled):
    lines = subprocess.check_output([BUILD / "tests/memory_client", compiled.package], text=True).splitlines()
    said = dict(line.split(": ", 1) for line in lines)
    assert said.pop("null").startswith("2 hexane_open_memory needs")
    for case, reason in {
        "empty": "not a Hexane package",
        "header cut": "truncated inside its header",
        "truncated": "truncated to",
        "too long": "bytes, not",
        "index flipped": "the index fails its checksum",
        "blob flipped": "the data near byte",
    }.items():
        assert re.match(f"1 the package in memory: .*{reason}", said.pop(case))
    assert said == {"whole": "0 ", "all zeros": "0", "equal": "1", "equal unaligned": "1", "equal in place": "1"}


def test_the_librarys_messages_name_no_flags():
    sources = [file for file in (ROOT / "runtime").rglob("*") if file.suffix in (".cc", ".h")]
    texts = [text for file in sources for text in re.findall(r'"(?:[^"\\\n]|\\.)*"', file.read_text())]
    assert len(texts) > 100
    assert [text for text in texts if re.search(r'[" `]--?[a-z]', text)] == []


def test_only_an_engines_own_folders_and_the_registries_name_it():
    named = re.compile(r'== "(hvx|qnn|cpu)"|!= "(hvx|qnn|cpu)"|\b(hvx|qnn|cpu)::|(Hvx|Qnn|Cpu)Program')
    allowed = re.compile(r"/engines/(hvx/|qnn/|cpu/|registry)|/package/schema\.")
    sources = [file for folder in ("runtime", "device", "java") for file in (ROOT / folder).rglob("*")]
    naming = [str(file) for file in sources if file.suffix in (".cc", ".h") and named.search(file.read_text())]
    assert naming
    assert [file for file in naming if not allowed.search(file)] == []


def test_models_and_threads_share_the_dsp(compiled):
    assert subprocess.check_output([BUILD / "tests/cpp_client", compiled.package], text=True) == "4 of 4 equal\n"


def test_the_library_exports_its_api_and_needs_only_the_language_runtimes():
    library = BUILD / "lib/libhexane.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    declared = re.findall(r"^HEXANE_API .*?(hexane_\w+)\(", (ROOT / "include/hexane/hexane.h").read_text(), re.M)
    assert set(re.findall(r" T (\w+)", symbols)) == set(declared)
    needed = re.findall(r"NEEDED.*\[(.*?)\.so", subprocess.check_output(["readelf", "-d", library], text=True))
    runtimes = {"libc", "libm", "libstdc++", "libgcc_s", "libasan", "libubsan"}
    assert {name for name in needed if not name.startswith(("ld-", "libclang_rt."))} <= runtimes
