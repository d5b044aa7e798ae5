"""Designs with a known curve."""

from causalcurve.simulate.classic import colangelo_lee, friedman, hirano_imbens
from causalcurve.simulate.simulation import Simulation

__all__ = ["Simulation", "colangelo_lee", "friedman", "hirano_imbens"]
