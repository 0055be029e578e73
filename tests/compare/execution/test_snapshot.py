import importlib.util
import os
import subprocess
import sys

import pytest

from fairhorizon.compare.execution import snapshot

SOURCE = """
import dataclasses, functools, threading
import numpy as np
import fairhorizon as fh

GAINS = np.array([0.5, 0.25])
LOCK = threading.Lock

@functools.cache
def table():
    return 5

def helper(x, scale=2):
    return scale * GAINS[0] * x if "a" in {"a", "b", "c"} else helper(x)

def closed(offset):
    return lambda x: helper(x) + offset

class Base:
    @staticmethod
    def sign():
        return -1

    @property
    def size(self):
        return 11 + 0 * self.extra

    @functools.cached_property
    def extra(self):
        return table()

@dataclasses.dataclass(frozen=True)
class Own(Base):
    law: object = functools.partial(closed(7))
    names: frozenset = frozenset("xyz")

    def build(self, problem):
        return self.sign() * self.size * self.law(1)

method = Own()
"""


def digest(value):
    return snapshot.take(value).digest


def load(monkeypatch, path, source, name="own_method"):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.25]", "0.26]"),
        ("scale=2", "scale=3"),
        ("closed(7)", "closed(8)"),
        ("+ offset", "- offset"),
        ("return -1", "return -2"),
        ("return 5", "return 6"),
        ("return 11", "return 12"),
        ("Own()", "Own(names=frozenset('xy'))"),
    ],
)
def test_any_change_to_what_a_method_reaches_changes_its_hash(monkeypatch, tmp_path, old, new):
    before = digest(load(monkeypatch, tmp_path / "a.py", SOURCE).method)
    after = load(monkeypatch, tmp_path / "b.py", SOURCE.replace(old, new)).method
    assert digest(after) != before


def test_code_in_a_neighbouring_module_counts(monkeypatch, tmp_path):
    found = set()
    for gain in (1, 2):
        load(monkeypatch, tmp_path / f"n{gain}.py", f"def law(x): return {gain} * x", "neighbour")
        source = "import neighbour\nmethod = lambda x: neighbour.law(x)"
        found.add(digest(load(monkeypatch, tmp_path / "a.py", source).method))
    assert len(found) == 2


def test_the_hash_ignores_layout_and_process_and_code_travels_with_the_method(
    monkeypatch, tmp_path
):
    method = load(monkeypatch, tmp_path / "a.py", SOURCE).method
    taken = snapshot.take(method)
    assert digest(method) == taken.digest
    (tmp_path / "own_method.py").write_text(f"# A comment\n\n{SOURCE}\nunrelated = 1")
    script = (
        "import sys, own_method; from fairhorizon.compare.execution.snapshot import *; "
        "print(take(own_method.method).digest, restore(sys.stdin.buffer.read()).build(None))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "5"}
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, input=taken.data, env=environment, cwd=tmp_path)
    assert output.decode().split() == [taken.digest, "-88.0"]


def test_an_environment_variable_that_the_code_names_counts(monkeypatch):
    found = set()
    for gain in "12":
        monkeypatch.setenv("LAW_GAIN", gain)
        found.add(digest(lambda x: float(os.environ["LAW_GAIN"]) * x))
    assert len(found) == 2
