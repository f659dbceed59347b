"""Manifests of volumes and devices, with the defaults that the API server and the drivers give them."""

EBS, GPU_DRIVER = "ebs.csi.aws.com", "gpu.nvidia.com"
ZONE = "topology.kubernetes.io/zone"
_VERSIONS = {"storage": "storage.k8s.io/v1", "resource": "resource.k8s.io/v1", "core": "v1"}


def _object(group, kind, name, metadata=None, **fields):
    return {"apiVersion": _VERSIONS[group], "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def node_selector(key, *values):
    part = "matchFields" if key == "metadata.name" else "matchExpressions"
    return {"nodeSelectorTerms": [{part: [{"key": key, "operator": "In", "values": list(values)}]}]}


def storage_class(name="gp3", *, provisioner=EBS, mode="WaitForFirstConsumer", zones=()):
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else None
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": topologies}
    return _object("storage", "StorageClass", name, **fields)


def csi_node(node, limits):
    """A limit of None is a driver that states none."""
    drivers = [
        {"name": driver, "nodeID": node, **({} if count is None else {"allocatable": {"count": count}})}
        for driver, count in limits.items()
    ]
    migrated = {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}}
    return _object("storage", "CSINode", node, migrated, spec={"drivers": drivers})


def csi_driver(name, **spec):
    return _object("storage", "CSIDriver", name, spec=spec)


def attachment(volume, node, driver=EBS):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return _object("storage", "VolumeAttachment", f"{volume}-{node}", spec=spec)


def volume(name, *, driver=EBS, zone=None, labels=None, mode="ReadWriteOnce", size="1Gi", phase="Bound", **spec):
    source = {"csi": {"driver": driver, "volumeHandle": f"vol-{name}"}} if driver else {}
    affinity = {"nodeAffinity": {"required": node_selector(ZONE, zone)}} if zone else {}
    spec = {"accessModes": [mode], "capacity": {"storage": size}, **source, **affinity, **spec}
    return _object("core", "PersistentVolume", name, {"labels": labels or {}}, spec=spec, status={"phase": phase})


def claim(name, volume=None, *, kind="gp3", mode="ReadWriteOnce", size="1Gi", namespace="default", pod=None, **spec):
    """`pod` is the owner of an ephemeral volume's claim."""
    metadata = {"namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"} if volume else {}}
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": size}}, "storageClassName": kind, **spec}
    return _object(
        "core",
        "PersistentVolumeClaim",
        name,
        metadata | (owned_by(pod) if pod else {}),
        spec={"volumeName": volume or "", **spec},
        status={"phase": "Bound" if volume else "Pending"},
    )


def owned_by(pod):
    owner = {"name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "controller": True, **owner}]}


def mounts(*claims):
    return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": name}} for n, name in enumerate(claims)]


def ephemeral(name="scratch", kind="gp3"):
    spec = claim(name, kind=kind)["spec"]
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}


def _selectors(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name=GPU_DRIVER, *expressions):
    usual = f"device.driver == '{name}' && device.attributes['{name}'].type == 'gpu'"
    return _object("resource", "DeviceClass", name, spec={"selectors": _selectors(expressions or [usual])})


def device(name, product="A100", memory="40Gi", *, numa=0, version="8.0.0", **fields):
    attributes = {
        "type": {"string": "gpu"},
        "uuid": {"string": f"GPU-{name}"},
        "productName": {"string": product},
        "numa": {"int": numa},
        "cudaComputeCapability": {"version": version},
    }
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}, **fields}


def resource_slice(node, devices, *, driver=GPU_DRIVER, generation=1, **reach):
    """`node` also names the pool. `reach` replaces its nodeName."""
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "pool": pool, "devices": devices, **(reach or {"nodeName": node})}
    return _object("resource", "ResourceSlice", f"{node}-{driver}-{generation}", spec=spec)


def asking(*expressions, count=1, kind=GPU_DRIVER, **fields):
    """A request's `exactly`. A count of None asks for all."""
    amount = {"allocationMode": "All"} if count is None else {"allocationMode": "ExactCount", "count": count}
    return {"deviceClassName": kind, "selectors": _selectors(expressions), **amount, **fields}


def device_claim(name, *requests, namespace="default", constraints=(), node=None, devices=(), driver=GPU_DRIVER):
    """A request is from `asking`, or a list of alternatives. With `node`, the claim has been allocated `devices`."""

    def spelled(request):
        if isinstance(request, dict):
            return {"exactly": request}
        return {"firstAvailable": [{"name": f"o{n}", **option} for n, option in enumerate(request)]}

    entries = [{"name": f"r{n}", **spelled(request)} for n, request in enumerate(requests or [asking()])]
    results = [{"request": "r0", "driver": driver, "pool": node, "device": each} for each in devices]
    allocation = {"devices": {"results": results}, "nodeSelector": node_selector("metadata.name", node)}
    return _object(
        "resource",
        "ResourceClaim",
        name,
        {"namespace": namespace},
        spec={"devices": {"requests": entries, "constraints": list(constraints)}},
        status={"allocation": allocation, "reservedFor": [{"resource": "pods", "name": name, "uid": name}]}
        if node
        else {},
    )


def uses(*claims):
    return [{"name": f"c{n}", "resourceClaimName": name} for n, name in enumerate(claims)]


def create(api, manifest):
    """On a real API server, which ignores the status of a new object."""
    kind, meta, version = manifest["kind"].lower(), manifest["metadata"], manifest.get("apiVersion", "v1")
    path = "/api/v1" if version == "v1" else f"/apis/{version}"
    path += f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
    path += f"/{kind}es" if kind.endswith("s") else f"/{kind}s"
    api.create(path, manifest)
    status = manifest.get("status", {})
    if "allocation" in status or status.get("phase") == "Available":
        api.patch(f"{path}/{meta['name']}/status", {"status": status})
