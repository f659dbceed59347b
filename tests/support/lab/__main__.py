"""Leaves the lab running, for manual testing."""

import contextlib
import shlex
import shutil
import signal
import sys
from pathlib import Path

from tests.support.lab import Lab, aws, kube
from tests.support.lab.lab import CLUSTERMAN
from tests.support.lab.processes import TOOLS

directory = Path(sys.argv[1])
for leftover in ("etcd", "state"):
    shutil.rmtree(directory / leftover, ignore_errors=True)
signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt), Lab(directory) as lab:
    lab.add_group(1)
    lab.kubelets.join_seconds = 5
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 2))
    lab.configure(autoscale_signal={"period_minutes": 0.1})
    exports = {**aws.ENVIRONMENT, "XDG_STATE_HOME": lab.env["XDG_STATE_HOME"], "KUBECONFIG": lab.kubeconfig("admin")}
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in exports.items()]
    lines.append(f'export PATH={shlex.quote(f"{CLUSTERMAN.parent}:{TOOLS}")}:"$PATH"')
    (directory / "env").write_text("\n".join(lines) + "\n")
    print(
        f"""The lab is running: one group of 4-cpu nodes, and a Deployment called web. Ctrl-C stops it.
In another terminal:

    . {directory}/env
    kubectl scale deployment web --replicas 30
    clusterman autoscale --env-config-path {directory}/clusterman.yaml --cluster lab --once --dry-run
    clusterman autoscale --env-config-path {directory}/clusterman.yaml --cluster lab
""",
        flush=True,
    )
    signal.pause()
