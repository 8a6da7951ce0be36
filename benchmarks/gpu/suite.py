"""Runs every test, the slow ones too, and reads the counts and the failures from its JUnit file."""

import collections
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.gpu.findings import Findings, Kind

REHEARSED = "tests/project/test_imports.py"


def outcome(test: ElementTree.Element) -> str:
    tags = {child.tag for child in test}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def run(tests: Path, findings: Findings) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        options = ["-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", f"--junitxml={results}"]
        status = subprocess.run([sys.executable, "-m", "pytest", *options, str(tests)]).returncode
        cases = list(ElementTree.parse(results).iter("testcase")) if results.is_file() else []

    counts = collections.Counter(map(outcome, cases))
    findings.remark(Kind.TESTS, ", ".join(f"{counts[word]:,} {word}" for word in ("passed", "failed", "skipped")) + ".")
    # pytest ends with 1 if tests failed, and with other numbers if it was cut short or found none.
    if status != (1 if counts["failed"] else 0):
        findings.remark(Kind.FAILED_TESTS, f"pytest ended with status {status}, so tests may be left unrun.")
    for case in cases:
        if outcome(case) == "failed":
            name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
            findings.remark(Kind.FAILED_TESTS, f"Failed: `{name}`")
