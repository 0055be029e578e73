import pytest

from study_tools import treat_gains_as_data, use_formula_pool


@pytest.fixture
def ran(monkeypatch):
    """Studies run in this process, on a clock that is a formula. This is the list of their jobs."""
    return use_formula_pool(monkeypatch)


@pytest.fixture
def gains_as_data(monkeypatch):
    treat_gains_as_data(monkeypatch)
