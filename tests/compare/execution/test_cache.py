"""Which methods count as the same: within a run, in a worker, and on resuming."""

import functools
import importlib
import sys
import types

import pytest

import fairhorizon as fh
from fairhorizon.compare.execution import snapshot
from study_tools import Gain, line, line_return, row, use_formula_pool

FILES = {
    "laws/__init__.py": "",
    "laws/config.py": "GAIN = 0.0",
    "laws/unloaded.py": "from . import config\ndef law(x): return -config.GAIN * x",
    "laws/main.py": """
import functools, importlib, threading
from laws import config
GAIN, LOCK = 0.0, threading.Lock()

def own_global(x): return -GAIN * x
def other_module(x): return -config.GAIN * x
def imports_when_called(x):
    from .config import GAIN
    return -GAIN * x
def imports_by_text(x): return -importlib.import_module("laws.config").GAIN * x
def imports_what_imports(x):
    import laws.unloaded
    return laws.unloaded.law(x)
def beside_a_lock(x):
    with LOCK:
        return -GAIN * x
@functools.cache
def gain(): return GAIN
def cached(x): return -gain() * x
class Attribute:
    GAIN = 0.0
    def __call__(self, x): return -self.GAIN * x
""",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write the user's files to a folder from which they can be imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in [name for name in sys.modules if name.startswith("laws")]:
        del sys.modules[name]


def test_workers_run_the_code_as_it_stands_in_this_process(write):
    write(FILES)
    main = importlib.import_module("laws.main")
    main.GAIN = main.config.GAIN = main.Attribute.GAIN = 0.3
    write({"laws/main.py": FILES["laws/main.py"].replace("return -", "return +")})
    # The first has a worker to itself, where no other method can have sent its modules.
    names = ["imports_what_imports", "own_global", "other_module", "imports_when_called"]
    methods = [getattr(main, n) for n in (*names, "imports_by_text", "beside_a_lock", "cached")]
    summary = fh.Study(line(), [*methods, main.Attribute()]).run().summary()
    found = summary.set_index("method")["discounted_return"].drop("Idle").to_dict()
    assert found == dict.fromkeys(found, pytest.approx(line_return(0.3, 1)))


def test_a_global_that_cannot_be_sent_is_imported_and_never_trusted(write, tmp_path):
    source = "GAINS = (0.3 for _ in range(10**9))\ndef law(x): return -next(GAINS) * x"
    write({"laws.py": source})
    study = fh.Study(line(), [importlib.import_module("laws").law])
    for gain in ("0.3", "0.25"):
        write({"laws.py": source.replace("0.3", gain)})
        with pytest.warns(UserWarning, match=r"laws\.GAINS cannot be pickled"):
            found = row(study.run(tmp_path / "out"), "law")
        assert found.discounted_return == pytest.approx(line_return(float(gain), 1))


@pytest.mark.parametrize(
    "source",
    [
        "import ctypes\nLIBRARY = ctypes.pythonapi\ndef law(x): return -GAIN * x * bool(LIBRARY)",
        "import functools\n@functools.singledispatch\ndef law(x): return -GAIN * x",
    ],
)
def test_values_set_at_run_time_arrive_beside_what_cannot_be_pickled(write, source):
    write({"laws.py": f"GAIN = 0.0\n{source}"})
    laws = importlib.import_module("laws")
    laws.GAIN = 0.3
    with pytest.warns(UserWarning, match="cannot be pickled"):
        found = row(fh.Study(line(), [laws.law]).run(), "law")
    assert found.discounted_return == pytest.approx(line_return(0.3, 1))


def test_a_resumed_study_sees_edits_to_the_modules_and_data_that_workers_read(write, tmp_path):
    data = tmp_path / "offset.txt"

    def law(x):
        from laws import GAIN

        return -(GAIN + float(data.read_text())) * x

    def run(gain, offset):
        write({"laws.py": f"GAIN = {gain}", data.name: str(offset)})
        found = row(fh.Study(line(), [law]).run(tmp_path / "out"), "law")
        assert found.discounted_return == pytest.approx(line_return(gain + offset, 1))
        return found.mean_seconds

    run(0.1, 0.1)
    run(0.3, 0.1)
    assert run(0.3, 0.2) == run(0.3, 0.2)  # Equal times: it was not run again.


def test_methods_that_differ_only_deep_inside_have_different_hashes():
    def law(x, gain):
        return -gain * x

    def wrapped(gain):
        return functools.wraps(law)(functools.partial(law, gain=gain))

    def decorated(gain):
        return functools.wraps(law)(lambda x: law(x, gain))

    def viewed(gain):
        values = types.MappingProxyType({"gain": gain}).values()
        return lambda x: law(x, *values)

    for make in (wrapped, decorated, viewed):
        assert snapshot.take(make(0.1)).digest != snapshot.take(make(0.2)).digest


def test_even_equal_hashes_merge_no_two_methods(monkeypatch, tmp_path):
    ran, take = use_formula_pool(monkeypatch), snapshot.take
    monkeypatch.setattr(snapshot, "take", lambda value: take(value)._replace(digest="equal"))
    study = fh.Study(line(), {"a": Gain(0.1), "b": Gain(0.4)})
    for _ in range(2):
        found = study.run(tmp_path).summary()["discounted_return"]
        assert found.tolist() == pytest.approx([line_return(gain, 1) for gain in (0.1, 0.4, 0)])
    assert len(ran) == 3


def test_a_changed_library_reruns_the_methods_that_could_use_it(monkeypatch, tmp_path):
    ran, study = use_formula_pool(monkeypatch), fh.Study(line(), [Gain()])
    study.run(tmp_path)
    monkeypatch.setattr("fairhorizon.compare.execution.origins.libraries_digest", lambda: "new")
    study.run(tmp_path)
    assert sorted(job.candidate.label for job in ran) == ["Gain", "Gain", "Idle"]
