"""Time the closing of each epoch's tf.data iterator apart from the work around it.

At random, TensorFlow's autotuning thread misses the signal to stop, and the teardown waits until it
wakes. That can take as long as the iterator has lived, including the turns of other sides. So
a side of a comparison does not wait for a stall, and works out when it would have ended.
"""

from __future__ import annotations

import _thread
import math
import threading
import time
from typing import Any

from tfbench_core.backends.tensorflow import private
from tfbench_core.scripts.job.job_clock import JobClock
from tfbench_core.scripts.job.projection import LONGEST_SLEEP, STALLS
from tfbench_core.worker import patching

_SHORT_LIFE_STEPS = 2  # An iterator that lives no longer is made for each batch, as part of a step.
_FIRST_SLEEP = 0.01
_LEAST_STALL = 0.004
_PATIENCE, _IDLE_SHARE = 0.1, 0.1


def watch(clock: JobClock) -> None:
    def opens(original: Any, iterator: Any, *args: Any, **kwargs: Any) -> None:
        iterator.opened_at = clock.steps_run, time.perf_counter(), clock.unpaused()
        original(iterator, *args, **kwargs)

    def closes(iterator: Any) -> None:
        opened, timer, ledger = vars(iterator).get("opened_at"), clock.latest, clock.ledger
        is_main = threading.current_thread() is threading.main_thread()
        if not (opened and timer and is_main and ledger.open):
            return
        around, fed_steps = ledger.open[-1].cost, clock.steps_run - opened[0] > _SHORT_LIFE_STEPS
        if not fed_steps and (around is None or around.part != "validation"):
            return
        life, life_awake = time.perf_counter() - opened[1], clock.unpaused() - opened[2]
        cost = ledger.cost((timer, STALLS, None if fed_steps else around), STALLS, timer.repeats)
        cost.within = None if fed_steps else around
        with clock.charge(cost):
            began = time.perf_counter()
            is_closed = _close(vars(iterator), may_leave=timer.context.turns.has_other_sides)
            waited = time.perf_counter() - began
            seconds = waited if is_closed else _next_waking_time(life + waited) - life
            ledger.skip(seconds * life_awake / life - waited)
        clock.stalled += waited
        if fed_steps:
            timer.closings.append(seconds > _LEAST_STALL and _is_a_waking_time(life + seconds))

    for owner in private.PIPELINE_OWNERS:
        patching.wrap(owner, "__init__", opens)
        owner.__del__ = closes


def _close(resources: dict[str, Any], *, may_leave: bool) -> bool:
    """Free an iterator's resources. Return False if that has stalled, and goes on in a thread."""
    if not may_leave:
        resources.clear()
        return True
    held, closed = dict(resources), threading.Event()
    resources.clear()

    def close() -> None:
        held.clear()
        closed.set()

    _thread.start_new_thread(close, ())  # A `Thread` takes locks, which a finaliser must not.
    while True:
        used = time.process_time()
        if closed.wait(_PATIENCE):
            return True
        if time.process_time() - used < _IDLE_SHARE * _PATIENCE and not private.runs_python_op():
            return False


def _next_waking_time(life: float) -> float:
    sleeps = math.ceil(math.log2(life / _FIRST_SLEEP + 1))
    return float(min(_FIRST_SLEEP * (2**sleeps - 1), life + LONGEST_SLEEP))


def _is_a_waking_time(life: float) -> bool:
    """Whether the autotuner has just woken, as opposed to a stage having finished its work."""
    sleeps = round(math.log2(life / _FIRST_SLEEP + 1))
    return math.isclose(life, _FIRST_SLEEP * (2**sleeps - 1), rel_tol=0.05, abs_tol=0.02)
