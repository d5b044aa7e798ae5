"""An elasticity is a slope of logarithms. The formula may already have taken either."""

from math import isnan

from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, warn
from causalcurve.estimands.curve import Estimand


def elasticity(sample: Sample, *, semi: bool) -> Estimand:
    meta = sample.meta
    of_outcome, of_dose = None if meta.event else meta.outcome_logarithm, meta.dose_logarithm
    for name, logarithm in ((meta.outcome, of_outcome), (meta.dose, None if semi else of_dose)):
        if logarithm and isnan(logarithm.multiple):
            raise CausalCurveError(
                f"{name} is neither a quantity nor its logarithm, so it has no elasticity. Read slope(), or fit again "
                "with the quantity itself or its log()."
            )
        if logarithm and logarithm.by_name:
            warn(f"{name} is taken from its name to be a logarithm, base {logarithm.base}. If it is not, rename it.")
    if not semi and not of_dose and sample.treatment.reported.doses.low < 0:
        raise CausalCurveError(
            f"The dose {meta.dose} can be negative, so a 1% rise in it means nothing. For the proportional change "
            "that one more unit brings, use elasticity(semi=True). If the columns are already logarithms, the "
            "elasticity is slope()."
        )
    multiple = (of_dose.multiple if of_dose and not semi else 1) / (of_outcome.multiple if of_outcome else 1)
    natural = of_dose is not None and of_dose.multiple == 1 and not of_dose.by_name
    return Estimand(
        scale="difference" if of_outcome else "ratio",
        deriv=1,
        kind="semi-elasticity" if semi and not natural else "elasticity",
        multiple=multiple,
        elastic=not semi and not of_dose,
    )
