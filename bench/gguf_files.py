"""Compile quantised GGUF files with default flags, and hold their size and perplexity against llama.cpp's.

Prints the table of docs/checkpoints.md. The method is that of language.py.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from language import Bench, row


@dataclass
class Figures:
    bytes: int
    perplexity: float


def against_llama_cpp(bench: Bench, model: str) -> tuple[Figures, Figures]:
    """Hexane's figures and llama.cpp's."""
    package = bench.package(model)
    own = Figures(package.stat().st_size, bench.own_perplexity(package))
    return own, Figures((bench.models / model).stat().st_size, bench.peer_perplexity(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.gguf")
    parser.add_argument("--llama", type=Path, required=True, metavar="DIR", help="where llama.cpp is installed")
    parser.add_argument("--text", type=Path, required=True, help="its second half is scored")
    parser.add_argument("--hexane", type=Path, default=Path(__file__).parents[1] / "build/hexane", metavar="FILE")
    args = parser.parse_args()
    for file in args.files:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(args.hexane, file.parent, args.llama, args.text, Path(folder))
            own, peer = against_llama_cpp(bench, file.name)
        sizes = f"{peer.bytes / 1e6:.1f}", f"{own.bytes / 1e6:.1f} ({own.bytes / peer.bytes - 1:+.1%})"
        change = own.perplexity / peer.perplexity - 1
        row(file.name, *sizes, f"{peer.perplexity:.3f}", f"{own.perplexity:.3f} ({change:+.1%})")


if __name__ == "__main__":
    main()
