"""Turns Python's values into what the engine takes."""

import os
from collections.abc import Iterable, Mapping

from ._errors import UsageError

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]


def path_text(path: Path) -> str:
    """As a shell would pass it on."""
    return os.path.expanduser(os.fspath(path))


def path_list(paths: Paths) -> list[str]:
    texts = [path_text(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not texts:
        raise UsageError("no path was given")
    return texts


def resources(threads: int | None, memory_limit: int | str | None) -> tuple[int | None, str | None]:
    return None if threads is None else max(threads, 0), None if memory_limit is None else str(memory_limit)


def flags(options: Mapping[str, object]) -> list[str]:
    """`None` and `False` leave a flag out, and a list repeats it."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        for item in value if isinstance(value, list | tuple) else [value]:
            if item is not None and item is not False:
                words.append(flag if item is True else f"{flag}={item}")
    return words
