import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import FORMULA

import causalcurve as cc


@pytest.fixture
def oddly_named(data):
    data = data.rename(columns={"y": "<b>50%", "t": r"$\x$ a_b"})
    return cc.dose_response(r"`<b>50%` ~ dose(`$\x$ a_b`) + x1", data, "ebal")


def test_names_stay_text(oddly_named):
    summary = oddly_named.summary()
    assert "<b>" not in summary.to_html()
    assert "&lt;b&gt;50%" in summary.to_html()
    assert r"\textless{}b\textgreater{}50\%" in summary.to_latex()
    assert r"\$\textbackslash{}x\$ a\_b" in summary.to_latex()
    ax = oddly_named.plot()
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == r"$\x$ a_b"


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e-13, 0), (1e6, 0), (1, 1e6)])
def test_the_summary_keeps_the_digits_that_matter(data, scale, shift):
    fit = cc.dose_response(FORMULA, data * scale + shift, "ebal")
    rows = np.array([[float(cell.replace(",", "")) for cell in row] for row in fit.summary().tables[0].rows])
    table = fit.tidy(rows[:, 0])
    assert (np.abs(rows[:, 1] - table.estimate) < 0.01 * table.std_error).all()


def test_plot_draws_on_the_axes_given_and_leaves_the_style_alone(oddly_named):
    _, ax = plt.subplots()
    style = dict(plt.rcParams)
    assert oddly_named.plot(ax) is ax
    assert dict(plt.rcParams) == style
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["Estimate", "95% pointwise", "95% simultaneous", "Observed doses"]


def test_a_second_plot_on_the_same_axes_keeps_both_curves_in_view(data):
    ax = cc.dose_response(FORMULA, data, "ebal").plot()
    cc.dose_response(FORMULA, data.assign(y=data.y + 10), "ebal").plot(ax, color="red")
    assert ax.get_ylim()[0] < -1 < 11 < ax.get_ylim()[1]


def test_import_loads_nothing_heavy():
    heavy = {"cvxpy", "formulaic", "matplotlib", "pygam", "sklearn", "statsmodels", "torch"}
    code = "import sys, causalcurve; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
