"""Timing and reporting that all benchmarks share."""

import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import jax

DATA = Path(os.environ.get("WARPLAYERS_TEST_DATA", Path(__file__).parents[2] / "shared"))
"""The folder of other people's robots and meshes."""
RESULT = "seconds:"


@dataclass(frozen=True)
class Row:
    """One comparison. `target` is the least ratio `peer_seconds / our_seconds` that the project aims for."""

    work: str
    peer: str
    our_seconds: float
    peer_seconds: float
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds


def best_times(calls: Mapping[str, Callable[[], object]], rounds: int = 5, seconds: float = 0.15) -> dict[str, float]:
    """The best time of each call, in seconds. The calls take turns, so that all meet the same noise."""
    for call in calls.values():
        jax.block_until_ready(call())
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                jax.block_until_ready(call())
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def in_new_process(function: Callable, *args: object, patience: float | None = None) -> list[list[float]]:
    """The results that a benchmark's `function` prints within `patience` seconds, with every cache cold."""
    module = f"benchmarks.{Path(inspect.getfile(function)).stem}"
    program = f"import sys, {module}; {module}.{function.__name__}(*sys.argv[1:])"
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"WARP_CACHE_PATH": cache, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        command = [sys.executable, "-c", program, *map(str, args)]
        try:
            output = subprocess.run(
                command, env=environment, check=True, stdout=subprocess.PIPE, timeout=patience
            ).stdout
        except subprocess.TimeoutExpired as expired:
            print(f"Gave up on {function.__name__}{args} after {patience} s.", file=sys.stderr)
            output = expired.stdout or b""
    lines = output.decode().splitlines()
    return [[float(word) for word in line.split()[1:]] for line in lines if line.startswith(RESULT)]


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def marked_target(row: Row) -> str:
    return "" if row.target is None else f"{row.target:.3g}" + ("" if row.ratio >= row.target else " (missed)")


def table(rows: Iterable[Row], last_heading: str = "target", last_cell: Callable[[Row], str] = marked_target) -> str:
    lines = [f"| work | warplayers | peer | its time | ratio | {last_heading} |", "|---|---|---|---|---|---|"]
    for row in rows:
        times = f"{_duration(row.our_seconds)} | {row.peer} | {_duration(row.peer_seconds)}"
        lines.append(f"| {row.work} | {times} | {row.ratio:.3g} | {last_cell(row)} |")
    return "\n".join(lines)


def report(rows: Iterable[Row]) -> None:
    """Prints the rows, or hands them to `python -m benchmarks` when that started this process."""
    if path := os.environ.get("WARPLAYERS_BENCHMARK_ROWS"):
        with open(path, "a") as file:
            file.writelines(json.dumps(asdict(row)) + "\n" for row in rows)
    else:
        print(table(rows))
