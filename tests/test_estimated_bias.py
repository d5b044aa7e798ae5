"""Intervals that allow for the bias of a method that corrects none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from support import AT, FORMULA, confounded, printed

import causalcurve as cc


@pytest.mark.parametrize("method", [cc.PlugIn(learner=LinearRegression()), cc.Subclassification(degree=1)])
def test_a_line_through_a_parabola_covers_it(method):
    fit = cc.dose_response(FORMULA, confounded(curve=np.square), method, grid=AT)
    for curve, truth in ((fit, AT**2), (fit.slope(), 2 * AT)):
        table = curve.tidy()
        error = np.abs(table.estimate - truth)
        assert error.max() > 1
        assert table.conf_low.le(truth).all()
        assert table.conf_high.ge(truth).all()
        assert table.std_error[error.idxmax()] == pytest.approx(error.max(), rel=0.25)
    assert_allclose(np.diff(fit.coef(), 2), 0, atol=1e-9)
    assert "allow for this method's bias" in printed(fit)


def test_an_unbiased_method_is_hardly_widened():
    data = confounded(curve=lambda t: t)
    fit = cc.dose_response(FORMULA, data, cc.PlugIn(learner=LinearRegression()))
    assert fit.average_slope().std_error[0] == pytest.approx(len(data) ** -0.5, rel=0.35)


def test_the_default_is_fitted_only_for_intervals(data, monkeypatch):
    monkeypatch.setattr(cc.DoublyRobust, "fit", None)
    fit = cc.dose_response(FORMULA, data, "subclass")
    assert "add intervals" in repr(fit)
    assert len(fit.tidy(intervals=False))


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
def test_a_published_network_shows_sampling_variability_only(data):
    pytest.importorskip("torch")
    for make, only in ((cc.DRNet, False), (cc.DRNet.paper, True)):
        fit = cc.dose_response(FORMULA, data, make(steps=5, width=4, refits=2, learning_rate=1e-3), progress=False)
        assert ("sampling variability only" in printed(fit)) == only
