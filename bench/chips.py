"""Compile a real model for a chip of every architecture, and measure the compile, the packets and the bits.

Exits 1 unless every skel, VTCM size and thread count gives the bits of the host device.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HEXANE = Path(__file__).parents[1] / "build/hexane"
SKELS = HEXANE.parent.glob("lib/hexane/libhexane_v*_skel.so")
ARCHITECTURES = sorted(int(skel.name.split("_")[1][1:]) for skel in SKELS)
VTCM_SIZES = [2, 16]
THREAD_COUNTS = [1, 4]


def hexane(*arguments: object) -> Any:
    result = subprocess.run([str(HEXANE), *map(str, arguments), "--json"], capture_output=True, text=True)
    return json.loads(result.stdout) if result.returncode == 0 else sys.exit(result.stderr)


def output_bytes(package: Path, image: Path, *arguments: object) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        hexane("run", package, image, "-o", folder, *arguments)
        return [file.read_bytes() for file in sorted(Path(folder).glob("*/*.npy"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("package", type=Path, help="where to write the SA8295 package")
    parser.add_argument("images", type=Path, help="a folder with calib/ and eval/")
    parser.add_argument("--mean", required=True)
    parser.add_argument("--std", required=True)
    args = parser.parse_args()
    options = [args.model, "--quant", "8a8w", "--calib", args.images / "calib", "--mean", args.mean, "--std", args.std]

    start = time.monotonic()
    hexane("compile", *options, "--soc", "SA8295", "-o", args.package)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"Compiling for SA8295: {time.monotonic() - start:.0f} s, {peak_mb:.0f} MB")
    result = hexane("bench", args.package, "--device", "sim")
    print(
        f"{result['macs']} MACs in {result['packets']} packets: {result['macs'] / result['packets']:.1f} per packet\n"
    )

    image = min((args.images / "eval").glob("*.jpg"))
    expected = output_bytes(args.package, image, "--device", "host")
    with tempfile.TemporaryDirectory() as folder:
        chips = {f"v{arch}-{mb}MB": (arch, mb) for arch in ARCHITECTURES for mb in VTCM_SIZES}
        socs, package = Path(folder, "socs.toml"), Path(folder, "all.hxn")
        socs.write_text("".join(f'[[soc]]\nname="{name}"\narch={a}\nvtcm_mb={mb}\n' for name, (a, mb) in chips.items()))
        hexane("compile", *options, "--soc", ",".join(chips), "--soc-file", socs, "-o", package)

        print("| Chip | Threads | MACs per packet | Same bits as host |\n|---|--:|--:|---|")
        all_same = True
        for chip in chips:
            for threads in THREAD_COUNTS:
                device = ["--device", "sim", "--soc", chip, "--soc-file", socs, "--threads", threads]
                same = output_bytes(package, image, *device) == expected
                all_same &= same
                result = hexane("bench", package, *device)
                print(f"| {chip} | {threads} | {result['macs'] / result['packets']:.1f} | {'yes' if same else 'NO'} |")
    sys.exit(0 if all_same else "Missed: every skel must give the host's bits")


if __name__ == "__main__":
    main()
