"""A pod's effective request, as the scheduler computes it."""

from collections.abc import Callable

from clusterman.core.quantities import amount_of
from clusterman.core.resources import CPU, MEMORY, PODS, Requests, add_to, as_requests
from clusterman.kubernetes import wire

_Source = Callable[[wire.Container], wire.Quantities | None]


def amounts_of(quantities: wire.Quantities | None) -> dict[str, int]:
    return {name: amount_of(name, quantity) for name, quantity in quantities.items()} if quantities else {}


def is_sidecar(container: wire.Container) -> bool:
    return container.restart_policy == "Always"


def effective_requests(pod: wire.Pod) -> Requests:
    spec = pod.spec
    total = _containers_total(pod)
    if spec.resources:
        for name, amount in amounts_of(spec.resources.requests).items():
            if name in (CPU, MEMORY) or name.startswith("hugepages-"):
                total[name] = amount
    if spec.overhead:
        add_to(total, amounts_of(spec.overhead).items())
    total[PODS] = 1
    return as_requests(total)


def _containers_total(pod: wire.Pod) -> dict[str, int]:
    """During an in-place resize, a pod holds the largest of its requested, allocated and actual resources."""
    statuses = {status.name: status for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    infeasible = any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in pod.status.conditions)

    def asked(container: wire.Container) -> wire.Quantities | None:
        return container.resources.requests if container.resources else None

    def granted(container: wire.Container) -> wire.Quantities | None:
        status = statuses.get(container.name)
        return (status and status.allocated_resources) or asked(container)

    def running(container: wire.Container) -> wire.Quantities | None:
        status = statuses.get(container.name)
        return (status and status.resources and status.resources.requests) or granted(container)

    containers = (*pod.spec.containers, *pod.spec.init_containers)
    if not statuses or all(asked(container) == granted(container) == running(container) for container in containers):
        return _total(pod.spec, asked)
    total: dict[str, int] = {}
    for source in (granted, running) if infeasible else (asked, granted, running):
        _raise_to(total, _total(pod.spec, source))
    return total


def _total(spec: wire.PodSpec, source: _Source) -> dict[str, int]:
    steady: dict[str, int] = {}
    startup: dict[str, int] = {}
    for container in spec.init_containers:
        amounts = amounts_of(source(container))
        if is_sidecar(container):
            add_to(steady, amounts.items())
        else:
            add_to(amounts, steady.items())  # it runs together with the sidecars listed before it
            _raise_to(startup, amounts)
    for container in spec.containers:
        add_to(steady, amounts_of(source(container)).items())
    _raise_to(steady, startup)
    return steady


def _raise_to(total: dict[str, int], amounts: dict[str, int]) -> None:
    for name, amount in amounts.items():
        total[name] = max(total.get(name, 0), amount)
