"""Projections of a curve on polynomials, and tests of its shape (Greifer's adrftools)."""

from math import comb

import numpy as np

from causalcurve.core.arrays import Array

MOST_TILT = 0.35  # of the ray of integration, from the vertical


def trapezoid_weights(doses: Array) -> Array:
    """For doses in order. They sum to 1."""
    gaps = np.diff(doses)
    return (np.r_[gaps, 0] + np.r_[0, gaps]) / (2 * gaps.sum()) if len(gaps) else np.ones(1)


def projection(doses: Array, degree: int) -> Array:
    """The matrix that takes a curve's values to the coefficients of 1, t, t^2, ... in its nearest polynomial."""
    centre, half, powers = doses.mean(), np.ptp(doses) / 2, range(degree + 1)
    root = np.sqrt(trapezoid_weights(doses))
    standard = np.linalg.pinv(np.vander((doses - centre) / half, degree + 1, increasing=True) * root[:, None]) * root
    raw = [[comb(k, j) * (-centre) ** max(k - j, 0) / half**k for j in powers] for k in powers]
    return standard.T @ np.array(raw)


def departures(curves: Array, doses: Array, terms: int) -> Array:
    """What a polynomial of so many `terms` leaves of each curve, scaled so that its squares sum to their average."""
    root = np.sqrt(trapezoid_weights(doses))
    basis = np.linalg.qr(np.vander((doses - doses.mean()) / (np.ptp(doses) or 1), terms) * root[:, None])[0]
    scaled = curves * root
    return scaled - scaled @ basis @ basis.T


def quadratic_tail(statistic: float, root: Array, df_resid: float) -> float:
    """The chance that a vector with covariance root'root has a greater squared length.

    That length is a weighted sum of chi-squares, over one of `df_resid` degrees for the estimated covariance. Its
    generating function is inverted along a ray from the saddlepoint, on which the integrand barely oscillates.
    """
    variances = np.linalg.eigvalsh(root.T @ root if len(root) > root.shape[1] else root @ root.T)
    statistic, variances = statistic / variances[-1], variances[variances > 1e-12 * variances[-1]] / variances[-1]
    if statistic < 1e-20:
        return 1.0

    def cumulants(at: Array) -> Array:
        mixture = np.log1p(-2 * at[:, None] * variances).sum(axis=1)
        return -(mixture + df_resid * np.log1p(2 * at * statistic / df_resid)) / 2

    candidates = 0.5 / (1 + np.exp(np.linspace(-14, 8, 111)))
    saddle = candidates[np.argmin(cumulants(candidates) - np.log(candidates))]
    # The more variances there are, the further the ray must keep from their poles.
    tilt = min(MOST_TILT, 2 / np.sqrt(len(variances)))
    steps = min(saddle, 0.5 - saddle) * np.exp(np.arange(-22, 40, tilt / 3) + 1j * (np.pi / 2 - tilt))
    with np.errstate(under="ignore"):
        integrand = np.exp(cumulants(saddle + steps)) * steps / (saddle + steps)
    return float(np.clip(integrand.imag.sum() * tilt / 3 / np.pi, 0, 1))


def intervals_where(doses: Array, margin: Array, joined: Array) -> list[tuple[float, float]]:
    """The intervals on which `margin` is not negative. Between doses that are `joined`, it is interpolated."""
    inside = margin >= 0
    linked = joined & inside[:-1] & inside[1:]

    def edge(at: int, beyond: int) -> float:
        if not 0 <= beyond < len(doses) or not joined[min(at, beyond)]:
            return float(doses[at])
        return float(doses[at] + (doses[beyond] - doses[at]) * margin[at] / (margin[at] - margin[beyond]))

    starts, ends = (np.flatnonzero(inside & ~link).tolist() for link in (np.r_[False, linked], np.r_[linked, False]))
    return [(edge(start, start - 1), edge(end, end + 1)) for start, end in zip(starts, ends, strict=True)]
