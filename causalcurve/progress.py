"""Progress bars, which appear only once the work has proved slow."""

from typing import Any


def progress_bar(total: int, label: str, shown: bool) -> Any:
    from tqdm import tqdm

    return tqdm(total=total, desc=label, disable=not shown, delay=1, leave=False)
