"""Compiling. The keywords come from the same table as the command's flags."""

import json
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from hexane import _native, pytorch
from hexane import calibration as samples
from hexane.arrays import AnyPath
from hexane.errors import UsageError
from hexane.messages import Bar, log_waiting, logged

Progress = Callable[[str, int, int], None]


class Package(os.PathLike[str]):
    """What `compile` made, in a temporary file that goes when this does. `load` takes it as it takes a path."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="hexane-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def __fspath__(self) -> str:
        return str(self._folder / "model.hxn")

    def __bytes__(self) -> bytes:
        return Path(self).read_bytes()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Package is a temporary file; save() it, and pass its path")

    @property
    def info(self) -> dict[str, Any]:
        """As `hexane inspect --json` gives it."""
        return dict(json.loads(_native.describe(self)))

    def save(self, path: AnyPath) -> None:
        """Any older file stays whole until the new one is. A qnn target's graphs for the host go beside it."""
        _native.copy(self, path)


def values_of(name: str, given: Any) -> Iterator[object]:
    """A keyword's values, one for each time that the command would be given its flag."""
    value = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(value, bool):
        yield "on" if value else "off"
    elif isinstance(value, str | os.PathLike | int | float):
        yield os.fspath(value) if isinstance(value, os.PathLike) else value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            is_several = not np.isscalar(item) and item and isinstance(item[0], Sequence)
            for each in item if is_several else [item]:
                yield f"{key}={str(each) if np.isscalar(each) else 'x'.join(map(str, each))}"
    elif isinstance(value, Sequence) and not any(
        hasattr(item, "__len__") and not isinstance(item, str) for item in value
    ):
        for item in value:
            yield from values_of(name, item)
    elif value is not None:
        raise UsageError(f"compile has no keyword '{name}' that takes such a {type(given).__name__}")


def bytes_of(model: object) -> bytes:
    """Of a model that is in memory. Whoever has a ModelProto has imported onnx already."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if (onnx := sys.modules.get("onnx")) is None or not isinstance(model, onnx.ModelProto):
        kinds = "a path, bytes, an onnx.ModelProto, a torch.nn.Module or an ExportedProgram"
        raise UsageError(f"a model is {kinds}, not {type(model).__name__}")
    try:
        return bytes(model.SerializeToString())
    except Exception as error:
        raise UsageError(f"cannot serialise the model ({error}); over 2 GB, save it with external data") from error


def as_batch(example: object) -> samples.Batch | None:
    if example is None or isinstance(example, tuple | Mapping):
        return example
    return tuple(example) if isinstance(example, list) else (example,)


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
    """Compiles a torch.nn.Module, an ExportedProgram, a .pt2 file, an onnx.ModelProto, or whatever `hexane compile`
    takes; an ONNX file, a .pte or a context binary may be given as its bytes.

    `example_inputs` is an array, a tuple of them, or a dict of them by name; only their shapes and types count.
    `calibration`, which quantising needs, is a path, or an iterable of paths or of batches in those forms, such as a
    DataLoader. A language model has a built-in text, which "none" turns off. `progress` may be a function of the
    activity, how much is done, and how much there is. Any other flag of the command is a keyword, as in
    `mean=(0.5, 0.5, 0.5)`.
    """
    if "output" in flags:
        raise UsageError("compile returns a package; call its save()")
    example, package = as_batch(example_inputs), Package()
    with tempfile.TemporaryDirectory(prefix="hexane-") as folder, closing(Bar()) as bar, logged():
        if isinstance(labels := flags.get("labels"), list | tuple):
            flags["labels"] = file = Path(folder, "labels.json")
            file.write_text(json.dumps([str(label) for label in labels]))
        options = {"soc": soc, "engine": engine, "quant": quant, "output": package, **flags}
        given = {name: list(values_of(name, value)) for name, value in options.items() if value is not None}
        contents, ports = None, samples.ports_of(example)

        if pytorch.is_pytorch(model):
            name = Path(model).stem if isinstance(model, str | os.PathLike) else type(model).__name__
            source = f"{folder}/{name}.onnx"
            ports = pytorch.export(model, example, Path(source))
        elif isinstance(model, str | os.PathLike):
            source = os.fspath(model)  # A Path would make ./a/b into a hub's name.
        else:
            source, contents = "model", bytes_of(model)
        if calibration is not None:
            files = samples.save(calibration, calibration_batches, ports, Path(folder))
            given.setdefault("calib", []).extend(map(os.fspath, files))
        texts = [(f"--{name.replace('_', '-')}", [os.fsencode(str(value)) for value in given[name]]) for name in given]

        def report(activity: str, done: int, total: int) -> None:
            log_waiting()
            if progress:
                (bar if progress is True else progress)(activity, done, total)

        try:
            _native.compile(source, contents, texts, report)
        except UsageError as error:
            if calibration is None and "needs sample inputs" in str(error):
                need = str(error).partition("; give --calib")[0]
                raise UsageError(f"{need}; pass about 100 typical ones as calibration, such as a DataLoader") from None
            raise
    return package
