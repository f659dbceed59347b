import copy
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import structs

from clusterman import Autoscaler, PoolManager
from clusterman.config.loading import load_settings
from clusterman.core.groups import Instance
from clusterman.core.resources import Resources
from clusterman.errors import ActionError, ConfigError, ObservationError
from clusterman.mesos import master as client
from clusterman.mesos.credentials import SECRET_VARIABLE, authorization
from clusterman.mesos.nodes import Conventions
from clusterman.mesos.scheduler import MesosScheduler
from tests.support.builders import *
from tests.support.lab.mesos import DOWN, SCHEDULE, Master, machine_id, window
from tests.support.public_data import public_file


@pytest.fixture
def world():
    return pool(3)


@pytest.fixture
def master(world, monkeypatch):
    """With an agent for each of the world's instances."""
    monkeypatch.delenv(SECRET_VARIABLE, raising=False)
    with Master(world.now) as master:
        for instance in world.cloud.group("a").instances:
            master.add_agent(instance.address)
        yield master


def mesos(master, url=None, **options):
    masters = client.Masters(url or master.url, **options)
    return MesosScheduler(masters, Conventions(), notice_seconds=90, window_seconds=1800, now=master.now)


def scaler(world, master, **settings):
    manager = PoolManager(world.cloud, mesos(master), world)
    return Autoscaler(world.pool, generous(**settings), manager, world.store)


def busy(master):
    for agent in master.agents:
        master.add_task(agent, 1.5)
    return master.agents[0], master.agents[0]["hostname"]


@pytest.mark.parametrize(
    ("name", "size", "allocated", "counts"),
    [
        ("state_0.22.0_busy.json.gz", (240, 1_540_374, 44_661_780, 0), (145.91, 607_548, 512, 0), (6, 131, 55)),
        ("state_1.5.0_dcos.json", (8, 30_052, 277_176, 0), (0.7, 800, 10, 0), (2, 6, 0)),
    ],
)
def test_real_replies(master, name, size, allocated, counts):
    master.serve_recorded(public_file(f"mesos/{name}"))
    found = mesos(master).cluster().nodes
    loads = [node.load for node in found]
    assert structs.astuple(Resources.total(node.size for node in found)) == size
    assert structs.astuple(Resources.total(load.allocated for load in loads)) == pytest.approx(allocated)
    assert (len(found), sum(len(x.tasks) for x in loads), sum(x.batch_tasks for x in loads)) == counts
    assert not any(load.protection for load in loads)


def test_pools_batch_tasks_executors_and_hidden_usage(master):
    agent = master.add_agent("10.9.0.1", hostname="Host", attributes={"pool": "spark"}, active=False)
    master.add_task(agent, 1, executor_id="e")
    master.add_executor(agent, "e", 0.25)
    master.add_task(agent, 0.5, framework="chronos")
    master.add_task(agent, 2, state="TASK_FINISHED")
    master.add_task(agent, 0.75, framework="secret")
    master.hidden.add("secret")
    node = mesos(master).node("host@10.9.0.1")
    assert (node.labels, node.ready) == ({"clusterman.com/pool": "spark"}, False)
    assert [(dict(pod.needs.requests)["cpu"], pod.role, bool(pod.protection)) for pod in node.pods] == [
        (1250, "service", False),
        (500, "batch", False),
        (750, "batch", True),
    ]


def test_hidden_tasks_volumes_and_foreign_windows_keep_their_agents(world, master):
    first, second, third = master.agents
    master.add_task(first, 0.1, framework="secret")
    master.hidden.add("secret")
    second["reserved_resources_full"] = {"db": [{"disk": {"persistence": {"id": "data"}}}]}
    master.windows = [window({"hostname": third["hostname"].upper()})]
    record = scaler(world, master).dry_run()
    assert (removed(record), list(kept(record).values()), master.writes()) == ([], ["protected"] * 3, [])


def test_the_secret_goes_only_to_masters_across_a_failover(master, monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, json.dumps({"principal": "ops", "secret": "hunter2"}))
    master.credential = "ops:hunter2"
    with Master() as other, Master() as stranger:
        other.location = master.location
        scheduler = mesos(master, other.url)
        assert len(scheduler.cluster().nodes) == 3
        master.location = other.location = f"//{other.address}"
        assert scheduler.cluster().nodes == ()
        stranger.spoil["GET", "/master/redirect"] = lambda: (404, "")
        master.location = f"//{other.address}"
        for location, cause in [(None, "no leading master"), (f"//{master.address}", "agree"), (stranger.url, "404")]:
            other.location = location
            with pytest.raises(ObservationError, match=cause):
                scheduler.cluster()
        assert stranger.requests == [("GET", "/master/redirect", None)]


def test_the_last_leader_is_used_when_the_configured_master_has_stopped(master):
    with Master() as other:
        other.location = master.location
        scheduler = mesos(master, other.url)
        before = scheduler.cluster()
    assert scheduler.cluster() == before


def test_a_bad_secret_is_not_quoted(tmp_path):
    (path := tmp_path / "secret").write_text('{"secret": "hunter2"}')
    with pytest.raises(ConfigError, match="must hold") as raised:
        authorization(path)
    assert "hunter2" not in str(raised.value)
    path.write_text("a b\n")
    assert authorization(path) == {"Authorization": "Basic YTpi"}


@pytest.mark.parametrize("reply", [(200, "{}"), (200, "<html>"), (401, ""), (200, '{"slaves": []}' + " " * 9000)])
def test_a_bad_listing_is_not_an_empty_cluster(master, monkeypatch, reply):
    monkeypatch.setattr(client, "MOST_BYTES", 8000)
    master.spoil["GET", "/master/slaves"] = lambda: reply
    with pytest.raises(ObservationError, match="/master/slaves"):
        mesos(master).cluster()


@pytest.mark.parametrize("path", ["/master/frameworks", SCHEDULE])
def test_a_partial_view_is_a_doubt_that_keeps_the_usage(master, path):
    busy(master)
    master.spoil["GET", path] = lambda: (500, "")
    cluster = mesos(master).cluster()
    assert (len(cluster.doubts), [node.load.allocated.cpus for node in cluster.nodes]) == (1, [1.5] * 3)


def test_a_recovered_agent_is_a_doubt_and_not_an_orphan(world, master):
    master.lose_in_failover(master.agents[0])
    assert all(map(mesos(master).has_node, world.cloud.group("a").instances))
    record = scaler(world, master).dry_run()
    assert (removed(record), "failover" in message(record, "incomplete_data")) == ([], True)
    master.lose_in_failover(master.add_agent("10.9.0.1", hostname="nameless"))
    with pytest.raises(ObservationError, match="may be nameless"):
        mesos(master).has_node(Instance("i-1", address="10.9.0.1"))


def test_windows_merge_and_foreign_ones_are_unchanged(world, master):
    theirs = [window(master.agents[0], {"hostname": "Elsewhere"}, start=5) | {"note": 1}]
    theirs[0]["unavailability"] = {"start": {"nanoseconds": 1_767_225_600_123_456_789}}
    master.windows, scheduler = copy.deepcopy(theirs), mesos(master)
    names = [master.add_agent(f"10.9.0.{n}")["hostname"] for n in range(12)]
    with ThreadPoolExecutor(8) as workers:
        list(workers.map(lambda name: scheduler.taint(name, world.now()), names))
    assert sum(node.draining_since == world.now() for node in mesos(master).cluster().nodes) == 12
    with pytest.raises(ActionError, match="somebody else"):
        scheduler.taint(master.agents[0]["hostname"], world.now())
    for agent in master.agents:
        scheduler.untaint(agent["hostname"])
    assert master.windows == theirs


def test_the_pools_of_one_process_take_turns_at_the_schedule(world, master):
    names = [master.add_agent(f"10.9.0.{n}")["hostname"] for n in range(24)]
    with ThreadPoolExecutor(8) as workers:
        list(workers.map(lambda name: mesos(master).condemn(name, world.now()), names))
    assert (len(master.windows), master.writes().count(SCHEDULE)) == (24, 24)


def test_a_write_that_is_not_kept_is_an_error(world, master):
    master.spoil["POST", SCHEDULE] = lambda: (200, "")
    with pytest.raises(ActionError, match="was not kept"):
        mesos(master).taint(master.agents[0]["hostname"], world.now())


def test_a_drain_gives_notice_and_finishes_after_a_restart(world, master):
    busy(master)
    world.cycle(scaler(world, master))
    assert (len(master.windows), master.killed) == (1, [])
    world.sleep(31)
    scheduler = mesos(master)
    (node,) = (node for node in scheduler.cluster().nodes if node.taints)
    assert scheduler.evict(node.pods[0])
    master.add_task(master.agents[0], 1.5)
    world.cycle(scaler(world, master))
    assert (desired(world), len(master.killed), master.windows, master.down) == ([2], 1, [], set())


def test_a_failed_drain_terminates_no_instance(world, master):
    busy(master)
    master.spoil["POST", DOWN] = lambda: (403, "")
    record = scaler(world, master).run(finish_removals=True)
    assert ([outcome.result for outcome in record.outcomes], desired(world), master.windows) == (["failed"], [3], [])


@pytest.mark.parametrize("down", [False, True])
def test_a_window_left_by_a_crash_does_not_harm_the_next_machine_at_its_address(world, master, down):
    agent, name = busy(master)
    scheduler = mesos(master)
    scheduler.condemn(name, world.now())
    if down:
        scheduler.kill(scheduler.node(name).pods[0])
    else:
        master.remove_agent(agent)
    world.sleep(2000)
    assert bool(master.add_agent(machine_id(agent)["ip"])) != down
    record = scaler(world, master, min_capacity=3).run(finish_removals=True)
    assert (removed(record), master.windows, master.down) == ([], [], set())


def test_windows_left_by_a_crash_are_deleted_by_the_next_write(world, master):
    _, name = busy(master)
    scheduler = mesos(master)
    scheduler.condemn(name, world.now())
    scheduler.kill(scheduler.node(name).pods[0])
    world.sleep(2000)
    scheduler.taint(master.agents[0]["hostname"], world.now())
    assert (master.scheduled(), master.down) == ([tuple(machine_id(master.agents[0]).values())], set())


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("master", "http://master:5050"),
        ("master:80", "http://master:80"),
        ("https://master/mesos/", "https://master/mesos"),
        *((bad, None) for bad in ("zk://master:2181/mesos", "master:x", "http://ops:hunter2@master")),
    ],
)
def test_the_masters_address(tmp_path, given, url):
    (tmp_path / "prod").mkdir()
    (tmp_path / "prod/web.mesos").write_text("resource_groups: [{asg: {name: web}}]")
    (service := tmp_path / "clusterman.yaml").write_text(
        json.dumps({"clusters": {"prod": {"mesos_master_fqdn": given}}})
    )
    if url:
        assert load_settings(service, "prod", "web", None, tmp_path).mesos.master == url
    else:
        with pytest.raises(ConfigError, match="mesos_master_fqdn: must be a host"):
            load_settings(service, "prod", "web", None, tmp_path)


def test_a_master_that_hangs_times_out(master):
    released = threading.Event()
    master.spoil["GET", "/master/redirect"] = lambda: released.wait(30) and None
    with pytest.raises(ObservationError, match="did not answer"):
        mesos(master, timeout=0.05).cluster()
    released.set()


@pytest.mark.parametrize(("role", "removals"), [("public", 1), ("*", 0)])
def test_a_reserved_agent_is_room_only_for_its_role(world, master, role, removals):
    first, *reserved = master.agents
    master.add_task(first, 1, role=role)
    for agent in reserved:
        agent["reserved_resources"] = {"public": agent["resources"]}
        master.add_task(agent, 0.5, framework="secret")
    master.hidden.add("secret")
    assert len(removed(scaler(world, master).dry_run())) == removals


def test_a_later_agent_is_not_taken_down_under_an_old_window(world, master):
    agent, name = busy(master)
    scheduler = mesos(master)
    scheduler.condemn(name, world.now())
    master.remove_agent(agent)
    world.sleep(200)
    master.add_task(master.add_agent(machine_id(agent)["ip"]))
    with pytest.raises(ActionError, match="left over"):
        scheduler.kill(scheduler.node(name).pods[0])
    assert master.killed == []


def test_a_pool_grows_again_after_a_restart_terminated_its_last_agent():
    world = pool(1)
    with Master(world.now) as master:
        agent = master.add_agent(world.cloud.group("a").instances[0].address)
        master.add_task(agent)
        scaler(world, master).run()
        scheduler = mesos(master)
        scheduler.taint(agent["hostname"], world.now())
        world.sleep(91)
        scheduler.evict(scheduler.node(agent["hostname"]).pods[0])
        world.cycle(scaler(world, master))
        assert desired(world) == [0]
        manager = PoolManager(world.cloud, mesos(master), world)
        Autoscaler(world.pool, generous(), manager, world.store, signal=Asks(cpus=8)).run()
        assert desired(world)[0] > 0


def test_a_master_with_no_maintenance_status_and_no_task_ids_still_shrinks(world, master):
    master.spoil["GET", "/master/maintenance/status"] = lambda: (404, "")
    for agent in master.agents:
        del master.add_task(agent, 1.3)["id"]
    record = scaler(world, master).run(finish_removals=True)
    assert (record.ok, desired(world), len(master.killed), master.windows, master.down) == (True, [2], 1, [], set())


@pytest.mark.parametrize(
    "damage", [{"resources": {"cpus": 1, "gpus": 0}, "name": 5}, {"statuses": [{"timestamp": -1}]}]
)
def test_an_unreadable_task_is_a_doubt_that_protects_only_its_machine(world, master, damage):
    agent, name = busy(master)
    task = master.add_task(agent, 1, **damage)
    scheduler = mesos(master)
    cluster = scheduler.cluster()
    assert f"task {task['id']} cannot be read" in cluster.doubts[0]
    assert [node.load.allocated.cpus for node in cluster.nodes] == [2.5, 1.5, 1.5]
    assert "cannot be read" in scheduler.node(name).protection
    assert scheduler.node(master.agents[1]["hostname"]).protection is None


@pytest.mark.parametrize(
    "damage", [{"resources": {"cpus": -1}}, {"resources": {"mem": 1e102}}, {"pid": "x"}, {"active": 3}]
)
def test_an_unreadable_agent_keeps_its_last_known_state_and_the_pool_grows(world, master, damage):
    agent, name = busy(master)
    scheduler = mesos(master)
    before = scheduler.cluster()
    agent.update(damage)
    after = scheduler.cluster()
    assert f"agent {name} cannot be read" in after.doubts[0]
    assert {node.name: node for node in after.nodes} == {node.name: node for node in before.nodes}
    assert "cannot be read" in scheduler.node(name).protection
    with pytest.raises(ObservationError, match="may have an agent"):
        mesos(master).has_node(world.cloud.group("a").instances[0])
    manager = PoolManager(world.cloud, mesos(master), world)
    Autoscaler(world.pool, generous(), manager, world.store, signal=Asks(cpus=28)).run()
    assert desired(world) == [10]


def test_an_unreadable_schedule_leaves_the_last_known_windows(world, master):
    scheduler = mesos(master)
    scheduler.taint(master.agents[0]["hostname"], world.now())
    before = scheduler.cluster()
    master.windows.append(window(master.agents[1], start=-1e30))
    after = scheduler.cluster()
    assert "schedule cannot be read" in after.doubts[0]
    assert after.nodes == before.nodes


def test_a_read_is_retried(master):
    answers = iter([(503, ""), None])
    master.spoil["GET", "/master/slaves"] = lambda: next(answers)
    assert len(mesos(master).cluster().nodes) == 3
