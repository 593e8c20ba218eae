"""Seed libFuzzer's corpora with files of our own making, and run each target. Findings are left in build/fuzz."""

import argparse
import gzip
import io
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from decoders import CHATML, Decoder, Language
from families import IN_GGUF, Family
from harness import BUILD, FOREIGN, Net, small_cnn
from record_release import NETWORKS, record_network
from test_aimet import BLOCKS, document, network
from test_labels import FORMS
from test_lora import EMBEDDING, HEAD, QUERY, Adapter
from test_quantised import blockwise
from test_tokenizer import EXPRESSIONS, TURNS

ROOT, FOLDER = Path(__file__).parents[2], BUILD / "fuzz"


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def apk(*members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, member in enumerate(members):
            archive.writestr(f"assets/{number}", member)
    return file.getvalue()


def images():
    exif = Image.Exif()
    exif[0x112] = 6
    kinds = [("JPEG", "RGB", {}), ("JPEG", "CMYK", {"progressive": True}), ("PNG", "P", {}), ("WEBP", "RGB", {})]
    for kind, mode, options in [*kinds, ("WEBP", "RGBA", {"lossless": True}), ("BMP", "RGB", {}), ("BMP", "1", {})]:
        Image.linear_gradient("L").resize((9, 7)).convert(mode).save(file := io.BytesIO(), kind, exif=exif, **options)
        yield file.getvalue()


def bug_report(log):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("main_entry.txt", "bugreport.txt")
        archive.writestr("bugreport.txt", log)
    return file.getvalue()


def pte(folder):
    spec = {"key": "qnn_compile_spec", "value": [0] * 16}
    plan = {
        "name": "forward",
        "values": [{"content_type": "Tensor", "content": {"scalar_type": 6, "sizes": [2]}}] * 2,
        "inputs": [0],
        "outputs": [1],
        "chains": [{"instructions": [{"action_type": "DelegateCall", "action": {"arguments": [0, 1]}}]}],
        "delegates": [{"id": "QnnBackend", "data": {}, "compile_specs": [spec]}],
    }
    data = list(struct.pack("<I8xQ", 0x5678ABCD, 40) + bytes(40))
    (folder / "a.json").write_text(json.dumps({"plans": [plan], "inline_data": [{"data": data}]}))
    subprocess.run(["flatc", "--binary", ROOT / "compiler/import/foreign/pte.fbs", "a.json"], cwd=folder, check=True)
    return (folder / "a.bin").read_bytes()


def transformer():
    net = Net()
    x = net.LayerNormalization(net.input(1, 4, 8), net.normal(8))
    x = net.Softmax(net.MatMul(x, net.Transpose(net.Reshape(x, net.Shape(x)), perm=[0, 2, 1])))
    net.Concat(net.Slice(x, [0], [2], [1]), net.Gather(x, [1, 3], axis=1), axis=1)
    return net


def encodings():
    net, steps = network()
    files = [(document(version, steps), net) for version in ("0.6.1", "1.0.0", "2.0.0")]
    net = Net()
    net.MatMul(net.input(8, 8), net.constant(net.weights(8, 3)))
    files += [({"version": form[:5], "encodings": [entry]}, net) for form, entry in BLOCKS.items()]
    return [json.dumps(content).encode() + b"\0" + net.model().SerializeToString() for content, net in files]


def adapters(folder):
    """For the model of fuzz_adapter, whose every size is 32."""
    decoder = Decoder("llama", layers=1, width=32, heads=1, kv_heads=1)
    decoder.weights[f"{EMBEDDING}.weight"] = decoder.weights[f"{EMBEDDING}.weight"][:32]
    plain = (
        Adapter(decoder, rank_pattern={"q_.*": 2}, alpha_pattern={"lm_head": 1}).add(QUERY, 2).add(EMBEDDING).add(HEAD)
    )
    yield Path(plain.save_gguf(folder / "adapter.gguf")).read_bytes()
    rich = Adapter(decoder, use_dora=True, lora_bias=True, trainable_token_indices=[3], modules_to_save=["lm_head"])
    rich.add(QUERY).replace(f"{HEAD}.weight")
    rich.tensors |= {f"{QUERY}.{role}": rich.normal(32) for role in ("lora_magnitude_vector", "lora_B.bias")}
    rich.tensors[f"{EMBEDDING}.token_adapter.trainable_tokens_delta"] = rich.normal(1, 32)
    for adapter in (plain, rich):
        yield b"\0".join(path.read_bytes() for path in sorted(adapter.save(folder / "adapter").iterdir()))


def seeds(folder):
    decoder = Decoder("qwen3", layers=1, width=32, hidden=32, heads=1, kv_heads=1)
    decoder.save(folder, "F16")
    decoder.save_gguf(folder / "a.gguf", "Q4_0")

    def read(*names):
        return b"\0".join((folder / name).read_bytes() for name in names)

    flags = ["--coarse-head", "on", "--kv-bits", 8, "--max-seq-len", 288, "--prefill-ar-len", 8]
    paths = [*sorted(ROOT.glob("tests/released/*/*.hxn")), Language(folder, folder, *flags).package]
    configs, ggufs = [read("config.json", "model.safetensors")], [read("a.gguf")]
    for name in ("gemma 3 with pictures", "phi-4-mini", "granite 4", "qwen3.5", "lfm2"):
        source = Family(name).save(folder / name)
        configs.append(read(f"{name}/config.json", f"{name}/model.safetensors"))
        ggufs += [Family(name).save_gguf(folder / "b.gguf", "Q4_0").read_bytes()] if name in IN_GGUF else []
        paths.append(Language(source, source, *flags).package)
    for name in ("hvx-camera", "hvx-detector", "hvx-stream"):
        paths.append(folder / f"{name}.hxn")
        record_network(paths[-1], *NETWORKS[name], Path(tempfile.mkdtemp(dir=folder)))
    packages = [path.read_bytes() for path in paths]
    pages = [package[start:] for package in packages for start in range(4096, len(package), 4096)]
    commands = [page[at : at + 128] for page in pages for at in range(0, min(len(page), 4096) - 127, 128)]
    skel = (BUILD / "lib/hexane/libhexane_v68_skel.so").read_bytes()
    tensor = struct.pack("<IQqQ", 1, 1, 2, 8) + bytes(8)
    log = b"E QnnDsp <E> Failed to load skel, error: 1002\nremote_handle64_open failed, 0x80000406: 14001\n"
    log += b"10:00:01.123  42  43 E a: dlerror cannot open libA_skel.so\na[42]: opened handle file:///libA_skel.so\n"
    return {
        "adapter": list(adapters(folder)),
        "command": [
            command + struct.pack("<9I", 1, 2, 1, 1, 0, 0, 1, 2, 1) for command in commands if 0 < command[0] < 64
        ],
        "encodings": encodings(),
        "flags": [
            b"cx=nv12:64x48:bt709",
            b"ly=100",
            b"sx=1x3x8x8",
            b"fx=1.5\0" + small_cnn(4).model().SerializeToString(),
        ],
        "foreign": [pte(folder), apk(pte(folder), skel[:64]), skel[:64]]
        + [path.read_bytes() for path in FOREIGN.glob("*") if path.stat().st_size < 100_000],
        "gguf": ggufs,
        "image": list(images()),
        "labels": [(parser + text).encode() for text in FORMS.values() for parser in "dlf"],
        "lines": [
            b"mXXH3_0123456789abcdef  a b\n",
            b"i\xef\xbb\xbf# a\r\nx:=input input\n",
            b"ufile:///a.so?entry&_dom=cdsp1&_session=2",
            b"fno-mmap,restart@3",
        ],
        "log": [log, gzip.compress(log), bug_report(log)],
        "message": [struct.pack("<IIQQ", tag, 0, 8 + len(tensor), 1) + tensor for tag in (3, 4)],
        "npy": [npy(np.ones((2, 3), kind, order=order)) for kind in ("<f4", ">i8", "<f2", "?") for order in "CF"],
        "onnx": [
            net.model().SerializeToString() for net in (small_cnn(4), transformer(), blockwise(4, 16, "packed", 20, 2))
        ],
        "package": packages,
        "safetensors": configs,
        "skel": [skel, *(path.read_bytes() for path in BUILD.glob("tests/sim/**/*tiny*.so"))],
        "socs": [*(ROOT / "runtime/soc/socs.toml").read_bytes().split(b"\n\n"), b"SD 8+ Gen 1 (SM8475-AB)"],
        "template": [text.encode() for text in (CHATML, TURNS, *EXPRESSIONS.splitlines())],
        "tokenizer": [read("tokenizer.json", "tokenizer_config.json")]
        + [page[:12288] for page in pages if page[4:8] == b"HXVO"],
    }


def fuzz(target, seconds):
    """For so much CPU time, however busy the machine is. Returns whether it found nothing."""
    flags = ["-timeout=300", "-rss_limit_mb=4096", "-close_fd_mask=3", f"-artifact_prefix={FOLDER}/{target}-"]
    spent, runs, log = 0, 0, FOLDER / f"{target}.log"
    while spent < seconds:
        command = [FOLDER / "fuzzer", *flags, f"-max_total_time={int(seconds - spent) + 1}", FOLDER / "corpus" / target]
        with log.open("w") as errors:
            process = subprocess.Popen(command, env=os.environ | {"HEXANE_FUZZ": target}, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            print(f"{target}: see {log}", flush=True)
            return False
        spent += usage.ru_utime + usage.ru_stime
        runs += int(re.search(rb"Done (\d+) runs", log.read_bytes())[1])
    print(f"{target}: {runs:,} inputs in {spent:.0f} s, clean", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        corpora = seeds(Path(folder))
    for target, files in corpora.items():
        (FOLDER / "corpus" / target).mkdir(parents=True, exist_ok=True)
        for number, file in enumerate(files):
            (FOLDER / "corpus" / target / f"seed{number}").write_bytes(file)
    with ThreadPoolExecutor(args.jobs) as pool:
        sys.exit(not all(list(pool.map(lambda target: fuzz(target, args.seconds), args.targets or corpora))))


if __name__ == "__main__":
    main()
