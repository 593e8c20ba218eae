"""Builds the v68 skel again, with each kernel's loads, stores, prefetches and DMA copies reported to cache_model.cc.

It rewrites the assembly, so that loops written by hand are seen too.
"""

import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

MODEL = Path(__file__).with_name("cache_model.cc")
# The linker diverts calls of these to the model. The last is DmaQueue::push.
HOOKS = (
    "HAP_perf_get_pcycles",
    "qurt_hvx_lock",
    "qurt_hvx_unlock",
    "qurt_futex_wait",
    "compute_resource_attr_get_vtcm_ptr_v2",
    "_ZN6hexane7kernels8DmaQueue4pushEPvPKvj",
)
COUNTS = {"read": "kRead", "dma": "kDma", "unfetched": "kUnfetched"}
LOAD, STORE, LINE, BOX = range(4)
ACCESS = re.compile(
    r"\b(?P<op>v?mem\w+|vmem|dcfetch|l2fetch)\((?P<base>r\d+)(?P<rest>[^)]*)\)(?P<stores>(:nt)? [-+|&]?=)?"
)
# The detours lengthen the code, and the assembler crashes on a short branch that then cannot reach.
LONG_BRANCHES = ("-mllvm=-branch-relax-safety-buffer=4096", "-mllvm=-hexagon-loop-range=0")
STACK = ("r29", "r30")


def arguments(access: re.Match[str]) -> str:
    """A packet that sets those of hexane_access. Its instructions all read the registers as they were."""
    op, base, rest = access["op"], access["base"], access["rest"]
    if op == "l2fetch":
        return f"r0 = {base}; r1 = #{BOX}; r3:2 = {rest[1:]}"
    if rest.startswith("++"):
        address = base
    elif indexed := re.fullmatch(r"\+(r\d+)<<#(\d)", rest):
        address = f"addasl({base},{indexed[1]},#{indexed[2]})"
    else:
        address = f"add({base},#{int(rest.lstrip('+#')) * (128 if op == 'vmem' else 1)})"
    return f"r0 = {address}; r1 = #{LINE if op == 'dcfetch' else STORE if access['stores'] else LOAD}"


def report(access: re.Match[str]) -> Iterator[str]:
    yield "r29 = add(r29,#-128)"  # A prologue saves registers below the stack before it moves that.
    yield "memd(r29+#0) = r1:0; memd(r29+#8) = r3:2"
    yield "memw(r29+#16) = r31"
    yield arguments(access)
    yield "call hexane_report"
    yield "r1:0 = memd(r29+#0); r3:2 = memd(r29+#8)"
    yield "r31 = memw(r29+#16); r29 = add(r29,#128)"


def instrumented(assembly: str) -> str:
    """Each packet gets only a jump before it, so that short branches stay in reach."""
    detours: list[str] = []

    def with_detour(packet: re.Match[str]) -> str:
        accesses = [access for access in ACCESS.finditer(packet[0]) if access["base"] not in STACK]
        if not accesses:
            return packet[0]
        label = f".Ldetour{len(detours)}"
        packets = [*(line for access in accesses for line in report(access)), f"jump {label}_back"]
        detours.append(f"{label}:\n" + "".join(f"{{ {line} }}\n" for line in packets))
        return f"{{ jump {label} }}\n{label}_back:\n{packet[0]}"

    return re.sub(r"^\t\{\n[^}]*\}", with_detour, assembly, flags=re.MULTILINE) + ".text\n" + "".join(detours)


def build(release: Path, folder: Path, counts: Sequence[str] = ("read", "unfetched")) -> list[Path]:
    """Returns a folder for HEXANE_LIBRARY_DIR for each count, whose skel reports those bytes as its packets.

    "read" is all bytes from DDR, "dma" those that came by DMA, and "unfetched" those loaded with no prefetch.
    """
    listing = subprocess.check_output(["ninja", "-C", release, "-t", "commands", "hexane_v68_skel"], text=True)
    *compiles, link = (shlex.split(line.split(" && ")[1]) for line in listing.splitlines())
    objects = []
    for command in compiles:
        compiler, source = command[: command.index("-MD")], Path(command[command.index("-c") + 1])
        objects.append(folder / f"{source.stem}.o")
        if "-mhvx" not in compiler:  # not a kernel
            scalar = compiler
            subprocess.run([*compiler, "-c", source, "-o", objects[-1]], check=True)
            continue
        assembly = instrumented(
            subprocess.check_output([*compiler, *LONG_BRANCHES, "-S", source, "-o", "-"], text=True)
        )
        assembler = [*compiler, "-Qunused-arguments", "-x", "assembler", "-c", "-", "-o", str(objects[-1])]
        subprocess.run(assembler, input=assembly, text=True, check=True)

    wraps = [f"--wrap={hook}" for hook in HOOKS]
    for name in counts:
        (folder / name).mkdir()
        model, skel = folder / name / "model.o", folder / name / Path(link[-1]).name
        subprocess.run([*scalar, f"-DHEXANE_COUNT={COUNTS[name]}", "-c", MODEL, "-o", model], check=True)
        subprocess.run([*link[: link.index("-soname") + 2], *wraps, *objects, model, "-o", skel], check=True)
    return [folder / name for name in counts]
