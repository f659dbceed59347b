"""Converts a pod's scheduling constraints to core values."""

import functools

from clusterman.core.pods import Needs, PodTerm, Port, Spread
from clusterman.core.selectors import NOTHING, NodeAffinity, NodeTerm, Requirement, Selector, Toleration, selector_of
from clusterman.kubernetes import wire
from clusterman.kubernetes.requests import effective_requests, is_sidecar


def needs_of(pod: wire.Pod, *, daemon: bool) -> Needs:
    spec, namespace = pod.spec, pod.metadata.namespace
    affinity = spec.affinity or _NO_AFFINITY
    # Each DaemonSet pod is pinned to its own node, and none is ever moved.
    required = affinity.node_affinity.required if affinity.node_affinity and not daemon else None
    ports = tuple(
        Port(port.host_port, port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip)
        for container in (*spec.containers, *filter(is_sidecar, spec.init_containers))
        for port in container.ports or ()
        if port.host_port > 0
    )
    return _shared(
        Needs(
            requests=effective_requests(pod),
            node_selector=selector_of(spec.node_selector) if spec.node_selector else (),
            node_affinity=node_affinity_of(required) if required else None,
            tolerations=_tolerations(spec.tolerations),
            ports=ports,
            affinity=_terms(affinity.pod_affinity, namespace),
            anti_affinity=_terms(affinity.pod_anti_affinity, namespace),
            spread=tuple(
                _spread(constraint, pod.metadata.labels or {})
                for constraint in spec.topology_spread_constraints
                if constraint.when_unsatisfiable == "DoNotSchedule"
            ),
            guaranteed=pod.status.qos_class == "Guaranteed",
        )
    )


def node_affinity_of(selector: wire.NodeSelector) -> NodeAffinity:
    return tuple(
        NodeTerm(_requirements(term.match_expressions), _requirements(term.match_fields))
        for term in selector.node_selector_terms or ()
    )


def label_selector_of(selector: wire.LabelSelector | None) -> Selector:
    if selector is None:
        return NOTHING
    return selector_of(selector.match_labels or {}) + _requirements(selector.match_expressions)


@functools.lru_cache(maxsize=8192)
def _shared(needs: Needs) -> Needs:
    return needs


@functools.lru_cache(maxsize=1024)
def _tolerations(tolerations: tuple[wire.Toleration, ...]) -> tuple[Toleration, ...]:
    return tuple(Toleration(entry.key, entry.operator, entry.value, entry.effect) for entry in tolerations)


def _requirements(expressions: list[wire.Expression] | None) -> Selector:
    return tuple(Requirement(entry.key, entry.operator, tuple(entry.values or ())) for entry in expressions or ())


def _terms(affinity: wire.PodAffinity | None, namespace: str) -> tuple[PodTerm, ...]:
    # The API server has already merged each term's matchLabelKeys into its selector.
    if affinity is None:
        return ()
    return tuple(
        PodTerm(
            term.topology_key,
            label_selector_of(term.label_selector),
            tuple(term.namespaces or (() if term.namespace_selector is not None else (namespace,))),
            None if term.namespace_selector is None else label_selector_of(term.namespace_selector),
        )
        for term in affinity.required or ()
    )


def _spread(constraint: wire.SpreadConstraint, labels: dict[str, str]) -> Spread:
    own = selector_of({key: labels[key] for key in constraint.match_label_keys or () if key in labels})
    return Spread(
        constraint.topology_key,
        label_selector_of(constraint.label_selector) + own,
        constraint.max_skew,
        constraint.min_domains or 1,
        honours_affinity=constraint.node_affinity_policy != "Ignore",
        honours_taints=constraint.node_taints_policy == "Honor",
    )


_NO_AFFINITY = wire.Affinity()
