"""Nonlinear MPC, on our own SQP or on one of CasADi's solvers."""

from fairhorizon.baselines.nmpc.method import NMPC

__all__ = ["NMPC"]
