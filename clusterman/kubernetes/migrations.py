"""Clusterman's NodeMigration resource."""

import re
from http import HTTPStatus
from typing import Final
from urllib.parse import quote

from msgspec import Struct, field

from clusterman.core.migrations import OPEN, Condition, Migration, NameRule, Phase
from clusterman.core.record import PoolId
from clusterman.core.selectors import Requirement, Selector
from clusterman.kubernetes import decoding, wire
from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.mirror import converted
from clusterman.times import seconds_in

_GROUP: Final = "clusterman.yelp.com"
MIGRATIONS: Final = f"/apis/{_GROUP}/v1/nodemigrations"
_PHASE, _ATTEMPTS, _MESSAGE = (f"{_GROUP}/{name}" for name in ("migration_status", "attempts", "message"))
_KEY: Final = r"([A-Za-z0-9][-\w./]*)"
_VALUE: Final = r"[-\w.]*"
_SELECTOR_FORMS: Final = (
    (re.compile(rf"{_KEY}\s*==?\s*({_VALUE})"), "In"),
    (re.compile(rf"{_KEY}\s*!=\s*({_VALUE})"), "NotIn"),
    (re.compile(rf"{_KEY}\s+in\s*\(([-\w.,\s]*)\)"), "In"),
    (re.compile(rf"{_KEY}\s+notin\s*\(([-\w.,\s]*)\)"), "NotIn"),
    (re.compile(_KEY), "Exists"),
    (re.compile(rf"!\s*{_KEY}"), "DoesNotExist"),
)
_MAX_SELECTOR_LENGTH: Final = 4096
# An instance_type condition is compared with the node's instance type label, which holds an EC2 name.
_INSTANCE_TYPES: Final = NameRule(r"[a-z0-9-]+\.[a-z0-9-]+", example="m6i.large")


class _Condition(Struct):
    trait: str = ""
    operator: str = "eq"
    target: str | float = ""


class _Spec(Struct):
    cluster: str = ""
    pool: str = ""
    label_selectors: list[str] | None = None
    condition: _Condition = field(default_factory=_Condition)


class NodeMigration(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def condition_of(trait: str, operator: str, target: str) -> Condition:
    trait, target = trait.strip().lower().replace("-", "_"), target.strip()
    if trait == "uptime" and (seconds := seconds_in(target)) is not None:
        target = str(int(seconds))
    return Condition(trait, operator.strip().lower(), target)


def fault_of(condition: Condition) -> str | None:
    """Returns why the condition is invalid, or None."""
    return condition.check(_INSTANCE_TYPES)


def parse_selectors(texts: tuple[str, ...]) -> Selector:
    """Parses kubectl's selector syntax. Raises ValueError."""
    if sum(map(len, texts)) > _MAX_SELECTOR_LENGTH:
        raise ValueError(f"the label selectors are longer than {_MAX_SELECTOR_LENGTH} characters")
    return tuple(_requirement(term.strip()) for text in texts for term in re.split(r",(?![^(]*\))", text))


def _requirement(term: str) -> Requirement:
    for form, operator in _SELECTOR_FORMS:
        if found := form.fullmatch(term):
            values = (value.strip() for listed in found.groups()[1:] for value in listed.split(","))
            return Requirement(found[1], operator, tuple(values))
    raise ValueError(f"{term!r:.60} is not a label selector; write one like key=value")


def to_migration(raw: NodeMigration, pool: PoolId) -> Migration | None:
    """Returns None if the migration belongs to another pool."""
    meta, spec = raw.metadata, raw.spec
    if (spec.cluster, spec.pool) != (pool.cluster, pool.pool):
        return None
    condition = condition_of(spec.condition.trait, spec.condition.operator, str(spec.condition.target))
    labels, texts, fault = meta.labels or {}, tuple(spec.label_selectors or ()), fault_of(condition)
    try:
        selector = parse_selectors(texts)
    except ValueError as error:
        selector, fault = (), str(error)
    return Migration(
        name=meta.name,
        condition=condition,
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0.0,
        phase=labels.get(_PHASE, Phase.PENDING),
        label_selectors=texts,
        selector=selector,
        attempts=int(labels[_ATTEMPTS]) if labels.get(_ATTEMPTS, "").isdecimal() else 0,
        message=(meta.annotations or {}).get(_MESSAGE, ""),
        fault=fault,
    )


class Migrations:
    """One pool's migrations. The methods raise ApiError."""

    def __init__(self, api: Api, pool: PoolId) -> None:
        self._api, self._pool = api, pool

    def open(self) -> list[Migration]:
        """Skips any that cannot be read. A cycle reports those as a doubt."""
        try:
            listed = decoding.items(self._api, MIGRATIONS, NodeMigration)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                hint = "apply deploy/helm/clusterman/crds/nodemigration.yaml"
                raise ApiError(error.status, f"the cluster does not define NodeMigration; {hint}") from error
            raise
        found = (converted(raw, lambda each: to_migration(each, self._pool)) for raw in listed)
        return [migration for migration in found if isinstance(migration, Migration) and migration.phase in OPEN]

    def create(self, condition: Condition, selectors: tuple[str, ...], pool_label_key: str, now: float) -> str:
        """Returns the new migration's name."""
        cluster, pool = self._pool.cluster, self._pool.pool
        name = re.sub("[^-a-z0-9]", "-", f"{cluster}-{pool}-{int(now)}".replace("_", "--").lower()).lstrip("-")
        body = {
            "apiVersion": f"{_GROUP}/v1",
            "kind": "NodeMigration",
            "metadata": {"name": name, "labels": {_PHASE: Phase.PENDING, _ATTEMPTS: "0", pool_label_key: pool}},
            "spec": {"cluster": cluster, "pool": pool, "label_selectors": selectors, "condition": condition},
        }
        self._api.send("POST", MIGRATIONS, body)
        return name

    def advance(self, name: str, phase: Phase, message: str) -> None:
        """Changes only an open migration, so that a progress update cannot undo a stop."""
        path = f"{MIGRATIONS}/{quote(name, safe='')}"
        for last_try in (False, False, True):
            try:
                raw = self._api.get(path, NodeMigration)
                found = to_migration(raw, self._pool)
                if found and found.phase in OPEN and (found.phase, found.message) != (phase, message):
                    changes = {"labels": {_PHASE: phase}, "annotations": {_MESSAGE: message}}
                    version = {"resourceVersion": raw.metadata.resource_version}
                    self._api.send("PATCH", path, {"metadata": changes | version})
                return
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return
                if error.status != HTTPStatus.CONFLICT or last_try:
                    raise
