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
import platformdirs
from filelock import FileLock

# Contraction is off so that arithmetic rounds exactly as CasADi's does, in every lane.
_FLAGS = ("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fvisibility=hidden")
_TIMEOUT = 1800
_SUFFIX = ".dll" if sys.platform == "win32" else ".so"


class CompileError(RuntimeError):
    """There is no C compiler, or it failed."""


def compiler() -> list[str]:
    """The command that compiles C: `$CC`, else the system's, else ziglang's."""
    if chosen := os.environ.get("CC"):
        return shlex.split(chosen, posix=os.name == "posix")
    if sys.platform != "win32" and (
        found := next(filter(shutil.which, ("cc", "gcc", "clang")), "")
    ):
        return [found]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise CompileError("no C compiler was found: run `pip install ziglang`, or set CC")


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


def cache_folder() -> Path:
    """Where libraries are kept: `$FAIRHORIZON_CACHE`, else the user's cache. Safe to delete."""
    chosen = os.environ.get("FAIRHORIZON_CACHE")
    return Path(chosen).resolve() if chosen else platformdirs.user_cache_path("fairhorizon")


def library(source: str, optimise: str = "-O2", *, interleave: bool = False) -> Path:
    """The path of `source` compiled to a shared library.

    With `interleave`, independent chains of arithmetic are woven together, as clang does unasked.
    """
    command = [*compiler(), *flags(optimise)]
    if interleave and "clang" not in toolchain()["compiler"]:
        command += ["-fschedule-insns", "-fsched-pressure"]
    key = hashlib.sha256(repr((source, command, toolchain())).encode()).hexdigest()[:32]
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    path, checksum = folder / f"fh_{key}{_SUFFIX}", folder / f"fh_{key}.sha256"
    with FileLock(folder / f"fh_{key}.lock"):
        # Loading a damaged library can crash the process, so check it first.
        if not (path.exists() and checksum.exists() and checksum.read_bytes() == _digest(path)):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                Path(scratch, "model.c").write_text(source, encoding="utf-8")
                _run([*command, "model.c", "-o", path.name, "-lm"], scratch)
                Path(scratch, path.name).replace(path)
            checksum.write_bytes(_digest(path))
    return path


def scalar_source(functions: Sequence[ca.Function]) -> str | None:
    """CasADi's own C for `functions`, or None if they call something that has none."""
    generator = ca.CodeGenerator("fh_scalar")
    for function in functions:
        generator.add(function)
    source: str = generator.dump()
    return None if "#error" in source else source


def compiled(functions: Sequence[ca.Function], optimise: str = "-O2") -> list[ca.Function]:
    """`functions` as CasADi functions that run compiled code; themselves where there is none.

    Their names must start with `fh_`: a name such as `step` would bind to the C library's.
    """
    if (source := scalar_source(functions)) is None:
        return list(functions)
    exporting = "#define GCC_HASCLASSVISIBILITY\n" + source
    importer = ca.Importer(str(library(exporting, optimise)), "dll")
    return [ca.external(function.name(), importer) for function in functions]


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


@cache
def _version(command: tuple[str, ...]) -> str:
    return _run([*command, "--version"]).partition("\n")[0]


def _run(command: list[str], folder: str | None = None) -> str:
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, errors="replace", timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(f"the C compiler {command[0]!r} did not run: {error}") from error
    if done.returncode:
        raise CompileError(f"the C compiler {command[0]!r} failed:\n{done.stderr[-2000:]}")
    return done.stdout
