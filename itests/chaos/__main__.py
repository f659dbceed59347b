import gc
import sys

from itests.chaos import STORM_MINUTES, run
from itests.chaos.reporting import new_parser, run_seeds


def main():
    parser = new_parser("itests.chaos", "Run seeded pools under faults.")
    parser.add_argument("--priced", action="store_true", help="with prices, direct groups and consolidation")
    parser.add_argument("--upkeep", action="store_true", help="with failed nodes and zones, drift and upgrades")
    parser.add_argument("--mixed", action="store_true", help="the seed decides which of those a run has")
    parser.add_argument("--minutes", type=int, default=STORM_MINUTES, help="the simulated time with faults")
    options = parser.parse_args()

    def run_seed(seed, trace):
        prices, upkeep = (seed % 3 == 0, seed % 2 == 0) if options.mixed else (options.priced, options.upkeep)
        return run(seed, trace, with_prices=prices, with_upkeep=upkeep, storm_minutes=options.minutes)

    # Collections at the default rate take a noticeable share of the time.
    gc.freeze()
    gc.set_threshold(50_000)
    return run_seeds(options, run_seed)


sys.exit(main())
