"""Whatever library an array is from, it comes in as NumPy's."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hexane.errors import UsageError

Array = NDArray[Any]
AnyPath = str | os.PathLike[str]


def as_array(value: object) -> Array:
    """Without a copy, where DLPack allows."""
    source: Any = value.detach().cpu() if hasattr(value, "detach") and hasattr(value, "cpu") else value
    if str(getattr(source, "dtype", "")) == "torch.bfloat16":
        source = source.float()
    try:
        array = (
            np.from_dlpack(source)
            if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray)
            else np.asarray(source)
        )
    except (BufferError, RuntimeError, ValueError) as error:
        raise UsageError(f"this {type(value).__name__} cannot be read as an array on the CPU: {error}") from error
    if array.dtype.kind not in "fiub":
        raise UsageError(f"an input must be an array of numbers, not {type(value).__name__}")
    return array


def fits(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    """Whether the shapes are the same. Leading dimensions of 1 do not count, as for the command."""
    rank = max(len(shape), len(wanted))
    return [1] * (rank - len(shape)) + list(shape) == [1] * (rank - len(wanted)) + list(wanted)


def converted(array: Array, name: str, kind: str) -> Array:
    """The array, contiguous and of this type. Floats may be rounded, but no other value may change."""
    with np.errstate(all="ignore"):
        result = np.ascontiguousarray(array, kind)
    if result.dtype == array.dtype:
        return result
    kept = np.isfinite if result.dtype.kind == "f" else np.asarray
    if not np.array_equal(kept(result).ravel(), kept(array).ravel()):
        raise UsageError(f"'{name}' is {kind}, which cannot hold these {array.dtype} values")
    return result
