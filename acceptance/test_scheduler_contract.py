"""The scheduler's contract, on the real API server."""

import time
from types import SimpleNamespace

import pytest

from clusterman.core.groups import Instance
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.scheduler import KubernetesScheduler
from tests.support.lab import kube
from tests.support.scheduler_contract import *  # noqa: F403


@pytest.fixture
def stage(lab):
    def busy_node():
        number = len(lab.kube.list(kube.NODES))
        name, instance = f"node-{number}", Instance(f"i-{number:017x}")
        lab.kube.create(kube.NODES, kube.node(name, instance.id))
        lab.kube.create(kube.PODS, kube.pod(f"pod-{number}", node=name))
        return name, instance

    scheduler = KubernetesScheduler(Api(Credentials(lab.kubeconfig("admin"), None)))
    with lab.kubelets.lock:  # so that the stand-in leaves these nodes and pods alone
        yield SimpleNamespace(scheduler=scheduler, now=time.time, busy_node=busy_node)
