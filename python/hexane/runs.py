"""One inference: its arrays bound to a method, and its results."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from hexane import _native
from hexane.arrays import Array, fits
from hexane.buffers import Binding, Port, Quantised, as_input, shape_of
from hexane.errors import UsageError
from hexane.messages import logged


class Method:
    def __init__(self, model: _native.Model, number: int, described: dict[str, Any]) -> None:
        self.number = number
        self.name: str = described["name"]
        self.inputs = [Port(port, model.encoding(number, False, i)) for i, port in enumerate(described["inputs"])]
        self.outputs = [Port(port, model.encoding(number, True, i)) for i, port in enumerate(described["outputs"])]
        self._positions = {port.name: i for i, port in enumerate(self.outputs)}
        lengths = {port.length["output"] for port in self.outputs if port.length}
        self._results = [port.name for port in self.outputs if port.name not in lengths]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{port.name}: {port.dtype} {port.shape}' for port in self.inputs)})"

    def bind_outputs(self, out: object, quantised: bool) -> list[Binding]:
        given = {} if out is None else out if isinstance(out, Mapping) else {self._results[0]: out}
        if given and (not given.keys() <= set(self._results) or (given is not out and len(self._results) > 1)):
            raise UsageError(f"out takes a dict of arrays by the outputs' names: {', '.join(self._results)}")
        return [port.bind_output(given.get(port.name), quantised) for port in self.outputs]

    def result(self, outputs: Sequence[Binding]) -> Any:
        """The output, or a dict of them."""
        if len(self._results) == 1:
            return self._value(self._results[0], outputs)
        return {name: self._value(name, outputs) for name in self._results}

    def _value(self, name: str, outputs: Sequence[Binding]) -> Array | Quantised:
        port, (array, _, is_quantised) = self.outputs[self._positions[name]], outputs[self._positions[name]]
        if port.length:
            length = int(outputs[self._positions[port.length["output"]]][0])
            array = array[(slice(None),) * port.length["axis"] + (slice(length),)]
        return Quantised(array, port.encoding) if is_quantised and port.encoding else array


def bind_inputs(methods: Sequence[Method], inputs: Sequence[Any], name: str | None) -> tuple[Method, list[Binding]]:
    """The first method that takes these inputs, and the inputs in its order."""
    first = methods[0]
    # A camera's loop finds the CPU's caches cold, and then the rest would cost as much as the call.
    if name is None and len(inputs) == len(first.inputs) and all(map(Port.takes_as_it_is, first.inputs, inputs)):
        return first, [(array, None, False) for array in inputs]

    named = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], Mapping) else None
    given = {key: as_input(value) for key, value in (enumerate(inputs) if named is None else named.items())}
    for method in methods:
        ports = {i if named is None else port.name: port for i, port in enumerate(method.inputs)}
        if name not in (None, method.name) or ports.keys() != given.keys():
            continue
        if all(fits(shape_of(given[key]), port.shape) for key, port in ports.items()):
            return method, [port.bind_input(given[key]) for key, port in ports.items()]

    shapes = ", ".join(f"{'' if named is None else f'{key}: '}{shape_of(value)}" for key, value in given.items())
    called = "" if name is None else f" called '{name}'"
    raise UsageError(
        f"no method{called} takes {shapes or 'nothing'}; the package has {' and '.join(map(str, methods))}"
    )


def request_of(
    method: Method, inputs: list[Binding], outputs: list[Binding], priority: int = 0, timeout: float | None = None
) -> _native.Request:
    """It does not keep the arrays."""
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise UsageError(f"timeout takes seconds above 0, or None; not {timeout!r}")
    if not (isinstance(priority, int | Integral) and abs(priority) < 2**31):
        raise UsageError(f"priority takes a whole number of 32 bits, not {priority!r}")
    return _native.Request(method.number, inputs, outputs, int(priority), 1000.0 * (timeout or 0))


class Job:
    """A run that goes on in the background. Its arrays must not change until it is done."""

    def __init__(self, native: _native.Job, model: object, method: Method, outputs: list[Binding]) -> None:
        self._native, self._method, self._outputs = native, method, outputs
        self._model = model  # Or it could be freed before the run starts.

    def done(self) -> bool:
        return self._native.is_done()

    def result(self) -> Any:
        """Waits, and returns what `Model.run` would, or raises its error."""
        with logged():
            self._native.wait()
        return self._method.result(self._outputs)
