"""Run the trials of several sides at once, with only one of them awake at any moment.

A machine's speed drifts within seconds. Much shorter turns expose every side to the same drift.
"""

from __future__ import annotations

import json
import random
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import psutil

from tfbench_core.contract import limits
from tfbench_core.contract.turns import Ask, Grant, Stage, encode
from tfbench_core.running import forks
from tfbench_core.running.gpu_sampler import Sampler
from tfbench_core.running.launch import Launch
from tfbench_core.running.monitor import POLL_SECONDS, TrialMonitor

TURN_SECONDS = (0.015, 0.035)  # random, so that no periodic load favours one side
_MEMORY_RESERVE = 0.1
_IDLE_SECONDS = 30.0
_LEAST_CPU_SHARE = 0.01  # a side that uses less than this share of a core is idle
_random = random.Random()  # the global generator may have been seeded by a caller
_POLL_AFTER_HANGING_UP = 0.02


class NoTurns(Exception):
    """These sides cannot take turns. The message is a clause that can follow "because"."""


OUT_OF_MEMORY = "the sides do not fit in memory together"


class _Side:
    def __init__(self, launch: Launch, stack: ExitStack) -> None:
        self.outcome = launch.outcome
        self.ask: Ask | None = None
        """The request for a turn that this side is waiting on, while it is stopped."""
        self.timed = self.hung_up = self.ended = False
        self.is_setting_up = True
        self._since = self._alive = self._used = 0.0
        self._idle_limit = min(_IDLE_SECONDS, 0.8 * launch.plan.options.stall_timeout)
        self._stack = stack.enter_context(ExitStack())
        self.socket, theirs = socket.socketpair()
        self._stack.enter_context(self.socket)
        with theirs:
            self._monitor = TrialMonitor(launch, self._stack, theirs.fileno())

    def receive(self) -> None:
        try:
            message = self.socket.recv(4096)
        except ConnectionError:
            message = b""
        if not message:
            self.hung_up = True
            return
        self._monitor.signal(signal.SIGSTOP)  # or its input would prefetch during other turns
        self.ask, self._since = Ask(**json.loads(message)), time.monotonic()
        self.timed |= self.ask.stage != Stage.FINISH
        self.outcome.input_waits |= self.ask.input_waits

    def wake(self, grant: Grant) -> None:
        self._extend_deadlines()
        self.is_setting_up, self.ask = self.ask is not None and self.ask.stage == Stage.SET_UP, None
        self._monitor.signal(signal.SIGCONT)
        with suppress(ConnectionError):  # it was killed meanwhile, which `poll` will notice
            self.socket.sendall(encode(grant))

    def poll(self) -> None:
        if self.ask:
            self._extend_deadlines()
        elif self.timed:
            self._check_not_hung()
        if self._monitor.ended():
            self.ended, self.ask = True, None
            self._stack.close()

    def _check_not_hung(self) -> None:
        now, used = time.monotonic(), self._monitor.cpu_seconds()
        is_computing = used - self._used > _LEAST_CPU_SHARE * (now - self._alive)
        if is_computing or max(self._since, self._monitor.last_event) > self._alive:
            self._alive, self._used = now, used
        elif now - self._alive > self._idle_limit:
            raise NoTurns("one hung while the others were paused, so they may share a lock")

    def _extend_deadlines(self) -> None:
        before, self._since = self._since, time.monotonic()
        self._monitor.extend_deadlines(self._since - before)


def run(launches: Sequence[Launch], tick: Callable[[], None], *, all_or_none: bool) -> None:
    """Fill in the outcomes, or raise NoTurns. With `all_or_none`, a failure ends the others too."""
    total = min(filter(None, (psutil.virtual_memory().total, limits.memory_limit())))
    reserve, cores = min(_MEMORY_RESERVE * total, free_memory() / 2), limits.cpus()
    unstarted, grants, polled = list(launches), _Grants(len(launches)), 0.0
    with ExitStack() as stack:
        sides: list[_Side] = []
        while unstarted or not all(side.ended for side in sides):
            awake = [side for side in sides if not (side.ask or side.ended)]
            has_room = len(awake) < cores and all(side.is_setting_up for side in awake)
            asks = [(side.ask, side) for side in sides if side.ask]
            ask, side = min(asks, key=_order) if asks else (None, None)
            if ask and side and has_room and ask.stage == Stage.SET_UP:
                side.wake(grants.to(ask, sides))
                continue
            if unstarted and has_room:
                sides.append(_Side(unstarted.pop(0), stack))
                continue
            if ask and side and not awake:
                side.wake(grants.to(ask, sides))
                awake = [side]
            sockets = {side.socket: side for side in awake if not side.hung_up}
            closing = len(sockets) < len(awake)
            timeout = _POLL_AFTER_HANGING_UP if closing else POLL_SECONDS
            for ready in select.select(list(sockets), [], [], timeout)[0]:
                sockets[ready].receive()
            if closing or time.monotonic() - polled > POLL_SECONDS:
                polled = time.monotonic()
                tick()
                has_failed = _poll_all(sides, reserve)
                if has_failed and (all_or_none or any(s.outcome.must_repeat for s in sides)):
                    return


def _order(waiting: tuple[Ask, _Side]) -> tuple[object, ...]:
    return *waiting[0].place, _random.random()


class _Grants:
    """Gives the sides the same length, and turns of a random size."""

    def __init__(self, sides: int) -> None:
        self._sides, self._began = sides, time.monotonic() - forks.waited_seconds()
        self._proposals: dict[tuple[int, int], int] = {}
        self._start = 0.0

    def to(self, ask: Ask, sides: Sequence[_Side]) -> Grant:
        if ask.stage > Stage.SET_UP and not self._start:
            self._start = (time.monotonic() - forks.waited_seconds() - self._began) / self._sides
        self._proposals |= {
            (s.ask.loop, id(s)): s.ask.steps for s in sides if s.ask and s.ask.steps
        }
        # Sides of similar speed run the same number of steps, and so get similar turns.
        most = 2 * (ask.steps or 0)
        alike = (n for (loop, _), n in self._proposals.items() if loop == ask.loop and n <= most)
        return Grant(
            seconds=_random.uniform(*TURN_SECONDS),
            steps=max(alike, default=None),
            start=self._start / max(1, ask.loop) ** 2,  # Many calls must not each take long.
        )


def _poll_all(sides: Sequence[_Side], reserve: float) -> bool:
    """Poll every side, and return whether one has failed. Raises NoTurns if turns cannot work."""
    for side in sides:
        if not side.ended:
            side.poll()
        has_finished = side.outcome.measurement or (side.ask and side.ask.stage == Stage.FINISH)
        if has_finished and not side.timed:
            raise NoTurns("the workload does not use tfbench's timer")
    # On a nearly full GPU, the side that warms up last silently gets slower convolutions.
    is_full = Sampler.least_free_share() < _MEMORY_RESERVE or free_memory() < reserve
    if sum(not side.ended for side in sides) > 1 and is_full:
        raise NoTurns(OUT_OF_MEMORY)
    return any(side.ended and not side.outcome.measurement for side in sides)


def free_memory() -> int:
    return limits.free_memory(psutil.virtual_memory().available)
