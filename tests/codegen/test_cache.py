"""Entries of the cache: damage, the limit on their size, and a full disk."""

import errno
import os
import time

import pytest

from fairhorizon.codegen import cache
from fairhorizon.codegen.searches.jit import jit

CONTENT = bytes(range(250)) * 1200  # 0.3 MB


def entry(folder, number):
    return folder / f"fh_{number:032x}.so"


def age(path, days):
    then = time.time() - days * 86400
    for each in path.parent.glob(f"{path.stem}*"):
        os.utime(each, (then, then))


def kept(folder):
    return sorted(int(path.stem[3:], 16) for path in folder.glob("*.so"))


@pytest.mark.parametrize("suffix", [".so", ".sum"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b[:9] + b"\xff" + b[10:], lambda b: bytes(len(b))],
    ids=["emptied", "truncated", "a byte changed", "zeroed"],
)
def test_any_damage_is_a_miss(tmp_path, suffix, damage):
    path = entry(tmp_path, 1)
    cache.store(path, CONTENT)
    file = path.with_suffix(suffix)
    file.write_bytes(damage(file.read_bytes()))
    assert cache.load(path) is None
    cache.store(path, CONTENT)
    assert cache.load(path) == CONTENT


def test_the_entries_that_were_used_longest_ago_go(tmp_path, monkeypatch):
    for number in range(6):
        cache.store(entry(tmp_path, number), CONTENT)
        age(entry(tmp_path, number), days=10 - number)
    cache.load(entry(tmp_path, 0))
    monkeypatch.setenv("FAIRHORIZON_CACHE_MB", "1")
    age(tmp_path / "fh_trimmed", days=1)
    cache.store(entry(tmp_path, 6), b"new")
    assert kept(tmp_path) == [0, 4, 5, 6]
    assert len([*tmp_path.glob("*.sum")]) == 4


def test_only_our_own_unused_files_ever_go(tmp_path, monkeypatch):
    cache.store(entry(tmp_path, 1), CONTENT)
    earlier = tmp_path / "fairhorizon-loops" / "0123456789ab"
    crashed = entry(tmp_path, 2).with_suffix(".scratch")
    theirs = tmp_path / "fh_notes.d"
    for folder in (earlier, crashed, theirs):
        folder.mkdir(parents=True)
        (folder / "file").write_bytes(CONTENT)
        age(folder, days=1)
    monkeypatch.setenv("FAIRHORIZON_CACHE_MB", "0")
    cache.trim(tmp_path)
    assert kept(tmp_path) == [1]
    assert [folder.exists() for folder in (earlier, crashed, theirs)] == [False, False, True]


def test_a_limit_that_is_no_number_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRHORIZON_CACHE_MB", "1GB")
    with pytest.raises(cache.CacheError, match=r"FAIRHORIZON_CACHE_MB .* '1GB'"):
        cache.store(entry(tmp_path, 1), CONTENT)


def test_a_full_disk_is_named_and_a_search_runs_all_the_same(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    message = f"{tmp_path} .No space left"
    with pytest.raises(cache.CacheError, match=message):
        cache.store(entry(tmp_path, 1), CONTENT)
    with pytest.warns(UserWarning, match=message):
        assert jit(lambda number: number + 1)(1) == 2
    assert not [path for path in tmp_path.iterdir() if "trim" not in path.name]
