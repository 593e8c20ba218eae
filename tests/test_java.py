import json
import subprocess
from pathlib import Path

import numpy as np

from decoders import SAMPLING, Decoder, Language
from harness import BUILD, hexane_json
from test_buffers import CLIENT_LINES, streaming_camera

ROOT = Path(__file__).parents[1]


def lines_of(client, folder, *arguments):
    sources = [*ROOT.glob("java/org/hexane/*.java"), ROOT / f"tests/clients/{client}.java"]
    subprocess.run(["javac", "-Xlint:all,-try", "-Werror", "-d", folder, *sources], check=True)
    java = ["java", "-Xcheck:jni", f"-Djava.library.path={BUILD / 'lib'}", "-cp", folder, client]
    return subprocess.check_output([*java, *arguments], text=True).splitlines()


def test_a_jvm_streams_frames_from_a_shared_buffer(tmp_path):
    assert lines_of("JavaStream", tmp_path, streaming_camera(tmp_path).package) == [*CLIENT_LINES, "imported: 2"]


def test_a_jvm_gets_the_commands_results_and_exceptions(cnn, tmp_path):
    (tmp_path / "labels").write_text("\n".join("abcdefghij"))
    cnn.compile("--labels", tmp_path / "labels", "--mean", 0.5)
    language = Language(tmp_path, Decoder("qwen3", generation=SAMPLING))
    cnn.samples[0]["x"].tofile(tmp_path / "input")
    lines = lines_of("JavaClient", tmp_path, cnn.package, tmp_path / "input", language.package)

    chat = ["chat", language.package, "--device", "host", "--prompt", "a dog \U0001f415<|im_end|>"]
    reply = hexane_json(*chat, "--temperature", 0, "--repetition-penalty", 1, "-n", 6)
    usual = hexane_json(*chat, "--seed", 5, "-n", 24)
    np.testing.assert_array_equal(np.float32(json.loads(lines.pop(1))), cnn.run()["logits"][0])
    assert lines == [
        "sim [1, 3, 16, 16] 10 [0.5]",
        "NOT_FINITE x 'x' has 1 NaN",
        "org.hexane.HexaneException: input x: float32 1x3x16x16 takes 3072 bytes, but its buffer has 40 2",
        "java.lang.IllegalArgumentException: an input's buffer must be direct and in ByteOrder.nativeOrder(), as "
        "Tensor.allocate() makes it",
        "java.lang.IllegalStateException: the model is closed",
        "java.lang.ArithmeticException: from the handler",
        f"{' '.join(map(str, reply['tokens']))} LIMIT",
        f"{' '.join(map(str, usual['tokens']))} LIMIT",
        "CANCELLED",
    ]
