"""Spark frames and Hive tables give the result in memory. The session is local, and listens only on loopback."""

import gc
import importlib.util
import os
import pickle
import shutil
import signal
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from engines import FIXED, FORMULA, KNOTS, ROLES, as_if_large, assert_agree, awkward, is_partitioned, mixed
from numpy.testing import assert_allclose
from support import confounded, refused

import causalcurve as cc

pytestmark = [
    pytest.mark.spark,
    pytest.mark.skipif(not importlib.util.find_spec("pyspark"), reason='needs pyspark: pip install ".[spark]"'),
    pytest.mark.skipif(not (shutil.which("java") or os.environ.get("JAVA_HOME")), reason="Spark needs Java"),
    pytest.mark.filterwarnings("ignore::FutureWarning:pyspark"),
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(folder),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.driver.extraJavaOptions": f"-Dderby.system.home={folder} -XX:TieredStopAtLevel=1",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(Path(cc.__file__).parents[1]), prepend=os.pathsep)
        # One thread, and two tries at each task.
        with (
            SparkSession.builder.master("local[1,2]").config(map=settings).enableHiveSupport().getOrCreate() as session
        ):
            yield session


@pytest.fixture(scope="module")
def frame():
    return mixed().assign(id=range(1500))


def held(spark, data):
    """In two partitions, and an empty one between them."""
    table = data if isinstance(data, pa.Table) else pa.Table.from_pandas(data, preserve_index=False)
    first, last = (spark.createDataFrame(part).coalesce(1) for part in (table[:600], table[600:]))
    return first.union(first.where("rand() < 0")).union(last)


def persisted(spark):
    gc.collect()
    return spark.sparkContext._jsc.getPersistentRDDs().size()


def test_a_hive_table_with_groups_trimming_weights_and_clusters(spark, frame):
    held(spark, frame).write.format("hive").saveAsTable("people")
    before, options = persisted(spark), {"by": "side", "trim": (-2.5, 2.5), **ROLES}
    method = cc.IPW(smoother=KNOTS)
    expected = cc.dose_response(FORMULA, frame, method, **options)
    with as_if_large():
        fit = cc.dose_response(FORMULA, spark.table("people"), method, **options)
    assert is_partitioned(fit)
    assert_agree(fit, expected)
    weights = fit.weights.select("id", "balancing_weight").toArrow().to_pandas().set_index("id").sort_index()
    assert_allclose(weights.balancing_weight, expected.weights)
    restored = pickle.loads(pickle.dumps(fit))
    assert_allclose(restored.vcov(), expected.vcov(), atol=1e-9)
    with refused("left behind"):
        restored.balance()
    assert persisted(spark) > before
    del fit
    assert persisted(spark) == before


@pytest.mark.parametrize("method", ["doubly_robust", "gps", cc.ColangeloLee(folds=2)], ids=["default", "gps", "dml"])
def test_methods_that_learn_from_one_reading(spark, method):
    data, read = confounded(900), spark.sparkContext.accumulator(0)

    def counted(batches):
        for batch in batches:
            read.add(len(batch))
            yield batch

    rows, formula = held(spark, data), "y ~ dose(t) + x1 + x2"
    with as_if_large():
        fit = cc.dose_response(formula, rows.mapInArrow(counted, rows.schema), method, progress=False)
    expected = cc.dose_response(formula, data, method, progress=False)
    assert_agree(fit, expected, 1e-6)
    if method == "doubly_robust":
        pd.testing.assert_frame_equal(fit.sensitivity().tidy(), expected.sensitivity().tidy(), atol=1e-5)
    assert read.value == len(data)


def test_every_type_and_any_name(spark):
    formula, table = awkward()
    table = table.set_column(8, "kind", table["kind"].cast(pa.string()))
    fit, expected = (cc.dose_response(formula, rows, FIXED) for rows in (held(spark, table), table.to_pandas()))
    assert_agree(fit, expected)
    assert str(fit) == str(expected)


def test_refusals(spark, frame):
    with refused("cannot run on a Spark frame"):
        cc.dose_response(FORMULA, held(spark, frame), cc.EntropyBalancing(tolerance=0.1))
    with refused("^The sampling weights t are negative"):
        cc.dose_response("y ~ dose(x2)", held(spark, frame), FIXED, weights="t")


def test_a_killed_worker_and_lost_rows_change_nothing_unless_the_frame_has_changed(spark, tmp_path):
    data, killed, shift = confounded(900), tmp_path / "killed", tmp_path / "shift"

    def fragile(batches):
        for batch in batches:
            yield batch.slice(1) if shift.exists() else batch
            if not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    def lose_rows():
        for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
            rdd.unpersist(True)

    rows, formula = held(spark, data), "y ~ dose(t) + x1 + x2"
    with as_if_large():
        fit = cc.dose_response(formula, rows.mapInArrow(fragile, rows.schema), cc.IPW(smoother=KNOTS))
    expected = cc.dose_response(formula, data, cc.IPW(smoother=KNOTS))
    assert killed.exists()
    assert_agree(fit, expected)
    lose_rows()
    pd.testing.assert_frame_equal(fit.balance(), expected.balance())
    shift.touch()
    with refused("changed since"):
        fit.balance()
