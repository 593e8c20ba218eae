"""An installed copy, moved elsewhere, serves CMake, pkg-config and the command."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import BUILD

EXAMPLE = Path(__file__).parents[1] / "examples/embed"


def output(*command, **variables):
    return subprocess.check_output(list(map(str, command)), text=True, env=os.environ | variables)


def test_a_project_outside_builds_the_c_example(cnn, tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert [path.name for path in prefix.rglob("*") if not path.resolve().is_relative_to(prefix)] == []
    assert not list(prefix.rglob("*Qnn*")) and (prefix / "lib/hexane/download.py").exists()
    output(prefix / "bin/hexane", *cnn.compile_arguments())
    cnn.samples[0]["x"].tofile(tmp_path / "input")
    expected = f"on sim: class {cnn.run()['logits'].argmax()} \n"

    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    output("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", project / "build")
    assert output(project / "build/classify", cnn.package, tmp_path / "input") == expected

    flags = output("pkg-config", "--cflags", "--libs", "hexane", PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    output("cc", project / "classify.c", *flags, "-o", project / "plain")
    assert output(project / "plain", cnn.package, tmp_path / "input", LD_LIBRARY_PATH=prefix / "lib") == expected
    shutil.rmtree(prefix)
