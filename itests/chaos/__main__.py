import argparse
import gc
import logging
import sys
import time
import traceback
from collections import Counter

from itests.chaos import STORM_MINUTES, run


def main():
    parser = argparse.ArgumentParser(prog="python -m itests.chaos", description="Run seeded pools under faults.")
    parser.add_argument("runs", type=int, help="the number of runs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--trace", action="store_true", help="print every event, to diagnose a violation")
    parser.add_argument("--priced", action="store_true", help="with prices, direct groups and consolidation")
    parser.add_argument("--upkeep", action="store_true", help="with failed nodes and zones, drift and upgrades")
    parser.add_argument("--mixed", action="store_true", help="the seed decides which of those a run has")
    parser.add_argument("--minutes", type=int, default=STORM_MINUTES, help="the simulated time with faults")
    options = parser.parse_args()
    logging.disable()
    # Collections at the default rate take a noticeable share of the time.
    gc.freeze()
    gc.set_threshold(50_000)
    totals, failed = Counter(), 0
    for seed in range(options.first, options.first + options.runs):
        prices, upkeep = (seed % 3 == 0, seed % 2 == 0) if options.mixed else (options.priced, options.upkeep)
        try:
            result = run(
                seed,
                print if options.trace else None,
                with_prices=prices,
                with_upkeep=upkeep,
                storm_minutes=options.minutes,
            )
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


sys.exit(main())
