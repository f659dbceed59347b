import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from clusterman.aws import batching
from clusterman.aws.batching import Batcher
from clusterman.aws.feed import Feed
from tests.support.lab.processes import wait_for


class Service:
    """Its first call waits for `release`. It refuses a call that has the key "bad"."""

    def __init__(self):
        self.calls, self.release = [], threading.Event()

    def __call__(self, keys):
        self.calls.append(keys)
        if len(self.calls) == 1:
            assert self.release.wait(10)
        if "bad" in keys:
            raise ValueError("bad key")
        return dict.fromkeys(keys, 1)


@pytest.fixture
def service():
    service = Service()
    yield service
    service.release.set()


def during_a_call(service, keys, *, about_keys):
    batcher = Batcher(lambda error: about_keys)
    with ThreadPoolExecutor(9) as threads:
        threads.submit(batcher.read, "groups", ["first"], service)
        wait_for(lambda: service.calls, "the first call", every=0.001)
        answers = [threads.submit(batcher.read, "groups", [key], service) for key in keys]
        wait_for(lambda: (b := batcher._gathering.get("groups")) and b.keys == set(keys), "the others", every=0.001)
        service.release.set()
    return answers


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(batching, "_GATHER_SECONDS", 10)


def test_callers_that_come_during_a_call_share_a_new_one(service, patient):
    during_a_call(service, ["a", "b", "first"], about_keys=True)
    assert service.calls == [["first"], ["a", "b", "first"]]


def test_one_callers_bad_key_fails_only_that_caller(service, patient):
    good, bad = during_a_call(service, ["a", "bad"], about_keys=True)
    assert good.result() == {"a": 1}
    assert str(bad.exception()) == "bad key"


def test_an_outage_is_not_tried_again_by_each_caller(service, patient):
    during_a_call(service, ["a", "bad"], about_keys=False)
    assert len(service.calls) == 2


def test_a_call_that_hangs_does_not_hold_up_the_next(service):
    batcher = Batcher(lambda error: False)
    threading.Thread(target=batcher.read, args=("groups", ["hangs"], service), daemon=True).start()
    wait_for(lambda: service.calls, "the first call", every=0.001)
    assert batcher.read("groups", ["a"], service) == {"a": 1}


def test_a_feed_loads_the_keys_that_other_pools_asked_for_during_a_load(service):
    feed = Feed("load", service, lambda: 0, valid_seconds=60, longest_retry_seconds=60)
    feed.load(["a"])
    wait_for(lambda: service.calls, "the first call", every=0.001)
    assert [feed.load(["a", "b"]), feed.load(["c"])] == [True, True]
    service.release.set()
    feed.wait(10)
    assert service.calls == [["a"], ["b", "c"]]
