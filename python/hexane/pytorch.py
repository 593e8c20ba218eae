"""PyTorch models become ONNX files. PyTorch is imported only for one of its own."""

import contextlib
import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hexane.arrays import as_array
from hexane.errors import Error, UsageError


def is_pytorch(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".pt2"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def export(model: Any, example: tuple[object, ...] | Mapping[str, object] | None, file: Path) -> int:
    """Writes it as it runs in evaluation mode. Returns how many inputs it has."""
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
    named = {name: tensor(value) for name, value in example.items()} if isinstance(example, Mapping) else None
    ordered = tuple(map(tensor, example)) if isinstance(example, tuple) else ()
    modes = {module: module.training for module in model.modules()} if is_module else {}
    try:
        if isinstance(model, str | os.PathLike):
            model = torch.export.load(model)
        for module in modes:
            module.training = False
        with contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(model, ordered, kwargs=named, dynamo=True, verbose=False)
        program.save(file, external_data=True)
    except Exception as error:
        raise Error(f"PyTorch could not export the model: {error}") from error
    finally:
        for module, was_training in modes.items():
            module.training = was_training
    return len(program.model.graph.inputs)
