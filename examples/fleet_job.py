"""The scheduled fleet job on Spark: ingests what is new, rolls it up, and prints each team's profiled hours.

spark-submit examples/fleet_job.py LOGS LAKE [--label-pattern 'logs/(?<team>[^/]+)/(?<job>[^/]+)/']
"""

import argparse
import sys

import xlake
from pyspark.sql import SparkSession


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs")
    parser.add_argument("lake")
    parser.add_argument("--label-pattern")
    arguments = parser.parse_args()

    spark = SparkSession.builder.appName("xlake fleet").getOrCreate()
    # This pipeline writes only what rollups need, and ends with the rollup.
    run = xlake.spark.ingest(
        spark, arguments.logs, arguments.lake, pipeline="fleet", label_pattern=arguments.label_pattern
    )
    print(f"{len(run['ingested'])} captures ingested, {len(run['unchanged'])} unchanged")

    xlake.spark.register(spark, arguments.lake)
    spark.sql("SELECT period_start, labels, sum(profiled_hours) AS hours FROM fleet_jobs GROUP BY ALL").show()
    return 3 if run["rejected"] else 0


if __name__ == "__main__":
    sys.exit(main())
