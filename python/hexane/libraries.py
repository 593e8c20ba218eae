"""ONNX Runtime, Qualcomm's libraries and huggingface_hub come in wheels of their own."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def folder_of(package: str) -> Path | None:
    spec = find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def export_paths() -> None:
    """Tells the native code where those libraries are, through any environment variable that is not set."""
    if runtime := folder_of("onnxruntime"):
        for library in runtime.glob("capi/libonnxruntime.so.*"):
            os.environ.setdefault("HEXANE_ONNXRUNTIME", str(library))
    if plugin := folder_of("onnxruntime_qnn"):
        os.environ.setdefault("HEXANE_QNN_DIR", str(plugin))
    if sys.executable and folder_of("huggingface_hub"):
        os.environ.setdefault("HEXANE_PYTHON", sys.executable)
