"""Work on one group of several."""

import warnings
from typing import Any

from causalcurve.errors import CausalCurveError, CausalCurveWarning, warn


class InGroup:
    """Makes the refusals and warnings of a `with` block say which group they are about."""

    def __init__(self, by: str | None, label: Any) -> None:
        self._where = "" if by is None else f"Where {by} is {label}: "
        self._catcher = warnings.catch_warnings(record=True)

    def __enter__(self) -> None:
        if self._where:
            self._caught = self._catcher.__enter__()
            warnings.simplefilter("always", CausalCurveWarning)

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        if not self._where:
            return
        self._catcher.__exit__(kind, error, trace)
        if isinstance(error, CausalCurveError):
            error.args = (f"{self._where}{error}",)
        for item in self._caught:
            if issubclass(item.category, CausalCurveWarning):
                warn(f"{self._where}{item.message}")
            else:
                warnings.warn_explicit(item.message, item.category, item.filename, item.lineno)
