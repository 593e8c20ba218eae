"""Compile real models, and score them against the float model and ONNX Runtime's own static quantiser.

Prints the tables of docs/accuracy.md, and exits 1 if a target is missed. Each result is kept under the hash of what
made it, so the work can be done in pieces, and an interrupted run resumes.
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import peer
from models import MASK, MODELS, Model, Score, content_hash, fingerprint

Runner = Callable[[list[Path]], Iterable[NDArray[Any]]]

RECIPES = ["8a8w", "16a8w", "auto"]
ENGINES = ["hvx", "qnn"]
MAX_SECONDS = 600
MAX_BYTES = 8e9
MORE_SAMPLES = 3  # Times as many, for --growth.
MAX_GROWTH = 1.1
INPUTS_PER_RUN = 24


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def load(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else {}


def save(file: Path, value: object) -> None:
    draft = file.with_suffix(".partial")
    draft.write_text(json.dumps(value))
    draft.replace(file)


def hexane(*command: object) -> Any:
    result = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True)
    if result.returncode != 0:
        raise ChildProcessError(f"hexane {command[1]} ended with status {result.returncode}:\n{result.stderr}")
    return json.loads(result.stdout)


def cost_in_this_process(command: list[object]) -> dict[str, float]:
    start = time.monotonic()
    hexane(*command)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return {"seconds": time.monotonic() - start, "cpu_seconds": cpu_seconds, "peak_bytes": usage.ru_maxrss * 1024}


def cost_of(command: list[object]) -> dict[str, float]:
    """From a fresh process, since a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(cost_in_this_process, command).result()


class Subject:
    """A model with its calibration samples, and what is known of it so far."""

    def __init__(self, model: Model, args: argparse.Namespace) -> None:
        self.model, self.args = model, args
        files = model.files(args.models)
        self.file = files[0]
        graph = onnx.load(self.file, load_external_data=False).graph
        self.input, self.outputs = graph.input[0].name, [port.name for port in graph.output]
        self.masked = any(port.name == MASK for port in graph.input)
        self.samples = model.data(args.models, args.imagenet, "calib", args.samples or model.samples)
        self.root: Path = args.models / "results" / f"{model.name}-{fingerprint(*files, *model.flags())}"

    def folder(self, *names: str) -> Path:
        folder = self.root / "-".join([*names, fingerprint(*self.samples)])
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def inputs(self, recipe: str) -> list[Path]:
        """One point of top-1 cannot be told from a few images, so that is judged on all."""
        whole = self.model.metric == "top-1" and recipe == self.model.judged
        count = self.args.inputs or (None if whole else self.model.inputs)
        return self.model.data(self.args.models, self.args.imagenet, "eval", count)

    def run(self, session: Any, inputs: list[Path]) -> Iterator[NDArray[Any]]:
        """Several outputs are joined along their last axis."""
        return (np.concatenate(session.run(self.outputs, self.model.feed(file, self.input)), -1) for file in inputs)

    def references(self, inputs: list[Path]) -> list[Path]:
        folder = self.root / "float"
        folder.mkdir(parents=True, exist_ok=True)
        kept = {file: folder / f"{content_hash(file)}.npy" for file in inputs}
        if missing := [file for file in inputs if not kept[file].exists()]:
            note(f"{self.model.title}: the float model on {len(missing)} inputs")
            for file, output in zip(missing, self.run(peer.open_model(self.file), missing), strict=True):
                np.save(draft := kept[file].with_suffix(".partial.npy"), output)
                draft.replace(kept[file])
        return [kept[file] for file in inputs]

    def score(self, record: Path, inputs: list[Path], run: Runner) -> Score | None:
        """Runs only the inputs that the record lacks."""
        scores = load(record)
        keys = {file: fingerprint(file, file.name) for file in inputs}  # The name holds the label.
        if missing := [file for file in inputs if keys[file] not in scores]:
            if self.args.report:
                return None
            for file, reference, output in zip(missing, self.references(missing), run(missing), strict=True):
                scores[keys[file]] = asdict(self.model.score(file, output, np.load(reference)))
                save(record, scores)
        return Score.total(Score(**scores[key]) for key in keys.values())

    def peer_score(self, recipe: str, method: str, float_mask: bool) -> Score | None:
        folder = self.folder("peer", peer.VERSION, method)

        def run(inputs: list[Path]) -> Iterator[NDArray[Any]]:
            note(f"{self.model.title}: ONNX Runtime's {recipe} by {method}")
            feeds = [self.model.feed(file, self.input) for file in self.samples]
            session = peer.quantise(self.file, feeds, recipe, method, folder / "ranges.json", float_mask)
            return self.run(session, inputs)

        return self.score(folder / f"{recipe}{'-float-mask' * float_mask}.json", self.inputs(recipe), run)


@dataclass
class Build:
    """One package of Hexane's. It serves all the chips, since they can share the calibration."""

    subject: Subject
    recipe: str
    engine: str
    socs: Sequence[str]

    def __post_init__(self) -> None:
        self.args = self.subject.args
        self.title = f"{self.subject.model.title}, {self.recipe} on {self.engine} for {', '.join(self.socs)}"
        self.folder = self.subject.folder(self.recipe, self.engine, *self.socs)
        self.package = self.folder / "model.hxn"

    def compile(self, package: Path, samples: list[Path]) -> dict[str, float]:
        note(f"{self.title}: compiling with {len(samples)} samples")
        command = [self.args.hexane, "compile", self.subject.file, *self.subject.model.flags(), "-o", package]
        command += ["--quant", self.recipe, "--engine", self.engine, "--soc", ",".join(self.socs), "--no-cache"]
        return cost_of(command + [f"--calib={file}" for file in samples])

    def facts(self) -> dict[str, Any]:
        """What the compile cost, and where it put the nodes. Empty if there was none."""
        record = self.folder / "compile.json"
        facts: dict[str, Any] = load(record)
        build = content_hash(self.args.hexane)
        if self.args.report:
            if facts and facts["build"] != build:
                note(f"{self.title}: measured with another build of Hexane")
            return facts
        if facts.get("build") != build:
            shutil.rmtree(self.folder)
            self.folder.mkdir()
            facts = {"build": build, **self.compile(self.package, self.subject.samples)}
            targets = hexane(self.args.hexane, "inspect", self.package)["targets"]
            facts["cpu_nodes"] = sorted({node for target in targets for node in target["cpu_nodes"]})
            facts["npu_share"] = min(target["npu_share"] for target in targets)
            facts["reported"] = {soc: target["measured_sqnr"] for soc, target in zip(self.socs, targets, strict=True)}
            facts["notes"] = [f"{target['soc']}: {text}" for target in targets for text in target["notes"]]
            save(record, facts)
        if self.args.growth and "growth" not in facts:
            with tempfile.TemporaryDirectory() as folder:
                larger = self.compile(Path(folder, "model.hxn"), self.subject.samples * MORE_SAMPLES)
            save(record, facts := facts | {"growth": larger["peak_bytes"] / facts["peak_bytes"]})
        return facts

    def run(self, soc: str, inputs: list[Path]) -> Iterator[NDArray[Any]]:
        for start in range(0, len(inputs), INPUTS_PER_RUN):
            some = inputs[start : start + INPUTS_PER_RUN]
            note(f"{self.title}: {len(inputs) - start} inputs to run on {self.args.device} as {soc}")
            with tempfile.TemporaryDirectory() as out:
                options = ["-o", out, "--device", self.args.device, "--soc", soc]
                hexane(self.args.hexane, "run", self.package, *some, *options)
                for folder in (Path(out, f"Result_{n}") for n in range(len(some))):
                    yield np.concatenate([np.load(folder / f"{name}.npy") for name in self.subject.outputs], -1)

    def scores(self) -> Iterator[tuple[str, Score]]:
        """By the chips that they hold for. On hvx, every chip gives the same bits."""
        groups = [self.socs] if self.engine == "hvx" else [[soc] for soc in self.socs]
        for socs in [] if self.args.compile_only else groups:
            record = self.folder / f"{socs[0]}-on-{self.args.device}.json"
            if score := self.subject.score(record, self.subject.inputs(self.recipe), partial(self.run, socs[0])):
                yield ", ".join(socs), score


def missed_by_compile(facts: dict[str, Any], least_share: float) -> Iterator[str]:
    # Other work on the machine stretches the first, and threads the second.
    if (seconds := min(facts["seconds"], facts["cpu_seconds"])) > MAX_SECONDS:
        yield f"compiling took {seconds:.0f} s; the limit is {MAX_SECONDS}"
    if facts["peak_bytes"] > MAX_BYTES:
        yield f"compiling took {facts['peak_bytes'] / 1e9:.1f} GB; the limit is {MAX_BYTES / 1e9:g}"
    if facts.get("growth", 1) > MAX_GROWTH:
        yield f"{MORE_SAMPLES} times the samples took {facts['growth']:.2f} times the memory"
    if least_share == 1 and facts["cpu_nodes"]:
        yield f"{len(facts['cpu_nodes'])} nodes are on the CPU, first {facts['cpu_nodes'][0]}"
    elif facts["npu_share"] < least_share:
        yield f"{facts['npu_share']:.2%} of the MACs are on the NPU; the target is {least_share:.0%}"


class Report:
    def __init__(self) -> None:
        self.accuracy = [
            "| Model | Recipe | Quantiser | Inputs | Reported | SQNR | Result |",
            "|---|---|---|--:|--:|--:|---|",
        ]
        self.compiles = [
            "| Model | Recipe | Engine | SoCs | Time | CPU time | Memory | Nodes on the CPU | MACs on the NPU |",
            "|---|---|---|---|--:|--:|--:|--:|--:|",
        ]
        self.misses: list[str] = []

    def add_score(self, model: Model, recipe: str, quantiser: str, score: Score, reported: float | None = None) -> None:
        cells = [model.title, recipe, quantiser, f"{score.inputs}", "" if reported is None else f"{reported:.1f} dB"]
        cells += [f"{score.sqnr:.1f} dB", model.quality(score)]
        self.accuracy.append(f"| {' | '.join(cells)} |")

    def add_peer(self, subject: Subject, recipe: str, float_mask: bool = False) -> float:
        """Gives the SQNR to beat."""
        scores = {method: score for method in peer.METHODS if (score := subject.peer_score(recipe, method, float_mask))}
        if len(scores) < len(peer.METHODS):
            note(f"{subject.model.title}: ONNX Runtime's {recipe} has not been measured on these inputs")
            return -np.inf
        method = max(scores, key=lambda method: np.nan_to_num(scores[method].sqnr, nan=-np.inf))
        self.add_score(subject.model, recipe, f"ONNX Runtime, {method}{', mask in float' * float_mask}", scores[method])
        return scores[method].sqnr

    def add_build(self, build: Build, peer_sqnr: float) -> None:
        model = build.subject.model
        if not (facts := build.facts()):
            return note(f"{build.title}: not measured")
        for text in facts["notes"]:
            note(f"{model.title}, {build.engine}, {text}")
        memory = f"{facts['peak_bytes'] / 1e9:.1f} GB"
        if "growth" in facts:
            memory += f" ({facts['growth'] - 1:+.0%} with {MORE_SAMPLES} times the samples)"
        cells = [model.title, build.recipe, build.engine, ", ".join(build.socs), f"{facts['seconds']:.0f} s"]
        cells += [f"{facts['cpu_seconds']:.0f} s", memory, f"{len(facts['cpu_nodes'])}", f"{facts['npu_share']:.1%}"]
        self.compiles.append(f"| {' | '.join(cells)} |")
        misses = list(missed_by_compile(facts, model.qnn_share if build.engine == "qnn" else 1))

        for socs, score in build.scores():
            reported = facts["reported"][socs.split(", ")[0]]
            self.add_score(model, build.recipe, f"Hexane, {build.engine}, {socs}", score, reported)
            if reported is not None and abs(reported - score.sqnr) > model.max_misreport:
                misses.append(
                    f"it reports {reported:.1f} dB for {score.sqnr:.1f}; the limit is {model.max_misreport} apart"
                )
            if score.sqnr < model.min_sqnr:
                misses.append(f"its SQNR is {score.sqnr:.1f} dB; the target is {model.min_sqnr}")
            if not score.sqnr >= peer_sqnr:  # So written that NaN fails.
                misses.append(f"its SQNR, {score.sqnr:.2f} dB, does not reach ONNX Runtime's {peer_sqnr:.2f} dB")
            if build.recipe == model.judged and (missed := model.missed_target(score)):
                misses.append(missed)
        self.misses += [f"{build.title}: {miss}" for miss in misses]

    def add(self, subject: Subject, recipe: str, args: argparse.Namespace) -> None:
        compared = recipe in peer.ACTIVATIONS and not args.compile_only
        peer_sqnr = self.add_peer(subject, recipe) if compared else -np.inf
        if compared and subject.masked:
            # A mask's huge constant ruins the peer. This is what a user would try next, though at other widths.
            self.add_peer(subject, recipe, float_mask=True)
        if args.peer_only:
            if not args.report:
                subject.references(subject.inputs(recipe))
            return
        # The fixed recipes are there to be compared with the peer, for which one package is enough.
        reach = None if recipe == "auto" else 1
        for engine in args.engine or ENGINES[:reach]:
            build = Build(subject, recipe, engine, args.soc or subject.model.socs[:reach])
            try:
                self.add_build(build, peer_sqnr)
            except ChildProcessError as error:
                self.misses.append(f"{build.title}: {error}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", type=Path, required=True, metavar="DIR", help="as `make models` fills it; results are kept there")
    add(
        "--imagenet", type=Path, required=True, metavar="DIR", help="calib/ and eval/, of images named <class index>..."
    )
    add("--model", nargs="+", choices=MODELS, default=[name for name in MODELS if name != "resnet50"])
    add("--recipe", nargs="+", choices=RECIPES, help="default: the model's own")
    add("--engine", nargs="+", choices=ENGINES, help="default: both for auto, else hvx")
    add("--soc", nargs="+", help="default: the model's two for auto, else SA8295")
    add("--device", default="host", help="default: %(default)s")
    add("--inputs", type=positive, metavar="N", help="how many to score; default: the model's own number")
    add("--samples", type=positive, metavar="N", help="how many to calibrate on; default: the model's own number")
    add("--growth", action="store_true", help=f"compile again with {MORE_SAMPLES} times the samples, to compare memory")
    add("--report", action="store_true", help="measure nothing, and print what is kept, whichever build made it")
    add("--hexane", type=Path, default=Path(__file__).parents[1] / "build/hexane", metavar="FILE")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--peer-only", action="store_true", help="only the float model and ONNX Runtime's quantiser")
    only.add_argument("--compile-only", action="store_true", help="score nothing")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    report = Report()
    for name in args.model:
        subject = Subject(MODELS[name], args)
        for recipe in args.recipe or subject.model.recipes:
            report.add(subject, recipe, args)
    print("\n\n".join("\n".join(table) for table in (report.accuracy, report.compiles) if table[2:]))
    sys.exit("\n".join(f"Missed: {miss}" for miss in report.misses) or 0)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
