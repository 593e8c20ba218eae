import json
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, NoReturn

from hexane import _native
from hexane.arrays import AnyPath


class Package(os.PathLike[str]):
    """What `compile` made, in a temporary file that goes when this does. `load` takes it as it takes a path."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="hexane-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def __fspath__(self) -> str:
        return str(self._folder / "model.hxn")

    def __bytes__(self) -> bytes:
        return Path(self).read_bytes()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Package is a temporary file; save() it, and pass its path")

    @property
    def info(self) -> dict[str, Any]:
        """As `hexane inspect --json` gives it."""
        return dict(json.loads(_native.describe(self)))

    def save(self, path: AnyPath) -> None:
        """Any older file stays whole until the new one is. A qnn target's graphs for the host go beside it."""
        _native.copy(self, path)
