import os
import subprocess
import sys

import pytest

from clusterman.daemon import output
from tests.support.lab.processes import wait_for

SERVICE = """
import logging, os, signal
from clusterman.daemon.process import serve

def job():
    for _ in range(200):
        print("x" * 1000, flush=True)
        logging.error("y" * 1000)
    os.kill(os.getpid(), signal.SIGTERM)
    open("finished", "w").close()

logging.basicConfig()
serve(job, 60)
"""


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as reading, open(writer, "wb") as writing:
        yield reading, writing


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("fault", ["full disk", "blocked pipe", "closed pipe"])
def test_a_service_runs_and_stops_cleanly_when_its_output_is_broken(tmp_path, pipe, fault):
    reading, writing = pipe
    if fault == "closed pipe":
        reading.close()
    with open("/dev/full", "wb") as full:
        broken = full if fault == "full disk" else writing
        subprocess.run(
            [sys.executable, "-c", SERVICE], cwd=tmp_path, stdout=broken, stderr=broken, timeout=60, check=True
        )
    assert (tmp_path / "finished").exists()


def test_a_slow_reader_gets_whole_lines_in_order_and_the_loss_is_logged(pipe, monkeypatch, caplog):
    monkeypatch.setattr(output, "MAX_WAITING_BYTES", 10_000)
    reading, writing = pipe
    stream, received = output.BackgroundStream(writing.fileno(), "the pipe"), bytearray()
    for number in range(2000):
        print(number, "x" * 1000, file=stream)
    assert "lines for the pipe are being dropped" in caplog.text

    def caught_up():
        received.extend(reading.read(1 << 20) or b"")
        return "works again" in caplog.text

    os.set_blocking(reading.fileno(), False)
    wait_for(caught_up, "the recovery")
    stream.finish()
    caught_up()
    lines = [line.split() for line in received.decode().splitlines()]
    numbers = [int(number) for number, _ in lines]
    assert numbers == sorted(numbers)
    assert {len(text) for _, text in lines} == {1000}
    assert len(lines) < 2000
