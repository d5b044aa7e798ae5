import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pooch
import pytest
from numpy.testing import assert_allclose
from support import AT, FORMULA, confounded, refused

import causalcurve as cc

CSV = b",y,d,age\n0,50.5,100,20\n1,0,250,18\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A file on a loopback server, in place of the authors' repository."""
    (tmp_path / "emp_app.csv").write_bytes(CSV)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / name)
    monkeypatch.setattr(cc.datasets, "JOBCORPS_URL", f"http://127.0.0.1:{server.server_port}/emp_app.csv")
    monkeypatch.setattr(cc.datasets, "JOBCORPS_SHA256", hashlib.sha256(CSV).hexdigest())
    yield tmp_path / "emp_app.csv"
    server.shutdown()
    server.server_close()


def test_jobcorps_is_downloaded_once(served):
    expected = pd.DataFrame({"y": [50.5, 0], "d": [100, 250], "age": [20, 18]})
    pd.testing.assert_frame_equal(cc.datasets.jobcorps(), expected)
    pd.testing.assert_frame_equal(cc.datasets.jobcorps(served), expected)
    served.unlink()
    pd.testing.assert_frame_equal(cc.datasets.jobcorps(), expected)


def test_jobcorps_refuses_a_changed_or_missing_file(served):
    served.write_bytes(b"a,b\n1,2\n")
    with refused("SHA256", "pass its path"):
        cc.datasets.jobcorps()
    with refused("not the Job Corps file"):
        cc.datasets.jobcorps(served)
    served.unlink()
    with refused("404"):
        cc.datasets.jobcorps()


@pytest.mark.parametrize(
    ("design", "mean"),
    [
        (
            cc.simulate.friedman,
            lambda t, d: 20 * np.sin(np.pi * t * d.x1 + 5) + 20 * (d.x2 - 0.5) ** 2 + 10 * d.x3 + 5 * d.x4,
        ),
        (cc.simulate.hirano_imbens, lambda t, d: t + (d.x1 + d.x2) * np.exp(-t * (d.x1 + d.x2))),
        (
            cc.simulate.colangelo_lee,
            lambda t, d: 1.2 * t + t**2 + t * d.x1 + 1.2 * d.iloc[:, 2:] @ np.arange(1, 101) ** -2.0,
        ),
    ],
)
def test_a_designs_curve_is_its_average_potential_outcome(design, mean):
    drawn = design(100_000, seed=1)
    data, at = drawn.data, drawn.data.t.quantile([0.1, 0.5, 0.9])
    assert_allclose(drawn.truth(at), [mean(t, data).mean() for t in at], atol=0.012 * data.y.std())
    assert abs(np.corrcoef(data.y - mean(data.t, data), mean(data.t, data))[0, 1]) < 0.02


def test_friedman_without_dose_noise():
    d = cc.simulate.friedman(50, dose_noise=0).data
    assert_allclose(d.t, np.sin(d.x1 * d.x2) - np.cos(d.x2 * d.x3) + np.sin(d.x4**2) + np.sin(d.x3 - d.x4**2))


def test_rtps_on_a_users_frame_keeps_its_curve_and_its_confounding():
    source = confounded(6000)
    drawn, other = (cc.simulate.rtps(20_000, seed, formula=FORMULA, data=source) for seed in (0, 1))
    assert_allclose(drawn.truth(AT), np.sin(AT), atol=0.25)  # the lasso shrinks it
    assert_allclose(drawn.truth(AT), other.truth(AT))
    adjusted, raw = (cc.dose_response(drawn.formula, drawn.data, m).tidy(AT) for m in ("doubly_robust", "unadjusted"))
    assert_allclose(adjusted.estimate, drawn.truth(AT), atol=0.06)
    assert raw.estimate.iloc[-1] > drawn.truth(AT[-1]) + 0.4


def test_rtps_says_that_its_default_source_is_generated():
    drawn = cc.simulate.rtps(100)
    assert drawn.data.shape == (100, 67)
    assert "stand-in" in drawn.name
