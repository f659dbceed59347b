"""Cluster Autoscaler's flags, as they are written in Deployments, and the keys that they become."""

import pytest

from clusterman.kubernetes.cluster_autoscaler import ClusterAutoscaler, _Container, _flags, _runs_it, _Variable, _words
from clusterman.operations.first_config.flags import translate
from clusterman.operations.first_config.predecessor import discovers


def flags_of(*words):
    return _flags(words)


def values(*words):
    return {key: setting.value for key, setting in translate(flags_of(*words)).settings.items()}


@pytest.mark.parametrize(
    "container",
    [
        _Container(command=["./cluster-autoscaler", "--v=4", "--expander=priority"]),
        _Container(command=["./cluster-autoscaler"], args=["-v", "4", "--expander", "priority"]),
        _Container(args=["--v=4", "--expander=$(KIND)"], env=[_Variable("KIND", "priority")]),
        _Container(
            command=["/bin/sh", "-ec"],
            args=['set -x\nexec ./cluster-autoscaler \\\n  --v=4 \\\n  --expander="${KIND}"\n'],
            env=[_Variable("KIND", "priority")],
        ),
    ],
)
def test_each_way_of_writing_flags_reads_the_same(container):
    assert _flags(_words(container)) == {"v": ["4"], "expander": ["priority"]}


@pytest.mark.parametrize(
    ("image", "found"),
    [
        ("example.com/autoscaling/cluster-autoscaler:v1.31.0", True),
        ("example.com:5000/cluster-autoscaler@sha256:abc", True),
        ("example.com/cpa/cluster-proportional-autoscaler:v1.8.9", False),
        ("example.com/cluster-autoscaler/exporter:1", False),
    ],
)
def test_it_is_known_by_its_image(image, found):
    assert _runs_it(_Container(image=image)) is found


@pytest.mark.parametrize(
    ("flag", "key", "value"),
    [
        ("--scale-down-unneeded-time=1h2m3.5s", "autoscaling.scale_down_delay_seconds", 3723.5),
        ("--scale-down-unneeded-time=0", "autoscaling.scale_down_delay_seconds", 0),
        ("--scan-interval=30s", "autoscale_signal.period_minutes", 0.5),
        ("--scale-down-enabled=False", "scaling_limits.max_weight_to_remove", 0),
        ("--skip-nodes-with-system-pods=false", "draining.skip_nodes_with_system_pods", False),
        ("--skip-nodes-with-system-pods false", "draining.skip_nodes_with_system_pods", True),
        ("--expendable-pods-priority-cutoff=-1", "autoscaling.pod_priority_cutoff", -1),
        ("--startup-taint=a --ignore-taint=b --startup-taint=c", "startup_taints", ["a", "c", "b"]),
        ("--max-scale-down-parallelism=3 --max-scale-down-parallelism=4", "scaling_limits.max_weight_to_remove", 4),
    ],
)
def test_a_flag_becomes_a_key(flag, key, value):
    assert values(*flag.split())[key] == value


@pytest.mark.parametrize("text", ["10", "ten", "-5m", "$(DELAY)", "999999h", ""])
def test_a_bad_value_is_reported_and_the_default_applies(text):
    result = translate(flags_of(f"--scale-down-unneeded-time={text}"))
    assert result.settings["autoscaling.scale_down_delay_seconds"].value == 600
    assert [flag for flag, _ in result.dropped] == [f"--scale-down-unneeded-time={text}"]


def test_only_flags_that_change_scaling_are_reported_and_unknown_values_are_not_shown():
    flags = flags_of("--v=4", "--leader-elect", "--balance-similar-node-groups", "--cores-total=0:9", "--token=secret")
    assert [flag for flag, _ in translate(flags).dropped] == ["--cores-total=0:9", "--token"]


@pytest.mark.parametrize(
    ("tags", "found"),
    [({"a": "", "b": "1"}, True), ({"a": "x", "b": "2"}, False), ({"b": "1"}, False), ({"c:d": "x"}, True)],
)
def test_a_group_needs_every_tag_of_one_discovery_flag(tags, found):
    flags = flags_of("--node-group-auto-discovery=asg:tag=a,b=1", "--node-group-auto-discovery=asg:tag=c:d")
    assert discovers(ClusterAutoscaler("kube-system", "ca", True, flags), "workers", tags) is found
