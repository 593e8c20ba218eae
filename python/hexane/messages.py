"""Notes go to the logger `hexane`, and progress to a bar."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hexane import _native

logger = logging.getLogger("hexane")


def log_waiting() -> None:
    for is_note, text in _native.take_messages():
        logger.log(logging.WARNING if is_note else logging.DEBUG, "%s", text)


@contextmanager
def logged() -> Iterator[None]:
    try:
        yield
    finally:
        log_waiting()


class Bar:
    """A progress bar, which shows in a terminal and in a notebook, and nowhere else."""

    def __init__(self) -> None:
        self.activity = ""
        self.bar: Any = None

    def __call__(self, activity: str, done: int, total: int) -> None:
        from tqdm.auto import tqdm

        if activity != self.activity or self.bar.total != total:
            self.close()
            # With None, tqdm shows only on a terminal. A notebook's stderr is no terminal, but can show a bar.
            disable = False if "ipykernel" in sys.modules else None
            self.activity, self.bar = activity, tqdm(desc=activity, total=total, leave=False, disable=disable)
        self.bar.update(done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
