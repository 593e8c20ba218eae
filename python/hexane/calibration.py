"""Batches of arrays become the files that the compiler calibrates on."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hexane.arrays import AnyPath, Array, as_array
from hexane.errors import UsageError
from hexane.messages import logger


class Port(NamedTuple):
    name: str  # Empty if only its position is known.
    shape: list[int]


Ports = list[Port]  # Empty if the model's inputs are not known.
Batch = tuple[object, ...] | Mapping[str, object]
Arrays = dict[str | int, Array]  # By name, or by position.


def leaves(value: object) -> Iterator[Array]:
    """The arrays in a nested value. Flags, texts and None are not inputs, and are skipped."""
    if isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    elif hasattr(value, "__dlpack__") or hasattr(value, "__array__"):
        yield as_array(value)


def ports_of(example: Batch | None) -> Ports:
    if isinstance(example, Mapping):
        return [Port(name, list(array.shape)) for name, value in example.items() for array in leaves(value)]
    return [Port("", list(array.shape)) for array in leaves(example)]


def inputs_in(batch: object, ports: Ports) -> Arrays:
    """The model's inputs in a batch, without whatever else a loader gives, such as labels."""
    if not isinstance(batch, Mapping):
        arrays: Arrays = dict(enumerate(islice(leaves(batch), len(ports) or None)))
        if len(arrays) < max(len(ports), 1):
            raise UsageError(f"a batch of calibration has {len(arrays)} arrays, which is too few for the model")
        return arrays
    names = [port.name for port in ports if port.name]
    if not set(names) <= batch.keys():
        raise UsageError(f"a batch of calibration has the keys {list(batch)}, but the model's inputs are {names}")
    return {name: array for name in names or batch for array in islice(leaves(batch[name]), 1)}


def batches_of(calibration: Any, limit: int) -> Iterator[object]:
    is_tuple = isinstance(calibration, tuple) and next(leaves(calibration), None) is not None
    if is_tuple or isinstance(calibration, str | os.PathLike | Mapping) or hasattr(calibration, "__dlpack__"):
        yield calibration
    elif isinstance(calibration, Sequence):
        yield from calibration
    elif isinstance(calibration, Iterable) or hasattr(calibration, "__getitem__"):
        batches = iter(calibration)
        yield from islice(batches, limit)
        if next(batches, None) is not None:
            logger.warning("calibrating on the first %d batches; calibration_batches sets how many", limit)
    else:
        raise UsageError(f"calibration must be a path, arrays or a loader, not {type(calibration).__name__}")


def regrouped(batches: Iterable[object], ports: Ports) -> Iterator[Arrays | AnyPath]:
    """The batches, regrouped into multiples of the model's batch size if all its inputs share one."""
    sizes = {tuple(port.shape[:1]) for port in ports}
    size = ports[0].shape[0] if len(sizes) == 1 and ports[0].shape else 1
    left: Arrays = {}
    for batch in batches:
        if isinstance(batch, str | os.PathLike):
            yield batch
            continue
        arrays = inputs_in(batch, ports)
        if size == 1 or len(arrays) != len(ports):
            yield arrays
            continue
        for (key, array), port in zip(arrays.items(), ports, strict=True):
            rows = array[None] if array.ndim < len(port.shape) else array
            arrays[key] = np.concatenate([left[key], rows]) if key in left else rows
        whole = min(map(len, arrays.values())) // size * size
        left = {key: array[whole:] for key, array in arrays.items() if len(array) > whole}
        if whole:
            yield {key: array[:whole] for key, array in arrays.items()}
    if left:
        logger.warning("the last samples of calibration do not fill the model's batch of %d, and are left out", size)


def save(calibration: object, limit: int, ports: Ports, folder: Path) -> list[AnyPath]:
    """Returns what to give --calib. A batch becomes an input list, whose files' names say what they are."""
    paths: list[AnyPath] = []
    for number, batch in enumerate(regrouped(batches_of(calibration, limit), ports)):
        if not isinstance(batch, dict):
            # A Path drops the ./ that tells a file from the word.
            paths.append("./none" if batch == Path("none") else batch)
            continue
        words = []
        for position, (key, array) in enumerate(batch.items()):
            np.save(file := folder / f"calibration-batch-{number}-input-{position}.npy", array)
            words.append(f'"{key}:={file}"' if isinstance(key, str) else f'"{file}"')
        paths.append(listing := folder / f"calibration-batch-{number}.txt")
        listing.write_text(" ".join(words), encoding="utf-8")
    if not paths:
        raise UsageError("calibration has no whole batch; was its iterator used up?")
    return paths
