"""Compile quantised GGUF files with default flags, and hold their size and perplexity against llama.cpp's.

Prints the table of docs/checkpoints.md. The method is that of language.py.
"""

import argparse
import hashlib
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from language import CHUNKS, row


@dataclass
class Figures:
    bytes: int
    perplexity: float


def peer_perplexity(file: Path, llama: Path, scored: Path) -> float:
    """It takes minutes and does not depend on Hexane, so its log is kept beside the file."""
    log = file.with_suffix(f".{CHUNKS}-{hashlib.sha256(scored.read_bytes()).hexdigest()[:16]}.log")
    if not log.exists() or log.stat().st_mtime < file.stat().st_mtime:
        command: list[str | Path] = [llama / "bin/llama-perplexity", "-m", file, "-f", scored, "-c", "512"]
        log.write_bytes(subprocess.check_output([*command, "--chunks", f"{CHUNKS}"], stderr=subprocess.STDOUT))
    return float(re.findall(rb"PPL = ([\d.]+)", log.read_bytes())[-1])


def against_llama_cpp(file: Path, hexane: Path, llama: Path, text: Path) -> tuple[Figures, Figures]:
    """Hexane's figures and llama.cpp's, on the second half of the text."""
    with tempfile.TemporaryDirectory() as folder:
        package, scored, whole = Path(folder, "model.hxn"), Path(folder, "scored.txt"), text.read_bytes()
        scored.write_bytes(whole[whole.index(b"\n", len(whole) // 2) + 1 :])
        subprocess.run(
            [hexane, "compile", file, "--soc", "SA8295", "-o", package], stdout=subprocess.DEVNULL, check=True
        )
        flags = ["--chunks", f"{CHUNKS}", "--device", "host", "--json"]
        result = json.loads(subprocess.check_output([hexane, "perplexity", package, scored, *flags]))
        own = Figures(package.stat().st_size, result["perplexity"])
        return own, Figures(file.stat().st_size, peer_perplexity(file, llama, scored))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.gguf")
    parser.add_argument("--llama", type=Path, required=True, metavar="DIR", help="where llama.cpp is installed")
    parser.add_argument("--text", type=Path, required=True, help="its second half is scored")
    parser.add_argument("--hexane", type=Path, default=Path(__file__).parents[1] / "build/hexane", metavar="FILE")
    args = parser.parse_args()
    for file in args.files:
        own, peer = against_llama_cpp(file, args.hexane, args.llama, args.text)
        sizes = f"{peer.bytes / 1e6:.1f}", f"{own.bytes / 1e6:.1f} ({own.bytes / peer.bytes - 1:+.1%})"
        change = own.perplexity / peer.perplexity - 1
        row(file.name, *sizes, f"{peer.perplexity:.3f}", f"{own.perplexity:.3f} ({change:+.1%})")


if __name__ == "__main__":
    main()
