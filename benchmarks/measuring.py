"""What a child process costs."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small go-between does the spawning.
_GO_BETWEEN = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float
    output: str


def cost_of(*command, env):
    result = subprocess.run(
        [sys.executable, "-S", "-c", _GO_BETWEEN, *command], env=env, stdout=subprocess.PIPE, text=True, check=True
    )
    output, _, figures = result.stdout.rstrip().rpartition("\n")
    return Cost(*map(float, figures.split()), output)


def row(title, figure, target="", met=None):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{title:52}{figure:>26}  {target:24}{verdict}".rstrip(), flush=True)
    return met is not False
