"""Progress bars, which appear only once the work has proved slow."""

import sys
from typing import Any


def progress_bar(total: int, label: str, shown: bool) -> Any:
    from tqdm import tqdm

    # A file or a log would keep every redrawing. A notebook is no terminal, but redraws as one does.
    watched = type(sys.stderr).__module__.startswith(("ipykernel", "marimo")) or getattr(sys.stderr, "isatty", bool)()
    return tqdm(total=total, desc=label, disable=not (shown and watched), delay=1, leave=False)
