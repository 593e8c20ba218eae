"""Compile neural networks for the Hexagon NPU of Snapdragon SoCs, and run them."""

from hexane import _native, libraries
from hexane.buffers import Buffer, Encoding, Planes, Quantised
from hexane.compiling import Package, compile
from hexane.errors import DoesNotFitError, Error, TimedOutError, UsageError
from hexane.model import Model, Reply, RunWarning, load
from hexane.runs import Job

__all__ = [
    "Buffer",
    "DoesNotFitError",
    "Encoding",
    "Error",
    "Job",
    "Model",
    "Package",
    "Planes",
    "Quantised",
    "Reply",
    "RunWarning",
    "TimedOutError",
    "UsageError",
    "compile",
    "load",
]
__version__ = _native.version

libraries.export_paths()
