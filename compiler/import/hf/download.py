"""Downloads files with huggingface_hub for hub.cc, which is at the other end of its stdin and stdout.

Each line either way is a JSON object. A request has `repository`, `revision`, `file` and `is_patient`. Its reply has
the file's `path`, which is null if the hub has no such file, or an `error` and an HTTP `status`. Before the reply come
any number of `note`s, and of `done` and `total` in bytes.
"""

import contextlib
import inspect
import io
import json
import logging
import os
import select
import signal
import sys
import threading
from pathlib import Path
from typing import Any


def say(**message: object) -> None:
    os.write(1, json.dumps(message).encode() + b"\n")


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(note=record.getMessage())


def progress_bar() -> type:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *, total: int | None = None, initial: int = 0, **_: object) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO(), disable=False)
            self.size = total or 0  # Xet goes on to change `total`.

        def update(self, n: int = 1) -> None:
            self.n += n
            say(done=int(self.n), total=self.size)

        def display(self, *_: object, **__: object) -> None:
            pass

    return Bar


def status_of(error: BaseException) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def download(repository: str, revision: str, file: str, is_patient: bool) -> str | None:
    import huggingface_hub as hub
    from huggingface_hub import errors

    if not is_patient:  # One try shows whether the hub can be reached, where a download would try for minutes.
        with contextlib.suppress(errors.HfHubHTTPError):
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, file, revision=revision), timeout=3)
    # transformers 4 holds huggingface_hub to releases that cannot tell of their progress.
    options: dict[str, Any] = {}
    if "tqdm_class" in inspect.signature(hub.hf_hub_download).parameters:
        options["tqdm_class"] = progress_bar()
    try:
        return str(hub.hf_hub_download(repository, file, revision=revision, **options))
    except Exception as error:
        cause = (error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None) or error
        # A mirror's 404 may not say what it is that it lacks.
        if status_of(cause) == 404 and not isinstance(
            cause, errors.RepositoryNotFoundError | errors.RevisionNotFoundError
        ):
            return None
        raise cause from None


def stop_with_parent() -> None:
    """By an exception, so that huggingface_hub removes its unfinished file."""

    def watch() -> None:
        poll = select.poll()
        poll.register(0, select.POLLHUP)
        poll.poll()
        signal.pthread_kill(main_thread, signal.SIGTERM)

    main_thread = threading.get_ident()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    # Python's -E has left PYTHONPATH out, since an empty or relative part of it stands for the working folder.
    sys.path[:1] = [part for part in os.environ.get("PYTHONPATH", "").split(os.pathsep) if Path(part).is_absolute()]
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_XET_TELEMETRY_ENABLED="0")
    stop_with_parent()
    from huggingface_hub.utils import logging as hub_logging

    hub_logging.get_logger().handlers = [Notes()]
    say(ready=True)
    for line in sys.stdin.buffer:
        try:
            say(path=download(**json.loads(line)))
        except Exception as error:
            say(error=str(error) or type(error).__name__, status=status_of(error))


if __name__ == "__main__":
    main()
