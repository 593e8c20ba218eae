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
    assert said["open"].endswith("recompile with --soc SA8295")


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
