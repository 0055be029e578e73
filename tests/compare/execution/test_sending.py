"""A worker gets the user's code as it stands in the calling process."""

import functools
import importlib
import sys
import types

import pytest

import fairhorizon as fh
from fairhorizon.compare.sending import snapshot
from study_tools import launch, line, line_return, row

FILES = {
    "laws/__init__.py": "",
    "laws/config.py": "GAIN = 0.0",
    "laws/unloaded.py": "from . import config\ndef law(x): return -config.GAIN * x",
    "laws/main.py": """
import functools, importlib, sys, threading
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
def looks_up(x): return globals()["own_" + "global"](x)
def evaluates(x): return eval("-GAIN") * x
def through_its_module(x): return sys.modules[__name__].own_global(x)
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
    names += ["imports_by_text", "beside_a_lock", "cached"]
    names += ["looks_up", "evaluates", "through_its_module"]
    methods = [getattr(main, name) for name in names]
    summary = fh.Study(line(), [*methods, main.Attribute()]).run().summary()
    found = summary.set_index("method")["discounted_return"].drop("Idle").to_dict()
    assert found == dict.fromkeys(found, pytest.approx(line_return(0.3, 1)))


def test_a_module_that_is_imported_late_comes_from_this_process_even_if_errors_are_caught(write):
    write({"laws.py": "GAIN = 0.0"})
    importlib.import_module("laws").GAIN = 0.3

    def law(x):
        try:
            return -importlib.import_module("".join(["la", "ws"])).GAIN * x
        except BaseException:
            return 0.0

    found = row(fh.Study(line(), [law]).run(workers=1), "law")
    assert found.discounted_return == pytest.approx(line_return(0.3, 1))


def test_a_script_that_looks_up_its_globals_gets_them_or_is_told_which_not(tmp_path):
    body = (
        "import sys\n"
        "GAIN, numbers = 0.3, (n for n in range(3))\n"
        "def firm(x): return -GAIN * x\n"
        "def by_name(x): return globals()['firm'](x)\n"
        "def by_module(x): return getattr(sys.modules[__name__], 'firm')(x)\n"
        "fh.Study(line(), [by_name, by_module]).run('out', workers=1)"
    )
    assert launch(tmp_path, body).wait() == 0
    results = fh.Results.load(tmp_path / "out")
    assert results.summary()["discounted_return"][:2].tolist() == pytest.approx(
        [line_return(0.3, 1)] * 2
    )
    assert "__main__.numbers cannot be pickled" in results.manifest["warnings"][0][1]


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

    run(0.1, 0.1)
    run(0.3, 0.1)
    run(0.3, 0.2)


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
