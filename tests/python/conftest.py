"""Tests of the installed wheel. XLAKE_SHARED names the folder of the corpus."""

import os
from pathlib import Path

import pytest
from support import command


@pytest.fixture(scope="session")
def corpus():
    return Path(os.environ["XLAKE_SHARED"]).resolve() / "corpus"


@pytest.fixture(scope="session")
def lake(corpus, tmp_path_factory):
    """The command's lake of TPU, GPU and CPU captures."""
    lake = tmp_path_factory.mktemp("command") / "lake"
    command("ingest", corpus, "--lake", lake, "--label-pattern", "corpus/(?<job>[^/]+)/")
    command("rollup", "--lake", lake)
    return lake
