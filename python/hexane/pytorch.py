"""PyTorch models become ONNX files. PyTorch is imported only for one of its own."""

import contextlib
import inspect
import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hexane.arrays import as_array
from hexane.calibration import Batch, Port, Ports
from hexane.errors import Error, UsageError


def is_pytorch(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".pt2"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def in_order(named: Mapping[str, object], function: Any) -> dict[str, object]:
    """Sorts keywords as the function declares them, since the exporter orders the inputs as the keywords come."""
    return {name: named[name] for name in (*inspect.signature(function).parameters, *named) if name in named}


def name_outputs(program: Any) -> None:
    """Names the outputs after the keys of the dict that the model returns, if it returns one."""
    returned, outputs = program.exported_program.call_spec.out_spec, program.model.graph.outputs
    keys = returned.context if returned.type is not None and issubclass(returned.type, dict) else None
    if not isinstance(keys, list) or not len(keys) == len(outputs) == len(set(outputs)):
        return
    taken = {value.name for value in program.model.graph.inputs} | set(program.model.graph.initializers)
    for node in program.model.graph:
        for value in node.outputs:
            if value.name in keys:
                value.name = f"{value.name}.inner"
    for key, output in zip(keys, outputs, strict=True):
        if key not in taken and output.producer() is not None:
            output.name = str(key)


def export(model: Any, example: Batch | None, file: Path) -> Ports:
    """Writes the model as ONNX, as it runs in evaluation mode, and returns its inputs."""
    try:
        import onnxscript  # noqa: F401
        import torch
    except ImportError as error:
        raise Error(f"a PyTorch model needs {error.name}; `pip install 'hexane[torch]'`") from error

    def tensor(value: object) -> object:
        return torch.tensor(as_array(value)) if hasattr(value, "__array_interface__") else value

    is_module = isinstance(model, torch.nn.Module)
    if is_module and example is None:
        raise UsageError("a torch.nn.Module needs example_inputs, which fix its shapes")
    named = {name: tensor(value) for name, value in example.items()} if isinstance(example, Mapping) else {}
    ordered = tuple(map(tensor, example)) if isinstance(example, tuple) else ()
    modes = {module: module.training for module in model.modules()} if is_module else {}
    try:
        if isinstance(model, str | os.PathLike):
            model = torch.export.load(model)
        if is_module:
            named = in_order(named, model.forward)
            with contextlib.suppress(NotImplementedError):  # One made of an ExportedProgram has its mode for good.
                model.eval()
        # The exporter would take a last dict for keywords.
        ordered += ({},) * (not named and bool(ordered) and isinstance(ordered[-1], dict))
        with contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(model, ordered, kwargs=named or None, dynamo=True, verbose=False)
        name_outputs(program)
        program.save(file, external_data=True)
    except Exception as error:
        raise Error(f"PyTorch could not export the model: {error}") from error
    finally:
        for module, was_training in modes.items():
            if module.training != was_training:
                module.train(was_training)
    return [Port(value.name, list(value.shape)) for value in program.model.graph.inputs]
