"""What both kinds of fault run print, and the options that they share."""

import argparse
import logging
import time
import traceback
from collections import Counter


class Reporting:
    """For a run that has a `world`, a list of `violations` and a `_trace`."""

    def fail(self, message):
        self.note(f"VIOLATION: {message}")
        if message not in self.violations:
            self.violations.append(message)

    def note(self, message):
        if self._trace:
            self._trace(f"{self.world.monotonic():7.1f} {message}")


def new_parser(module, description):
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("runs", type=int, help="the number of runs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--trace", action="store_true", help="print every event, to diagnose a violation")
    return parser


def run_seeds(options, run):
    """Calls `run(seed, trace)` for each seed. Returns whether any run failed."""
    logging.disable()
    totals, failed = Counter(), 0
    for seed in range(options.first, options.first + options.runs):
        try:
            result = run(seed, print if options.trace else None)
        except Exception:
            print(f"seed {seed}: {traceback.format_exc()}", flush=True)
            failed += 1
            continue
        totals += result.counts
        failed += bool(result.violations)
        for violation in result.violations:
            print(f"seed {seed}: {violation}", flush=True)
    print(", ".join(f"{what}: {number:,}" for what, number in sorted(totals.items())))
    print(f"{options.runs:,} runs in {time.process_time():.0f} CPU s, {failed:,} with a violation")
    return bool(failed)
