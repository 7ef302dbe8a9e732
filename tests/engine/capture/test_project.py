import sys
import threading

from replay_engine.capture.project import live_instances


class Sought:
    pass


def test_searching_the_heap_does_not_break_a_thread_that_is_building_a_tuple():
    sought, done, errors = Sought(), threading.Event(), []

    def build():
        try:
            while not done.is_set():
                tuple(number for number in range(1000))
        except SystemError as error:
            errors.append(error)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    builder = threading.Thread(target=build)
    builder.start()
    try:
        found = [live_instances([Sought]) for _ in range(50)]
    finally:
        done.set()
        builder.join()
        sys.setswitchinterval(interval)
    assert (found, errors) == ([[sought]] * 50, [])
