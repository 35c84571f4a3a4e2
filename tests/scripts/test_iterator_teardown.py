import threading
import time

import pytest

pytestmark = pytest.mark.usefixtures("tf")  # It must configure TensorFlow before any use.


class Resource:
    """It stands for an iterator whose closing waits until it is released."""

    def __init__(self, released):
        self._released = released

    def __del__(self):
        self._released.wait(60)


def test_a_side_of_a_comparison_does_not_wait_for_a_stall():
    from tfbench_core.scripts.job import iterator_teardown

    released = threading.Event()
    assert not iterator_teardown._close({"it": Resource(released)}, may_leave=True)
    released.set()
    assert iterator_teardown._next_waking_time(6) == pytest.approx(10.23)


def test_it_waits_for_a_generator_that_the_next_epoch_will_use():
    import tensorflow as tf

    from tfbench_core.scripts.job import iterator_teardown

    inside = threading.Event()

    def items():
        yield 0
        inside.set()
        time.sleep(1)
        inside.clear()

    data = tf.data.Dataset.from_generator(items, output_signature=tf.TensorSpec([])).prefetch(1)
    next(iterator := iter(data))
    assert inside.wait(60)
    iterator_teardown._close(vars(iterator), may_leave=True)
    assert not inside.is_set()
