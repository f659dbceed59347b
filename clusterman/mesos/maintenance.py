"""The master's maintenance schedule, which other tools also use, and which can only be replaced as a whole."""

from collections.abc import Mapping, Set
from http import HTTPStatus
from typing import Any, Final

import msgspec

from clusterman.mesos import wire
from clusterman.mesos.master import Leader, MasterError
from clusterman.mesos.windows import Marks, Window, read_window, write_window

_SCHEDULE: Final = "/master/maintenance/schedule"


class Maintenance:
    """The schedule as it was read, and which machines are down."""

    def __init__(self, document: dict[str, Any], down: frozenset[wire.Machine] = frozenset()) -> None:
        self._document, self.down = document, down
        try:
            self._windows = msgspec.convert(document, wire.Schedule).windows
        except msgspec.ValidationError as error:
            raise MasterError(0, f"the maintenance schedule cannot be read: {error}") from error
        self.ours: dict[wire.Machine, Window] = {}
        self.theirs: dict[wire.Machine, Window] = {}
        for entry in self._windows:
            window = read_window(entry.unavailability)
            (self.ours if window.taints else self.theirs).update(dict.fromkeys(entry.machine_ids, window))
        self._theirs_by_part = {
            part: window for machine, window in self.theirs.items() for part in (machine.hostname, machine.ip) if part
        }

    @classmethod
    def read(cls, leader: Leader, taken_down: Set[wire.Machine]) -> "Maintenance":
        """`taken_down` lists the machines that we took down. It is used if the master has no status endpoint."""
        try:
            down = frozenset(leader.get("/master/maintenance/status", wire.MaintenanceStatus).down_machines)
        except MasterError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            down = frozenset(taken_down)
        return cls(leader.get(_SCHEDULE, dict[str, Any]), down)

    def foreign_window(self, machine: wire.Machine) -> Window | None:
        """Also matches a window with only a hostname or an address. Mesos ignores it, but its intent is clear."""
        return self._theirs_by_part.get(machine.hostname) or self._theirs_by_part.get(machine.ip)

    def write(self, leader: Leader, changes: Mapping[wire.Machine, Marks], seconds: float) -> None:
        """Sets these machines' taints, and sends every other window back unchanged."""
        windows = []
        for raw, entry in zip(self._document.get("windows", ()), self._windows, strict=True):
            pairs = zip(raw["machine_ids"], entry.machine_ids, strict=True)
            if kept := [given for given, machine in pairs if machine not in changes or machine not in self.ours]:
                windows.append(raw | {"machine_ids": kept})
        windows += [write_window(machine, marks, seconds) for machine, marks in changes.items() if marks.taints]
        leader.post(_SCHEDULE, self._document | {"windows": windows})
