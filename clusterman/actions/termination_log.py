"""How the cloud answered this process's recent requests to terminate."""

import threading
from collections.abc import Callable
from typing import Final

from clusterman.core.memory import TERMINATION_ECHO_SECONDS

# A permission can be taken away, so an older success says too little.
_PROOF_SECONDS: Final = 3600


class TerminationLog:
    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed, self._lock = elapsed, threading.Lock()
        self._answers: dict[str, tuple[float, str | None]] = {}  # by group: when, and the error if it was refused
        self._sent: dict[str, tuple[float, bool]] = {}

    def accepted(self, group: str, instance_id: str) -> None:
        self._answers[group] = self._elapsed(), None
        self._remember(instance_id, confirmed=True)

    def refused(self, group: str, error: str) -> None:
        self._answers[group] = self._elapsed(), error

    def unconfirmed(self, instance_id: str) -> None:
        self._remember(instance_id, confirmed=False)

    def recent(self) -> dict[str, bool]:
        """The instances that the cloud may still list as running, and whether it confirmed their termination."""
        earliest = self._elapsed() - TERMINATION_ECHO_SECONDS
        return {instance_id: confirmed for instance_id, (time, confirmed) in self._sent.items() if time > earliest}

    def works(self, group: str) -> bool:
        answer = self._answers.get(group)
        return answer is not None and answer[1] is None and self._elapsed() - answer[0] < _PROOF_SECONDS

    def refusal_after(self, group: str, time: float) -> str | None:
        """Returns the error, if the group's latest answer was a refusal and came after this elapsed time."""
        answer = self._answers.get(group)
        return answer[1] if answer and answer[0] > time else None

    def _remember(self, instance_id: str, *, confirmed: bool) -> None:
        with self._lock:
            # Readers take no lock, so the dict is replaced and never changed.
            kept = {other: self._sent[other] for other in self.recent()}
            self._sent = kept | {instance_id: (self._elapsed(), confirmed)}
