"""A Spark cluster on this machine, with each executor in a process of its own."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.support.waiting import until


@contextmanager
def cluster(executors):
    import pyspark
    from pyspark.sql import SparkSession

    variables = {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",
    }
    with TemporaryDirectory() as folder, patch.dict(os.environ, variables):
        settings = {
            "spark.master": f"local-cluster[{executors},1,1024]",
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.warehouse.dir": folder,
            "spark.log.level": "ERROR",
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as spark:
            # The driver is listed among the executors.
            until(
                lambda: len(spark.sparkContext.statusTracker().getExecutorInfos()) > executors,
                "the executors",
            )
            yield spark
