"""Seeded runs of a random pool under random faults. `python -m itests.chaos 1000` runs that many.

With `--priced`, the pools have prices, direct groups and consolidation. With `--upkeep`, nodes and zones fail, images
change and AWS upgrades groups, and the pools have repair, drift and windows. Some seeds with prices start from the pool
in stranded.py.

To cover a new feature, give the pool its settings in scenario.py, add what can go wrong to disturbances.py, and add
what must hold to CHECKS. Then put a fault into the product in test_chaos.py, to show that the check can fail.
"""

from itests.chaos import (
    disturbances,
    launches,
    liveness,
    priced,
    safety,
    scenario,
    stranded,
    terminations,
    upkeep,
    upkeep_checks,
)
from itests.chaos.runs import Run

CHECKS = (
    terminations.NoBusyInstanceTerminated,
    safety.NoProtectedPodRemoved,
    safety.NoBudgetBroken,
    safety.NoDoubleDecrement,
    safety.NoEarlyScaleDown,
    liveness.PendingPodsGetLaunches,
    liveness.NoEvictionLoop,
    liveness.PoolConverges,
    safety.NoScaleInProtectionLeft,  # last, because it changes the world once the others are satisfied
)
PRICED_CHECKS = (
    launches.TokenStoredFirst,
    launches.NoLaunchForgotten,
    launches.ShortfallsAreAvoided,
    launches.NewNodesComeFirst,
    launches.NothingLeaks,
)
UPKEEP_CHECKS = (
    upkeep_checks.NoNodeGivenUpEarly,
    upkeep_checks.WithinBudgetAndWindows,
    upkeep_checks.AwsIsLeftAlone,
    upkeep_checks.NodesAreReplaced,
)
STORM_MINUTES = 45
LASTING_MINUTES = 45
CALM_MINUTES = 360
_CALM_PERIOD_MINUTES = 3  # fewer cycles make a run cheaper


def run(seed, trace=None, *, with_prices=False, with_upkeep=False, storm_minutes=STORM_MINUTES):
    """Returns the finished run, with its `violations` and `counts`. `trace` receives a line for each event."""

    pool = scenario if not with_prices else stranded if seed % 45 == 9 else priced

    def build(world, rng):
        policy = pool.build(world, rng)
        return upkeep.with_settings(policy, rng) if with_upkeep else policy

    checks = UPKEEP_CHECKS * with_upkeep + PRICED_CHECKS * with_prices + CHECKS
    this = Run(seed, build, checks, trace, ("prices",) * with_prices + ("upkeep",) * with_upkeep)
    disturbances.start_random_faults(this)
    for _ in range(storm_minutes):
        disturbances.disturb(this)
        this.period()

    this.period_seconds = _CALM_PERIOD_MINUTES * 60
    # Some loops show only when one fault stays and nothing else changes.
    if disturbances.leave_one_fault(this):
        for _ in range(LASTING_MINUTES // _CALM_PERIOD_MINUTES):
            this.period()

    disturbances.end_all(this)
    for _ in range(CALM_MINUTES // _CALM_PERIOD_MINUTES):
        this.period()
        if all(check.satisfied() for check in this.checks):
            break
    this.finish()
    return this
