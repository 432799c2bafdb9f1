import pytest

from tstm.kernels import library


@pytest.fixture
def called(monkeypatch):
    """The names of the kernels that have been called."""
    used, loaded = set(), library.library()
    if loaded is None:
        pytest.skip("the kernels need gcc")

    class Watched:
        def __getattr__(self, name):
            kernel = getattr(loaded, name)
            return lambda *words: used.add(name) or kernel(*words)

    monkeypatch.setattr(library, "library", Watched)
    return used
