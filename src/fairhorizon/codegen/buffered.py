"""Calling a CasADi function with no copying."""

import casadi as ca
import numpy as np

from fairhorizon.checks import Array


class Buffered:
    """A CasADi function that reads and writes arrays in place: a plain call costs 30 us more."""

    def __init__(self, function: ca.Function, **given: Array) -> None:
        self._buffer, self.run = function.buffer()
        self._given = given
        self.results = {name: np.zeros(function.nnz_out(name)) for name in function.name_out()}
        for name, array in given.items():
            self._buffer.set_arg(function.index_in(name), array.reshape(-1).data)
        for index, array in enumerate(self.results.values()):
            self._buffer.set_res(index, array.data)

    def failed(self) -> bool:
        """Whether the last `run` reported an error."""
        return bool(self._buffer.ret())
