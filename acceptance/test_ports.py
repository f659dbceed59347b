"""The store's contract, on a ConfigMap."""

import pytest

from clusterman import PoolId
from clusterman.errors import StorageError
from clusterman.kubernetes import config_map_store
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.storage.sqlite import SqliteStore
from tests.support.store_contract import *  # noqa: F403


@pytest.fixture
def store(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(config_map_store, "_REUSE_SECONDS", 0)
    history = SqliteStore(tmp_path / "history.db", PoolId("lab", "default"))
    return config_map_store.ConfigMapStore(Api(Credentials(lab.kubeconfig("admin"), None)), "default", "state", history)


def test_a_deposed_leader_does_not_write(lab):
    api = Api(Credentials(lab.kubeconfig("admin"), None))
    with pytest.raises(StorageError, match="leader"):
        config_map_store.ConfigMapStore(api, "default", "state", None, lambda: False).set_pause(None)
    assert lab.kube.list("/api/v1/namespaces/default/configmaps") == []


def test_a_later_versions_config_map_is_left_alone(lab, store):
    lab.kube.create("/api/v1/namespaces/default/configmaps", {"metadata": {"name": "state"}, "data": {"version": "2"}})
    with pytest.raises(StorageError, match="upgrade"):
        store.set_pause(None)
    assert lab.kube.get("/api/v1/namespaces/default/configmaps/state")["data"] == {"version": "2"}
