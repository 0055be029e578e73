"""Tuples by reference, the layout of arrays, and copies of lanes, in compiled code."""

from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.datamodel import default_manager, models

from fairhorizon.codegen.kernel import tables
from fairhorizon.codegen.searches import layout
from fairhorizon.codegen.searches.pinned import pinned
from fairhorizon.codegen.searches.vectors import copy_lanes


class Inside(NamedTuple):
    flag: bool
    table: np.ndarray


class Outside(NamedTuple):
    count: int
    by_value: Inside
    by_reference: Inside
    scale: float


def test_compiled_code_reads_every_field_and_writes_to_the_same_arrays():
    @numba.njit(_nrt=False)
    def add(given):
        if given.by_value.flag and not given.by_reference.flag:
            given.by_reference.table[1, 2] += given.count * given.scale * given.by_value.table[1]

    inside = Inside(False, np.ones((2, 3)))
    add(pinned(Outside(3, Inside(True, np.array([0.0, 5.0])), pinned(inside), 0.5)))
    assert inside.table.tolist() == [[1, 1, 1], [1, 1, 8.5]]


def test_the_size_of_a_value_is_what_numba_documents():
    # An array is its owner, parent, count, item size and data, and a shape and strides by axis.
    assert layout.size_of(numba.float64[:, :, ::1]) == 8 * (5 + 2 * 3)
    assert layout.size_of(numba.typeof((1j, 2.0))) == 24


@pytest.mark.parametrize("name", ["data", "strides"])
def test_another_layout_of_arrays_is_refused(name):
    kind = numba.float64[:, ::1]
    real = default_manager[kind]
    layout.check_array(real)
    members = dict(zip(real._fields, real._members, strict=True))
    members[name] = numba.types.UniTuple(numba.int32, 2)
    changed = models.StructModel(default_manager, kind, list(members.items()))
    with pytest.raises(RuntimeError, match=f"array's {name} .* numba {numba.__version__}"):
        layout.check_array(changed)


def test_only_the_lanes_of_the_mask_are_copied():
    source, lanes = tables(2, 3, 12) + 1, [0, 3, 7, 8, 11]
    mask = sum(1 << lane for lane in lanes)
    for copy in (copy_lanes, numba.njit(_nrt=False)(lambda *given: copy_lanes(*given))):
        copy(source, target := tables(2, 3, 12), 12, mask)
        assert np.flatnonzero(target.any(axis=(0, 1))).tolist() == lanes
        assert target[:, :, lanes].all()
