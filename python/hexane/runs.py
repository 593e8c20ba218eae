"""One inference: its arrays bound to a method, and its results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hexane import _native
from hexane.arrays import Array, fits
from hexane.buffers import Encoding, Input, Port, Quantised, as_input, bind_input, binding_of, output_array, shape_of
from hexane.errors import UsageError
from hexane.messages import logged

Method = dict[str, Any]  # As `inspect --json` describes it.


def choose_method(methods: Sequence[Method], inputs: Sequence[object], name: str | None) -> tuple[int, list[Input]]:
    """The first method that takes these inputs, and the inputs in its order."""
    named = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], Mapping) else None
    given = {key: as_input(value) for key, value in (enumerate(inputs) if named is None else named.items())}
    for number, method in enumerate(methods):
        ports = {i if named is None else port["name"]: port for i, port in enumerate(method["inputs"])}
        if name not in (None, method["name"]) or ports.keys() != given.keys():
            continue
        if all(fits(shape_of(given[key]), port["shape"]) for key, port in ports.items()):
            return number, [given[key] for key in ports]

    def signature(method: Method) -> str:
        ports = (f"{port['name']}: {port['type']} {tuple(port['shape'])}" for port in method["inputs"])
        return f"{method['name']}({', '.join(ports)})"

    shapes = ", ".join(f"{'' if named is None else f'{key}: '}{shape_of(value)}" for key, value in given.items())
    called = "" if name is None else f" called '{name}'"
    raise UsageError(
        f"no method{called} takes {shapes or 'nothing'}; the package has {' and '.join(map(signature, methods))}"
    )


def encoding_of(model: _native.Model, method: int, is_output: bool, position: int) -> Encoding | None:
    found = model.encoding(method, is_output, position)
    return found and Encoding(np.dtype(f"uint{found[0]}"), found[1], found[2])


class Run:
    """It holds the arrays that the runtime reads and writes."""

    def __init__(
        self, model: _native.Model, number: int, method: Method, inputs: Sequence[Input], out: object, quantised: bool
    ) -> None:
        self.number = number
        self._ports: list[Port] = method["outputs"]
        lengths = {port["length"]["output"] for port in self._ports if "length" in port}
        self._names = [port["name"] for port in self._ports if port["name"] not in lengths]
        given = out if isinstance(out, Mapping) else {} if out is None else {self._names[0]: out}
        if not given.keys() <= set(self._names) or (given and given is not out and len(self._names) > 1):
            raise UsageError(f"out takes a dict of arrays by the outputs' names: {', '.join(self._names)}")

        self._inputs = [
            bind_input(value, port, encoding_of(model, number, False, i) if isinstance(value, Quantised) else None)
            for i, (value, port) in enumerate(zip(inputs, method["inputs"], strict=True))
        ]
        self._encodings = [encoding_of(model, number, True, i) if quantised else None for i in range(len(self._ports))]
        self._outputs = [
            output_array(given.get(port["name"]), port, encoding)
            for port, encoding in zip(self._ports, self._encodings, strict=True)
        ]

    def request(self, priority: int, timeout: float | None) -> _native.Request:
        if timeout is not None and not timeout > 0:
            raise UsageError(f"timeout takes seconds above 0, or None; not {timeout}")
        if not (isinstance(priority, int) and abs(priority) < 2**31):
            raise UsageError(f"priority takes a whole number of 32 bits, not {priority!r}")
        outputs = [binding_of(a, e is not None) for a, e in zip(self._outputs, self._encodings, strict=True)]
        return _native.Request(self.number, self._inputs, outputs, priority, 1000 * (timeout or 0))

    def result(self) -> Any:
        """The output, or a dict of them. One that has a true length is cut to it."""
        arrays = {port["name"]: array for port, array in zip(self._ports, self._outputs, strict=True)}
        results: dict[str, Array | Quantised] = {}
        for port, array, encoding in zip(self._ports, self._outputs, self._encodings, strict=True):
            length = port.get("length")
            found = (
                array[(slice(None),) * length["axis"] + (slice(int(arrays[length["output"]])),)] if length else array
            )
            results[port["name"]] = found if encoding is None else Quantised(found, encoding)
        return results[self._names[0]] if len(self._names) == 1 else {name: results[name] for name in self._names}


class Job:
    """A run that goes on in the background. Its arrays must not change until it is done."""

    def __init__(self, native: _native.Job, run: Run) -> None:
        self._native, self._run = native, run

    def done(self) -> bool:
        return self._native.is_done()

    def result(self) -> Any:
        """Waits, and returns what `Model.run` would, or raises its error."""
        with logged():
            self._native.wait()
        return self._run.result()
