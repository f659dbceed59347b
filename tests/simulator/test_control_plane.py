import random
from collections import Counter

import pytest

from clusterman.core.pods import Needs, Role, Spread
from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, selector_of
from clusterman.planner.fit.bins import Bin
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.control_plane import PercentBudget
from clusterman.simulator.kube_scheduler import KubeScheduler, balanced_allocation, default_spread, least_allocated
from clusterman.simulator.world import World


def node(name, *pods, cpus=4, mem=10_000, zone="a"):
    bin = Bin(name, "", {HOSTNAME: name, ZONE_LABELS[0]: zone}, (), 0)
    bin.allocatable = {CPU: cpus * 1000, MEMORY: mem * 10**6, PODS: 110}
    bin.free = dict(bin.allocatable)
    for pod in pods:
        bin.take(pod, pod.needs)
    return bin


def cluster_of(nodes, seed=0, **settings):
    world = World(seed=seed, kube_scheduler=True)
    world.add_group("a", nodes, **settings)
    return world, world.cluster


def tasks_per_node(cluster):
    return sorted(len(node.load.tasks) for node in cluster.nodes.values())


def test_least_allocated_is_the_mean_share_that_stays_free():
    assert least_allocated(make_pod("web", 3, 5000), node("n")) == (25 + 50) // 2


def test_least_allocated_counts_a_default_for_a_missing_request():
    assert least_allocated(make_pod("web", 0, 5000), node("n", cpus=1)) == (90 + 50) // 2


def test_balanced_allocation_falls_by_half_the_difference_of_the_shares():
    assert balanced_allocation(make_pod("web", 3, 5000), node("n")) == 87


def test_default_spread_counts_replicas_on_the_node_and_in_the_zone():
    web = make_pod("web")
    nodes = [node("1", web, web), node("2"), node("3", zone="b")]
    # Before normalising: 2 ln 5 + 2 ln 4 + 6 = 12, 2 ln 4 + 6 = 9, and 6.
    assert default_spread(web, nodes, nodes) == [50, 75, 100]


@pytest.mark.parametrize(
    "pod", [make_pod("web", role=Role.BATCH), make_pod("web", needs=Needs(spread=(Spread(HOSTNAME, ()),)))]
)
def test_default_spread_skips_jobs_and_pods_with_their_own_constraint(pod):
    nodes = [node("1", pod), node("2")]
    assert default_spread(pod, nodes, nodes) == [0, 0]


def test_spreading_outweighs_a_somewhat_emptier_node():
    web = make_pod("web", 0.1, 250)
    nodes = [node("emptier", web), node("fuller", make_pod("other", 1, 2500))]
    assert KubeScheduler(random.Random(0)).choose(web, nodes, lambda bin: True).name == "fuller"


def test_ties_are_broken_at_random():
    scheduler, nodes = KubeScheduler(random.Random(0)), [node("1"), node("2")]
    assert {scheduler.choose(make_pod("web"), nodes, lambda bin: True).name for _ in range(20)} == {"1", "2"}


def test_waiting_pods_are_retried_in_queue_order_and_not_by_size():
    world, cluster = cluster_of(0)
    for name, cpus in (("small", 2), ("large", 3)):
        cluster.deploy(make_pod(name, cpus), 1)
        world.sleep(20)
    world.add_group("b", 1)
    assert [pod.owner for pod in cluster.pending.values()] == ["large"]


def test_a_pod_is_listed_as_pending_only_after_the_scheduler_has_tried_it():
    world, cluster = cluster_of(0)
    cluster.deploy(make_pod("web"), 1)
    world.tick()
    assert not cluster.cluster().pending
    world.sleep(1)
    assert len(cluster.cluster().pending) == 1


def test_waiting_pods_fill_the_first_node_that_joins():
    world, cluster = cluster_of(0)
    cluster.deploy(make_pod("web"), 5)
    world.sleep(20)
    world.add_group("b", 2)
    assert tasks_per_node(cluster) == [1, 4]


def test_a_late_daemon_preempts_a_pod_that_took_its_room():
    world, cluster = cluster_of(0)
    cluster.late_daemons = True
    cluster.daemons.append(make_pod("agent", 0.3))
    cluster.deploy(make_pod("web"), 4)
    world.sleep(20)
    world.add_group("b", 1)
    world.sleep(20)
    assert cluster.preemptions == 1
    assert tasks_per_node(cluster) == [3]


def test_a_scale_down_deletes_pending_pods_and_then_those_with_most_siblings():
    world, cluster = cluster_of(1)
    web = cluster.deploy(make_pod("web"), 4, grace_seconds=0)
    world.sleep(600)
    world.add_group("b", 1, allocatable={CPU: 1000, MEMORY: 2**30, PODS: 110})
    web.replicas = 6
    world.sleep(20)
    web.replicas = 3
    world.sleep(20)
    assert not cluster.pending
    assert tasks_per_node(cluster) == [1, 2]


def test_a_scale_down_deletes_the_newer_of_equal_pods():
    world, cluster = cluster_of(2)
    web = cluster.deploy(make_pod("web"), 1)
    world.sleep(600)
    (old,) = web.pods
    for replicas in (2, 1):
        web.replicas = replicas
        world.sleep(20)
    assert web.pods == [old]


def test_a_percentage_budget_rounds_up_and_waits_for_replacements_to_be_ready():
    world, cluster = cluster_of(1)
    cluster.pod_ready_seconds = 30
    cluster.deploy(make_pod("web", 0.1), 5)
    cluster.budgets.append(PercentBudget("web", selector_of({"app": "web"}), 25))
    world.sleep(60)
    pods = cluster.nodes["node-001"].pods
    assert [cluster.evict(pod) for pod in pods[:3]] == [True, True, False]
    world.sleep(20)
    assert not cluster.evict(pods[2])
    world.sleep(20)
    assert cluster.evict(pods[2])


def order_of_replacements(seed):
    world, cluster = cluster_of(1, seed)
    for number in range(30):
        cluster.deploy(make_pod(str(number), 0.01), 1)
    world.sleep(20)
    order = []
    cluster.on_bind = lambda pod: order.append(int(pod.owner))
    for pod in sorted(cluster.nodes["node-001"].pods, key=lambda pod: int(pod.owner)):
        cluster.evict(pod)
    world.sleep(20)
    return order


def test_replacements_arrive_nearly_in_the_order_of_the_evictions():
    order = order_of_replacements(1)
    assert Counter(order) == Counter(range(30))
    assert 0 < max(abs(position - number) for position, number in enumerate(order)) <= 4


def test_the_order_of_replacements_depends_only_on_the_seed():
    assert order_of_replacements(1) == order_of_replacements(1) != order_of_replacements(2)
