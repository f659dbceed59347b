"""What the kinds of group in one pool share."""

from collections.abc import Callable
from dataclasses import dataclass

from clusterman.aws.catalogue import Catalogue
from clusterman.aws.group_prices import GroupPrices
from clusterman.aws.lookups import Lookups
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session
from clusterman.core.record import PoolId


@dataclass(frozen=True)
class CloudContext:
    session: Session
    pool: PoolId
    reads: Reads
    lookups: Lookups
    catalogue: Catalogue
    prices: GroupPrices
    now: Callable[[], float]  # only for times that are sent to AWS or recorded
    elapsed: Callable[[], float]  # for ages and waits, so that a clock step cannot change them
    single_kind: bool
