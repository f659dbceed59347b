import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import urllib3
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from prometheus_client.parser import text_string_to_metric_families

from tests.support.lab import aws, kube
from tests.support.lab.kubelets import Kubelets, node_name
from tests.support.lab.processes import TOOLS, Processes, free_port, wait_for

CLUSTERMAN = Path(sys.executable).with_name("clusterman")
# The autoscaler has a user of its own, so that the audit log shows what it did. "nobody" has no rights.
USERS = {"admin": "system:masters", "clusterman": "system:masters", "nobody": "nobody"}
AUDIT = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
CLEARED = (
    kube.DEPLOYMENTS,
    kube.STATEFUL_SETS,
    "/apis/apps/v1/namespaces/default/replicasets",
    kube.BUDGETS,
    kube.PODS,
    kube.NODES,
    "/apis/coordination.k8s.io/v1/namespaces/default/leases",
    "/api/v1/namespaces/default/configmaps",
    kube.EVENTS,
)


class Lab:
    def __init__(self, directory):
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "KUBE", "CMAN_"))}
        self.env = {**inherited, **aws.ENVIRONMENT, "NO_PROXY": "*", "XDG_STATE_HOME": str(self.directory / "state")}
        self.processes = Processes(self.directory, self.env)
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self.aws = self.kubelets = None
        self._daemons = []

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop_daemons()
        if self.kubelets:
            self.kubelets.stop()
        if self.aws:
            self.aws.close()
        self.processes.stop()

    def _start(self):
        here, start = self.directory, self.processes.start
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (here / "accounts.key").write_bytes(key.private_bytes(*pem))
        (here / "tokens.csv").write_text("".join(f"{self.tokens[u]},{u},{u},{group}\n" for u, group in USERS.items()))
        rules = [{"level": "Metadata", "users": ["clusterman"]}]
        (here / "audit.yaml").write_text(yaml.safe_dump({**AUDIT, "rules": rules}))
        start(
            "etcd", TOOLS / "etcd", f"--data-dir={here}/etcd", "--unsafe-no-fsync", "--log-level=error",
            f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}",
        )  # fmt: skip
        start(
            "apiserver", TOOLS / "kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={here}/certs",
            f"--secure-port={port}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
            f"--token-auth-file={here}/tokens.csv", "--authorization-mode=RBAC",
            f"--service-account-key-file={here}/accounts.key", f"--service-account-issuer={self.url}",
            f"--service-account-signing-key-file={here}/accounts.key",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            f"--audit-policy-file={here}/audit.yaml", f"--audit-log-path={here}/audit.log",
        )  # fmt: skip
        self.aws = aws.Aws(self.processes)
        self.authority = here / "certs" / "apiserver.crt"
        self.kube = kube.Kube(self.url, self.authority, self.tokens["admin"])
        wait_for(self._is_ready, "kube-apiserver", 120)
        common = (f"--kubeconfig={self.kubeconfig('admin')}", "--leader-elect=false", "--secure-port=0")
        rate = ("--kube-api-qps=500", "--kube-api-burst=500")
        start("scheduler", TOOLS / "kube-scheduler", *common, *rate)
        controllers = "--controllers=deployment,replicaset,statefulset,disruption,podgc"
        start("controllers", TOOLS / "kube-controller-manager", *common, *rate, controllers)
        self.kubelets = Kubelets(self.kube, self.aws.autoscaling)
        self.kubelets.start()

    def _is_ready(self):
        self.processes.check()
        try:
            return self.kube.get("/readyz") and self.kube.get("/api/v1/namespaces/default")
        except (urllib3.exceptions.HTTPError, kube.KubeError):
            return False

    def kubeconfig(self, name, user=None, server=None):
        path = self.directory / f"{name}.kubeconfig"
        cluster = {"server": server or self.url, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user or {"token": self.tokens[name]}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        path.write_text(yaml.safe_dump(config))
        return path

    def reset(self):
        self.stop_daemons()
        with self.kubelets.lock:
            self.kubelets.reset()
            self.aws.reset()

        def cleared():
            for path in CLEARED:
                self.kube.delete(path)
            return not any(self.kube.list(path) for path in CLEARED[:-1])

        wait_for(cleared, "an empty cluster")
        self.env["XDG_STATE_HOME"] = str(self.directory / f"state-{secrets.token_hex(4)}")

    def add_group(self, nodes, name="workers", *, shape=None, joins=True, **settings):
        """Adds an Auto Scaling group whose instances join. Returns the names of its nodes."""
        instances = self.aws.add_group(name, nodes, **settings)
        if joins:
            self.kubelets.shapes[name] = {"labels": {kube.POOL_LABEL: "default"}, **(shape or {})}
            self.kubelets.sync()
        return [node_name(instance) for instance in instances]

    def add_pods(self, *pods):
        """Returns once each is running or has been found unschedulable."""
        for pod in pods:
            self.kube.create(kube.PODS, pod)

        def settled(pod):
            reasons = [condition.get("reason") for condition in pod["status"].get("conditions", ())]
            waits = not pod["spec"].get("nodeName") and {"Unschedulable", "SchedulingGated"} & set(reasons)
            return (
                waits
                or pod["status"]["phase"] != "Pending"
                or (not self.kubelets.shapes and pod["spec"].get("nodeName"))
            )

        wait_for(lambda: all(map(settled, self.kube.list(kube.PODS))), "the scheduler")

    def running(self):
        pods = self.kube.list(kube.PODS)
        return [p for p in pods if p["status"]["phase"] == "Running" and "deletionTimestamp" not in p["metadata"]]

    def tainted(self):
        return [node["metadata"]["name"] for node in self.kube.list(kube.NODES) if node["spec"].get("taints")]

    def audited(self):
        """Every request that the autoscaler has made of the API server, as (verb, path)."""
        entries = map(json.loads, (self.directory / "audit.log").read_text().splitlines())
        return [(entry["verb"], entry["requestURI"]) for entry in entries]

    def configure(self, kubeconfig=None, service=None, **pool):
        """Writes the service and pool files, and returns the arguments that name the pool."""
        site = {"aws_region": aws.REGION, "kubeconfig_path": str(kubeconfig or self.kubeconfig("clusterman"))}
        service = {"aws": {"endpoint_url": self.aws.door.url}, "clusters": {"lab": site}, **(service or {})}
        pool = {"resource_groups": [{"asg": {"tag": aws.TAG}}], **pool}
        pool["scaling_limits"] = {"max_capacity": 100, "max_tasks_to_kill": 100, **pool.get("scaling_limits", {})}
        self.service_file, self.pool_file = (
            self.directory / "clusterman.yaml",
            self.directory / "lab/default.kubernetes",
        )
        self.pool_file.parent.mkdir(exist_ok=True)
        self.service_file.write_text(yaml.safe_dump({**service, "cluster_config_directory": "."}))
        self.pool_file.write_text(yaml.safe_dump(pool))
        return self.pool_arguments

    @property
    def pool_arguments(self):
        return ["--env-config-path", str(self.service_file), "--cluster", "lab", "--pool", "default"]

    def run(self, *arguments):
        return self.command("autoscale", *self.pool_arguments, *arguments)

    def once(self, *arguments, status=0):
        """Runs one cycle and returns its record."""
        result = self.run("--once", "--json", *arguments)
        assert result.returncode == status, result.stderr + result.stdout
        assert "Traceback" not in result.stderr, result.stderr
        return json.loads(result.stdout)

    def command(self, *arguments, env=None):
        command = [CLUSTERMAN, *arguments]
        return subprocess.run(
            command, env=self.env | (env or {}), capture_output=True, text=True, timeout=600, check=False
        )

    def daemon(self, *arguments, env=None):
        """With no subcommand among the arguments, it scales the configured pool."""
        if not {"autoscale", "drainer", "collect"} & set(arguments):
            arguments = ("autoscale", *self.pool_arguments, *arguments)
        daemon = Daemon(self, f"daemon-{secrets.token_hex(3)}", arguments, env or {})
        self._daemons.append(daemon)
        return daemon

    def stop_daemons(self):
        while self._daemons:
            process = self._daemons.pop().process
            process.kill()
            process.wait()


class Daemon:
    def __init__(self, lab, name, arguments, env):
        self.address = f"127.0.0.1:{free_port()}"
        self._output, self._log = lab.directory / f"{name}.jsonl", lab.directory / f"{name}.log"
        with self._output.open("w") as output, self._log.open("w") as log:
            command = [CLUSTERMAN, *arguments]
            command += ["--json"] if "autoscale" in arguments else []
            command += [] if "collect" in arguments else [f"--listen={self.address}"]
            self.process = subprocess.Popen(command, env=lab.env | env, stdout=output, stderr=log)

    def records(self):
        return [json.loads(line) for line in self._output.read_text().split("\n")[:-1]]

    def get(self, path):
        """Returns the status and the body. The status is None while nothing is listening."""
        try:
            response = urllib3.request("GET", f"http://{self.address}{path}", retries=False, timeout=10)
        except urllib3.exceptions.HTTPError:
            return None, ""
        return response.status, response.data.decode()

    def gauge(self, name, **labels):
        samples = (s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples)
        return next((s.value for s in samples if s.name == name and labels.items() <= s.labels.items()), None)

    def log(self):
        return self._log.read_text()

    def wait_for(self, condition, what, seconds=60):
        return wait_for(condition, lambda: f"{what}; the daemon logged:\n{self.log()[-4000:]}", seconds)

    def terminate(self):
        self.process.terminate()
        return self.process.wait(30)
