from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal

from numpy.typing import NDArray

_Path = str | PathLike[str]
_WarningKind = Literal["not_finite", "too_large", "too_small", "clipped"]

version: str

def take_messages() -> list[tuple[bool, str]]: ...
def compile(
    name: _Path,
    contents: bytes | None,
    flags: Sequence[tuple[str, Sequence[bytes]]],
    progress: Callable[[str, int, int], None],
    /,
) -> None: ...
def copy(source: _Path, target: _Path, /) -> None: ...
def describe(file: _Path, /) -> str: ...

class Model:
    def __init__(
        self,
        package: _Path | bytes,
        device: str,
        soc: str,
        soc_file: _Path,
        threads: int,
        mode: str,
        priority: str,
        cache: _Path,
        /,
    ) -> None: ...
    def run(
        self, method: int, inputs: Sequence[NDArray[Any]], checks: bool, /
    ) -> tuple[list[NDArray[Any]], list[tuple[_WarningKind, str, str]]]: ...
    def read(self, file: _Path, method: str, /) -> tuple[int, list[NDArray[Any]]]: ...
    def describe(self) -> str: ...
    def placement(self, method: int, /) -> str: ...
    def labels(self) -> list[str]: ...

class Stream:
    def __init__(
        self,
        model: Model,
        prompt: str | Sequence[tuple[str, str, str | None]],
        max_tokens: int | None,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        min_p: float | None,
        repetition_penalty: float | None,
        seed: int | None,
        thinking: bool | None,
        /,
    ) -> None: ...
    def advance(self) -> tuple[str, bool]: ...
    def tokens(self) -> list[int]: ...
    def stop(self) -> Literal["end", "limit", "full", "cancelled"]: ...
