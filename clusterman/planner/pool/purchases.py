"""What a class of pending pods can get from a group: a purchase, a quote for one, or an obstacle."""

from msgspec import Struct

from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.fit.bins import Bin


class Purchase(Struct, frozen=True):
    group: str
    weight: int
    nodes: int
    worst_weight: int | None  # what reaching the pod's zone may take, if the cloud could choose others
    follows: bool  # of use only together with the purchase before it
    offer: Offer | None = None  # in a direct group
    bin: Bin | None = None


class Obstacle(Struct, frozen=True):
    """Why a group gets no node for a class."""

    message: str
    could_hold: bool = False
    disproved: bool = False


class Quote(Struct, frozen=True):
    """The next node that a class would get."""

    group: str
    price_per_pod: int  # a price band, so that similar nodes tie
