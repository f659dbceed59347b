"""CI does not run the benchmarks, so these tests notice when a change to the product breaks one."""

import ast
import re
from pathlib import Path

import pytest

from benchmarks import planning

ROOT = Path(__file__).parents[1]
FILES = sorted(ROOT.glob("benchmarks/[a-z]*.py"))
NEED_OUTSIDE_DATA = {"cost", "forecasting", "savings"}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_import_works(file):
    """This includes the imports inside functions, which importing the file would not try."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), {})


def test_make_bench_runs_every_benchmark():
    listed = re.search(r"for name in (.+?);", (ROOT / "Makefile").read_text())[1].split()
    runnable = {file.stem for file in FILES if '__name__ == "__main__"' in file.read_text()}
    assert set(listed) == runnable - NEED_OUTSIDE_DATA - {"journey"}  # which takes an hour


@pytest.mark.parametrize("case", planning.CASES)
def test_a_planning_case_makes_the_plan_that_it_times(case, monkeypatch):
    """Each case asserts what its plan holds."""
    monkeypatch.setattr(planning, "REPEATS", 1)
    measure, _ = planning.CASES[case]
    measure(200)
