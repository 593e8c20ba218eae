"""Compile neural networks for the Hexagon NPU of Snapdragon SoCs, and run them."""

from hexane import _native, libraries
from hexane.compiling import Package, compile
from hexane.errors import DoesNotFitError, Error, UsageError
from hexane.model import Model, Reply, RunWarning, load

__all__ = ["DoesNotFitError", "Error", "Model", "Package", "Reply", "RunWarning", "UsageError", "compile", "load"]
__version__ = _native.version

libraries.export_paths()
