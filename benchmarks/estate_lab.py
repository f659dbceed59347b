"""A generated EKS cluster, running in the lab with real controllers, under a Cluster Autoscaler that does nothing."""

import base64
from concurrent.futures import ThreadPoolExecutor

from benchmarks.lab_catalogue import stage_catalogue
from tests.support import eks_dump
from tests.support.eks_dump import HOSTNAME
from tests.support.lab import kube
from tests.support.lab.aws import REGION
from tests.support.lab.kubelets import node_name
from tests.support.lab.processes import TOOLS

HINT = "k8s.io/cluster-autoscaler/node-template/"
DISCOVERY = {"k8s.io/cluster-autoscaler/enabled": "true", f"k8s.io/cluster-autoscaler/{eks_dump.CLUSTER}": "owned"}
_IMAGE = "ami-1e749f67"
_PATHS = {
    "Pod": "/api/v1/namespaces/{}/pods",
    "PersistentVolumeClaim": "/api/v1/namespaces/{}/persistentvolumeclaims",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "PodDisruptionBudget": "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
}


def in_lab(zone):
    return REGION + zone[-1]


class EstateLab:
    """moto puts all of a group's instances in one zone, so each node group is an Auto Scaling group in each zone."""

    def __init__(self, lab, estate):
        self.lab, self.estate, self.shapes = lab, estate, {}
        self._objects = estate.dump()["items"]
        self._nodes = {each["metadata"]["name"]: each for each in self._objects if each["kind"] == "Node"}
        lab.kubelets.stop()  # a sync lists every pod, so the caller sets the pace
        lab.kubelets.sizes = stage_catalogue(lab.aws)
        names = self._add_groups()
        lab.kubelets.sync()
        self._add_workloads(names)

    def join_like(self, name, group):
        """The nodes of a direct group run the user data of the group that it borrows from."""
        self.lab.kubelets.shapes[f"ec2:{name}"] = {key: self.shapes[group][key] for key in ("labels", "taints")}

    def _add_groups(self):
        """Returns the lab's name for each of the estate's nodes."""
        aws, names = self.lab.aws, {}
        subnets = {each["AvailabilityZone"]: each["SubnetId"] for each in aws.ec2.describe_subnets()["Subnets"]}
        for group in eks_dump.GROUPS:
            model = next(self._nodes[host.name] for host in self.estate.hosts if host.group is group)
            for zone in eks_dump.ZONES:
                name, lab_zone = f"{group.name}-{zone[-1]}", in_lab(zone)
                hosts = [host for host in self.estate.hosts if host.group is group and host.zone == zone]
                shape = self.shapes[name] = self.lab.kubelets.shapes[name] = _shape(model)
                instances = self._add_group(name, group, len(hosts), lab_zone, subnets[lab_zone], shape)
                names |= {host.name: node_name(each) for host, each in zip(hosts, instances, strict=True)}
        return names

    def _add_group(self, name, group, nodes, zone, subnet, shape):
        aws = self.lab.aws
        data = {
            "ImageId": _IMAGE,
            "InstanceType": group.machine.type,
            "IamInstanceProfile": {"Name": "nodes"},
            "UserData": base64.b64encode(b"join the cluster").decode(),
        }
        aws.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
        tags = {f"kubernetes.io/cluster/{eks_dump.CLUSTER}": "owned", **DISCOVERY}
        tags |= {f"{HINT}taint/{each['key']}": f"{each['value']}:{each['effect']}" for each in shape["taints"]}
        tags |= {f"{HINT}label/dedicated": group.dedicated} if group.dedicated else {}
        template = {"LaunchTemplateName": name, "Version": "$Latest"}
        mixed = {
            "LaunchTemplate": {"LaunchTemplateSpecification": template},
            "InstancesDistribution": {"OnDemandPercentageAboveBaseCapacity": 0},
        }
        aws.autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            MinSize=0,
            MaxSize=2 * nodes + 5,
            DesiredCapacity=nodes,
            AvailabilityZones=[zone],
            VPCZoneIdentifier=subnet,
            Tags=[{"Key": key, "Value": value, "PropagateAtLaunch": True} for key, value in tags.items()],
            **({"MixedInstancesPolicy": mixed} if group.spot else {"LaunchTemplate": template}),
        )
        return aws.instances(name)

    def _add_workloads(self, names):
        """Each pod is created on its node. Its controller is created afterwards, and adopts it."""
        api, workloads = self.lab.kube, self.estate.workloads
        for namespace in {each.namespace for each in workloads}:
            api.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}}, ignore=(409,))
        storage = {"provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"}
        api.create("/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": "gp3"}, **storage})
        objects = (each for each in self._objects if each["kind"] in _PATHS and not _is_daemon(each))
        with ThreadPoolExecutor(4) as creators:
            list(creators.map(lambda each: self._create(each, names), objects))
            list(creators.map(lambda each: api.create(*_controller(each)), workloads))
        api.create("/apis/apps/v1/namespaces/kube-system/deployments", _cluster_autoscaler())
        kubeconfig = f"--kubeconfig={self.lab.kubeconfig('admin')}"
        flags = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--controllers=daemonset,job")
        self.lab.processes.start("more-controllers", TOOLS / "kube-controller-manager", kubeconfig, *flags)

    def _create(self, manifest, names):
        kind, meta, spec = manifest["kind"], manifest["metadata"], manifest["spec"]
        if kind == "Pod":
            spec |= _in_lab(spec, meta.pop("ownerReferences")[0]["kind"]) | {"nodeName": names[spec["nodeName"]]}
        if kind == "PersistentVolume":
            (expression,) = spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"]
            expression |= {"key": eks_dump.ZONE, "values": [in_lab(expression["values"][0])]}
        path = _PATHS[kind].format(meta.get("namespace"))
        self.lab.kube.create(path, manifest | {"metadata": {k: v for k, v in meta.items() if k != "uid"}})
        if kind.startswith("Persistent"):
            self.lab.kube.patch(f"{path}/{meta['name']}/status", {"status": manifest["status"]})


def _shape(node):
    labels = {k: v for k, v in node["metadata"]["labels"].items() if not k.startswith("topology.") and k != HOSTNAME}
    return {"labels": labels, "taints": node["spec"].get("taints", []), **node["status"]["allocatable"]}


def _is_daemon(manifest):
    return any(owner["kind"] == "DaemonSet" for owner in manifest["metadata"].get("ownerReferences", ()))


def _in_lab(spec, kind):
    return spec | {"terminationGracePeriodSeconds": 1, "restartPolicy": "Never" if kind == "Job" else "Always"}


def _controller(workload):
    """Returns its path and its manifest. A ReplicaSet stands for a Deployment, which would not adopt the pods."""
    template, kind, name = workload.template(), workload.kind, workload.name
    template["spec"] = _in_lab(template["spec"], kind)
    if kind == "DaemonSet":  # as for EKS's add-ons. Otherwise pending pods can fill a new node first, for good
        template["spec"]["priorityClassName"] = "system-node-critical"
    spec = {"selector": {"matchLabels": workload.match_labels}, "template": template}
    if kind == "Job":
        spec |= {"parallelism": len(workload.hosts), "manualSelector": True, "backoffLimit": 10**6}
    elif kind != "DaemonSet":
        spec["replicas"] = len(workload.hosts)
    if kind == "StatefulSet":
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}}}
        spec |= {"podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    api = "batch" if kind == "Job" else "apps"
    plural = "replicasets" if kind == "Deployment" else f"{kind.lower()}s"
    return f"/apis/{api}/v1/namespaces/{workload.namespace}/{plural}", {"metadata": {"name": name}, "spec": spec}


def _cluster_autoscaler():
    """With the flags of AWS's example."""
    manifest = kube.deployment("cluster-autoscaler", 1, "100m")
    template = manifest["spec"]["template"]
    template["metadata"]["labels"] = {"app": "cluster-autoscaler"}
    template["spec"]["containers"][0]["command"] = [
        "./cluster-autoscaler",
        "--v=4",
        "--stderrthreshold=info",
        "--cloud-provider=aws",
        "--skip-nodes-with-local-storage=false",
        "--expander=least-waste",
        f"--node-group-auto-discovery=asg:tag={','.join(DISCOVERY)}",
    ]
    return manifest
