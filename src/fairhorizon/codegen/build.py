"""Compile C to a shared library, once: the result is cached on disk by content."""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import casadi as ca
import llvmlite.binding as llvm
from filelock import FileLock

from fairhorizon.codegen.cache import cache_folder

# Contraction is off so that arithmetic rounds exactly as CasADi's does, in every lane.
_FLAGS = ("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fvisibility=hidden")
_TIMEOUT = 1800  # seconds; the largest models take a few minutes
_PROBE = "#include <math.h>\ndouble fh_probe(double x) { return erf(x); }\n"
_SUFFIX = ".dll" if sys.platform == "win32" else ".so"


class CompileError(RuntimeError):
    """There is no C compiler, it failed, or there is nowhere to keep what it makes."""


def compiler() -> list[str]:
    """The command that compiles C: `$CC`, else the first of the system's that works, else zig's."""
    if chosen := os.environ.get("CC"):
        return shlex.split(chosen, posix=os.name == "posix")
    failure = "no C compiler was found"
    for name in () if sys.platform == "win32" else ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            if not (fault := _fault(path)):
                return [name]
            failure = fault
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise CompileError(f"{failure}\nRun `pip install ziglang`, or set CC to a compiler that works")


@cache
def _fault(path: str) -> str | None:
    """Why a compiler cannot build a library: it may be a stub, or lack its headers or linker."""
    with tempfile.TemporaryDirectory(dir=_writable_cache()) as scratch:
        try:
            _compile([path, *flags()], _PROBE, Path(scratch))
        except CompileError as error:
            return str(error)
    return None


def flags(optimise: str = "-O2") -> list[str]:
    """The compiler's flags, for the CPU of this machine."""
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    return [optimise, native, *_FLAGS, "-shared", "-fPIC"]


@cache
def cpu() -> str:
    """This machine's kind of CPU: its model, and a hash of its instruction sets."""
    features = hashlib.sha256(llvm.get_host_cpu_features().flatten().encode()).hexdigest()
    return f"{platform.machine()} {llvm.get_host_cpu_name()} {features[:8]}"


def toolchain() -> dict[str, str]:
    """What compiled code depends on besides its source."""
    return {"cpu": cpu(), "compiler": _version(tuple(compiler())), "flags": " ".join(flags())}


def library(source: str, optimise: str = "-O2", *, interleave: bool = False) -> Path:
    """The path of `source` compiled to a shared library.

    With `interleave`, independent chains of arithmetic are woven together, as clang does unasked.
    """
    command = [*compiler(), *flags(optimise)]
    if interleave and "clang" not in toolchain()["compiler"]:
        command += ["-fschedule-insns", "-fsched-pressure"]
    key = hashlib.sha256(repr((source, command, toolchain())).encode()).hexdigest()[:32]
    folder = _writable_cache()
    path, checksum = folder / f"fh_{key}{_SUFFIX}", folder / f"fh_{key}.sha256"
    with FileLock(folder / f"fh_{key}.lock"):
        # Loading a damaged library can crash the process, so check it first.
        if not (path.exists() and checksum.exists() and checksum.read_bytes() == _digest(path)):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _compile(command, source, Path(scratch)).replace(path)
            checksum.write_bytes(_digest(path))
    return path


def scalar_source(functions: Sequence[ca.Function]) -> str | None:
    """CasADi's own C for `functions`, or None if they call something that has none."""
    generator = ca.CodeGenerator("fh_scalar")
    for function in functions:
        generator.add(function)
    source: str = generator.dump()
    return None if "#error" in source else source


def _writable_cache() -> Path:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise CompileError(
            f"compiled code cannot be kept in {folder} ({error.strerror}): "
            "set FAIRHORIZON_CACHE to a folder that you can write to"
        ) from error
    return folder


def _compile(command: list[str], source: str, scratch: Path) -> Path:
    (scratch / "model.c").write_text(source, encoding="utf-8")
    made = scratch / f"model{_SUFFIX}"
    _run([*command, "model.c", "-o", made.name, "-lm"], scratch)
    if not made.exists():
        raise CompileError(f"the C compiler {command[0]!r} made no library")
    return made


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


@cache
def _version(command: tuple[str, ...]) -> str:
    return _run([*command, "--version"]).partition("\n")[0]


def _run(command: list[str], folder: Path | None = None) -> str:
    # zig keeps a cache of its own, by default in the home folder, which may be read-only.
    env = {"ZIG_GLOBAL_CACHE_DIR": str(cache_folder() / "zig"), **os.environ}
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, errors="replace", timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(f"the C compiler {command[0]!r} did not run: {error}") from error
    if done.returncode:
        raise CompileError(f"the C compiler {command[0]!r} failed:\n{done.stderr[-2000:]}")
    return done.stdout
