"""Nonlinear MPC by multiple shooting, on Fatrop, IPOPT or SQP."""

from fairhorizon.baselines.nmpc.method import NMPC

__all__ = ["NMPC"]
