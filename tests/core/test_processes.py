import threading

from gyrotrack.core.processes import ahead


def test_reading_ahead_can_be_abandoned_without_waiting_for_the_reader():
    release = threading.Event()
    finished = threading.Event()

    def slow():
        yield 1
        release.wait(10)
        finished.set()
        yield 2

    items = ahead(slow())
    assert next(items) == 1
    items.close()
    assert not finished.is_set()
    release.set()
