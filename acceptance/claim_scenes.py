"""Random nodes, volumes and devices. Each scene has nodes of its own, so that many can be judged at once."""

import itertools
import random

from tests.support import claims
from tests.support.claims import EBS, GPU_DRIVER, ZONE
from tests.support.lab import kube

NAMESPACE, SCENE = "claims", "scene"
REGION, OLD_ZONE = "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/zone"
OLD_REGION, HOST = "failure-domain.beta.kubernetes.io/region", "kubernetes.io/hostname"
OTHER_CSI, NIC_DRIVER = "disk.example.com", "nic.example.com"
GPU = f"device.attributes['{GPU_DRIVER}']"
SELECTORS = [
    f"{GPU}.productName == 'A100'",
    f'{GPU}.productName != "T4"',
    f"{GPU}.productName in ['T4', 'H100']",
    f"{GPU}.productName.lowerAscii().matches('^.*[ah]100$')",
    f"{GPU}.productName.startsWith('H') || {GPU}.numa > 0",
    f"!({GPU}.numa >= 1) && {GPU}['productName'].contains('100')",
    f"has({GPU}.shared) && {GPU}.shared",
    f"'shared' in {GPU} ? {GPU}.numa == 0 : {GPU}.productName.endsWith('4')",
    f"{GPU}.shared || {GPU}.numa <= 1",
    f"device.capacity['{GPU_DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0",
    f"device.capacity['{GPU_DRIVER}'].memory.isLessThan(quantity('42G'))",
    f"{GPU}.cudaComputeCapability.isGreaterThan(semver('8.0.0-rc.1'))",
    f"cel.bind(gpu, {GPU}, gpu.cudaComputeCapability.major() == 7 || gpu.numa == 1)",
]
MODELS = [("T4", "16Gi", "7.5.0"), ("A100", "40Gi", "8.0.0"), ("H100", "80Gi", "9.0.0")]
COMMON = [
    claims.storage_class("anywhere"),
    claims.storage_class("in-x", zones="x"),
    claims.storage_class("in-yz", zones="yz"),
    claims.storage_class("other", provisioner=OTHER_CSI),
    claims.storage_class("in-tree", provisioner="kubernetes.io/aws-ebs"),
    claims.storage_class("witness", provisioner="nfs.example.com"),
    claims.storage_class("immediate", mode="Immediate"),
    claims.device_class(),
    claims.device_class(NIC_DRIVER, f"device.driver == '{NIC_DRIVER}'"),
    claims.device_class("anything", "true"),
]
CLASSES = ["anywhere", "anywhere", "in-x", "in-x", "in-yz", "in-yz", "other", "in-tree", "immediate", "absent", ""]


class Scene:
    """What is to be created collects in `objects`, in order."""

    def __init__(self, seed):
        self.rng, self.name, self._serial = random.Random(seed), f"s{seed}", itertools.count()
        self.nodes = [f"{self.name}-{n}" for n in range(self.rng.choice([1, 1, 1, 2]))]
        self.objects, self._in_use, self._allocated, self._has_remote_nic = [], [], [], False
        self.kind = ("volumes", "devices", "volumes", "devices", "both")[seed % 5]
        for node in self.nodes:
            self._add_node(node)
            if self.kind != "devices":
                self._add_volumes_to(node)
            if self.kind != "volumes":
                self._add_devices_to(node)

    def candidate(self):
        """A pod to try, and the class of its ephemeral volume if it has one."""
        spec, self._ephemeral = {"nodeSelector": {SCENE: self.name}}, None
        if self.kind != "devices":
            spec["volumes"] = self._volumes()
        if self.kind != "volumes":
            spec["resourceClaims"] = claims.uses(*self._device_claims())
        return self._pod(self._new_name(), **spec), self._ephemeral

    def _sometimes(self, chance):
        return self.rng.random() < chance

    def _new_name(self):
        return f"{self.name}-o{next(self._serial)}"

    def _pod(self, name, **spec):
        manifest = kube.pod(name, "0", labels={}, **spec)
        manifest["metadata"]["namespace"] = NAMESPACE
        manifest["spec"]["nodeName"] = manifest["spec"]["nodeName"] or ""
        return {"kind": "Pod", **manifest}

    def _add_node(self, name):
        rng = self.rng
        manifest = kube.node(name, labels={SCENE: self.name})
        labels, zone = manifest["metadata"]["labels"], rng.choice("xxyz")
        del labels[ZONE]
        for key in rng.choice([*[(ZONE, REGION)] * 5, (ZONE,), (OLD_ZONE, OLD_REGION), (ZONE, OLD_ZONE), ()]):
            labels[key] = zone if key in (ZONE, OLD_ZONE) else "east"
        self.objects.append({"kind": "Node", **manifest})

    def _add_volumes_to(self, node):
        rng = self.rng
        if self._sometimes(0.9):
            limits = {EBS: rng.choice([1, 2, 3, 3, 4, 5, None]), OTHER_CSI: rng.choice([1, None])}
            self.objects.append(claims.csi_node(node, limits))
        for _ in range(rng.choice([0, 1, 1, 2])):
            reused = [name for name, mode in self._in_use if mode != "ReadWriteOncePod" and self._sometimes(0.4)]
            names = reused[:1]
            if not names:
                mode = rng.choice(["ReadWriteMany", "ReadWriteMany", "ReadWriteOncePod"])
                names = [self._bound_claim(mode, located=False)]
                self._in_use.append((names[0], mode))
            self.objects.append(self._pod(self._new_name(), node=node, volumes=claims.mounts(*names)))
        if self._sometimes(0.1):
            name = self._new_name()
            self.objects += [claims.volume(name), claims.attachment(name, node)]

    def _bound_claim(self, mode, *, located):
        rng, name, fields = self.rng, self._new_name(), {}
        if located and self._sometimes(0.3):
            fields["zone"] = rng.choice("xxy")
        if located and self._sometimes(0.5):
            options = {
                ZONE: ["x", "x__y", "z"],
                OLD_ZONE: ["x", "y__z"],
                REGION: ["east", "west"],
                OLD_REGION: ["east"],
            }
            fields["labels"] = {
                key: rng.choice(options[key]) for key in rng.sample(sorted(options), rng.choice([1, 2]))
            }
        driver = rng.choice([EBS, EBS, EBS, OTHER_CSI, None])
        if driver is None and mode != "ReadWriteOncePod" and not fields and self._sometimes(0.6):
            fields["awsElasticBlockStore"] = {"volumeID": f"vol-{rng.getrandbits(60):x}"}
        elif driver is None:
            fields["hostPath"] = {"path": "/data"}
        if not located or self._sometimes(0.97):
            self.objects.append(claims.volume(name, driver=driver, mode=mode, **fields))
        self.objects.append(claims.claim(name, name, mode=mode, namespace=NAMESPACE))
        return name

    def _static_claim(self):
        """Of a class that has ready-made volumes."""
        rng, name = self.rng, self._new_name()
        provisioner = rng.choice(["kubernetes.io/no-provisioner", "kubernetes.io/no-provisioner", "nfs.example.com"])
        self.objects.append(claims.storage_class(name, provisioner=provisioner, zones="z"))
        for _ in range(rng.choice([1, 2])):
            fields = {
                "nodeAffinity": {"required": claims.node_selector(HOST, rng.choice([*self.nodes * 3, "elsewhere"]))},
                "size": rng.choice(["1Gi", "5Gi", "5Gi"]),
                "labels": {"disk": rng.choice(["ssd", "hdd"])},
                "volumeMode": rng.choice([*["Filesystem"] * 5, "Block"]),
                "mode": rng.choice([*["ReadWriteOnce"] * 5, "ReadOnlyMany"]),
                "phase": rng.choice([*["Available"] * 5, "Released"]),
            }
            if self._sometimes(0.2):
                fields["claimRef"] = {"namespace": NAMESPACE, "name": rng.choice([name, "another"])}
            local = {"driver": None, "local": {"path": "/data"}, "storageClassName": name}
            self.objects.append(claims.volume(self._new_name(), **local, **fields))
        selector = {"selector": {"matchLabels": {"disk": "ssd"}}} if self._sometimes(0.2) else {}
        self.objects.append(claims.claim(name, kind=name, size="2Gi", namespace=NAMESPACE, **selector))
        return name

    def _volumes(self):
        rng, names, others = self.rng, [], []
        kinds = ["bound"] * 6 + ["unbound"] * 4 + ["in use"] * 3 + ["static", "ephemeral"] * 2 + ["inline", "odd"]
        for kind in dict.fromkeys(rng.choices(kinds, k=rng.choice([1, 1, 2, 3]))):
            name = self._new_name()
            if kind == "in use" and self._in_use:
                names.append(rng.choice(self._in_use)[0])
            elif kind == "unbound":
                self.objects.append(claims.claim(name, kind=rng.choice(CLASSES), namespace=NAMESPACE))
                names.append(name)
            elif kind == "static":
                names += [self._static_claim(), self._witness()]
            elif kind == "ephemeral":
                self._ephemeral = rng.choice(CLASSES)
                others.append(claims.ephemeral())
            elif kind == "inline":
                others.append({"name": "inline", "awsElasticBlockStore": {"volumeID": f"vol-{rng.getrandbits(60):x}"}})
            elif kind == "odd":
                names += [self._odd_claim(name), self._witness()]
            else:
                names.append(self._bound_claim(rng.choice(["ReadWriteOnce", "ReadWriteOncePod"]), located=True))
        return claims.mounts(*names) + others

    def _witness(self):
        """A claim that fits anywhere. The scheduler writes on it which node it chose."""
        name = self._new_name()
        self.objects.append(claims.claim(name, kind="witness", namespace=NAMESPACE))
        return name

    def _odd_claim(self, name):
        """Missing, promised a volume that it is not yet bound to, or being provisioned for one node."""
        how = self.rng.choice(["missing", "promised", "selected"])
        if how != "missing":
            manifest = claims.claim(name, kind="anywhere", namespace=NAMESPACE)
            if how == "promised":
                manifest["spec"]["volumeName"] = name
                self.objects.append(claims.volume(name))
            else:
                node = self.rng.choice([*self.nodes, "elsewhere"])
                manifest["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] = node
            self.objects.append(manifest)
        return name

    def _add_devices_to(self, node):
        rng, devices = self.rng, []
        for n in range(rng.choice([0, 2, 3, 4, 6, 8, 8])):
            product, memory, version = rng.choice(MODELS)
            devices.append(claims.device(f"gpu-{n}", product, memory, numa=rng.choice([0, 1]), version=version))
            if self._sometimes(0.3):
                devices[-1]["attributes"]["shared"] = {"bool": self._sometimes(0.7)}
        if self._sometimes(0.1):
            self.objects.append(claims.resource_slice(node, [claims.device(f"old-{n}") for n in range(4)]))
        self.objects.append(claims.resource_slice(node, devices, generation=2))
        if self._sometimes(0.3):
            nic = {"name": "nic", "attributes": {f"{GPU_DRIVER}/numa": {"int": rng.choice([0, 1])}}}
            self._has_remote_nic = len(self.nodes) == 1 and self._sometimes(0.3)
            reach = {"nodeSelector": claims.node_selector(HOST, node)} if self._has_remote_nic else {}
            self.objects.append(claims.resource_slice(node, [nic], driver=NIC_DRIVER, **reach))
        for device in devices:
            if self._sometimes(0.12):
                name = self._new_name()
                self.objects.append(claims.device_claim(name, namespace=NAMESPACE, node=node, devices=[device["name"]]))
                if self._sometimes(0.8):
                    self.objects.append(self._pod(self._new_name(), node=node, resourceClaims=claims.uses(name)))
                    self._allocated.append(name)

    def _request(self):
        rng = self.rng
        if self._sometimes(0.15) and not self._has_remote_nic:
            return claims.asking(kind=rng.choice([NIC_DRIVER, NIC_DRIVER, "anything", "absent"]))
        return claims.asking(*rng.sample(SELECTORS, rng.choice([0, 1, 1])), count=rng.choice([1, 1, 1, 1, 2, 2, None]))

    def _device_claims(self):
        rng, names = self.rng, []
        if self._has_remote_nic and self._sometimes(0.5):
            name = self._new_name()
            self.objects.append(claims.device_claim(name, claims.asking(kind=NIC_DRIVER), namespace=NAMESPACE))
            return [name]
        if self._allocated and self._sometimes(0.2):
            names.append(rng.choice(self._allocated))
        for _ in range(rng.choice([1, 1, 1, 1, 2]) - len(names)):
            requests = [
                [self._request(), self._request()] if self._sometimes(0.15) else self._request()
                for _ in range(rng.choice([1, 1, 1, 2]))
            ]
            if isinstance(requests[0], dict) and self._sometimes(0.05):
                requests[0]["adminAccess"] = True
            attribute = rng.choice(["numa", "numa", "productName", "cudaComputeCapability", "shared"])
            constraint = {"matchAttribute": f"{GPU_DRIVER}/{attribute}", "requests": rng.choice([[], [], ["r0"]])}
            name, constraints = self._new_name(), [constraint] * self._sometimes(0.25)
            # A request for all devices is not modelled as an alternative, or under a constraint.
            for option in (option for each in requests if isinstance(each, list) for option in each):
                option |= {"allocationMode": "ExactCount", "count": option.get("count", 1)}
            if any(isinstance(each, dict) and each["allocationMode"] == "All" for each in requests):
                constraints = []
            self.objects.append(claims.device_claim(name, *requests, namespace=NAMESPACE, constraints=constraints))
            names.append(name)
        return names
