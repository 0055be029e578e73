"""Structs that C and Python share."""

import ctypes

import numpy as np
import pytest

from fairhorizon.codegen import build, structs

Scale = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int)


class Mixed(ctypes.Structure):
    _fields_ = (
        ("flag", ctypes.c_int),
        ("matrix", structs.array_of(ctypes.c_double, 2, 3)),
        ("values", structs.Doubles),
        ("scale", Scale),
        ("count", ctypes.c_int64),
    )


USE = """
__attribute__((visibility("default"))) void fh_use(fh_mixed *m) {
    m->matrix[1][0] = m->scale(m->values[m->count], m->flag);
}
"""


def test_c_reads_and_writes_the_fields_that_python_does():
    library = ctypes.CDLL(str(build.library(structs.declaration("fh_mixed", Mixed) + USE)))
    mixed = Mixed(flag=3, count=2, scale=Scale(lambda value, times: value * times))
    mixed.values = structs.pointer(np.array([1.0, 2.0, 7.0]))
    library.fh_use(ctypes.byref(mixed))
    assert np.ctypeslib.as_array(mixed.matrix).tolist() == [[0, 0, 0], [21, 0, 0]]


def test_another_layout_in_c_does_not_compile():
    with pytest.raises(build.CompileError, match="lay out fh_mixed differently"):
        build.library("#pragma pack(1)\n" + structs.declaration("fh_mixed", Mixed))


def test_a_field_that_c_cannot_share_is_named():
    class Text(ctypes.Structure):
        _fields_ = (("label", ctypes.c_wchar_p),)

    with pytest.raises(TypeError, match="label"):
        structs.declaration("fh_text", Text)
