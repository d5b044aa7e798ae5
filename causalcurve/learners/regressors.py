"""scikit-learn regressors as learners: the user's own, and ready-made ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import BLOCK_CELLS
from causalcurve.core.process import warnings_filtered
from causalcurve.core.scale import Scale
from causalcurve.core.threads import SMALL_ROWS, one_thread
from causalcurve.errors import CausalCurveError, import_extra
from causalcurve.learners.base import Learner, Model, Training


def _inputs(dose: Array | None, covariates: Array) -> Array:
    return covariates if dose is None else np.column_stack([dose, covariates])


@dataclass(frozen=True, eq=False)
class _Fitted(Model):
    estimator: Any
    inputs: Scale | None = None
    target: Scale | None = None

    def predict(self, dose: Array | None, covariates: Array) -> Array:
        inputs = _inputs(dose, covariates)
        predicted = np.asarray(self.estimator.predict(self.inputs(inputs) if self.inputs else inputs), dtype=float)
        return self.target.undo(predicted) if self.target else predicted

    def curves(self, covariates: Array, at: Array, deriv: int = 0) -> Array:
        """Several doses a call, since a call has a large fixed cost."""
        batches = np.array_split(at, min(len(at), 1 + len(at) * covariates.size // BLOCK_CELLS))
        parts = [self.predict(doses.repeat(len(covariates)), np.tile(covariates, (len(doses), 1))) for doses in batches]
        return np.concatenate(parts).reshape(len(at), -1).T


@dataclass(frozen=True, eq=False)
class Regressor(Learner):
    """Its columns are the dose, then the covariates, in the user's units."""

    estimator: Any

    def fit(self, training: Training) -> Model:
        from sklearn import config_context
        from sklearn.base import clone

        estimator, weights = clone(self.estimator), {}
        unseeded = [
            name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, training.random_state))
        if np.ptp(training.weight):
            if keyword := _weight_keyword(estimator):
                weights[keyword] = training.weight
            else:
                training = _repeated_by_weight(training)
        # With routing on, weights would reach only the steps that had asked for them.
        with _interruptible(), config_context(enable_metadata_routing=False):
            try:
                estimator.fit(_inputs(training.dose, training.covariates), training.target, **weights)
            except UserWarning:
                raise
            except Exception as error:
                raise CausalCurveError(
                    f"The learner {type(estimator).__name__} failed: {error} It is given an array that holds the dose "
                    "and then the covariates."
                ) from error
        return _Fitted(estimator)


def _weight_keyword(estimator: Any) -> str | None:
    """The argument of `fit` that carries weights to the regressors inside `estimator`, if they take any."""
    from sklearn.utils.validation import has_fit_parameter

    if steps := getattr(estimator, "steps", None):
        inner = _weight_keyword(steps[-1][1])
        return inner and f"{steps[-1][0]}__{inner}"
    parts = estimator.get_params(deep=False)
    members = [member for _, member in parts.get("estimators", ())]
    members += [parts.get(name) for name in ("estimator", "regressor", "final_estimator")]
    keywords = {_weight_keyword(member) for member in members if hasattr(member, "get_params")}
    if keywords and not has_fit_parameter(estimator, "sample_weight") and "estimators" not in parts:
        return keywords.pop()  # a search or a transformed target hands its arguments on
    takes = keywords <= {"sample_weight"} and (keywords or has_fit_parameter(estimator, "sample_weight"))
    return "sample_weight" if takes else None


@contextmanager
def _interruptible() -> Iterator[None]:
    """scikit-learn's networks catch an interrupt, warn, and return as if they had finished."""
    try:
        with warnings_filtered("error", message="Training interrupted by user"):
            yield
    except UserWarning as warning:
        if isinstance(warning.__context__, KeyboardInterrupt):
            raise warning.__context__ from None
        raise


def _repeated_by_weight(training: Training) -> Training:
    """Systematic resampling, for a regressor that takes no weights."""
    points = np.random.default_rng(training.seed).random() + np.arange(len(training))
    return training[np.minimum(np.searchsorted(np.cumsum(training.weight), points), len(training) - 1)]


@dataclass(frozen=True)
class Preset(Learner):
    """It sees standardised columns, so that units change nothing."""

    name: str

    @property
    def many_targets(self) -> bool:  # type: ignore[override]
        return self.name in ("forest", "mlp")

    def fit(self, training: Training) -> Model:
        fit, most_rows = PRESETS[self.name]
        training = training.at_most(most_rows)
        inputs = _inputs(training.dose, training.covariates)
        scales = training.scale(inputs), training.scale(training.target)
        standard = replace(training, dose=None, covariates=scales[0](inputs), target=scales[1](training.target))
        with _interruptible():
            return _Fitted(fit(standard), *scales)


def _split(training: Training) -> tuple[Training, Training]:
    """Rows to fit on, and whole clusters to stop on."""
    held = training.fold == 0
    return (training, training) if held.all() else (training[~held], training[held])


def _forest(training: Training) -> Any:
    from sklearn.ensemble import RandomForestRegressor

    # Larger leaves for many targets, which are noisy kernel weights.
    leaf = max(5, round(len(training) ** 0.5 / 8)) * (1 if training.target.ndim == 1 else 4)
    forest = RandomForestRegressor(
        200, min_samples_leaf=leaf, max_features=0.6, max_samples=0.6, n_jobs=-1, random_state=training.random_state
    )
    training = _repeated_by_weight(training)  # scikit-learn's own use of weights differs between its releases
    return forest.fit(training.covariates, training.target).set_params(n_jobs=None)


def _trees(training: Training) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    fitted, held = _split(training)
    leaves = int(np.clip(len(training) ** 0.5 / 5, 4, 63))
    model = HistGradientBoostingRegressor(
        max_iter=500, max_leaf_nodes=leaves, early_stopping=True, random_state=training.random_state
    )
    with one_thread("openmp", len(training)):
        return model.fit(
            fitted.covariates,
            fitted.target,
            fitted.weight if np.ptp(fitted.weight) else None,
            X_val=held.covariates,
            y_val=held.target,
            sample_weight_val=held.weight,
        )


def _xgboost(training: Training) -> Any:
    fitted, held = _split(training)
    model = import_extra("xgboost", "xgboost").XGBRegressor(
        n_estimators=500,
        learning_rate=0.1,
        max_depth=int(np.clip(np.log2(len(training)) / 2 - 1, 2, 6)),
        min_child_weight=10,
        early_stopping_rounds=15,
        n_jobs=1 if len(training) < SMALL_ROWS else None,
        random_state=training.random_state,
    )
    held_out = {"eval_set": [(held.covariates, held.target)], "sample_weight_eval_set": [held.weight]}
    return model.fit(fitted.covariates, fitted.target, sample_weight=fitted.weight, verbose=False, **held_out)


def _mlp(training: Training) -> Any:
    """Early stopping is done here, because scikit-learn's would split clusters."""
    from copy import deepcopy

    from sklearn.neural_network import MLPRegressor

    fitted, held = _split(training)
    batch = int(np.clip(len(fitted) // 20, 1, 256))
    model = MLPRegressor(
        hidden_layer_sizes=(64, 64),
        alpha=0.03,
        batch_size=batch,
        learning_rate_init=2e-3,
        random_state=training.random_state,
    )
    best, least, waited = model, np.inf, 0
    for _ in range(300):
        model.partial_fit(fitted.covariates, fitted.target, sample_weight=fitted.weight)
        error = np.sum(held.weight @ (model.predict(held.covariates) - held.target) ** 2)
        best, least, waited = (deepcopy(model), error, 0) if error < least else (best, least, waited + 1)
        if waited == 12:
            break
    return best


# How to fit each, and the most rows that it is given.
PRESETS: dict[str, tuple[Callable[[Training], Any], int]] = {
    "forest": (_forest, 30_000),
    "trees": (_trees, 400_000),
    "xgboost": (_xgboost, 400_000),
    "mlp": (_mlp, 100_000),
}
