"""A pool file from `init`, run for hours, costs no more than Cluster Autoscaler would."""

import pytest

from clusterman.config.loading import load_simulation
from clusterman.core.nodes import CORDON_TAINT
from clusterman.core.pods import Needs, Role
from clusterman.core.selectors import Taint
from clusterman.operations.first_config.flags import translate
from clusterman.operations.first_config.pool_file import Aim, Inherited, pool_file
from clusterman.signals import PendingPodsSignal
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.world import World
from clusterman.wiring.signals import build_signals
from tests.support.builders import GPU, deploy, desired, nodes, run_on, size

ONE_GPU = Needs(((GPU, 1),))


def scale(world, workload, replicas):
    workload.replicas = replicas
    world.tick()


@pytest.fixture
def world():
    world = World()
    world.cluster.daemons.append(make_pod("agent", 0.2, 200, role=Role.DAEMON))
    yield world
    assert world.harm == []


@pytest.fixture
def start(world, tmp_path):
    """Writes the file for the world as it is now. Returns a function that runs so many minutes, and gives the sizes."""

    def start():
        inherited, path = Inherited(translate({}).settings), tmp_path / "default.kubernetes"
        path.write_text(pool_file(world.cloud.groups(), world.cluster.cluster(), inherited, 1, Aim()).text)
        settings = load_simulation(world.pool, path, None, [])
        autoscaler = world.autoscaler(settings.policy, build_signals(settings.default_signal, PendingPodsSignal))
        return lambda minutes: [world.cycle(autoscaler) and desired(world) for _ in range(minutes)]

    return start


@pytest.mark.parametrize("gpus", [1, 4])
def test_each_gpu_pod_buys_at_most_one_node_and_it_goes_afterwards(world, start, gpus):
    world.add_group("gpu", allocatable=size(8, **{GPU: gpus}), device_seconds=90)
    run = start()
    assert run(5) == [[0]] * 5
    job = deploy(world, "train", 2, 0, needs=ONE_GPU)
    for _ in range(3):
        scale(world, job, 1)
        assert run(60) == [[1]] * 60
        assert not world.cluster.pending
        scale(world, job, 0)
        assert run(30)[12:] == [[0]] * 18
    assert len(world.lives) == 3


def test_an_untainted_gpu_node_goes_although_the_pool_is_above_its_setpoint(world, start):
    world.add_group("cpu", 4, allocatable=size())
    world.add_group("gpu", allocatable=size(8, **{GPU: 1}))
    run_on(world, nodes(world), 2)
    run = start()
    run_on(world, nodes(world), 1.5)
    job = deploy(world, "train", 2, 1, needs=ONE_GPU)
    assert run(20) == [[4, 1]] * 20
    scale(world, job, 0)
    assert run(15)[-1] == [4, 0]


def test_a_steady_pool_is_left_as_it_is_and_fills_up_before_it_grows(world, start):
    world.add_group("workers", 10, allocatable=size())
    for number, node in enumerate(nodes(world)):
        run_on(world, [node], 1.8 + number % 2)
    run = start()
    assert run(30) == [[10]] * 30
    web = deploy(world, "web", 1, 15)
    assert run(30) == [[10]] * 30
    scale(world, web, 21)
    assert run(30) == [[12]] * 30
    assert world.cluster.evictions == 0
    scale(world, web, 0)
    assert run(30)[-1] == [10]


def test_busy_nodes_are_drained_only_down_to_todays_usage(world, start):
    world.add_group("workers", 10, allocatable=size())
    for _ in range(2):
        run_on(world, nodes(world), 0.1)
    web = deploy(world, "web", 0.9, 30)
    run = start()
    scale(world, web, 15)
    assert run(40)[-1] == [6]  # 15.5 cpus / 3.8 a node / 0.77


def test_a_cordoned_node_is_not_replaced_while_the_pods_fit(world, start):
    world.add_group("workers", 4, allocatable=size())
    run_on(world, nodes(world)[1:], 2.5)
    run = start()
    world.cluster.change(nodes(world)[0], taints=(Taint(CORDON_TAINT),))
    assert run(15) == [[4]] * 15


def test_filler_with_a_local_volume_does_not_keep_its_node(world, start):
    world.add_group("workers", 1, allocatable=size())
    run_on(world, nodes(world), 1, priority=-20, local_volume="scratch")
    assert start()(5)[-1] == [0]
