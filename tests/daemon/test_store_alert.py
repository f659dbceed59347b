import pytest

from clusterman.core.snapshot import Pause
from clusterman.simulator.faults import Fault
from tests.support import receivers
from tests.support.builders import *
from tests.support.failing_store import READS, WRITES, FailingStore
from tests.support.lab.processes import wait_for


@pytest.fixture
def world():
    world = pool(1)
    world.store = FailingStore(world.store)
    return world


@pytest.mark.parametrize("observable", [True, False])
def test_a_broken_store_raises_an_alert_until_it_works_again(start, world, observable):
    with receivers.webhook() as hook:
        daemon = start(world, alerts={"webhook_url": hook.url})
        world.store.failing = READS | WRITES
        world.faults.rates = {} if observable else {Fault.REFUSED: 1}
        daemon.run_for(5)
        assert daemon.gauge("alert", alert="store_failed") == 1
        world.store.failing = ()
        daemon.run_for(60)
        assert daemon.gauge("alert", alert="store_failed") == 0
        wait_for(lambda: len(hook.received) == 2, "two posts", every=0.01)
    assert [f"{post['alert']} {post['status']}" for post in hook.received] == [
        "store_failed firing",
        "store_failed resolved",
    ]


def test_a_config_reload_during_an_outage_keeps_the_pause(start, world):
    world.store.set_pause(Pause(0))
    daemon = start(world)
    daemon.run_for(5)
    world.store.failing = READS | WRITES
    daemon.configure(scaling_limits={"min_capacity": 5}, autoscale_signal={"period_minutes": 2})
    daemon.run_for(30)
    assert daemon.gauge("period_seconds") == 120
    assert desired(world) == [1]
