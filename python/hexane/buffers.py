"""Arrays as the runtime takes them: where they are, with their strides, and perhaps quantised."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hexane.arrays import Array, as_array, converted, fits
from hexane.errors import UsageError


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


Input = Array | Quantised | Planes
# A tensor, any chroma plane that lies further on in the same memory, and whether it is quantised.
Binding = tuple[Array, Array | None, bool]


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


def owner_of(array: Array) -> object:
    return owner_of(array.base) if isinstance(array.base, np.ndarray) else array


class Port:
    """An input or an output of a method."""

    def __init__(self, described: dict[str, Any], encoding: tuple[int, float, int] | None = None) -> None:
        self.name: str = described["name"]
        self.dtype = np.dtype(described["type"])
        self.shape: tuple[int, ...] = tuple(described["shape"])
        self.camera: dict[str, Any] | None = described.get("camera")
        self.length: dict[str, Any] | None = described.get("length")
        self.encoding = encoding and Encoding(np.dtype(f"uint{encoding[0]}"), *encoding[1:])

    def takes_as_it_is(self, value: object) -> bool:
        """Whether the value is the usual one: an array of the port's own type and shape, dense or a padded frame."""
        if type(value) is not np.ndarray or value.dtype != self.dtype or value.shape != self.shape:
            return False
        return value.flags.c_contiguous or self._has_usable_strides(value)

    def bind_input(self, value: Input) -> Binding:
        """The value must fit the shape. It is copied only if its type or its strides require that."""
        if isinstance(value, Planes):
            return self._bind_planes(value.luma, value.chroma)
        array, dtype = value, self.dtype
        if isinstance(array, Quantised):
            if self.encoding is None or array.encoding != self.encoding:
                raise UsageError(f"'{self.name}' has {self.encoding or 'no encoding'}, not {array.encoding}")
            array, dtype = array.values, self.encoding.dtype
        array = array.reshape(self.shape)
        if array.dtype != dtype or not self._has_usable_strides(array):
            array = converted(array, self.name, dtype.name).reshape(self.shape)
        return array, None, isinstance(value, Quantised)

    def bind_output(self, given: object, quantised: bool) -> Binding:
        """To the caller's array, or else to a new one."""
        encoding = self.encoding if quantised else None
        dtype = self.dtype if encoding is None else encoding.dtype
        if given is None:
            return np.empty(self.shape, dtype), None, encoding is not None
        if not (isinstance(given, np.ndarray) and given.flags.writeable and given.dtype == dtype):
            raise UsageError(f"out for '{self.name}' must be a writable array of {dtype}")
        if not (fits(given.shape, self.shape) and self._has_usable_strides(given)):
            raise UsageError(f"out for '{self.name}' must have the shape {self.shape}, and no axis reversed")
        return given.reshape(self.shape), None, encoding is not None

    def _has_usable_strides(self, array: Array) -> bool:
        if self.camera and not (array[0].flags.c_contiguous and array.strides[0] >= array[0].nbytes):
            return False
        return all(0 <= stride < 2**30 and stride % array.itemsize == 0 for stride in array.strides)

    def _bind_planes(self, luma: Array, chroma: Array) -> Binding:
        if "colour_space" not in (self.camera or {}):
            raise UsageError(f"'{self.name}' takes no NV12 or NV21 frames, so it has no planes")
        follows = owner_of(luma) is owner_of(chroma) and 0 < chroma.ctypes.data - luma.ctypes.data < 2**29
        are_alike = luma.dtype == chroma.dtype == self.dtype and luma.strides == chroma.strides
        if follows and are_alike and self._has_usable_strides(luma):
            return luma, chroma, False
        return self.bind_input(np.concatenate([luma, chroma]))
