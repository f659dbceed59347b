"""Random clusters, and pods to try on them, that exercise every filter that we model."""

from tests.support.lab import kube

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
GPU, FPGA = "nvidia.com/gpu", "example.com/fpga"
NAMESPACES = {"red": {"team": "a"}, "blue": {"team": "b"}}
APPS = ["web", "db", "cache"]
TAINTS = [
    {"key": "team", "value": "ml", "effect": "NoSchedule"},
    {"key": "spot", "effect": "NoExecute"},
    {"key": "soft", "effect": "PreferNoSchedule"},
]
TOLERATIONS = [
    {"key": "team", "value": "ml"},
    {"key": "team", "value": "other", "effect": "NoSchedule"},
    {"key": "spot", "operator": "Exists", "effect": "NoExecute"},
    {"key": "spot", "operator": "Exists", "effect": "NoSchedule"},
    {"operator": "Exists"},
]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(rng, name):
    size = {
        "cpu": rng.choice(["2", "3900m", "8"]),
        "memory": rng.choice(["4Gi", "8e9"]),
        "pods": rng.choice(["2", "9", "9", "9"]),
    }
    size |= {"ephemeral-storage": "10G", GPU: rng.choice(["0", "1", "2"]), FPGA: rng.choice(["0", "2"])}
    labels = {
        key: rng.choice(values) for key, values in [("disk", ["ssd", "hdd"]), ("gen", ["3", "5"])] if rng.random() < 0.8
    }
    manifest = kube.node(
        name, zone=rng.choice("xyz"), labels=labels, taints=[t for t in TAINTS if rng.random() < 0.1], **size
    )
    manifest["spec"]["unschedulable"] = rng.random() < 0.05
    if rng.random() < 0.08:
        del manifest["metadata"]["labels"][ZONE]
    return manifest


def _container(rng, name):
    requests = {
        "cpu": rng.choice(["0", "100m", "0.5", "1", "1900m"]),
        "memory": rng.choice(["0", "512Mi", "1Gi", "2e9"]),
    }
    container = kube.container(name, **requests)
    if rng.random() < 0.1:
        container["resources"]["requests"]["ephemeral-storage"] = rng.choice(["4G", "6Gi"])
    if rng.random() < 0.12:
        container["resources"]["limits"] = {rng.choice([GPU, FPGA]): "1"}
    return container


def _label_selector(rng):
    app = rng.choice(APPS)
    return rng.choice(
        [
            *[{"matchLabels": {"app": app}}] * 4,
            {
                "matchExpressions": [
                    {"key": "app", "operator": rng.choice(["In", "NotIn"]), "values": rng.sample(APPS, 2)}
                ]
            },
            {"matchExpressions": [{"key": "tier", "operator": rng.choice(["Exists", "DoesNotExist"])}]},
            {},
        ]
    )


def _pod_terms(rng):
    scopes = [
        {},
        {},
        {},
        {"namespaces": ["red"]},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchLabels": {"team": "b"}}},
    ]
    return {
        REQUIRED: [
            {"topologyKey": rng.choice([HOST, ZONE]), "labelSelector": _label_selector(rng), **rng.choice(scopes)}
            for _ in range(rng.choice([1, 1, 2]))
        ]
    }


def _node_term(rng, names):
    expressions = [
        {"key": "disk", "operator": rng.choice(["In", "NotIn"]), "values": ["ssd"]},
        {"key": "gen", "operator": rng.choice(["Gt", "Lt"]), "values": [rng.choice("345")]},
        {"key": "disk", "operator": rng.choice(["Exists", "DoesNotExist"])},
        {"key": ZONE, "operator": "In", "values": rng.sample("xyz", 2)},
    ]
    if rng.random() < 0.15:
        return {
            "matchFields": [
                {"key": "metadata.name", "operator": rng.choice(["In", "NotIn"]), "values": [rng.choice(names)]}
            ]
        }
    return {"matchExpressions": rng.sample(expressions, rng.choice([1, 1, 2]))}


def _spread(rng, key, app):
    constraint = {"topologyKey": key, "maxSkew": rng.choice([1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule"}
    constraint["labelSelector"] = {"matchLabels": {"app": app}} if rng.random() < 0.6 else _label_selector(rng)
    options = {
        "minDomains": 3,
        "nodeAffinityPolicy": "Ignore",
        "nodeTaintsPolicy": "Honor",
        "whenUnsatisfiable": "ScheduleAnyway",
    }
    constraint |= {name: value for name, value in options.items() if rng.random() < 0.15}
    if constraint["whenUnsatisfiable"] != "DoNotSchedule":
        constraint.pop("minDomains", None)
    if "matchLabels" in constraint["labelSelector"] and rng.random() < 0.2:
        constraint["matchLabelKeys"] = ["tier"]
    return constraint


def pod(rng, name, names, focus, *, resident):
    """A resident is already bound, so its own placement rules matter only where they repel others."""
    labels = {"app": rng.choice(APPS)} | ({"tier": rng.choice("12")} if rng.random() < 0.5 else {})
    spec = {"containers": [_container(rng, "main")], "affinity": {}}

    def sometimes(chance):
        return rng.random() < chance

    if sometimes(0.25):
        spec["containers"][0]["ports"] = [_port(rng)]
    if sometimes(0.2):
        kinds = [{}, {"restartPolicy": "Always"}]
        spec["initContainers"] = [_container(rng, f"init-{n}") | rng.choice(kinds) for n in range(rng.choice([1, 2]))]
    elif sometimes(0.08):
        spec["resources"] = {"requests": {"cpu": rng.choice(["2", "3"])}}
    if sometimes(0.1 if resident else 0.25):
        spec["affinity"]["podAntiAffinity"] = _pod_terms(rng)
    if resident:
        spec["nodeName"] = rng.choice(names)
    else:
        spec["tolerations"] = [toleration for toleration in TOLERATIONS if sometimes(0.2)]
        if sometimes(0.15):
            spec["nodeSelector"] = {"disk": rng.choice(["ssd", "hdd"])}
        if sometimes(0.25):
            terms = [_node_term(rng, names) for _ in range(rng.choice([1, 2]))]
            spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
        if sometimes(0.2):
            spec["affinity"]["podAffinity"] = _pod_terms(rng)
        if sometimes(0.4):
            keys = rng.sample([HOST, ZONE], rng.choice([1, 1, 2]))
            spec["topologySpreadConstraints"] = [_spread(rng, key, labels["app"]) for key in keys]
        if sometimes(0.12):
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": f"in-{rng.choice('xyz')}"}}]
    namespace = rng.choice(["red", "red", "red", "blue"])
    manifest = {"metadata": {"name": name, "namespace": namespace, "labels": labels}, "spec": spec}
    return _focused(rng, manifest, focus) if focus else manifest


def _focused(rng, manifest, focus):
    """The pod with nothing in its way but one filter, which the rest would otherwise nearly always hide."""
    spec, resident = manifest["spec"], "nodeName" in manifest["spec"]
    manifest["metadata"]["labels"]["app"] = app = rng.choice(["web", "web", "web", "db"])
    kept = {"containers": [kube.container()], "tolerations": [{"operator": "Exists"}] * (rng.random() < 0.7)}
    if resident:
        kept["nodeName"] = spec["nodeName"]
    if focus == "ports":
        kept["containers"][0]["ports"] = [_port(rng)]
    elif focus == "spread" and not resident:
        keys = rng.sample([HOST, ZONE], rng.choice([1, 1, 2]))
        kept["topologySpreadConstraints"] = [_spread(rng, key, app) for key in keys]
        if rng.random() < 0.6:
            kept["nodeSelector"] = {"disk": rng.choice(["ssd", "hdd"])}
    return {**manifest, "spec": kept}


def _port(rng):
    port = {"containerPort": 80, "hostPort": 80, "protocol": rng.choice(["TCP", "TCP", "UDP"])}
    return port | rng.choice([{}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])


def volume_and_claim(namespace, zone):
    name, size = f"{namespace}-{zone}", {"storage": "1Gi"}
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    volume = {
        "metadata": {"name": name},
        "spec": {
            **common,
            "capacity": size,
            "hostPath": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
    }
    claim = {
        "metadata": {"name": f"in-{zone}", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {**common, "resources": {"requests": size}, "volumeName": name},
    }
    return volume, claim
