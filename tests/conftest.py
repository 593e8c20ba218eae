import signal
import zlib

import pytest

from harness import Project, small_cnn


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="leave out `slow` tests, and most `sampled` cases")


def pytest_configure():
    """A shell's background job starts with Ctrl-C ignored, and tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    def is_kept(item):
        mark = item.get_closest_marker("sampled")
        return not item.get_closest_marker("slow") and (
            mark is None or zlib.crc32(item.name.encode()) % mark.args[0] == 0
        )

    if config.option.sample:
        config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
        items[:] = filter(is_kept, items)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own, and never the user's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HEXANE_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def cnn(tmp_path):
    """A small network, not yet compiled."""
    return Project(tmp_path, small_cnn())


@pytest.fixture
def compiled(cnn):
    """The same, compiled for SA8295."""
    cnn.compile()
    return cnn
