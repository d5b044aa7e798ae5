"""What the learners found in the covariates, as a few columns for a regression with fixed effects.

The regression gives each a free coefficient. So a learner's shrinkage does no harm, and its errors in the outcome
matter only as far as it also errs in the dose.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.family import Family
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.learners.base import Model
from causalcurve.nuisance.crossfit import CrossFit

KNOTS = 4  # of the way in which a row's curve departs from the mean one
NODES = 12  # doses at which a learner is read
REFERENCE_ROWS = 1_000  # on which each fold's model is centred
LEAST_RATE = 0.01  # of the mean outcome; the logarithm of a lower prediction would be an outlier


@dataclass(frozen=True, eq=False)
class Controls:
    """A row's values are its expected dose, its mean outcome, and its curve's departure from the mean curve.

    The learners saw the fixed effects' scores, which hold the row's own outcome. Here those are set to their means.
    """

    outcome: CrossFit
    dose: CrossFit
    link: Family
    basis: NaturalSpline
    nodes: Array
    projection: Array  # from a curve at the nodes to its mean, then its departure in the basis
    mean_basis: Array
    mean_scores: Array
    least: float
    reference: Array  # covariates
    centre: Array | float = 0

    @classmethod
    def fit(cls, sample: Sample, given: int, outcome: CrossFit, dose: CrossFit, link: Family) -> "Controls":
        """The sample's columns after the `given` ones stand for the fixed effects."""
        mass_points = sample.treatment.mass_points
        basis = NaturalSpline(sample.doses.without(mass_points).knots(KNOTS), mass_points)
        nodes = np.union1d(sample.doses.quantile((np.arange(NODES) + 0.5) / NODES), np.r_[basis.knots, mass_points])
        mass = np.bincount(np.searchsorted((nodes[1:] + nodes[:-1]) / 2, sample.doses.values), sample.doses.mass)
        mass, at_nodes = mass / mass.sum(), basis(nodes)
        fitting = (at_nodes * mass[:, None]) @ np.linalg.pinv(weighted_gram(at_nodes, mass), hermitian=True)
        projection = np.column_stack([mass, fitting - mass[:, None]])
        least = LEAST_RATE * float(sample.outcome_scale.centre)
        reference = sample.collect(REFERENCE_ROWS).covariates.dense()
        means = sample.covariate_scale.centre[given:]
        return cls(outcome, dose, link, basis, nodes, projection, mass @ at_nodes, means, least, reference)

    def tabulated(self, sample: Sample) -> tuple["Controls", Callable[[Rows], Array]]:
        """Centred on the sample, with its rows' held-out values."""
        centres = [
            np.array([read(model, self.reference).mean(axis=0) for model in fit.models]) for fit, read in self._readers
        ]
        held_out = sample.tabulated(partial(self._held_out, np.hstack(centres)))
        centre = sample.chunks.total(lambda rows: rows.weight @ held_out(rows)) / len(sample)
        return replace(self, centre=centre), partial(_centred, held_out, centre)

    def of_new_rows(self, covariates: Array) -> Array:
        def centred(read: Callable[[Model, Array], Array], model: Model) -> Array:
            return read(model, covariates) - read(model, self.reference).mean(axis=0)

        return np.hstack([fit.of_new_rows(partial(centred, read)) for fit, read in self._readers]) - self.centre

    def departures(self, at: Array) -> Array:
        """What a row's values are multiplied by, at each dose, for its departure from the mean curve."""
        shapes = (self.basis(at) - self.mean_basis) * self.link.linear  # under a link, they would not average to zero
        return np.pad(shapes, ((0, 0), (2, 0)))

    @property
    def _readers(self) -> list[tuple[CrossFit, Callable[[Model, Array], Array]]]:
        return [(self.dose, self._expected_dose), (self.outcome, self._curve)]

    def _held_out(self, centres: Array, rows: Rows) -> Array:
        # Uncentred, the values would differ by fold, and the regression would give each fold a curve of its own.
        values = [
            fit.each(rows, lambda model, part, read=read: read(model, part.covariates.dense()))  # type: ignore[misc]
            for fit, read in self._readers
        ]
        return np.hstack(values) - centres[self.outcome.crossfitting.folds[rows.unit] % len(centres)]

    def _expected_dose(self, model: Model, covariates: Array) -> Array:
        return model.predict(None, self._at_mean_scores(covariates))[:, None]

    def _curve(self, model: Model, covariates: Array) -> Array:
        curves = model.curves(self._at_mean_scores(covariates), self.nodes)
        return (curves if self.link.linear else np.log(np.maximum(curves, self.least))) @ self.projection

    def _at_mean_scores(self, covariates: Array) -> Array:
        covariates = covariates.copy(order="K")
        covariates[:, covariates.shape[1] - len(self.mean_scores) :] = self.mean_scores
        return covariates


def _centred(values: Callable[[Rows], Array], centre: Array, rows: Rows) -> Array:
    return values(rows) - centre
