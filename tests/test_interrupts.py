"""An interrupt stops the work, and leaves no worker running."""

import multiprocessing
import signal
import threading

import pytest
from sklearn.neural_network import MLPRegressor
from support import FORMULA, confounded

import causalcurve as cc
from causalcurve.inference import resampling

pytestmark = pytest.mark.filterwarnings("ignore:.*tasks.*cancelled")


@pytest.fixture(autouse=True)
def interruptible():
    """A process started in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("lands", ["while waiting", "between refits"])
def test_an_interrupt_stops_the_workers(data, monkeypatch, lands):
    fit, bar, seen = cc.dose_response(FORMULA, data), resampling.progress_bar(1, "", False), []

    def update(_):
        if not seen:
            seen.extend(multiprocessing.active_children())
            if lands == "between refits":
                raise KeyboardInterrupt
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()

    monkeypatch.setattr(bar, "update", update)
    monkeypatch.setattr(resampling, "progress_bar", lambda *_: bar)
    with pytest.raises(KeyboardInterrupt) as held:  # as a notebook does, this keeps the interrupted frames alive
        fit.bootstrap(200, workers=2)
    assert held.traceback
    assert len(seen) >= 2
    assert not any(worker.is_alive() for worker in seen)


@pytest.mark.parametrize("learner", ["mlp", MLPRegressor()])
def test_an_interrupt_stops_a_network_learner(data, monkeypatch, learner):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPRegressor, "_backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cc.dose_response(FORMULA, data, cc.PlugIn(learner=learner))


def test_showing_a_fit_starts_no_refits_and_its_intervals_take_the_cores_given(monkeypatch):
    asked, bootstrap = [], resampling.bootstrap

    def recorded(*args, n_jobs, shown):
        asked.append(n_jobs)
        return bootstrap(*args, n_jobs=1, shown=shown)

    monkeypatch.setattr("causalcurve.results.group.bootstrap", recorded)
    fit = cc.dose_response(FORMULA, confounded(), "subclass")
    assert "100 bootstrap refits" in repr(fit) + fit.slope()._repr_html_()
    assert not asked
    fit.summary()
    assert "97.5%" in repr(fit)
    fit.bootstrap(5)
    chosen = cc.dose_response(FORMULA, confounded(), "subclass", n_jobs=2)
    chosen.tidy(), chosen.bootstrap(5), chosen.bootstrap(5, n_jobs=3)
    assert asked == [1, -1, 2, 2, 3]
