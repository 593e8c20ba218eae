"""The `hexane` command of a wheel, which runs the real one once it knows where the other wheels' libraries are."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a program inherits that.
    os.execv(Path(__file__).parent / "bin/hexane", ["hexane", *sys.argv[1:]])


if __name__ == "__main__":
    main()
