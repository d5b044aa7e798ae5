"""The back end for a frame, found without importing any engine that the user has not."""

import importlib
import sys
from typing import Any

from causalcurve.backends.base import Source

# The frame's module and class, and then those of its back end.
SOURCES = [
    ("dask.dataframe", "DataFrame", "dask", "DaskFrame"),
    ("pyspark.sql", "DataFrame", "spark", "SparkFrame"),
    ("polars", "LazyFrame", "streams", "Polars"),
    ("duckdb", "DuckDBPyRelation", "streams", "DuckDB"),
    ("pyarrow", "Table", "streams", "ArrowTable"),
    ("pyarrow", "RecordBatchReader", "streams", "ArrowReader"),
    ("pyarrow.dataset", "Dataset", "streams", "ArrowDataset"),
    ("pyarrow.dataset", "Scanner", "streams", "ArrowScanner"),
]


def source_of(data: Any) -> Source | None:
    """None for a frame that is all in memory."""
    for module, kind, own_module, own_kind in SOURCES:
        if isinstance(data, getattr(sys.modules.get(module), kind, ())):
            return getattr(importlib.import_module(f"{__package__}.{own_module}"), own_kind)(data)
    return None
