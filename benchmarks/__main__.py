"""Runs every benchmark, or those named, each in a process of its own, and prints one table.

`cuda-report` instead says how each kernel of the library would launch on a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row, table

PARTS = (
    "kernels",
    "core",
    "kinematics",
    "raycast",
    "traversal",
    "closest",
    "distances",
    "inverse",
    "neighbors",
    "equations",
    "dynamics",
    "scenes",
    "worlds",
    "particles",
    "scaling",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(PARTS)}; or cuda-report alone")
    parts = parser.parse_args().parts or PARTS
    if parts == ["cuda-report"]:
        return subprocess.run([sys.executable, "-m", "benchmarks.cuda_report"]).returncode
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(PARTS)}; or cuda-report alone.")
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder) / "rows"
        rows.touch()
        for part in parts:
            print(f"Measuring {part} ...", file=sys.stderr)
            environment = os.environ | {"WARPLAYERS_BENCHMARK_ROWS": str(rows)}
            if subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], env=environment).returncode:
                failed.append(part)
        print(table(Row(**json.loads(line)) for line in rows.read_text().splitlines()))
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
