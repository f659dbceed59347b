"""What device claims ask of a node, as the scheduler's DynamicResources filter has it."""

from collections.abc import Collection, Mapping
from typing import Final

from msgspec import Struct, structs

from clusterman.core.devices import DeviceRequest
from clusterman.core.resources import DEVICES
from clusterman.core.selectors import NodeAffinity
from clusterman.kubernetes.claims import wire
from clusterman.kubernetes.claims.asked import Asked
from clusterman.kubernetes.claims.slices import DeviceId, Devices
from clusterman.kubernetes.constraints import node_affinity_of
from clusterman.kubernetes.objects import Claimant

_UNREAD: Final = "claims devices, and the ResourceClaims, ResourceSlices or DeviceClasses were not read"
_MOST_CONSTRAINTS: Final = 32  # of one claim, as the API has it


class DeviceClaim(Struct, frozen=True):
    spec: wire.Requests
    deleting: bool
    allocated: bool
    devices: tuple[DeviceId, ...]
    reach: NodeAffinity | None  # the nodes that can use the allocated devices. None is all


def to_device_claim(raw: wire.DeviceClaim) -> DeviceClaim:
    allocation = raw.status.allocation or wire.Allocation()
    return DeviceClaim(
        spec=raw.spec.devices,
        deleting=raw.metadata.deletion_timestamp is not None,
        allocated=raw.status.allocation is not None,
        devices=tuple((r.driver, r.pool, r.device) for r in allocation.devices.results or () if not r.admin_access),
        reach=node_affinity_of(allocation.node_selector) if allocation.node_selector else None,
    )


def to_device_class(raw: wire.DeviceClass) -> tuple[str, ...]:
    return _expressions(raw.spec.selectors)


def _expressions(selectors: list[wire.DeviceSelector] | None) -> tuple[str, ...]:
    return tuple(selector.cel.expression for selector in selectors or ())


class DeviceNeeds:
    def __init__(
        self,
        claims: Mapping[str, DeviceClaim],
        classes: Mapping[str, tuple[str, ...]],
        devices: Devices,
        claimants: Collection[Claimant],
        *,
        complete: bool,
    ) -> None:
        """Unless the lists are `complete`, an object that is missing from them may only be unread."""
        self._claims, self._classes, self._devices, self._complete = claims, classes, devices, complete
        self.taken = {device for claim in claims.values() for device in claim.devices}
        # A claim is deallocated when its last pod has gone, so terminating pods do not tie it to their node.
        self._users: dict[str, list[Claimant]] = {}
        for each in sorted((each for each in claimants if each.device_claims), key=Claimant.turn):
            for name in each.device_claims if not each.pod.terminating else ():
                self._users.setdefault(f"{each.pod.namespace}/{name}", []).append(each)

    def add(self, claimant: Claimant, asked: Asked) -> None:
        if claimant.device_claims and not self._complete:
            asked.unmodelled = _UNREAD
        for number, name in enumerate(claimant.device_claims):
            key = f"{claimant.pod.namespace}/{name}"
            claim, users = self._claims.get(key), self._users.get(key, [claimant])
            first = users[0]
            if claim is None:
                self._lacks("names a ResourceClaim that is missing", asked)
            elif claim.deleting and not claimant.node:
                asked.problem = "names a ResourceClaim that is being deleted"
            elif first is claimant or (claimant.pod.terminating and not first.node):
                self._request(claim.spec, number, asked)
            elif not first.node:
                asked.problem = f"shares ResourceClaim {name} with pod {first.pod.key}, which must be scheduled first"
            elif claim.reach is not None:
                asked.device_affinities.append(claim.reach)
            if claimant.node and len(users) > 1 and users[1].node:
                asked.unmodelled = f"shares ResourceClaim {name}, which keeps its devices while any of its pods runs"

    def _lacks(self, problem: str, asked: Asked) -> None:
        if self._complete:
            asked.problem = asked.problem or problem

    def _request(self, spec: wire.Requests, number: int, asked: Asked) -> None:
        if any(not constraint.match_attribute for constraint in spec.constraints or ()):
            asked.unmodelled = "claims devices with a constraint other than matchAttribute"
        for request in spec.requests or ():
            entries = request.first_available or [request.exactly or request]
            if missing := [each.device_class_name for each in entries if each.device_class_name not in self._classes]:
                self._lacks(f"claims device class {missing[0]}, which is missing", asked)
                continue
            options = tuple(self._option(entry, request.name, spec, number, asked) for entry in entries)
            if any(each.count is None and (each.constraints or len(options) > 1) for each in options):
                # One node that breaks the constraint makes the scheduler give up on the pod. Among alternatives,
                # kube-scheduler 1.34 has bound such pods to nodes that cannot meet the claim.
                asked.unmodelled = "claims all of a node's devices, as an alternative or under a constraint"
            surveys = [self._devices.survey(option.selectors) for option in options]
            if remote := [each for survey in surveys for each in survey.remote if each.id not in self.taken]:
                # Such devices are not counted. The pod only has to be within reach of one.
                if not all(each.reach for each in remote):
                    continue
                reach = tuple(dict.fromkeys(term for each in remote for term in each.reach or ()))
                if any(survey.local for survey in surveys):
                    asked.devices.append((structs.replace(options[0], reach=reach), *options[1:]))
                else:
                    asked.device_affinities.append(reach)
                continue
            asked.devices.append(options)
            # The count is the least that it can take. It lets the rest of the planner treat devices as a resource.
            if options[0].driver and all(each.driver == options[0].driver and not each.admin for each in options):
                asked.requests.append((DEVICES + options[0].driver, min(each.count or 1 for each in options)))

    def _option(self, entry: wire.Request, name: str, spec: wire.Requests, number: int, asked: Asked) -> DeviceRequest:
        selectors = self._classes[entry.device_class_name] + _expressions(entry.selectors)
        survey = self._devices.survey(selectors)
        if survey.unmodelled:
            asked.unmodelled = f"claims a device {survey.unmodelled}"
        elif entry.tolerations or entry.capacity or entry.allocation_mode not in ("ExactCount", "All"):
            asked.unmodelled = "claims a device with tolerations, a share of its capacity, or an unknown mode"
        constraints = tuple(
            (number * _MOST_CONSTRAINTS + position, each.match_attribute)
            for position, each in enumerate(spec.constraints or ())
            if each.match_attribute and (not each.requests or {name, f"{name}/{entry.name}"} & set(each.requests))
        )
        count = None if entry.allocation_mode == "All" else max(entry.count, 1)
        admin = bool(entry.admin_access)
        return DeviceRequest(entry.device_class_name, selectors, count, survey.driver, admin, constraints)
