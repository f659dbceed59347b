"""Choosing the cheapest set of new nodes for all pending pods together, where the groups differ in price."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from clusterman.core.pods import Pod
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.cheapest.problem import Limit, Problem
from clusterman.planner.cheapest.search import Search
from clusterman.planner.cheapest.totals import Totals
from clusterman.planner.fit.bin_list import BinList
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import Packing, PackingState
from clusterman.planner.fit.prediction import Forecast, Prediction
from clusterman.planner.pool.group_choice import GroupChooser
from clusterman.planner.pool.offers import Offers

# Beyond these sizes, predicting the scheduler would delay the launch. Totals and first fit decide.
_MOST_PREDICTED_PODS: Final = 400
_MOST_PREDICTED_NODES: Final = 60
_MOST_CLASSES: Final = 1500
_WORK: Final = 100_000
_FILL: Final = 0.97


def place_as_scheduled(state: PackingState, packings: Sequence[Packing], bins: BinList) -> None:
    """Fit pods on upcoming nodes in the way that chose those nodes. Another way might find them too few."""
    pods = _waiting(packings)
    if pods and 0 < len(bins.bins) <= _MOST_PREDICTED_NODES and len(pods) <= _MOST_PREDICTED_PODS:
        prediction = Prediction(state, {})
        order = sorted(bins.bins, key=lambda bin: sorted(bin.allocatable.items()))
        _follow(prediction.run(prediction.movers(pods, {}), order), {bin: bin for bin in order}, packings)
    for packing in packings:
        packing.fill(bins)


def buy_cheapest(
    state: PackingState, packings: Sequence[Packing], offers: Offers, chooser: GroupChooser, zones: Counter[str]
) -> None:
    """Pods that this leaves unplaced are then handled class by class."""
    for packing in packings:
        packing.fill(chooser.bin_list)
    for tier in sorted({offer.tier for offer in offers.available}):
        usable = [offer for offer in offers.available if offer.tier == tier]
        waiting = [each for each in packings if each.left][:_MOST_CLASSES]
        waiting = [each for each in waiting if not chooser.has_launched_in_vain(each) and _suits_any(each, usable)]
        if not waiting or chooser.room <= 0:
            continue
        prediction = Prediction(
            state, {offer.zone: offer.samples[0].labels for offer in _one_a_zone(usable) if offer.zone}
        )
        movers = prediction.movers(_waiting(waiting), {})
        limits = (
            [Limit(chooser.room, added=lambda offer: offer.template.weight)] if chooser.room < len(movers) * 100 else []
        )
        problem = Problem(prediction, usable, pending=movers, limits=limits, zone_counts=zones)
        if len(movers) > _MOST_PREDICTED_PODS:
            move = Totals(problem).solve(_FILL)
            for offer, _ in (move and problem.resolve(move)) or ():
                chooser.buy(offer)
        elif trial := Search(problem, _WORK).best():
            used = [
                (bin, offer)
                for bin, offer in zip(trial.bins, trial.offers, strict=True)
                if bin in trial.forecast.placed
            ]
            bought = {bin: real for bin, offer in used if (real := chooser.buy(offer))}
            _follow(trial.forecast, bought, waiting)
        for packing in packings:
            packing.refill()


def _waiting(packings: Sequence[Packing]) -> list[Pod]:
    return [pod for packing in packings for pod in packing.left]


def _suits_any(packing: Packing, offers: Sequence[Offer]) -> bool:
    """Whether some node would take the pod in whichever zone it launched. The largest are tried first."""
    rules = packing.rules
    return any(
        not any(rules.barred(bin) or bin.lacks(rules.needs.requests) for bin in offer.samples)
        for offer in reversed(offers)
    ) and (not rules.needs.affinity)


def _one_a_zone(offers: Sequence[Offer]) -> list[Offer]:
    return list({offer.zone: offer for offer in offers}.values())


def _follow(forecast: Forecast, bins: dict[Bin, Bin], packings: Sequence[Packing]) -> None:
    """Make the forecast's placements, in its order. `bins` maps its bins to the real ones."""
    owners = {id(pod): packing for packing in packings for pod in packing.left}
    placements = [(mover, bins[bin]) for bin, movers in forecast.placed.items() if bin in bins for mover in movers]
    for mover, bin in sorted(placements, key=lambda placement: placement[0].turn):
        owners[id(mover.pod)].put(mover.pod, bin)
