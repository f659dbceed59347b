"""A Mesos master on loopback, as strict as the documented one. It shares no code with the product."""

import base64
import gzip
import ipaddress
import itertools
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCHEDULE, DOWN, UP = "/master/maintenance/schedule", "/master/machine/down", "/master/machine/up"
SCALARS = ("cpus", "mem", "disk", "gpus")


class BadRequestError(Exception):
    pass


def window(*machines, start=4_000_000_000, seconds=3600):
    """Returns another tool's window for these agents or machine ids."""
    return {
        "machine_ids": [machine_id(machine) if "pid" in machine else machine for machine in machines],
        "unavailability": {"start": {"nanoseconds": int(start * 10**9)}, "duration": {"nanoseconds": seconds * 10**9}},
    }


def machine_id(agent):
    return {"hostname": agent["hostname"], "ip": agent["pid"].split("@")[1].split(":")[0]}


def _key(machine):
    return machine.get("hostname", "").lower(), machine.get("ip", "")


def _keys(machines):
    if not isinstance(machines, list) or not machines:
        raise BadRequestError("List of machines is empty")
    keys = [_key(machine) for machine in machines]
    for hostname, ip in keys:
        if not hostname and not ip:
            raise BadRequestError("Both 'hostname' and 'ip' for a machine are empty")
        if ip:
            ipaddress.IPv4Address(ip)
    if len(set(keys)) != len(keys):
        raise BadRequestError("A machine appears more than once")
    return keys


class Master(ThreadingHTTPServer):
    """`spoil[method, path]` is called before a request is served, and returns None or a (status, body) response."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, now=time.time):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.now, self.lock, self._serial = now, threading.RLock(), itertools.count()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.location = f"//{self.address}"  # of the leader; None while there is none
        self.credential = None  # as principal:secret
        self.agents, self.recovered, self.frameworks, self.windows, self.down = [], [], [], [], set()
        self.hidden = set()  # frameworks that the principal may not view
        self.requests, self.spoil = [], {}  # a request is (method, path, its Authorization)
        self.killed = []  # tasks that were running when their machine went down
        self._recorded = False
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, *request):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up on a reply that is too long
            super().handle_error(*request)

    def serve_recorded(self, path):
        data = path.read_bytes()
        state = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
        self.agents, self.frameworks, self._recorded = state["slaves"], state["frameworks"], True

    def add_agent(self, ip, cpus=4, mem=16_000, *, hostname=None, port=5051, **fields):
        """Returns None if the machine is down, because the master then rejects its agent."""
        agent = {
            "id": f"S{next(self._serial)}",
            "hostname": hostname or f"ip-{ip.replace('.', '-')}.ec2.internal",
            "pid": f"slave(1)@{ip}:{port}",
            "active": True,
            "attributes": {},
            "registered_time": self.now(),
            "resources": {"cpus": cpus, "mem": mem, "disk": 100_000, "gpus": 0, "ports": "[31000-32000]"},
            **fields,
        }
        with self.lock:
            if _key(machine_id(agent)) in self.down:
                return None
            self.agents.append(agent)
        return agent

    def framework(self, name):
        with self.lock:
            if all(framework["name"] != name for framework in self.frameworks):
                self.frameworks.append({"id": f"F-{name}", "name": name, "active": True, "tasks": [], "executors": []})
            return next(framework for framework in self.frameworks if framework["name"] == name)

    def add_task(self, agent, cpus=1, mem=100, *, framework="marathon", **fields):
        owner = self.framework(framework)
        task = {
            "id": f"web.{next(self._serial)}",
            "name": "web",
            "framework_id": owner["id"],
            "executor_id": "",
            "slave_id": agent["id"],
            "state": "TASK_RUNNING",
            "resources": {"cpus": cpus, "mem": mem, "disk": 0, "gpus": 0},
            **fields,
        }
        owner["tasks"].append(task)
        return task

    def add_executor(self, agent, name, cpus=0.1, mem=32, *, framework="marathon"):
        executor = {"executor_id": name, "slave_id": agent["id"], "resources": {"cpus": cpus, "mem": mem}}
        self.framework(framework)["executors"].append(executor)

    def finish(self, task):
        with self.lock:
            for framework in self.frameworks:
                framework["tasks"] = [other for other in framework["tasks"] if other is not task]

    def tasks_on(self, agent, kind="tasks"):
        return [each for f in self.frameworks for each in f.get(kind, ()) if each["slave_id"] == agent["id"]]

    def remove_agent(self, agent):
        with self.lock:
            self.agents.remove(agent)
            for framework, kind in itertools.product(self.frameworks, ("tasks", "executors")):
                framework[kind] = [each for each in framework.get(kind, ()) if each["slave_id"] != agent["id"]]

    def lose_in_failover(self, agent):
        self.remove_agent(agent)
        self.recovered.append({key: agent[key] for key in ("id", "hostname", "attributes", "resources")})

    def scheduled(self):
        return [_key(machine) for entry in self.windows for machine in entry["machine_ids"]]

    def writes(self):
        return [path for method, path, _ in self.requests if method == "POST"]

    def answer(self, method, path, body, authorization):
        """Returns the status, the body, and the Location."""
        if path == "/master/redirect" or self.location != f"//{self.address}":
            if self.location is None:
                return 503, "No leader elected", None
            return 307, "", self.location + ("" if path == "/master/redirect" else path)
        if self.credential and authorization != f"Basic {base64.b64encode(self.credential.encode()).decode()}":
            return 401, "", None
        routes = {
            ("GET", "/master/slaves"): self._slaves,
            ("GET", "/master/frameworks"): self._frameworks,
            ("GET", "/master/maintenance/status"): self._status,
            ("GET", SCHEDULE): lambda: {"windows": self.windows} if self.windows else {},
            ("POST", SCHEDULE): lambda: self._replace_schedule(json.loads(body)),
            ("POST", DOWN): lambda: self._take_down(_keys(json.loads(body))),
            ("POST", UP): lambda: self._bring_up(_keys(json.loads(body))),
        }
        if (method, path) not in routes:
            return 404, "", None
        try:
            with self.lock:
                reply = routes[method, path]()
                return 200, "" if reply is None else json.dumps(reply), None
        except (BadRequestError, ValueError, KeyError) as error:
            return 400, str(error), None

    def _slaves(self):
        def with_usage(agent):
            users = [each for each in self.tasks_on(agent) if each["state"] != "TASK_FINISHED"]
            users += self.tasks_on(agent, "executors")
            used = {name: sum(each["resources"].get(name, 0) for each in users) for name in SCALARS}
            return agent if self._recorded else {"used_resources": used, **agent}

        return {"slaves": list(map(with_usage, self.agents)), "recovered_slaves": self.recovered}

    def _frameworks(self):
        return {"frameworks": [framework for framework in self.frameworks if framework["name"] not in self.hidden]}

    def _status(self):
        machines = {key: {k: v for k, v in zip(("hostname", "ip"), key, strict=True) if v} for key in self.scheduled()}
        status = {
            "draining_machines": [{"id": machine} for key, machine in machines.items() if key not in self.down],
            "down_machines": [machine for key, machine in machines.items() if key in self.down],
        }
        return {name: machines for name, machines in status.items() if machines}

    def _replace_schedule(self, schedule):
        windows = schedule.get("windows", [])
        keys = [key for entry in windows for key in _keys(entry["machine_ids"])]
        if len(set(keys)) != len(keys):
            raise BadRequestError("A machine appears more than once in the schedule")
        for entry in windows:
            times = entry["unavailability"]
            for nanoseconds in (times["start"]["nanoseconds"], times.get("duration", times["start"])["nanoseconds"]):
                if not isinstance(nanoseconds, int) or not 0 <= nanoseconds < 2**63:
                    raise BadRequestError("Unavailability is out of range")
        if self.down - set(keys):
            raise BadRequestError("A machine is deactivated and cannot be removed from the schedule")
        self.windows = windows

    def _take_down(self, keys):
        if set(keys) - set(self.scheduled()):
            raise BadRequestError("Machine is not part of a maintenance schedule")
        if self.down & set(keys):
            raise BadRequestError("Machine is not in DRAINING mode and cannot be brought down")
        self.down |= set(keys)
        for agent in [agent for agent in self.agents if _key(machine_id(agent)) in keys]:
            self.killed += self.tasks_on(agent)
            self.remove_agent(agent)

    def _bring_up(self, keys):
        if set(keys) - self.down:
            raise BadRequestError("Machine is not in DOWN mode and cannot be brought up")
        self.down -= set(keys)
        left = ({**w, "machine_ids": [m for m in w["machine_ids"] if _key(m) not in keys]} for w in self.windows)
        self.windows = [entry for entry in left if entry["machine_ids"]]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        master, authorization = self.server, self.headers.get("Authorization")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        master.requests.append((self.command, self.path, authorization))
        if master.socket.fileno() < 0:  # stopped, though this connection was kept alive
            self.close_connection = True
            return
        spoilt = master.spoil.get((self.command, self.path), lambda: None)()
        status, text, location = (
            (*spoilt, None) if spoilt else master.answer(self.command, self.path, body, authorization)
        )
        self.send_response(status)
        if location:
            self.send_header("Location", location)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass
