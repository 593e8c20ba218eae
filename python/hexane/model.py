"""Running a package."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple

from hexane import _native
from hexane.arrays import AnyPath, Array, as_array, converted, fits
from hexane.errors import UsageError
from hexane.messages import logged, logger


def is_message(turn: object) -> bool:
    return isinstance(turn, Mapping) and all(isinstance(turn.get(key), str) for key in ("role", "content"))


def fields_of(message: Mapping[str, str]) -> tuple[str, str, str | None]:
    """Fails for any other field, which the chat format would never see."""
    for key, value in message.items():
        if value is not None and (key not in ("role", "content", "name") or not isinstance(value, str)):
            raise UsageError(f"a message's {key!r} is not supported; give only its role, content and name, as strings")
    return message["role"], message["content"], message.get("name")


class RunWarning(NamedTuple):
    """A reason to doubt a run's outputs."""

    kind: Literal["not_finite", "too_large", "too_small", "clipped"]
    tensor: str
    message: str


class Reply(Iterator[str]):
    """A language model's text, made as it is read. A piece is never part of a character."""

    def __init__(self, stream: _native.Stream) -> None:
        self._stream, self._has_more = stream, True
        self.text = ""  # So far.

    def __next__(self) -> str:
        while self._has_more:
            self._has_more = False  # An exception ends it, as it does a generator.
            with logged():
                piece, self._has_more = self._stream.advance()
            if piece:
                self.text += piece
                return piece
        raise StopIteration

    @property
    def tokens(self) -> list[int]:
        return self._stream.tokens()

    @property
    def stop(self) -> Literal["end", "limit", "full", "cancelled"] | None:
        """Why it ended, once it has."""
        return None if self._has_more else self._stream.stop()


class Model:
    """A package, loaded on a device. Threads may share one, and take turns."""

    def __init__(self, native: _native.Model) -> None:
        self._native: _native.Model | None = native
        self._placed: set[int] = set()
        self.info: dict[str, Any] = json.loads(native.describe())  # As `hexane inspect --json` gives it.
        self.labels = native.labels()

    def run(self, *inputs: object, method: str | None = None) -> Any:
        """Runs one inference, and returns its output; or if there are several, a dict of them by name.

        The inputs are arrays in order, one dict of them by name, or one file as `hexane run` takes it.
        """
        return self._run(inputs, method, checks=False)[0]

    def run_checked(self, *inputs: object, method: str | None = None) -> tuple[Any, list[RunWarning]]:
        """As `run`, with a warning for each input that is unlike the calibration samples and each clipped output."""
        return self._run(inputs, method, checks=True)

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]],
        *,
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        thinking: bool | None = None,
    ) -> Reply:
        """Answers a user's message, or a chat of `role` and `content`; with `raw`, continues a text.

        The settings and their defaults are those of `hexane chat`. Only a raw text can spell out special tokens.
        """
        if raw and not isinstance(prompt, str):
            raise UsageError("raw continues a text, so it takes no list of messages")
        if not all(isinstance(count, Integral) and count >= 0 for count in (max_tokens or 0, top_k or 0, seed or 0)):
            raise UsageError("max_tokens, top_k and seed must be whole numbers, from 0")
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not isinstance(turns, Sequence) or not turns or not all(map(is_message, turns)):
            raise UsageError('a prompt is a text, or a list such as [{"role": "user", "content": "Hello"}]')
        chat = [fields_of(turn) for turn in turns]
        sampling = temperature, top_k, top_p, min_p, repetition_penalty, seed
        with logged():
            asked = chat[0][1] if raw else chat
            stream = _native.Stream(self._open(), asked, max_tokens, *sampling, thinking)
        self._log_placement(0)
        return Reply(stream)

    def close(self) -> None:
        """Frees the DSP, once any reply that is being read is dropped too."""
        self._native = None

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> _native.Model:
        if self._native is None:
            raise UsageError("the model is closed")
        return self._native

    def _run(self, inputs: Sequence[object], method: str | None, checks: bool) -> tuple[Any, list[RunWarning]]:
        if "language_model" in self.info:
            raise UsageError("the package is a language model; call generate()")
        with logged():
            if len(inputs) == 1 and isinstance(inputs[0], str | os.PathLike):
                number, arrays = self._open().read(inputs[0], method or "")
            else:
                number, arrays = self._bind(inputs, method)
            outputs, warnings = self._open().run(number, arrays, checks)
        self._log_placement(number)
        names = [output["name"] for output in self.info["methods"][number]["outputs"]]
        result = outputs[0] if len(outputs) == 1 else dict(zip(names, outputs, strict=True))
        return result, [RunWarning(*warning) for warning in warnings]

    def _log_placement(self, method: int) -> None:
        if method not in self._placed and self._native is not None:
            self._placed.add(method)
            logger.warning("%s", self._native.placement(method))

    def _bind(self, inputs: Sequence[object], name: str | None) -> tuple[int, list[Array]]:
        """The first method that takes these inputs, and the inputs in its order and types."""
        named = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], Mapping) else None
        given = {key: as_array(value) for key, value in (enumerate(inputs) if named is None else named.items())}
        methods = self.info["methods"]
        for number, method in enumerate(methods):
            ports = {i if named is None else port["name"]: port for i, port in enumerate(method["inputs"])}
            if name not in (None, method["name"]) or ports.keys() != given.keys():
                continue
            if all(fits(given[key], port["shape"]) for key, port in ports.items()):
                return number, [converted(given[key], port["name"], port["type"]) for key, port in ports.items()]

        def signature(method: dict[str, Any]) -> str:
            ports = (f"{port['name']}: {port['type']} {tuple(port['shape'])}" for port in method["inputs"])
            return f"{method['name']}({', '.join(ports)})"

        shapes = ", ".join(f"{'' if named is None else f'{key}: '}{array.shape}" for key, array in given.items())
        called = "" if name is None else f" called '{name}'"
        raise UsageError(
            f"no method{called} takes {shapes or 'nothing'}; the package has {' and '.join(map(signature, methods))}"
        )


def load(
    package: AnyPath | bytes | bytearray | memoryview,
    device: str = "",
    *,
    soc: str = "",
    soc_file: AnyPath = "",
    threads: int = 0,
    performance_mode: str = "",
    priority: str = "",
    cache_dir: AnyPath = "",
) -> Model:
    """Loads a package or its bytes on `sim`, `host`, `local`, `adb[:SERIAL]` or `ssh:HOST`, as `hexane run` does."""
    source = bytes(package) if isinstance(package, bytearray | memoryview) else os.fspath(package)
    with logged():
        return Model(_native.Model(source, device, soc, soc_file, threads, performance_mode, priority, cache_dir))
