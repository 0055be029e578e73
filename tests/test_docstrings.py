"""Every public name says how to use it, and the examples in the docstrings run."""

import doctest
import inspect
import re

import casadi as ca
import numpy as np
import pytest
from manual import DOCS

import fairhorizon as fh


def public(module, prefix):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public(value, f"{prefix}.{name}")
        elif callable(value):
            yield f"{prefix}.{name}", value


NAMES = dict(public(fh, "fh"))
# `fh.Problem` is `fh.models.Problem`, so keep one name for each.
DISTINCT = sorted({value: name for name, value in NAMES.items()}.values())


@pytest.mark.parametrize("name", DISTINCT)
def test_a_public_name_is_documented_and_its_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = NAMES[name]
    assert value.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(value, name, globs={"fh": fh, "ca": ca, "np": np}):
        runner.run(example)
    assert runner.failures == 0


def test_the_api_reference_lists_every_public_name():
    page = (DOCS / "reference/api.rst").read_text(encoding="utf-8")
    listed = {NAMES[f"fh.{name}"] for name in re.findall(r"^   ([\w.]+)$", page, re.M)}
    assert [name for name, value in NAMES.items() if value not in listed] == []
