"""A fitted stack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.dose_basis import DoseBasis
from causalcurve.core.family import Family, Poisson
from causalcurve.learners.base import Model
from causalcurve.learners.stack.columns import ALL_ROWS, Columns, Fold
from causalcurve.learners.stack.members import Additive, Member
from causalcurve.learners.stack.terms import Bases, by_term
from causalcurve.learners.stack.trees import Trees
from causalcurve.regression.kernel import Coordinates, KernelBasis


@dataclass(frozen=True, eq=False)
class StackModel(Model):
    smooth = True

    bases: Bases
    members: Sequence[tuple[float, Member]]
    link: Family
    origin: float
    unit: float
    ceiling: float = np.inf  # on the scale of the link
    trees: Trees | None = None
    fold: Fold = ALL_ROWS
    additive: Additive | None = None  # the largest such member, from which the model can grow
    hints: Array | float = 0  # of the covariates whose products it missed
    patterns: Sequence[tuple[tuple[int, ...], int]] = ()  # the columns and cells that were given a kernel

    def family(self, given: Family) -> Family:
        return Poisson(self.origin) if isinstance(self.link, Poisson) else given

    def whole(self) -> Model:
        return replace(self, fold=ALL_ROWS)

    def held_out(self, fold: Array) -> Model:
        return replace(self, fold=fold)

    @property
    def dose_basis(self) -> DoseBasis | None:
        return self.bases.of_dose

    def importance(self, covariates: int) -> Array:
        """The root of the variance that each one's terms explain, thrice over if they bend; and any hint of more."""
        sizes, additive = np.zeros(covariates), self.additive
        if additive:
            for term, part in by_term(additive.terms, additive.coefficients[ALL_ROWS]):
                if term.kind != "index":
                    sizes[self.bases.columns_of(term)] += part @ part * (1 if term.kind == "line" else 9)
        return np.sqrt(sizes) + 0.1 * self.hints

    def kernels(self) -> list[Coordinates]:
        return [
            one.coordinates
            for one in self.bases.expansions.values()
            if isinstance(one, KernelBasis) and len(one.columns) > 1
        ]

    def choices(self) -> list[str]:
        kinds = {term.kind for _, member in self.members if isinstance(member, Additive) for term in member.terms}
        made = {
            "log link": isinstance(self.link, Poisson),
            "with cycles": "cycle" in kinds,
            "with steps": "step" in kinds,
            "with a kernel": "kernel" in kinds,
            "with trees": self.trees,
        }
        return [name for name, chosen in made.items() if chosen]

    def eta(self, dose: Array | None, covariates: Array) -> Array:
        columns, eta = Columns(self.bases, dose, covariates), np.zeros(len(covariates))
        for share, member in self.members:
            eta += share * member.predict(columns, self.fold)
        return eta + self.trees.predict(covariates, self.fold) if self.trees else eta

    def predict(self, dose: Array | None, covariates: Array) -> Array:
        return self.mean(self.eta(dose, covariates))

    def curves(self, covariates: Array, at: Array, deriv: int = 0) -> Array:
        functions = self.bases.dose(at, continuous=bool(deriv)).T
        if not deriv:
            return self.mean(self._curves(covariates, functions))
        eta, slopes = np.hsplit(self._curves(covariates, np.hstack([functions, self.bases.dose(at, 1).T])), 2)
        return self.unit * self.link.gradient(eta) * (eta < self.ceiling) * slopes

    def projected(self, covariates: Array, at: Array, projection: Array) -> Array:
        if not self.link.linear:
            return super().projected(covariates, at, projection)
        projected = self._curves(covariates, self.unit * self.bases.dose(at).T @ projection)
        return np.add(projected, self.origin * projection.sum(axis=0), out=projected)

    def _curves(self, covariates: Array, dose: Array) -> Array:
        """On the scale of the link, for each column of the dose's functions."""
        columns, curves = Columns(self.bases, None, covariates), np.zeros((len(covariates), dose.shape[1]))
        for share, member in self.members:
            member.curves(columns, self.fold, share * dose, curves)
        if self.trees:
            curves += self.trees.predict(covariates, self.fold)[:, None] * dose[0]
        return curves

    def mean(self, eta: Array) -> Array:
        return self.origin + self.unit * self.link.mean(np.minimum(eta, self.ceiling))
