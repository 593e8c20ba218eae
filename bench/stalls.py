"""Reads a skel's innermost vector loops for what costs cycles on a device, and no packets."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# These want a packet between the making of an input and its use. An accumulator may be used at once.
SLOW = re.compile(
    r"\b(vr?mpy\w*|vdmpy|vmpa|vtmpy|vas[lr]|vlsr|vcl0|vround|vl?align|vror|vr?delta|vdeal|vshuff|vlut\w+|vpack\w*|vunpack)\("
)
STORE_TO_LOAD = 15  # packets


@dataclass
class Loop:
    function: str
    packets: int
    stalls: Counter[str]


def registers(text: str) -> set[int]:
    return {int(number) for pair in re.findall(r"\bv(\d+)(?::(\d+))?", text) for number in pair if number}


def sides(instruction: str) -> tuple[str, str]:
    result, _, operands = re.sub(r"^if \(.*?\) ", "", instruction).rpartition("= ")
    return result, operands


def stalls_of(packets: list[list[str]]) -> Counter[str]:
    stalls: Counter[str] = Counter()
    stored: dict[str, int] = {}
    # Twice round, since an iteration follows another.
    for number, packet in enumerate(packets * 2):
        before = [sides(instruction) for instruction in packets[number % len(packets) - 1]]
        fresh = {register for result, operands in before if "vmem" not in operands for register in registers(result)}
        found = set()
        for result, operands in map(sides, packet):
            if SLOW.search(operands) and registers(operands) & fresh:
                found.add("early use")
            if "vmemu" in result + operands:
                found.add("unaligned access")
            if "vextract" in operands:
                found.add("extraction")
            if number - stored.get(operands, -STORE_TO_LOAD) < STORE_TO_LOAD:
                found.add("load after store")
            if re.fullmatch(r"vmem\(r(29|30)\+.*\) ", result):
                stored[result.strip()] = number
        if number >= len(packets):
            stalls.update(found)
    return stalls


def loops_of(listing: str) -> Iterator[Loop]:
    """Those that hold no other and use vectors, whether the hardware or a branch closes them."""
    for function, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)*)", listing, re.MULTILINE):
        found = re.findall(r"^ *(\w+):\s+\{([^}]*)\}(.*)", re.sub(r" <.*>", "", body), re.MULTILINE)
        addresses = [int(address, 16) for address, _, _ in found]
        packets = [[part.strip() for part in re.split(r"\n *\w+:|;", text)] for _, text, _ in found]
        starts = [int(target, 16) for target in re.findall(r"loop0\((0x\w+)", body)]
        last_end = -1
        for end, (_, text, suffix) in enumerate(found):
            jumps = [int(target, 16) for target in re.findall(r"if .* jump:t (0x\w+)", text)]
            targets = [at for at in (starts if "endloop0" in suffix else jumps) if addresses[0] <= at <= addresses[end]]
            if not targets or (start := addresses.index(max(targets))) <= last_end:
                continue
            last_end, loop = end, packets[start : end + 1]
            if any(registers(instruction) for packet in loop for instruction in packet):
                name = re.sub(r"hexane::\w+::|\(anonymous namespace\)::|^void |^long vector\[32\] ", "", function)
                yield Loop(re.sub(r"^run\((\w+).*|\(.*", r"\1", name), len(loop), stalls_of(loop))


def loops_in(skel: Path) -> list[Loop]:
    arch = skel.name.split("_")[1]
    command = [
        "llvm-objdump-22",
        "--disassemble",
        "--demangle",
        "--no-show-raw-insn",
        f"--mcpu=hexagon{arch}",
        str(skel),
    ]
    return list(loops_of(subprocess.check_output(command, text=True)))


if __name__ == "__main__":
    for each in loops_in(Path(sys.argv[1])):
        print(f"{each.function}: {each.packets} packets", *(f"{n} {kind}" for kind, n in each.stalls.items()), sep=", ")
