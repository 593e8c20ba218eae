"""Changes a package in place, and repairs its checksums, as a bug in the compiler would leave them."""

import ctypes
import functools
import importlib
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HEADER_BYTES = 32


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype = ctypes.c_uint64
    return function(bytes(data), ctypes.c_size_t(len(data)))


@functools.cache
def schema():
    with tempfile.TemporaryDirectory() as folder:
        source, text = Path(folder, "index.fbs"), (Path(__file__).parents[1] / "runtime/package/index.fbs").read_text()
        source.write_text(text.replace("hexane.index", "package_index"))  # The Python package has the name `hexane`.
        subprocess.run(["flatc", "--python", "--gen-object-api", "-o", folder, source], check=True)
        sys.path.insert(0, folder)
        module = importlib.import_module("package_index.Index")
        module.IndexT()
        sys.path.remove(folder)
        return module


class OpenPackage:
    """The index's arrays, and the blobs, are views of the file's bytes."""

    def __init__(self, path):
        self.bytes = bytearray(path.read_bytes())
        self.index = schema().IndexT.InitFromObj(schema().Index.GetRootAs(self.bytes, HEADER_BYTES))
        self.partitions = self.index.targets[0].plans[0].partitions

    def node(self, name):
        return next((p, node) for p in self.partitions for node in p.nodes if node.name == name.encode())

    def blob(self, number):
        entry = self.index.blobs[number]
        return np.frombuffer(self.bytes, np.uint8, entry.size, entry.offset)

    def replace_hash(self, old, new):
        struct.pack_into("<Q", self.bytes, self.bytes.index(struct.pack("<Q", old), HEADER_BYTES), new)

    def save(self, path):
        for number, entry in enumerate(self.index.blobs):
            self.replace_hash(entry.hash, xxh3(self.blob(number)))
        (index_bytes,) = struct.unpack_from("<I", self.bytes, 20)
        struct.pack_into("<Q", self.bytes, 8, xxh3(self.bytes[16 : HEADER_BYTES + index_bytes]))
        path.write_bytes(self.bytes)
        return path
