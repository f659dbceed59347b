import pytest

from clusterman.actions.drain import Drain
from itests import chaos


@pytest.mark.parametrize("seed", range(60))
def test_random_faults_lose_no_work(seed):
    assert chaos.run(seed)[0] == []


def test_a_drain_that_does_not_wait_is_caught(monkeypatch):
    monkeypatch.setattr(Drain, "_evict", lambda self, node, timer: self._terminate(forced=True))
    assert any("while it ran" in violation for seed in range(5) for violation in chaos.run(seed)[0])
