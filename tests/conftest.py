import pytest

from harness import Project, small_cnn


@pytest.fixture
def cnn(tmp_path):
    """A small network, not yet compiled."""
    return Project(tmp_path, small_cnn())


@pytest.fixture
def compiled(cnn):
    """The same, compiled for SA8295."""
    cnn.compile()
    return cnn
