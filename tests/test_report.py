import io
import shutil
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import FORMULA, confounded, refused

import causalcurve as cc
from causalcurve.progress import progress_bar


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


@pytest.fixture
def comparison(data):
    return cc.compare({name: cc.dose_response(FORMULA, data, "ebal") for name in ("_a|<b>", r"50% $\x$")})


def test_labels_stay_text_in_a_comparison(comparison):
    assert r"| t | \_a\|&lt;b&gt; | 50% \$\\x\$ |" in comparison.to_markdown()
    assert "<b>" not in comparison.to_html()
    ax = comparison.plot()
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()[:2]] == ["_a|<b>", r"50% $\x$"]
    assert len({line.get_linestyle() for line in ax.lines}) == 2


def test_a_comparison_holds_each_fits_own_numbers(data):
    fits = {name: cc.dose_response(FORMULA, data, name).slope() for name in ("ebal", "unadjusted")}
    table, shown = cc.compare(fits).tidy([0, 1]), cc.compare(fits).summary([0, 1]).tables[0]
    for column, (name, fit) in enumerate(fits.items(), 1):
        own = fit.tidy([0, 1])
        np.testing.assert_allclose(table[table.model == name].iloc[:, 1:], own)
        cells = [float(row[column].strip("()")) for row in shown.rows[:4]]
        np.testing.assert_allclose(cells, own[["estimate", "std_error"]].to_numpy().ravel(), atol=1e-3)
    assert shown.footer == [["Rows", "500", "500"]]


def test_unlike_curves_are_not_compared(data):
    fit = cc.dose_response(FORMULA, data, "ebal")
    for other, cause in [
        (fit.slope(), "different quantities"),
        (cc.dose_response("y ~ dose(x2)", data), "different doses"),
        (fit.tidy(), "takes fits or curves"),
    ]:
        with refused(cause):
            cc.compare({"a": fit, "b": other})


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(oddly_named, comparison, tmp_path):
    results = [oddly_named, comparison, oddly_named.diagnostics(), oddly_named.projection("quadratic")]
    results += [oddly_named.test(), oddly_named.best_dose(), oddly_named.summary([-3, 0, 2.9])]
    named = confounded().rename(columns={"y": "β₁ ≥ é", "t": "剂量 ą ж"})
    results.append(cc.dose_response("`β₁ ≥ é` ~ dose(`剂量 ą ж`) + x1", named, "ebal"))
    captions = ["95% CI of a_b & c #1, $5 to $10", r"\emph{β} and $x_1^2$, 5\% 剂"]
    body = "".join(results[0].to_latex(caption=caption) for caption in captions)
    body += "".join(result.to_latex(label=f"tab:{number}") for number, result in enumerate(results))
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout[-2000:]


def test_a_caption_may_be_text_or_latex(oddly_named):
    assert r"\caption{95\% CI, \$5 to \$10}" in oddly_named.to_latex(caption="95% CI, $5 to $10")
    latex = r"\emph{Effect} on $y_1$, 95\% CI, as in Table~\ref{tab_1}"
    assert latex in oddly_named.to_latex(caption=latex)
    assert r"\ensuremath{\beta}" in oddly_named.to_latex(caption="β")


@pytest.mark.parametrize("encoding", ["cp437", "cp1252", "ascii"])
def test_a_summary_prints_on_any_console(data, monkeypatch, encoding):
    fit = cc.dose_response("β ~ dose(t) + x1", data.rename(columns={"y": "β"}), "ebal")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding))
    print(fit.summary(at=[data.t.max()]), flush=True)
    assert f"{'†' if encoding == 'cp1252' else '*'} Little support" in console.buffer.getvalue().decode(encoding)


def test_a_figure_is_drawn_on(oddly_named):
    figure = plt.figure()
    assert oddly_named.plot(figure).figure is oddly_named.plot_balance(figure).figure is figure


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_shown_on_a_terminal_and_not_in_a_log(monkeypatch, terminal):
    monkeypatch.setattr(sys, "stderr", type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})())
    with progress_bar(3, "Bootstrap", True) as bar:
        assert bar.disable is not terminal


def test_results_go_into_maketables(data):
    maketables = pytest.importorskip("maketables")
    fit = cc.dose_response(FORMULA, data, "ebal")
    table = maketables.ETable([fit, fit.projection()], coef_fmt="b:.3f").df.droplevel(0)
    assert table.loc["t = 1.0 vs 0"].iloc[0] == f"{fit.contrast(0).coef(1).item():.3f}"
    assert table.loc["t"].iloc[1] == f"{fit.projection().tidy().estimate[1]:.3f}"
    assert list(table.loc["Observations"]) == ["500", "500"]


def test_import_loads_nothing_heavy():
    heavy = {"cvxpy", "formulaic", "matplotlib", "pygam", "sklearn", "statsmodels", "torch"}
    code = "import sys, causalcurve; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
