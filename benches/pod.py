"""Writes the capture of a simulated TPU job, in which each device computes and then waits for all the others."""

import random
from dataclasses import dataclass
from pathlib import Path

MILLISECOND = 1_000_000_000
# A Monday.
FIRST_DAY = 1_767_571_200
CATEGORIES = ["convolution fusion", "loop fusion", "convolution fusion", "data formatting", "custom-call"]


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


class Plane:
    """The field numbers are those of proto/xspace.proto."""

    def __init__(self, name: str, **stats: int | str) -> None:
        self.pieces = [field(2, name)]
        self.event_ids: dict[str, int] = {}
        self.stat_ids: dict[str, int] = {}
        self.lines: dict[str, list[bytes]] = {}
        self.pieces.append(self.stats(6, stats))

    def stats(self, number: int, stats: dict[str, int | str]) -> bytes:
        def stat(name: str, value: int | str) -> bytes:
            key = self.stat_ids.setdefault(name, len(self.stat_ids) + 1)
            return field(number, field(1, key) + field(4 if isinstance(value, int) else 5, value))

        return b"".join(stat(name, value) for name, value in stats.items())

    def add(self, line: str, name: str, start: int, end: int, **stats: int | str) -> None:
        """The stats go with the name, so only its first event's count."""
        if name not in self.event_ids:
            key = self.event_ids[name] = len(self.event_ids) + 1
            self.pieces.append(
                field(4, field(1, key) + field(2, field(1, key) + field(2, name) + self.stats(5, stats)))
            )
        event = field(1, self.event_ids[name]) + field(2, start) + field(3, end - start)
        self.lines.setdefault(line, []).append(field(4, event))

    def encode(self) -> bytes:
        names = [
            field(5, field(1, key) + field(2, field(1, key) + field(2, name))) for name, key in self.stat_ids.items()
        ]
        lines = [
            field(3, field(1, at) + field(2, name) + b"".join(self.lines[name])) for at, name in enumerate(self.lines)
        ]
        return field(1, b"".join(self.pieces + lines + names))


@dataclass
class Pod:
    hosts: int = 4
    devices: int = 2
    steps: int = 12
    ops: int = 5
    compute_ms: float = 10
    noise: float = 0.01
    slow_host: int | None = None
    day: int = 0
    # Goes in front of the names of ops, scopes, categories, programs and threads.
    prefix: str = ""
    # The events that the step of median length has, on one device and on one thread of its host.
    crowd: int = 0

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True)
        chance = random.Random(f"{self}")
        paces = [[chance.gauss(1, self.noise) for _ in range(self.hosts)] for _ in range(self.steps)]
        paces = [[pace * (1.25 if host == self.slow_host else 1) for host, pace in enumerate(row)] for row in paces]
        lengths = [int((self.compute_ms * max(row) + 1) * MILLISECOND) for row in paces]
        start_ns = (FIRST_DAY + 86_400 * self.day) * 10**9
        clock = Plane("Task Environment", profile_start_time=start_ns, profile_stop_time=start_ns + 10**10)
        # Each host's steps are a picosecond longer than the last one's, so that the median step is known.
        ranked = sorted(
            (length + host, host, step) for step, length in enumerate(lengths) for host in range(self.hosts)
        )
        median = ranked[(len(ranked) - 1) // 2][1:]
        for host in range(self.hosts):
            cpu, tpus = Plane("/host:CPU"), [Plane(f"/device:TPU:{number}") for number in range(self.devices)]
            start = MILLISECOND
            for step, length in enumerate(lengths):
                crowd, end = self.crowd * ((host, step) == median), start + length + host
                calls = max(crowd, 1)
                for at in range(calls):
                    cpu.add(f"{self.prefix}main", f"load_batch_{at % 500}", *part(start, end, 2 * at, 2 * calls))
                for tpu in tpus:
                    computed = start + int(self.compute_ms * paces[step][host] * MILLISECOND) - chance.randrange(10**7)
                    tpu.add("Steps", str(100 + step), start, end, step_num=100 + step)
                    tpu.add("XLA Modules", f"{self.prefix}jit_step(1)", start, end)
                    count = max(self.ops, crowd * (tpu is tpus[0]))
                    for at in range(count):
                        # With a crowd, hosts run ops of their own, so that there are many.
                        number = at % self.ops + host * self.ops * (self.crowd > 0)
                        self.add_op(tpu, number, *part(start, computed, at, count))
                    tpu.add("XLA Ops", "all-reduce.1", computed, end, hlo_category="all-reduce", program_id=1)
                start += length + MILLISECOND // 2
            (folder / f"host{host}.xplane.pb").write_bytes(b"".join(plane.encode() for plane in [*tpus, cpu, clock]))
        return folder

    def add_op(self, tpu: Plane, number: int, start: int, end: int) -> None:
        scope = f"jit(train_step)/transpose(jvp(Transformer))/decoder/layers_{number}/self_attention/query_projection"
        tpu.add(
            "XLA Ops",
            f"{self.prefix}fusion.{number}",
            start,
            end,
            hlo_category=self.prefix + CATEGORIES[number % len(CATEGORIES)],
            tf_op=f"{self.prefix}{scope}/dot_general:",
            program_id=1,
            flops=10**9 * (1 + number % 89),
            bytes_accessed=10**7 * (1 + number % 31),
        )


def part(start: int, end: int, at: int, count: int) -> tuple[int, int]:
    return start + (end - start) * at // count, start + (end - start) * (at + 1) // count
