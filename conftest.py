"""Shared by the tests and the docstring examples."""

import os

import pytest

# The tests run in a process a core, which pools of threads would fight. This is read before NumPy is loaded.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
