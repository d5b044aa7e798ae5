"""Designs with a known curve."""

from causalcurve.simulate.admit import news, tcga, wang
from causalcurve.simulate.classic import colangelo_lee, friedman, hirano_imbens
from causalcurve.simulate.semisynthetic import rtps
from causalcurve.simulate.simulation import Simulation

__all__ = ["Simulation", "colangelo_lee", "friedman", "hirano_imbens", "news", "rtps", "tcga", "wang"]
