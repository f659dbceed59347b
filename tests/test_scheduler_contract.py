"""The scheduler's contract, on the simulated cluster and on Mesos."""

from types import SimpleNamespace

import pytest

from clusterman.core.groups import Instance
from clusterman.mesos.master import Masters
from clusterman.mesos.nodes import Conventions
from clusterman.mesos.scheduler import MesosScheduler
from tests.support.builders import *
from tests.support.lab.mesos import Master
from tests.support.scheduler_contract import *


@pytest.fixture(params=["simulated", "mesos"])
def stage(request):
    world = pool(2)
    if request.param == "simulated":
        idle = nodes(world)

        def busy_node():
            run_on(world, [name := idle.pop()])
            return name, Instance(instance_of(world, name))

        yield SimpleNamespace(scheduler=world.cluster, now=world.now, busy_node=busy_node)
        return
    with Master(world.now) as master:

        def busy_agent():
            address = f"10.0.0.{len(master.agents) + 1}"
            master.add_task(agent := master.add_agent(address))
            return agent["hostname"], Instance("i-1", address=address)

        mesos = MesosScheduler(Masters(master.url), Conventions(), notice_seconds=0, window_seconds=600, now=world.now)
        yield SimpleNamespace(scheduler=mesos, now=world.now, busy_node=busy_agent)
