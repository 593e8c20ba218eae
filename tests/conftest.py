import signal

import pytest

from harness import Project, small_cnn


def pytest_configure():
    """A shell's background job starts with Ctrl-C ignored, and tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
