"""How long a caller waits for a read that it can do without."""

import threading
import time

import pytest

from clusterman.aws import reads
from clusterman.errors import ObservationError


@pytest.fixture
def subject(monkeypatch):
    monkeypatch.setattr(reads, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr(reads, "SHORT_WAIT_SECONDS", 0.01)
    return reads.Reads()


def test_a_read_is_not_repeated_while_it_hangs(subject):
    released, calls = threading.Event(), []
    for _ in range(3):
        with pytest.raises(ObservationError, match="could not read: AWS did not answer in time"):
            subject.run("read", lambda: calls.append(1) or released.wait(60))
    released.set()
    assert len(calls) <= 1


def test_a_read_that_is_always_slow_gets_a_longer_wait(subject):
    subject.run("read", lambda: time.sleep(0.4), patient=True)
    assert subject.run("read", lambda: time.sleep(0.05) or "answer") == "answer"


def test_an_incomplete_reply_is_a_failed_read(subject):
    with pytest.raises(ObservationError, match="the reply lacks 'LaunchTime'"):
        subject.run("read", lambda: {}["LaunchTime"], patient=True)
