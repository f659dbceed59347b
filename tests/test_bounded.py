import threading

from clusterman.bounded import on_spare_thread


def test_calls_in_a_row_share_threads():
    threads = {on_spare_thread(threading.current_thread).result(30) for _ in range(200)}
    assert len(threads) < 100


def test_calls_that_hang_hold_up_no_other():
    release = threading.Event()
    for _ in range(40):
        on_spare_thread(release.wait)
    try:
        assert on_spare_thread(lambda: "done").result(30) == "done"
    finally:
        release.set()
