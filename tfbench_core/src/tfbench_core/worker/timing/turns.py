"""The worker's side of taking turns: decide when a loop pauses for the other sides.

A stopped process uses no CPU, but its sleeps and reads still finish. An I/O-bound input would load
during the other sides' turns and look too fast, so such a side is timed in one long turn.
"""

from __future__ import annotations

import json
import math
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from tfbench_core.contract.turns import Ask, Grant, Stage, encode
from tfbench_core.worker import host
from tfbench_core.worker.timing.input_probe import IdleCheck, InputRate, Pull, drain
from tfbench_core.worker.timing.length import Steps
from tfbench_core.worker.timing.timeline import Timeline

# A step after a pause that takes less than this share of the usual time has gained from the pause.
_GAIN_FROM_PAUSE = 0.85


class Turns:
    """Asks for turns on the socket `descriptor`, if any, and reports each wait to `waited`."""

    def __init__(
        self, descriptor: int | None, timeline: Timeline, waited: Callable[[float], None]
    ) -> None:
        self._socket = None
        if descriptor is not None:
            os.set_inheritable(descriptor, False)
            self._socket = socket.socket(fileno=descriptor).makefile("rwb")
        self._timeline, self._waited = timeline, waited
        self._loop: int | None = None
        self._turn_ends = math.inf
        self._one_long_turn = self._finished = self._is_alone = False
        self.traces_beside_others = False
        """Whether the first step may run while other sides are being set up."""
        self._warmup_idle: IdleCheck | None = None
        self._warmup_step_time: float | None = None
        """The warm-up's step time, for a loop that sleeps and whose input cannot be probed."""
        self._turn_began, self._background = 0, host.BackgroundWaits()
        self.start_seconds = 0.0
        """What this side's start cost, once it has the machine to itself. See `Pace.after`."""
        self.least_seconds = 0.0
        """The shortest turn, for a loop that must warm up again in each one."""
        self.position: Callable[[], tuple[int, float]] | None = None
        """Gives the loop's number and its progress, where the steps alone do not show those."""

    @property
    def has_other_sides(self) -> bool:
        return self._socket is not None

    @property
    def is_over(self) -> bool:
        """Whether a loop that is being timed has used up its turn."""
        is_taking_turns = self._loop is not None and not self._one_long_turn
        return is_taking_turns and time.perf_counter() >= self._turn_ends

    def pass_on(self) -> None:
        """End this turn outside the loop's steps. It needs a `position`."""
        self._ask(Ask(stage=Stage.TIMED))

    def before_window(
        self, loop: int, length: Steps, progress: float, pull: Pull | None, found: InputRate | None
    ) -> float:
        """Pause if this turn is over, and return the seconds that are left of the current turn.

        `pull` reads from the loop's own iterator, and `found` is the input's measured rate.
        """
        if not self._timeline.spans:
            if self.traces_beside_others and length.warming:
                self._is_alone = False
                self._ask(Ask(stage=Stage.SET_UP))
            else:
                self.wait_for_the_machine()
            return math.inf
        is_unknown = self._socket is not None and pull is None and found is None
        if length.warming:
            if is_unknown:
                self._background.look()
            self._warmup_idle = self._warmup_idle or IdleCheck()
            return math.inf
        if loop != self._loop:
            self._begin_loop(loop, length, pull, found)
        elif self.is_over:
            self._one_long_turn = is_unknown and (
                self._background.look() or self._gained_by_waiting()
            )
            if not self._one_long_turn:
                self._ask(Ask(stage=Stage.TIMED, loop=loop, progress=progress))
        return math.inf if self._one_long_turn else self._turn_ends - time.perf_counter()

    def wait_for_the_machine(self) -> None:
        """Wait until no other side is running."""
        if not self._is_alone:
            self._is_alone = True
            self.start_seconds = self._ask(Ask(stage=Stage.WARM_UP)).start

    def finish(self) -> None:
        """Wait until the other sides have finished their timed steps, so as not to disturb them."""
        self._ask(Ask(stage=Stage.FINISH, input_waits=self._one_long_turn))
        self._finished = True

    def while_profiling(self, progress: float) -> None:
        """Take turns while profiling too. At a `progress` of 1, wait for the others to finish."""
        is_over = time.perf_counter() >= self._turn_ends and not self._one_long_turn
        if is_over or progress in (0, 1):
            self._ask(Ask(stage=Stage.FINISH, loop=1, progress=progress), even_if_finished=True)

    def _begin_loop(
        self, loop: int, length: Steps, pull: Pull | None, found: InputRate | None
    ) -> None:
        self._loop = loop
        recent = self._timeline.spans[1:][-3:]
        step = sum(s.window.seconds for s in recent) / (sum(s.window.steps for s in recent) or 1)
        if found:
            self._one_long_turn = found.may_hold_up(step)
        elif pull is None and self._warmup_idle and self._warmup_idle.slept():
            self._warmup_step_time = median([span.step_time for span in recent] or [0.0])
        self._warmup_idle = None
        ask = Ask(stage=Stage.TIMED, loop=loop, steps=length.proposal)
        length.agree(self._ask(ask).steps)
        if self._one_long_turn and pull and self._socket:
            drain(pull)

    def _gained_by_waiting(self) -> bool:
        if len(self._timeline.spans) == self._turn_began:  # the whole turn went into validation
            return False
        first = self._timeline.spans[self._turn_began]
        after_the_wait = first.step_times[0] if first.step_times else first.step_time
        return after_the_wait < _GAIN_FROM_PAUSE * (self._warmup_step_time or 0)

    def _ask(self, ask: Ask, *, even_if_finished: bool = False) -> Grant:
        if self._socket is None or (self._finished and not even_if_finished):
            return Grant(seconds=math.inf)
        if self.position and ask.stage != Stage.FINISH:
            loop, progress = self.position()
            ask = replace(ask, loop=loop, progress=progress)
        began = time.perf_counter()
        self._socket.write(encode(ask))
        self._socket.flush()
        if not (answer := self._socket.readline()):
            os._exit(1)  # the parent is gone
        grant, now = Grant(**json.loads(answer)), time.perf_counter()
        self._waited(now - began)
        self._turn_ends = now + max(grant.seconds, self.least_seconds)
        self._turn_began = len(self._timeline.spans)
        return grant
