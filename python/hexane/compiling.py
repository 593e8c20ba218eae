"""Compiling takes the command's own grammar, so every flag is a keyword here."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from hexane import _native, pytorch
from hexane.arrays import AnyPath, as_array
from hexane.errors import UsageError
from hexane.messages import Bar, log_waiting, logged, logger
from hexane.package import Package

Progress = Callable[[str, int, int], None]
SWITCHES = {"weight_sharing"}  # Flags that take on or off.


def words_of(name: str, value: object) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool):
        yield from [f"{flag}={'on' if value else 'off'}"] if name in SWITCHES else [flag] * value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield f"{flag}={key}={item if isinstance(item, str) else 'x'.join(map(str, item))}"
    elif isinstance(value, str | os.PathLike):
        yield f"{flag}={os.fspath(value)}"
    elif isinstance(value, Iterable):
        for item in value.tolist() if hasattr(value, "tolist") else value:
            yield from words_of(name, item)
    elif value is not None:
        yield f"{flag}={value}"


def save_samples(samples: Iterable[object], inputs: int | None, folder: Path) -> Iterator[AnyPath]:
    """What follows a batch's `inputs`, such as a loader's labels, is left out."""
    for number, sample in enumerate(samples):
        if isinstance(sample, str | os.PathLike):
            yield sample
        elif isinstance(sample, Mapping):
            np.savez(
                folder / f"sample{number}.npz",
                allow_pickle=False,
                **{name: as_array(value) for name, value in sample.items()},
            )
            yield folder / f"sample{number}.npz"
        else:
            arrays = sample[:inputs] if isinstance(sample, tuple | list) else [sample]
            names = [f"sample{number}_input{position}.npy" for position in range(len(arrays))]
            for name, array in zip(names, arrays, strict=True):
                np.save(folder / name, as_array(array))
            (folder / f"sample{number}.txt").write_text(" ".join(f'"{folder / name}"' for name in names))
            yield folder / f"sample{number}.txt"


def first_batches(calibration: object, most: int) -> Iterator[object]:
    if isinstance(calibration, str | os.PathLike | Mapping) or hasattr(calibration, "__dlpack__"):
        yield calibration
    elif isinstance(calibration, Sequence):
        yield from calibration
    elif isinstance(calibration, Iterable):
        batches = iter(calibration)
        yield from islice(batches, most)
        if next(batches, None) is not None:
            logger.warning("calibrating on the first %d batches; calibration_batches sets how many", most)
    elif calibration is not None:
        raise UsageError(f"calibration must be a path, arrays or a loader, not {type(calibration).__name__}")


def compile(
    model: object,
    example_inputs: object = None,
    *,
    soc: str | Sequence[str] | None = None,
    engine: str | Sequence[str] | None = None,
    quant: str | None = None,
    calibration: object = None,
    calibration_batches: int = 100,
    progress: Progress | bool = True,
    **flags: object,
) -> Package:
    """Compiles a torch.nn.Module, an ExportedProgram, a .pt2 file, or whatever `hexane compile` takes.

    `example_inputs` is an array, a tuple of them, or a dict of them by name. `calibration` is a path, or an iterable
    of paths or of batches in those forms, such as a DataLoader. `progress` may be a function of the activity, how much
    is done, and how much there is. Any other flag of the command is a keyword, as in `mean=(0.5, 0.5, 0.5)`.
    """
    if "output" in flags:
        raise UsageError("compile returns a package; call its save()")
    example = (
        example_inputs
        if example_inputs is None or isinstance(example_inputs, tuple | Mapping)
        else (tuple(example_inputs) if isinstance(example_inputs, list) else (example_inputs,))
    )
    inputs = None if example is None else len(example)
    package = Package()
    with tempfile.TemporaryDirectory(prefix="hexane-") as folder, closing(Bar()) as bar, logged():
        if pytorch.is_pytorch(model):
            name = Path(model).stem if isinstance(model, str | os.PathLike) else type(model).__name__
            source = f"{folder}/{name}.onnx"
            inputs = pytorch.export(model, example, Path(source))
        elif isinstance(model, str | os.PathLike):
            source = os.fspath(model)  # A Path would make ./a/b into a hub's name.
        else:
            raise UsageError(f"a model is a path, a torch.nn.Module or an ExportedProgram, not {type(model).__name__}")
        if calibration is None and example is not None and "calib" not in flags and engine != "cpu" and quant != "fp16":
            logger.warning("calibrating on example_inputs alone; about 100 typical inputs would be more accurate")
            calibration = [example]
        samples = list(save_samples(first_batches(calibration, calibration_batches), inputs, Path(folder)))
        if calibration is not None and not samples:
            raise UsageError("calibration has no samples; was its iterator used up?")

        def report(activity: str, done: int, total: int) -> None:
            log_waiting()
            if progress:
                (bar if progress is True else progress)(activity, done, total)

        options = [
            ("soc", soc),
            ("engine", engine),
            ("quant", quant),
            ("calib", samples),
            ("output", package),
            *flags.items(),
        ]
        words = [word for option in options for word in words_of(*option)]
        _native.compile([os.fsencode(word) for word in (*words, "--", source)], report)
    return package
