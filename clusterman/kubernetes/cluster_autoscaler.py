"""Reads the flags of the Cluster Autoscalers that are deployed in a cluster, and their priority expander."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Final
from urllib.parse import quote

from msgspec import Struct, field

from clusterman.kubernetes import decoding, wire
from clusterman.kubernetes.api import Api

PRIORITIES: Final = "cluster-autoscaler-priority-expander"
_PROGRAM: Final = "cluster-autoscaler"
_VARIABLE: Final = re.compile(r"\$\((\w+)\)")
_SHELL_VARIABLE: Final = re.compile(r"\$\{?(\w+)\}?")


class _Variable(wire.Wire):
    name: str = ""
    value: str | None = None


class _Container(wire.Wire):
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[_Variable] = []


class _PodSpec(wire.Wire):
    containers: list[_Container] = []


class _Template(wire.Wire):
    spec: _PodSpec = field(default_factory=_PodSpec)


class _DeploymentSpec(wire.Wire):
    replicas: int = 1
    template: _Template = field(default_factory=_Template)


class _Deployment(wire.Object):
    spec: _DeploymentSpec = field(default_factory=_DeploymentSpec)


class _ConfigMap(wire.Object):
    data: dict[str, str] = {}


class ClusterAutoscaler(Struct, frozen=True):
    namespace: str
    name: str
    running: bool
    flags: Mapping[str, Sequence[str]]  # every value that each was given, in order

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def last(self, flag: str, default: str) -> str:
        return self.flags.get(flag, [default])[-1]


def deployed_autoscalers(api: Api) -> Iterator[ClusterAutoscaler]:
    """Raises ApiError."""
    for page in decoding.pages(api, "/apis/apps/v1/deployments", _Deployment):
        for deployment in (each for each in page.items or () if isinstance(each, _Deployment)):
            meta, spec = deployment.metadata, deployment.spec
            if container := next(filter(_runs_it, spec.template.spec.containers), None):
                yield ClusterAutoscaler(meta.namespace, meta.name, spec.replicas > 0, _flags(_words(container)))


def expander_priorities(api: Api, autoscaler: ClusterAutoscaler) -> str:
    """The YAML text. Raises ApiError."""
    namespace = quote(autoscaler.last("namespace", "kube-system"), safe="")
    return api.get(f"/api/v1/namespaces/{namespace}/configmaps/{PRIORITIES}", _ConfigMap).data.get("priorities", "")


def _runs_it(container: _Container) -> bool:
    image = re.split("[:@]", container.image.partition("@")[0].rpartition("/")[2])[0]
    program = container.command[0].rpartition("/")[2] if container.command else ""
    return _PROGRAM in (image.removesuffix("-amd64").removesuffix("-arm64"), program)


def _words(container: _Container) -> list[str]:
    """A variable whose value is in a Secret or a ConfigMap stays as it is written."""
    values = {each.name: each.value for each in container.env if each.value is not None}

    def expanded(pattern: re.Pattern[str], text: str) -> str:
        return pattern.sub(lambda match: values.get(match[1], match[0]), text)

    words = [expanded(_VARIABLE, word) for word in (*container.command, *container.args)]
    if len(words) > 2 and words[0].endswith("sh") and re.fullmatch("-[a-z]*c", words[1]):
        script = expanded(_SHELL_VARIABLE, words[2]).replace("\\\n", " ")
        try:
            return shlex.split(script.rpartition(f"{_PROGRAM} ")[2], comments=True)
        except ValueError:
            return []
    return words


def _flags(words: Sequence[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            if not equals:
                # A boolean flag takes a value only after "=", so `--skip-nodes-with-local-storage false` means true.
                is_bare = following.startswith("-") or following.lower() in ("true", "false")
                value = "true" if is_bare else following
            flags.setdefault(name.replace("_", "-"), []).append(value)
    return flags
