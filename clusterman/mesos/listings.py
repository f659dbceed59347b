"""Reads a master's agents and tasks one at a time, so that one that cannot be read does not hide the others."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeVar

import msgspec
from msgspec import Raw, Struct, structs

from clusterman.core.wording import some
from clusterman.mesos import wire
from clusterman.mesos.master import Leader
from clusterman.mesos.nodes import machine_of
from clusterman.mesos.tasks import Work, work_by_agent

_T = TypeVar("_T")
_DECODE_ERRORS: Final = (msgspec.DecodeError, ValueError, RecursionError)


class Unreadable(Struct, frozen=True):
    name: str
    agent: str  # its agent's id; empty if that is unknown
    problem: str


class _Identity(Struct):
    id: Any = None
    executor_id: Any = None
    hostname: Any = None
    slave_id: Any = None


# Each list is required, so `{}` is not read as an empty cluster.
class _Agents(Struct):
    slaves: list[Raw]
    recovered_slaves: list[Raw] = []


class _Frameworks(Struct):
    frameworks: list[Raw]


class _Framework(Struct):
    id: str
    name: str
    tasks: list[Raw]
    role: str = ""
    executors: list[Raw] | None = None


def doubt_about(unreadable: Sequence[Unreadable]) -> list[str]:
    """Returns one message, or none."""
    return [
        f"{some([each.name for each in unreadable])} cannot be read: {first.problem:.200}" for first in unreadable[:1]
    ]


def read_agents(leader: Leader, seen: Mapping[str, wire.Agent]) -> tuple[wire.Agents, list[Unreadable]]:
    """An unreadable agent keeps its last known state, from `seen`."""
    listing, unreadable = leader.get("/master/slaves", _Agents), list[Unreadable]()
    agents = []
    for agent in _each(listing.slaves, wire.Agent, "agent", unreadable):
        if machine_of(agent).ip:
            agents.append(agent)
        else:
            unreadable.append(Unreadable(f"agent {agent.hostname}", agent.id, "its pid has no address"))
    agents += [seen[each.agent] for each in unreadable if each.agent in seen]
    return wire.Agents(agents, _each(listing.recovered_slaves, wire.RecoveredAgent, "agent", unreadable)), unreadable


def read_work(leader: Leader) -> tuple[dict[str, list[Work]], list[Unreadable]]:
    """An unreadable task is skipped. Its agent's totals still show what it uses."""
    frameworks, unreadable = [], list[Unreadable]()
    for raw in leader.get("/master/frameworks", _Frameworks).frameworks:
        whole = list[Unreadable]()
        frameworks += _each([raw], wire.Framework, "framework", whole)
        for parts in _each([raw], _Framework, "framework", unreadable) if whole else ():
            earlier = len(unreadable)
            framework = wire.Framework(
                parts.id, parts.name, _each(parts.tasks, wire.Task, "task", unreadable), parts.role
            )
            if parts.executors is not None:
                executors = _each(parts.executors, wire.Executor, "executor", unreadable)
                framework = structs.replace(framework, executors=executors)
            frameworks.append(framework)
            unreadable += whole if len(unreadable) == earlier else ()
    return work_by_agent(frameworks), unreadable


def _each(items: Sequence[Raw], kind: type[_T], noun: str, unreadable: list[Unreadable]) -> list[_T]:
    decoded = []
    for item in items:
        try:
            decoded.append(msgspec.json.decode(item, type=kind))
        except _DECODE_ERRORS as error:
            try:
                known = msgspec.json.decode(item, type=_Identity)
            except _DECODE_ERRORS:
                known = _Identity()
            name, agent = (
                known.hostname or known.id or known.executor_id,
                known.id if noun == "agent" else known.slave_id,
            )
            agent = agent if isinstance(agent, str) else ""
            unreadable.append(Unreadable(f"{noun} {name or '(no name)'!s:.100}", agent, str(error)))
    return decoded
