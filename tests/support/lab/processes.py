"""Starts servers, and stops only the ones that it started."""

import socket
import subprocess
import time
from pathlib import Path

TOOLS = Path(__file__).parents[3] / ".tools" / "bin"
_handed_out = set()


def free_port():
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def wait_for(condition, what, seconds=60, every=0.2):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what() if callable(what) else what}")
        time.sleep(every)
    return value


class Processes:
    def __init__(self, directory, env):
        self.directory, self.env, self.running = directory, env, {}

    def start(self, name, *command):
        if not Path(command[0]).exists():
            raise FileNotFoundError(f"{command[0]} is missing; `make acceptance` installs it")
        with (self.directory / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(
                [str(part) for part in command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env
            )

    def check(self):
        for name, process in self.running.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} has exited:\n{(self.directory / f'{name}.log').read_text()[-2000:]}")

    def stop(self, *names):
        for name in names or list(self.running):
            process = self.running.pop(name)
            process.kill()
            process.wait()
