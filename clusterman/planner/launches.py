"""Turning the ledger's new nodes in direct groups into requests, and remembering each until its instances show."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import structs

from clusterman.core.launches import UPCOMING_SECONDS, Launches, OpenLaunch
from clusterman.core.offerings import Launch, Offering
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.state import PoolState
from clusterman.planner.pool.upcoming import still_open

_TOKEN_PERIOD_SECONDS: Final = 600


def launch_requests(ledger: Ledger) -> tuple[Launch, ...]:
    """First the launches that got no reply, unchanged. Then one for each set of new nodes with the same choices."""
    pool = ledger.pool
    due = () if pool.snapshot.pause else (each.launch for each in _open(pool) if each.is_due(pool.now))
    # After a restart, a group cannot launch until its template has been read.
    requests = [launch for launch in due if not pool.groups[launch.group].cloud.cannot_launch]
    if ledger.launches:
        used = {*pool.memory.launches.tokens, *(i.launch_token for g in pool.snapshot.groups for i in g.instances)}
        for (group, choices), count in Counter(ledger.launches).items():
            token = next(token for token in _tokens(pool, group, count, choices) if token not in used)
            used.add(token)
            requests.append(Launch(token=token, group=group, count=count, choices=choices))
    return tuple(requests)


def next_launches(pool: PoolState, requests: Sequence[Launch]) -> Launches:
    sent = {launch.token: launch for launch in requests}
    earlier = [structs.replace(each, resent=True) if each.launch.token in sent else each for each in _open(pool)]
    known = {each.launch.token for each in earlier}
    new = [OpenLaunch(launch, pool.now + UPCOMING_SECONDS) for token, launch in sent.items() if token not in known]
    tokens = {
        token: time
        for token, time in pool.memory.launches.tokens.items()
        if pool.now - time <= _TOKEN_PERIOD_SECONDS or token in known
    }
    # The memory may have missed them. Once their instances have gone, nothing else shows that they are used up.
    listed = {
        instance.launch_token: instance.launched
        for group in pool.snapshot.groups
        for instance in (group.instances if group.direct else ())
        if instance.launch_token and instance.launched and 0 <= pool.now - instance.launched <= _TOKEN_PERIOD_SECONDS
    }
    return Launches((*earlier, *new), listed | tokens | dict.fromkeys(sent, pool.now))


def _open(pool: PoolState) -> list[OpenLaunch]:
    launches = pool.memory.launches.open
    return [each for group in pool.snapshot.groups for each in still_open(group, launches, pool.now)]


def _tokens(pool: PoolState, group: str, count: int, choices: Sequence[Offering]) -> Iterator[str]:
    """They follow from the request. A process that restarts while the store is down thus repeats its own token."""
    owner = (pool.snapshot.pool_id or pool.policy.pool, group, pool.groups[group].cloud.recipe)
    request = (count, [choice.key for choice in choices], int(pool.now // _TOKEN_PERIOD_SECONDS))
    return (hashlib.sha256(repr((owner, request, n)).encode()).hexdigest()[:32] for n in itertools.count())
