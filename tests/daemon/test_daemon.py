import pytest

from clusterman import ClustermanError, ConfigError, PoolId
from clusterman.daemon.alerts import Webhook, alerts_in
from clusterman.daemon.gauges import Gauges
from clusterman.daemon.schedule import Schedule
from clusterman.daemon.server import parse_address
from clusterman.kubernetes.events import Events
from tests.support import receivers
from tests.support.builders import *

POOL = PoolId("simulated", "default")


def cycles(pod_times, until):
    schedule, began = Schedule(60), []
    for tick in range(until * 20):
        if tick / 20 in pod_times:
            schedule.note_pod(tick / 20)
        if tick / 20 >= schedule.next_at():
            began.append((tick / 20, schedule.begin(tick / 20)))
            schedule.end(tick / 20)
    return began


def test_pods_are_batched_and_leave_the_period_alone():
    assert cycles({10, 10.05, 10.1}, 121) == [(0, False), (10.6, True), (60, False), (120, False)]


def test_an_endless_stream_of_pods_is_paced():
    began = cycles({tick / 20 for tick in range(12_000)}, 600)
    assert 120 <= sum(growth for _, growth in began) <= 130


def test_growth_cycles_share_their_periods_step():
    world = pool(1, join_seconds=600)
    run_on(world, nodes(world), 2.8)
    autoscaler, sizes = world.autoscaler(generous(max_weight_to_add=5)), []
    for growth_only in (False, True, True, True, False, True):
        add_pending(world, 3)
        sizes.append(autoscaler.run(growth_only=growth_only).applied_target)
    assert sizes == [4, 6, 6, 6, 11, 11]


def test_a_growth_cycle_removes_nothing_asks_no_other_signal_and_hides_no_loss():
    world, signal = pool(5), Asks(cpus=14)
    autoscaler = world.autoscaler(generous(prevent_scale_down_after_capacity_loss=True), signal)
    autoscaler.run()
    signal.request = {"cpus": 0}
    world.cloud.interrupt("i-00000001")
    record = autoscaler.run(growth_only=True)
    assert (record.request.cpus, record.removals) == (14, ())
    assert "capacity_loss" in codes(autoscaler.run())


def test_a_growth_cycle_keeps_the_fallbacks_doubt_and_lets_drains_go_on():
    world = pool(3)
    deploy(world, "slow", 1, 3, grace_seconds=600)
    autoscaler = world.autoscaler(generous())
    assert removed(autoscaler.run()) == removed(autoscaler.run(growth_only=True)) != []
    failing = world.autoscaler(generous(), Broken())
    failing.run()
    assert "signal_failed" in codes(failing.run(growth_only=True))


@pytest.mark.parametrize(("cpus", "target", "applied"), [(51, 20, 20), (1000, 357.142857, 100)])
def test_gauges_keep_clustermans_names_and_meanings(cpus, target, applied):
    gauges = Gauges(POOL, lambda: True, dry_run=False)
    gauges.observe(plan(pool(20), Asks(cpus=cpus), max_capacity=100), 0.1)
    labels = {"cluster": "simulated", "pool": "default.kubernetes", "dry_run": "False"}

    def value(name, **more):
        return gauges.registry.get_sample_value(f"clusterman_autoscaler_{name}", labels | more)

    names = ("target_capacity", "applied_capacity", "setpoint", "requested_cpus", "requested_mem")
    assert [value(name) for name in names] == [target, applied, 0.7, cpus, None]
    assert value("max_capacity", alert_on_max_capacity="True") == 100
    gauges.forget()
    assert value("target_capacity") is None


def test_a_webhook_is_retried_and_repeated_and_its_url_is_never_shown():
    with receivers.webhook() as hook:
        webhook, firing = Webhook(hook.url, POOL), {"stuck_pool": "<!channel>"}
        hook.status = 500
        with pytest.raises(ClustermanError, match="answered 500"):
            webhook.update(firing, 0)
        hook.status = 200
        for now, alerts in [(60, firing), (120, firing), (20_000, firing), (20_060, {}), (20_120, {})]:
            webhook.update(alerts, now)
    assert [alert["status"] for alert in hook.received] == ["firing", "firing", "resolved"]
    assert hook.received[0]["text"].endswith("&lt;!channel&gt;")
    with pytest.raises(ClustermanError) as raised:
        webhook.update(firing, 30_000)
    assert "secret-path" not in str(raised.value)


def test_the_max_capacity_alert_can_be_turned_off():
    record = plan(pool(1), Asks(cpus=100), max_capacity=2)
    assert [list(alerts_in(record, on_max_capacity=on)) for on in (True, False)] == [["max_capacity"], []]


def test_a_thousand_unfit_pods_do_not_flood_the_api_with_events():
    world, events = pool(1), Events(None, lambda key: key)
    for cpus in range(10, 60):
        add_pending(world, cpus, 20)
    counts = [len(events.due(record, record.timestamp)) for record in minutes(world, 20, Asks())]
    assert (max(counts), sum(counts)) == (60, 1000)


@pytest.mark.parametrize(
    ("text", "address"), [(":80", ("", 80)), ("[::1]:80", ("::1", 80)), ("80", None), ("h:99999", None)]
)
def test_listen_addresses(text, address):
    if address:
        assert parse_address(text) == address
    else:
        with pytest.raises(ConfigError, match="not an address"):
            parse_address(text)
