"""What an executor runs."""

from contextlib import closing

from . import _native


def perform(resources: tuple[int | None, str | None], task: str) -> str:
    with closing(_native.perform(task, resources)) as job:
        [(_, answer)] = job
    return str(answer)
