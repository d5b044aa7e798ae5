"""Designs with a known curve."""

from causalcurve.simulate.admit import news, tcga, wang
from causalcurve.simulate.classic import colangelo_lee, friedman, hirano_imbens
from causalcurve.simulate.panels import PanelSimulation, panel
from causalcurve.simulate.semisynthetic import rtps
from causalcurve.simulate.simulation import Simulation

__all__ = [
    "PanelSimulation",
    "Simulation",
    "colangelo_lee",
    "friedman",
    "hirano_imbens",
    "news",
    "panel",
    "rtps",
    "tcga",
    "wang",
]
