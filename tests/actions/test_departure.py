"""The steps around a drain's evictions. acceptance/test_eks.py runs them on the real API server."""

import pytest

from clusterman.core.notices import Hook, Kind
from clusterman.core.pods import Needs, Role
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.selectors import Toleration, selector_of
from clusterman.simulator.cluster import Budget, make_pod
from tests.support import priced
from tests.support.builders import Asks, deploy, generous, kept, minutes, nodes, once, pool, run_on, tainted
from tests.support.departing import with_drain_steps
from tests.support.notices import Scene

ANY_TAINT = Needs(tolerations=(Toleration("", "Exists"),))


class Draining:
    """Two nodes with a replica each, of which one is surplus. `left` has the second at which each pod went."""

    def __init__(self, draining=None, **balancers):
        self.world = with_drain_steps(pool(2), **balancers)
        self.cluster, self._policy = self.world.cluster, generous(draining=DrainPolicy(**draining or {}))
        deploy(self.world, "web", 0.5, 2)
        self.signal, self.left = Asks(cpus=1), {}
        self.cluster.on_leave = lambda pod: self.left.setdefault(pod.owner, self.world.monotonic())
        self.restart()

    def restart(self):
        self._autoscaler = self.world.autoscaler(self._policy, self.signal)

    def run(self, seconds):
        self.world.cycle(self._autoscaler, seconds)

    def add_daemon(self, name, **fields):
        for node in nodes(self.world):
            pod = make_pod(name, 0.1, uid=f"{name}-{node}", owner=f"DaemonSet/{name}", role=Role.DAEMON, **fields)
            self.cluster.bind(pod, node)

    def attach_volumes(self):
        self.cluster.attached.update(nodes(self.world))

    def seconds_until_terminated(self):
        for _ in range(10):
            self.run(60)
        return min(life.ended for life in self.world.lives.values()) - self.world.true_time() + self.world.monotonic()


def test_with_nothing_to_wait_for_a_drain_takes_only_its_evictions():
    assert Draining().seconds_until_terminated() < 20


def test_load_balancers_get_their_time_before_any_eviction():
    drain = Draining(may_exist=True)
    drain.run(55)
    assert drain.cluster.excluded() == tainted(drain.world) != []
    assert drain.cluster.evictions == 0
    assert 70 < drain.seconds_until_terminated() < 85


def test_that_time_does_not_count_towards_the_timeout():
    assert Draining({"timeout_seconds": 30}, may_exist=True).seconds_until_terminated() < 85


def test_with_no_time_to_deregister_the_node_is_not_excluded():
    drain = Draining({"deregistration_seconds": 0}, may_exist=True)
    drain.run(5)
    assert drain.cluster.excluded() == []
    assert drain.cluster.evictions == 1


def test_a_pod_that_is_reached_only_through_its_node_is_evicted_first():
    drain = Draining(may_exist=True, local=(("default", selector_of({"app": "web"})),))
    drain.run(8)
    assert drain.cluster.excluded() == []
    assert 70 < drain.seconds_until_terminated() < 85


def test_in_wait_mode_a_node_gets_traffic_while_it_runs_tasks():
    drain = Draining({"mode": DrainMode.WAIT}, may_exist=True)
    drain.run(120)
    assert len(tainted(drain.world)) == 1
    assert drain.cluster.excluded() == []


def test_a_cancelled_drain_puts_the_node_back():
    drain = Draining(may_exist=True)
    drain.run(30)
    drain.signal.request = {"cpus": 5}
    drain.run(5)
    assert drain.cluster.excluded() == []


@pytest.mark.parametrize("running", [True, False])
def test_so_does_removing_the_taint_by_hand(running):
    drain = Draining(may_exist=True)
    drain.run(30)
    drain.cluster.change(tainted(drain.world)[0], taints=())
    if running:
        drain._autoscaler.manager.wait(15)
    else:
        drain.restart()
        drain.signal.request = {"cpus": 5}
        drain.run(5)
    assert drain.cluster.excluded() == []


def test_the_instance_ends_as_soon_as_its_volumes_are_detached():
    drain = Draining()
    drain.attach_volumes()
    drain.world.after(50, drain.cluster.attached.clear)
    assert 50 <= drain.seconds_until_terminated() < 55


def test_a_volume_that_never_detaches_is_waited_for_only_so_long(caplog):
    drain = Draining()
    drain.attach_volumes()
    assert 130 < drain.seconds_until_terminated() < 145
    assert "still has 1 volume attached" in caplog.text


def test_the_volume_of_a_pod_that_stays_is_not_waited_for():
    drain = Draining()
    drain.add_daemon("store", needs=ANY_TAINT, claims=("data",))
    drain.attach_volumes()
    assert drain.seconds_until_terminated() < 20


def test_no_wait_begins_again_after_a_restart():
    drain = Draining(may_exist=True)
    drain.attach_volumes()
    for _ in range(11):
        drain.restart()
        drain.run(20)
    assert 190 < drain.seconds_until_terminated() < 215


def test_a_step_of_the_clock_does_not_shorten_a_wait():
    drain = Draining(may_exist=True)
    drain.world.after(10, lambda: drain.world.step_clock(3600))
    drain.run(55)
    assert drain.cluster.evictions == 0


def test_daemonset_pods_go_after_the_tasks_and_the_volumes():
    drain = Draining()
    drain.add_daemon("logs")
    drain.add_daemon("cni", needs=ANY_TAINT)
    drain.attach_volumes()
    drain.world.after(40, drain.cluster.attached.clear)
    assert drain.seconds_until_terminated() < 50
    assert drain.left["web"] < 40 <= drain.left["DaemonSet/logs"]
    assert drain.cluster.evictions == 2


def test_a_daemonset_pod_that_cannot_be_evicted_does_not_keep_the_node():
    drain = Draining()
    drain.add_daemon("logs")
    drain.world.after(5, lambda: drain.world.faults.deny("evict"))
    assert 70 < drain.seconds_until_terminated() < 85


def test_a_pod_that_arrives_during_a_wait_keeps_the_node():
    drain = Draining()
    drain.attach_volumes()
    drain.run(60)
    run_on(drain.world, tainted(drain.world), 0.1, protection="has no controller")
    drain.run(200)
    assert drain.world.harm == []


def interrupted(kind, **fields):
    scene = Scene(prepare=lambda world: with_drain_steps(world, may_exist=True))
    scene.world.cluster.attached[scene.node] = 1
    scene.queue.put(kind, scene.instance, **fields)
    return scene


def test_a_spot_warning_evicts_at_once_and_ends_the_instance_in_its_two_minutes():
    scene = interrupted(Kind.SPOT)
    scene.run(20)
    assert scene.world.cluster.excluded() == [scene.node]
    assert scene.tasks() == 0
    scene.run_beside_a_daemon(95)
    assert scene.node not in nodes(scene.world)


def test_a_hook_is_completed_after_the_waits():
    scene = interrupted(Kind.HOOK, group="a", hook=Hook("drain", None))
    scene.run(100)
    assert scene.queue.completed == []
    scene.world.cluster.attached.clear()
    scene.run(5)
    assert scene.queue.completed == [(scene.instance, 0)]


def with_an_operator(cpus, **fields):
    """The operator's node is the one to go, and the scheduler prefers it for the operator's replacement."""
    world = pool(2)
    first, second = nodes(world)
    run_on(world, [first], 1, protection="has no controller")
    deploy(world, "operator", cpus, 1, needs=ANY_TAINT, **fields)
    world.sleep(60)
    return world, second


@pytest.mark.parametrize("restarts", [False, True])
def test_a_small_pod_that_tolerates_everything_is_evicted_once_and_its_node_goes(restarts):
    world, node = with_an_operator(0.05, grace_seconds=200)
    for count in [1] * 6 if restarts else [6]:
        minutes(world, count)
    assert node not in nodes(world)
    assert world.cluster.evictions == 1


def test_it_is_evicted_after_the_other_pods():
    world, node = with_an_operator(0.05)
    workload = deploy(world, "web", 0.2, 1, grace_seconds=100)
    assert world.cluster.node_of(workload.pods[0]).name == node
    minutes(world, 1)
    assert world.cluster.evictions == 1


@pytest.mark.parametrize(("cpus", "fields"), [(1, {}), (0.05, {"role": Role.BATCH})])
def test_any_other_pod_that_tolerates_everything_keeps_its_node(cpus, fields):
    world, node = with_an_operator(cpus, **fields)
    assert kept(once(world))[node] == "tolerates_drain"


def least_available(world, workload, autoscaler):
    """The fewest replicas that ran, as seen at each termination. A pod takes half a minute to be ready."""
    seen, shut_down = [workload.replicas], world.cloud.on_end

    def on_end(instance, by):
        shut_down(instance, by)
        seen.append(workload.replicas - 1 + world.cluster.allowance(world.cluster.budgets[0]))

    world.cloud.on_end, world.cluster.pod_ready_seconds = on_end, 30
    for _ in range(20):
        world.cycle(autoscaler)
    return min(seen)


@pytest.mark.parametrize("policy", [priced.tight(), priced.consolidating()], ids=["surplus", "consolidation"])
@pytest.mark.parametrize("count", [1, 3], ids=["together", "apart"])
def test_the_pods_that_end_with_their_instances_stay_within_their_disruption_budget(policy, count):
    world = priced.estate("groups", [priced.LARGE] * count)
    proxy = priced.run(world, "proxy", 0.05, 3, needs=ANY_TAINT)
    world.cluster.budgets.append(Budget("proxy", selector_of({"app": "proxy"}), 1))
    world.add_typed_group("kept", priced.SMALL, 1)
    run_on(world, nodes(world, "kept"), 1, protection="has no controller")
    assert least_available(world, proxy, world.autoscaler(policy)) >= 2
    assert count == 1 or len(nodes(world)) < 4
