"""What the real API server accepts, and what a running daemon does when its connections or its ConfigMap go."""

import contextlib
import socket
import socketserver
import threading

from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.watching import WatchingScheduler
from tests.support.lab import kube
from tests.support.lab.processes import wait_for

CONFIG_MAP = "/api/v1/namespaces/default/configmaps/clusterman-lab-default"


def test_huge_quantities_and_an_unreadable_pod_do_not_stop_growth(lab):
    (node,) = lab.add_group(1)
    huge = ["1e102", "1e1000", "1E+102", "9" * 300, "9999999Ei"]
    pods = [kube.pod(f"huge-{n}", memory=quantity) for n, quantity in enumerate(huge)]
    lab.add_pods(kube.pod("resident", "3", node=node), kube.pod("wanted", "3"), *pods)
    lab.configure()
    assert "incomplete_data" not in [reason["code"] for reason in lab.once("--dry-run")["reasons"]]
    # The server does not validate these parts of a status.
    status = {"containerStatuses": [{"name": "main", "allocatedResources": {"memory": "-5"}}]}
    lab.kube.patch(f"{kube.PODS}/huge-0/status", {"status": status})
    lab.kube.patch(f"{kube.PODS}/huge-1/status", {"status": {"startTime": "0000-01-01T00:00:00Z"}})
    doubts = [reason["message"] for reason in lab.once()["reasons"] if reason["code"] == "incomplete_data"]
    assert "default/huge-0" in doubts[0]
    assert "default/huge-1" in doubts[0]
    assert lab.aws.desired() > 1


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the lab's API server, until they are cut."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self._port, self._sockets = port, []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client, address):
        def copy(source, target):
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    target.sendall(data)

        with socket.create_connection(("127.0.0.1", self._port)) as server:
            self._sockets += [client, server]
            threading.Thread(target=copy, args=(server, client), daemon=True).start()
            copy(client, server)

    def cut(self):
        for each in self._sockets.copy():
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *error):
        self.shutdown()
        self.cut()
        self.server_close()


def test_dropped_watches_resume_without_listing(lab):
    (node,) = lab.add_group(1)
    with Relay(int(lab.url.rpartition(":")[2])) as relay:
        kubeconfig = lab.kubeconfig(
            "relayed", {"token": lab.tokens["clusterman"]}, f"https://127.0.0.1:{relay.server_address[1]}"
        )
        with contextlib.closing(WatchingScheduler(Api(Credentials(kubeconfig, None)))) as scheduler:
            scheduler.cluster()
            lab.add_pods(kube.pod("before", node=node))
            wait_for(lambda: scheduler.cluster().nodes[0].pods, "the first pod")
            earlier = len(lab.audited())
            relay.cut()
            lab.add_pods(kube.pod("after", node=node))
            wait_for(lambda: len(scheduler.cluster().nodes[0].pods) == 2, "the second pod")
            wait_for(lambda: not scheduler.cluster().doubts, "the doubt to pass")
            assert {verb for verb, _ in lab.audited()[earlier:]} == {"watch"}


def test_a_deleted_config_map_does_not_end_a_pause(lab):
    lab.add_group(2)
    lab.configure(storage={"backend": "kubernetes"}, autoscale_signal={"period_minutes": 1 / 60})
    assert lab.command("disable", *lab.pool_arguments).returncode == 0
    daemon = lab.daemon()
    daemon.wait_for(daemon.records, "a cycle")
    lab.kube.delete(CONFIG_MAP)
    daemon.wait_for(lambda: "deleted or emptied" in daemon.log(), "the daemon to notice")
    assert "pause" in lab.kube.get(CONFIG_MAP)["data"]
    assert all(record["paused"] for record in daemon.records())
    assert lab.aws.desired() == 2
