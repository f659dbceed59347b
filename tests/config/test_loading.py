import math
import textwrap
from pathlib import Path

import pytest

from clusterman import ConfigError, DrainMode, Policy
from clusterman.config.loading import load_settings

SERVICE = "clusters: {prod: {aws_region: eu-north-1}}\n"
POOL = "resource_groups: [{asg: {name: workers}}]\n"
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load(tmp_path):
    def load(pool="", service="", *overrides, base=POOL, cluster="prod", name="web"):
        (tmp_path / "prod").mkdir(exist_ok=True)
        (tmp_path / "clusterman.yaml").write_text(SERVICE + textwrap.dedent(service))
        data = pool if isinstance(pool, bytes) else (base + textwrap.dedent(pool)).encode()
        (tmp_path / "prod/web.kubernetes").write_bytes(data)
        return load_settings(tmp_path / "clusterman.yaml", cluster, name, None, tmp_path, overrides)

    return load


def errors(load, *arguments, **keywords):
    with pytest.raises(ConfigError) as raised:
        load(*arguments, **keywords)
    return str(raised.value)


def test_two_lines_are_enough(load):
    settings = load()
    assert settings.policy == Policy(pool="web")
    assert (settings.period_seconds, settings.signal, settings.default_signal.name, settings.warnings) == (
        60,
        None,
        None,
        (),
    )


@pytest.mark.parametrize("pool", sorted(path.stem for path in EXAMPLES.glob("clusters/prod/*.kubernetes")))
def test_the_examples_load_without_warnings(pool):
    assert load_settings(EXAMPLES / "clusterman.yaml", "prod", pool).warnings == ()


def test_a_flag_overrides_the_pool_file_which_overrides_the_service_file(load):
    service = "autoscaling: {setpoint: 0.5, target_capacity_margin: 0.2, prevent_scale_down_after_capacity_loss: true}"
    policy = load(
        "autoscaling: {setpoint: 0.6, instance_loss_threshold: 3}", service, "autoscaling.setpoint=0.8"
    ).policy
    assert (policy.setpoint, policy.target_capacity_margin, policy.instance_loss_threshold) == (0.8, 0.2, 3)
    assert policy.prevent_scale_down_after_capacity_loss
    assert load().policy.setpoint == 0.7, "an earlier load left something behind"


def test_every_error_at_once_with_file_key_and_hint(load):
    text = errors(
        load,
        "autoscaling: {setpiont: 0.7}\nscaling_limits: {min_capacity: 9, max_capacity: 3, max_weight_to_add: many}",
        "autoscaling: {setpoint: 70}",
        "draining.mode=later",
    )
    assert "has 5 errors" in text
    assert "clusterman.yaml: autoscaling.setpoint: 70 is not allowed" in text
    assert "write 0.7 for 70%" in text
    assert "web.kubernetes: autoscaling.setpiont: is not a known key; did you mean setpoint?" in text
    assert "scaling_limits.max_weight_to_add: 'many' is not allowed; it must be a whole number" in text
    assert "9 is above max_capacity (3)" in text
    assert "--set: draining.mode" in text


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        ("autoscaling: {setpoint: 0}", "above 0"),
        ("scaling_limits:\n  max_capacity:", "max_capacity: has no value"),
        ("draining:\n  mode:\u00a0wait\n  force_terminate: no", "line 3 has a non-breaking space"),
        ("autoscaling: {setpoint: .nan}", "fraction"),
        ("autoscaling: {setpoint: true}", "fraction"),
        ("autoscaling: {setpoint: 70%}", "write 0.7"),
        ("autoscaling:\n  setpoint: 0,7", "write 0.7"),
        ("Autoscaling: {}", "did you mean autoscaling?"),
        ("setpoint: 0.7", "under `autoscaling:`"),
        ("autoscaling.setpoint: 0.7", "under `autoscaling:`"),
        ("scaling_limits: {max_capacity: 1.9}", "whole number"),
        ("scaling_limits: [1]", "must be a mapping"),
        ("autoscaling: {excluded_resources: [cpu]}", "cpus, mem, disk and gpus"),
        ("autoscaling: {}\nautoscaling: {}", "line 3: autoscaling is also set on line 2"),
        ("autoscaling:\n\tsetpoint: 1", "not tabs"),
        ("autoscale_signal: {internal: false}", "needs a name"),
        ("autoscale_signal: {internal: true, parameters: [{multiplier: 2}]}", "pending_pods_multiplier"),
        ("autoscale_signal: {name: S, required_metrics: [{name: m}]}", "needs minute_range"),
        (
            "autoscale_signal: {name: S, required_metrics: "
            "[{name: '(', type: app_metrics, minute_range: 1, regex: true}]}",
            "regular",
        ),
        ("x: !!python/object/apply:os.system [true]", "not valid YAML"),
        ("x: " + "[" * 5000, "nested deeper"),
        ("x: &a [*a]", "nested deeper"),
        (
            "a: &a [1,1,1,1,1,1,1,1]\n"
            + "".join(f"{y}: &{y} [{','.join([f'*{x}'] * 9)}]\n" for x, y in zip("abcdefgh", "bcdefghi", strict=True)),
            "100,000 values",
        ),
        ("#" * 2_000_000, "larger than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_pool_file_names_the_cause(load, pool, words):
    assert words in errors(load, pool)


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ("", "resource_groups: is needed"),
        ("resource_groups: [{asgs: {tag: t}}]", "did you mean asg?"),
        ("resource_groups: [{asg: {tag: t, name: n}}]", "exactly one of"),
        ("resource_groups: {asg: {tag: t}}", "must be a list"),
    ],
)
def test_bad_resource_groups(load, groups, words):
    assert words in errors(load, groups, base="")


def test_wrong_names_list_the_choices(load):
    assert "did you mean prod?" in errors(load, cluster="prd")
    assert "the pools are web" in errors(load, name="api")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    text = (POOL + "autoscaling:\n  setpoint: '0.5'\ndraining:\n").replace("\n", "\r\n")
    assert load(text.encode(encoding)).policy.setpoint == 0.5


@pytest.mark.parametrize("spelling", ["inf", ".inf"])
def test_unlimited_tasks(load, spelling):
    assert load(f"scaling_limits: {{max_tasks_to_kill: {spelling}}}").policy.max_tasks_to_kill == math.inf


def test_choices_may_be_in_any_case(load):
    policy = load("draining: {mode: WAIT}\nautoscaling: {excluded_resources: [GPUs]}").policy
    assert (policy.draining.mode, policy.excluded_resources) == (DrainMode.WAIT, ("gpus",))


def test_draining_is_on_unless_turned_off(load):
    assert load().policy.draining.mode is DrainMode.EVICT
    assert load("draining_enabled: false").policy.draining.mode is DrainMode.OFF


def test_clustermans_unused_keys_get_one_warning(load):
    settings = load(
        "autoscale_signal: {internal: true, period_minutes: 5, parameters: {per_pod_resource_requests: 1, v2: true}}",
        "batches: {drainer: {run_interval_seconds: 60}}\naws: {signals_bucket: b}\nmesos_clusters: {}",
    )
    (warning,) = settings.warnings
    assert all(
        key in warning for key in ("batches", "aws.signals_bucket", "mesos_clusters", "per_pod_resource_requests")
    )
    assert (settings.period_seconds, settings.signal.parameters) == (300, {"v2": True})


def test_an_uptime_over_the_cap_gets_a_warning(load):
    assert "min_node_age_seconds" in load("scaling_limits: {min_node_scalein_uptime_seconds: 3600}").warnings[0]


def test_the_pools_signal_takes_nothing_but_the_period_from_the_default(load):
    service = "autoscaling: {default_signal_role: ops}\n"
    service += "autoscale_signal: {name: Base, period_minutes: 3, parameters: [{a: 1}]}"
    settings = load("autoscale_signal: {name: Mine, parameters: {m5.large: 2}}", service)
    assert (settings.signal.namespace, settings.signal.app, settings.signal.parameters) == (
        "web",
        "web",
        {"m5.large": 2},
    )
    default = settings.default_signal
    assert (default.namespace, default.app, default.parameters, settings.period_seconds) == (
        "ops",
        "__default__",
        {"a": 1},
        180,
    )
    assert load("autoscale_signal: {period_minutes: 2}", service).signal is None


def test_pools_with_the_same_name_may_not_claim_the_same_groups(load, tmp_path):
    groups = "resource_groups: [{asg: {tag: role}}]\n"
    load(base=groups)
    (tmp_path / "prod/web.mesos").write_text(groups)
    assert "pass --scheduler" in errors(load, base=groups)
    with pytest.raises(ConfigError, match="claims the same groups"):
        load_settings(tmp_path / "clusterman.yaml", "prod", "web", "kubernetes", tmp_path)


def test_a_clusterman_installation_stays_in_dynamodb(load):
    assert load("", "module_config: [{namespace: clog}]").storage.backend == "sqlite"
    storage = load("", "aws: {state_table: foo}").storage
    assert (storage.backend, storage.dynamo.state_table, storage.dynamo.metrics_days) == ("dynamodb", "foo", 90)
    storage = load("", "module_config: [{namespace: clusterman_metrics}]").storage
    assert (storage.backend, storage.dynamo.state_table) == ("dynamodb", "clusterman_cluster_state")
    assert load("", "aws: {state_table: foo}\nstorage: {backend: sqlite}").storage.backend == "sqlite"
    assert "aws.state_table: must be" in errors(load, "", "aws: {state_table: my table}")


def test_the_metrics_module_has_a_file_and_inline_keys(load, tmp_path):
    def module(keys):
        return f"module_config: [{{namespace: clusterman_metrics, {keys}}}]\n"

    (tmp_path / "metrics.yaml").write_text("dynamodb: {ttl_days: 732}\naccess_key_file: keys.json")
    dynamo = load("", module("file: metrics.yaml")).storage.dynamo
    assert (dynamo.metrics_days, dynamo.metrics_key_file) == (732, tmp_path / "keys.json")
    both = module("file: metrics.yaml, config: {dynamodb.ttl_days: -1}")
    assert load("", both).storage.dynamo.metrics_days == math.inf
    assert load("storage: {metrics_days: 7}", both).storage.dynamo.metrics_days == 7
    for keys, words in {
        "config: {dynamodb: {ttl_days: 0}}": "-1 for ever",
        "config: {dynamodb: {ttl_days: true}}": "-1 for ever",
        "config: {access_key_file: [a]}": "a file's path",
        "config: 5": "must be a mapping",
        "file: absent.yaml": "absent.yaml: cannot be read",
    }.items():
        assert words in errors(load, "", module(keys))
        assert load("storage: {backend: sqlite}", module(keys)).storage.backend == "sqlite"


def test_values_as_templates_write_them(load):
    module = "module_config: [{namespace: clusterman_metrics, config: {dynamodb: {ttl_days: '732'}}}]"
    settings = load("draining_enabled: 'off'\ndraining: {force_terminate: y, interruption_queue_url: ''}", module)
    draining = settings.policy.draining
    assert (draining.mode, draining.force_terminate, settings.queues.pool) == (DrainMode.OFF, True, None)
    assert settings.storage.dynamo.metrics_days == 732
