"""A chat with a language model, compiled for SA8797. Each line of the input is a turn."""

import argparse
import sys
from pathlib import Path

import hexane

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("package", type=Path, help="it is compiled if it does not exist")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, a folder or a GGUF file")
parser.add_argument("--device", default="", help="by default the NPU, or else the simulator")
args = parser.parse_args()

if not args.package.exists():
    hexane.compile(args.model, soc="SA8797").save(args.package)

chat: list[dict[str, str]] = []
with hexane.load(args.package, args.device) as model:
    for line in filter(str.strip, sys.stdin):
        chat.append({"role": "user", "content": line.strip()})
        reply = model.generate(chat, temperature=0, max_tokens=200)
        for text in reply:
            print(text, end="", flush=True)
        print()
        chat.append({"role": "assistant", "content": reply.text})
