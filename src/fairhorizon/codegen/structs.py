"""Structs that C and Python share, defined once: in Python, from which the C is written.

    class Row(ctypes.Structure):
        _fields_ = (("count", ctypes.c_int64), ("values", ctypes.c_double * 3))

    source = declaration("fh_row", Row) + code_that_uses_it

A field is a number, a pointer, a function pointer, a struct, or an array of those.
"""

import ctypes
from typing import Any

from fairhorizon.checks import Array

Doubles = ctypes.POINTER(ctypes.c_double)
"""The type of a field `double *`."""

_NAMES = {
    None: "void",
    ctypes.c_void_p: "void *",
    ctypes.c_double: "double",
    ctypes.c_int: "int",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint64: "uint64_t",
}


def pointer(array: Array) -> Any:
    """`array` as a value for a field of `Doubles`. A struct does not keep the array alive."""
    return array.ctypes.data_as(Doubles)


def array_of(kind: Any, *shape: int) -> Any:
    """The type of a field `kind name[shape[0]][shape[1]]...`."""
    for length in reversed(shape):
        kind = kind * length
    return kind


def declaration(name: str, struct: type[ctypes.Structure]) -> str:
    """The typedef of `struct`, which compiles only if C lays it out as Python does."""
    lines = ["#include <stddef.h>", "#include <stdint.h>", "typedef struct {"]
    layout = [f"sizeof({name}) == {ctypes.sizeof(struct)}"]
    for field, kind, *_ in struct._fields_:
        lines.append(f"    {_declarator(kind, field)};")
        layout.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
    lines.append(f"}} {name};")
    # Exported C shares nothing with Python, and its target may have pointers of another size.
    lines.append("#ifndef FH_STANDALONE")
    for fact in layout:
        lines.append(f'_Static_assert({fact}, "C and Python lay out {name} differently");')
    lines.append("#endif")
    return "\n".join(lines) + "\n"


def _declarator(kind: Any, name: str) -> str:
    """C's way to say that `name` is a `kind`."""
    if kind in _NAMES:
        return f"{_NAMES[kind]} {name}".strip()
    if issubclass(kind, ctypes.Array):
        return _declarator(kind._type_, f"{name}[{kind._length_}]")
    if issubclass(kind, ctypes.Structure):
        members = [f"{_declarator(member, field)};" for field, member, *_ in kind._fields_]
        return f"struct {{ {' '.join(members)} }} {name}"
    if issubclass(kind, ctypes._Pointer) and kind._type_ in _NAMES:
        return _declarator(kind._type_, f"*{name}")
    if issubclass(kind, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        arguments = [_declarator(argument, "") for argument in kind._argtypes_]
        return _declarator(kind._restype_, f"(*{name})({', '.join(arguments) or 'void'})")
    raise TypeError(f"a struct that C shares cannot hold {name}, a {kind.__name__}")
