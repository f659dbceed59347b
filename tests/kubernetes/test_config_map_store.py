import pytest

from clusterman.core.memory import Memory
from clusterman.core.stored import DamagedError
from clusterman.errors import StorageError
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.config_map_store import ConfigMapStore
from clusterman.kubernetes.credentials import Credentials
from clusterman.simulator.store import MemoryStore


def store_answering(server, status, body):
    server.routes["state"] = lambda request: (status, body)
    return ConfigMapStore(Api(Credentials(server.kubeconfig, None)), "ns", "state", MemoryStore())


def test_a_missing_config_map_is_empty(server):
    assert store_answering(server, 404, {}).memory() == Memory()


@pytest.mark.parametrize("status", [200, 403, 503])
def test_any_other_answer_without_the_config_map_is_an_error(server, status):
    with pytest.raises(StorageError) as raised:
        store_answering(server, status, {}).memory()
    assert not isinstance(raised.value.__cause__, DamagedError)


def test_a_damaged_memory_is_reported_as_damaged(server):
    with pytest.raises(StorageError) as raised:
        store_answering(server, 200, {"metadata": {}, "binaryData": {"memory": "Af8="}}).memory()
    assert isinstance(raised.value.__cause__, DamagedError)
