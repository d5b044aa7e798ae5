"""Functions on their way to a worker."""

import io
import pickle
from typing import Any, NoReturn

from causalcurve.backends.base import DriverOnly
from causalcurve.core.threads import keep_freed_memory
from causalcurve.errors import CausalCurveError


class Absent:
    """Stands for what could not be pickled."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise CausalCurveError(
            "This needs the frame's rows, which were left behind when the fit was pickled. Fit again."
        )


class Job:
    """Holds closures, which only cloudpickle can carry."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: object) -> Any:
                return (Absent, ()) if isinstance(value, DriverOnly) else super().reducer_override(value)

        Pickler(buffer := io.BytesIO()).dump(self.function)
        return _load, (buffer.getvalue(),)


def _load(pickled: bytes) -> Job:
    keep_freed_memory()
    return Job(pickle.loads(pickled))
