import pytest

from study_tools import use_formula_pool


@pytest.fixture
def ran(monkeypatch):
    """Studies run in this process, on a clock that is a formula. This is the list of their jobs."""
    return use_formula_pool(monkeypatch)
