"""The commands as functions. Each runs the command's own code, and returns what its `--json` prints."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, Literal

from . import _native
from ._arguments import Path, Paths, flags, label_pairs, path_list, path_text
from ._errors import UsageError

Cluster = Callable[[str, list[str]], list[str]]
LOG = logging.getLogger("xlake")


def run(
    name: str, arguments: list[str], lake: Path, options: Mapping[str, object], cluster: Cluster | None = None
) -> dict[str, Any]:
    words = ["xlake", name, *flags({"json": True, "lake": path_text(lake), **options}), "--", *arguments]
    result: dict[str, Any] = {}
    with closing(_native.command(words, cluster is not None)) as job:
        for message in job:
            match message:
                case ("answer", text):
                    result = json.loads(text)
                case ("log", level, text):
                    LOG.log(logging.INFO if level == "info" else logging.WARNING, "%s", text)
                case ("tasks", purpose, tasks, reply) if cluster:
                    reply(cluster(purpose, tasks))
    return result


def run_ingest(
    sources: Paths,
    lake: Path,
    pipeline: Path,
    labels: Mapping[str, object] | None,
    options: Mapping[str, object],
    cluster: Cluster | None = None,
) -> dict[str, Any]:
    if "watch" in options or "label" in options:
        raise UsageError("give labels as labels={...}, and call ingest in a loop to watch")
    pairs = label_pairs(labels or {})
    return run(
        "ingest", path_list(sources), lake, {"pipeline": path_text(pipeline), "label": pairs, **options}, cluster
    )


def ingest(
    sources: Paths,
    lake: Path = "lake",
    *,
    pipeline: Path = "all",
    labels: Mapping[str, object] | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    **options: object,
) -> dict[str, Any]:
    """Reads captures into a lake, as `xlake ingest` does.

    Other options are the command's flags, as in `since="7d"`, `force=True` or `exclude=["tmp", "old"]`. Files that
    are not sound profiles are logged, and listed under "rejected".
    """
    return run_ingest(sources, lake, pipeline, labels, {"threads": threads, "memory_limit": memory_limit, **options})


def side_text(side: Path | Mapping[str, object]) -> str:
    if not isinstance(side, Mapping):
        return path_text(side)
    pairs = label_pairs(side)
    if not pairs or any("," in pair for pair in pairs):
        raise UsageError("a side needs at least one label, and none with a comma; else give the capture's id")
    return ",".join(pairs)


def diff(
    a: Path | Mapping[str, object],
    b: Path | Mapping[str, object],
    lake: Path = "lake",
    *,
    median: float | Literal["off"] | None = None,
    p90: float | Literal["off"] | None = None,
    **options: object,
) -> dict[str, Any]:
    """Tells whether `b` is slower than `a`, and where, as `xlake diff` does.

    Each is a capture's path, its id in the lake, or a dict of labels. The result's "verdict" is "pass", "regression"
    or "inconclusive". `median` and `p90` are the slowdowns allowed, in percent. Other options are the command's flags.
    """
    return run("diff", [side_text(a), side_text(b)], lake, {"median": median, "p90": p90, **options})


def rollup(
    lake: Path = "lake",
    *,
    by: str | Iterable[str] | None = None,
    every: Literal["day", "week"] | None = None,
    **options: object,
) -> dict[str, Any]:
    """Brings the lake's fleet tables up to date, as `xlake rollup` does. Other options are the command's flags."""
    labels = by if by is None or isinstance(by, str) else ",".join(by)
    return run("rollup", [], lake, {"by": labels, "every": every, **options})
