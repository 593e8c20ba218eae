"""Arrays as the runtime takes them: where they are, with their strides, and perhaps quantised."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hexane.arrays import Array, as_array, converted, fits
from hexane.errors import UsageError

# An input or an output, as `inspect --json` describes it.
Port = dict[str, Any]


@dataclass(frozen=True)
class Buffer:
    """Memory that the DSP reaches without a copy. It lasts as long as any view of `array`."""

    array: Array  # Of bytes.
    fd: int | None  # Its dma-buf, which stays Hexane's.


@dataclass(frozen=True)
class Encoding:
    """real = scale * (integer - zero_point)"""

    dtype: np.dtype[Any]
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Quantised:
    """A tensor as the integers of its encoding."""

    values: Array
    encoding: Encoding


@dataclass(frozen=True)
class Planes:
    """An NV12 or NV21 frame whose second plane does not follow the first. Each has rows of `width` bytes."""

    luma: Array
    chroma: Array


class Binding(NamedTuple):
    """The fields of the C API's, and the arrays that own the memory."""

    address: int
    size: int
    strides: tuple[int, ...]
    chroma_offset: int
    is_quantised: bool
    owners: tuple[Array, ...]


Input = Array | Quantised | Planes


def buffer_of(array: Array, is_writable: bool, fd: int) -> Buffer:
    if not is_writable:
        array.flags.writeable = False
    return Buffer(array, fd if fd >= 0 else None)


def as_input(value: object) -> Input:
    if isinstance(value, Planes):
        return Planes(as_array(value.luma), as_array(value.chroma))
    return Quantised(as_array(value.values), value.encoding) if isinstance(value, Quantised) else as_array(value)


def shape_of(value: Input) -> tuple[int, ...]:
    if isinstance(value, Planes):
        luma, chroma = value.luma.shape, value.chroma.shape
        if len(luma) != 2 or chroma != (luma[0] // 2, luma[1]):
            raise UsageError(f"planes are (height, width) and (height / 2, width), not {luma} and {chroma}")
        return luma[0] + chroma[0], luma[1]
    return (value.values if isinstance(value, Quantised) else value).shape


def extent_of(array: Array) -> int:
    return array.size and array.itemsize + sum(
        (n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)
    )


def binding_of(array: Array, is_quantised: bool = False) -> Binding:
    strides = () if array.flags.c_contiguous else array.strides
    return Binding(array.ctypes.data, extent_of(array), strides, 0, is_quantised, (array,))


def is_usable(array: Array, port: Port, kind: object) -> bool:
    """Whether the runtime can read it in place."""
    if "camera" in port and not (array[0].flags.c_contiguous and array.strides[0] >= array[0].nbytes):
        return False
    return array.dtype == kind and all(0 <= step < 2**30 and step % array.itemsize == 0 for step in array.strides)


def owner_of(array: Array) -> object:
    return owner_of(array.base) if isinstance(array.base, np.ndarray) else array


def bind_planes(planes: Planes, port: Port) -> Binding:
    luma, chroma = planes.luma, planes.chroma
    offset = chroma.ctypes.data - luma.ctypes.data
    if "colour_space" not in port.get("camera", {}):
        raise UsageError(f"'{port['name']}' takes no NV12 or NV21 frames, so it has no planes")
    is_one_buffer = owner_of(luma) is owner_of(chroma) and 0 < offset < 2**29 and luma.strides == chroma.strides
    if not (is_one_buffer and is_usable(luma, port, np.uint8) and chroma.dtype == np.uint8):
        return bind_input(np.concatenate([luma, chroma]), port, None)
    size = max(extent_of(luma), offset + extent_of(chroma))
    return Binding(luma.ctypes.data, size, luma.strides, offset, False, (luma, chroma))


def bind_input(value: Input, port: Port, encoding: Encoding | None) -> Binding:
    """The value must fit the port's shape. It is copied only if its type or its strides require that."""
    if isinstance(value, Planes):
        return bind_planes(value, port)
    array, kind = value, port["type"]
    if isinstance(array, Quantised):
        if encoding is None or array.encoding != encoding:
            raise UsageError(f"'{port['name']}' has {encoding or 'no encoding'}, not {array.encoding}")
        array, kind = array.values, encoding.dtype.name
    array = array.reshape(port["shape"])
    if not is_usable(array, port, kind):
        array = converted(array, port["name"], kind).reshape(port["shape"])
    return binding_of(array, isinstance(value, Quantised))


def output_array(given: object, port: Port, encoding: Encoding | None) -> Array:
    """The array that an output is written to: the caller's, or else a new one."""
    kind = np.dtype(port["type"]) if encoding is None else encoding.dtype
    if given is None:
        return np.empty(port["shape"], kind)
    is_writable = isinstance(given, np.ndarray) and given.flags.writeable and min(given.strides, default=0) >= 0
    if not (isinstance(given, np.ndarray) and is_writable and given.dtype == kind and fits(given.shape, port["shape"])):
        raise UsageError(f"out for '{port['name']}' must be a writable array of {kind} {tuple(port['shape'])}")
    return given.reshape(port["shape"])
