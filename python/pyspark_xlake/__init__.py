"""Spark takes each `pyspark_*` package's `DefaultSource` as a format, so `format("xlake")` needs no setup."""

from xlake.spark import _Captures as DefaultSource

__all__ = ["DefaultSource"]
