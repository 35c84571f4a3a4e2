"""Real processes take turns. Their steps sleep, so that each true ratio is known."""

import itertools
import json
import os
import re
import signal
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import BARE_WORKER, EXACT_CLOCK_WORKER, all_gone, value, wait_for
from tfbench_core.contract import limits
from tfbench_core.contract.result import Window
from tfbench_core.contract.turns import Pace
from tfbench_core.worker.timing import input_probe
from tfbench_core.worker.timing.input_probe import InputProbe, InputSource
from tfbench_core.worker.timing.length import Paced, Seconds, steps_for

HEAD = """
import itertools, os, queue, threading, time
SIDE, count = os.environ.get("SIDE", "A"), itertools.count(1)

def log(what):
    with open("log", "a") as file:
        print(what, os.getpid(), file=file)
"""
NAP = "def step():\n    log(SIDE)\n    time.sleep(0.01)\n"
LOOPS = {
    "measure": "context.measure(step)",
    "meter": "context.meter(window=2).run(lambda n: [step() for _ in range(n)])",
    "time": "for i in range(60): context.time(step, steps=1, warmup=i < 3)",
}


@pytest.fixture
def bare(tfbench):
    tfbench.use_fake_worker(BARE_WORKER)

    # The sides write to one log, and some tests give them one lock.
    tfbench.env["TFBENCH_ISOLATION"] = "none"

    def write(step, loop=LOOPS["measure"]):
        hook = f"def run_workload(context):\n    {loop}\n    return True\n"
        tfbench.write("bench.py", HEAD + step + hook)

    tfbench.model = write
    return tfbench


def one_pair(bare, *flags):
    (row,) = bare.json("ab", "bench.py", "--b-env=SIDE=B", "--trials=1", *flags, code=4)
    return row


def logged(bare):
    path = bare.folder / "log"
    return [line.split() for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.slow
def test_every_kind_of_loop_takes_turns_and_waiting_counts_in_no_metric(bare, loop, idle_machine):
    bare.model(NAP + "    print('step ended at', time.perf_counter())\n", LOOPS[loop])
    assert one_pair(bare)["method"] == "turns"
    assert len(list(itertools.groupby(side for side, _ in logged(bare)))) > 8

    # By the steps' own clock. If waiting counted, each side would claim all of that time.
    logs = "".join(file.read_text() for file in bare.folder.glob("tfbench-results/*/*.log"))
    ends = [float(each) for each in re.findall(r"step ended at (\S+)", logs)]
    both_sides = max(ends) - min(ends)
    results = bare.saved()
    assert sum(r["trials"][0]["phases"]["measure"] for r in results) < 1.4 * both_sides
    after_start = sum(value(r, "wall_time") - value(r, "startup_time") for r in results)
    finishing = sum(r["trials"][0]["phases"]["finish"] for r in results)
    assert after_start - finishing < 1.4 * both_sides

    for result in results:
        (trial,) = result["trials"]
        timed = sum(window["seconds"] for window in trial["windows"])
        stepping = sum(trial["phases"].get(key, 0) for key in ("trace", "warm-up", "measure"))
        assert value(result, "step_time_p50") >= 0.01
        if idle_machine:
            assert value(result, "step_time_p50") < 0.019
            assert trial["phases"]["measure"] < 1.7 * timed
            assert value(result, "wall_time") - value(result, "startup_time") < stepping + 0.3


def test_a_side_that_waits_is_stopped_with_its_threads(bare):
    bare.model(
        "def tick():\n    while True:\n        log('tick-' + SIDE)\n"
        "        threading.Event().wait(0.002)\n"
        "def step():\n"
        "    if next(count) == 1: threading.Thread(target=tick, daemon=True).start()\n"
        "    log('in-' + SIDE)\n    time.sleep(0.01)\n    log('out-' + SIDE)\n"
    )
    one_pair(bare)
    awake, ticks = None, []
    for what, side in (line[0].split("-") for line in logged(bare)):
        awake = side if what == "in" else None if what == "out" else awake
        ticks += [side == awake] if what == "tick" and awake else []
    assert len(ticks) > 100 and sum(ticks) > 0.95 * len(ticks)


def test_a_cost_at_every_50th_step_counts_in_full(bare):
    bare.use_fake_worker(EXACT_CLOCK_WORKER)
    bare.model("def step():\n    time.sleep(0.02 + (SIDE == 'B' and next(count) % 50 == 0))\n")
    assert one_pair(bare)["ratio"] == pytest.approx(0.5, abs=0.06)


def test_waiting_for_long_steps_counts_in_no_timeout(bare, idle_machine):
    bare.model("def step():\n    time.sleep(2.0 if SIDE == 'B' else 0.05)\n")
    lengths = ("--set=steps=3", "--set=warmup_steps=1")
    row = one_pair(bare, *lengths, "--a=seed=1", "--stall-timeout=3.5", "--timeout=9")
    assert 32 / row["base"] < 2.0 <= 32 / row["new"]  # seconds a step
    if idle_machine:
        assert row["ratio"] == pytest.approx(0.025, rel=0.3)


@pytest.mark.slow
def test_a_prefetch_buffer_does_not_fill_while_its_side_waits(bare, idle_machine):
    bare.model(
        "batches = queue.Queue(32)\n"
        "def read():\n    while True:\n"
        "        batches.put(time.sleep(0.025 if SIDE == 'B' else 0.02))\n"
        "def step():\n"
        "    if next(count) == 1: threading.Thread(target=read, daemon=True).start()\n"
        "    batches.get()\n"
    )
    row = one_pair(bare)
    assert row["base"] < 1.06 * 32 / 0.02 and row["new"] < 1.06 * 32 / 0.025
    if idle_machine:
        assert row["ratio"] == pytest.approx(0.8, abs=0.04)
    assert "one long turn" in row["message"]


@pytest.mark.slow
def test_a_stall_that_a_buffer_only_partly_covers_counts_in_full(bare, idle_machine):
    bare.model(
        "batches = queue.Queue(16)\n"
        "def read():\n    for n in itertools.count(1):\n"
        "        if SIDE == 'B' and n % 50 == 0: time.sleep(0.41)\n"
        "        batches.put(n)\n"
        "def step():\n"
        "    if next(count) == 1: threading.Thread(target=read, daemon=True).start()\n"
        "    batches.get(), time.sleep(0.01)\n"
    )
    row = one_pair(bare)
    fifty_steps = 0.5 + 0.41 - 0.17  # seconds: the buffer hides 17 steps' worth of the stall
    assert row["new"] < 1.12 * 50 * 32 / fifty_steps
    if idle_machine:
        assert row["ratio"] == pytest.approx(0.5 / fifty_steps, abs=0.08)


@pytest.mark.parametrize(
    "waits", ["select.select([], [], [])", "select.select([], [], [], 0.1)", "time.sleep(0.003)"]
)
def test_a_thread_that_only_polls_leaves_the_turns_short(bare, waits):
    bare.model(
        f"import select\ndef poll():\n    while True: {waits}\n"
        "def step():\n"
        "    if next(count) == 1: threading.Thread(target=poll, daemon=True).start()\n"
        "    log(SIDE), hashlib.pbkdf2_hmac('sha1', b'', b'', 20_000)\n"
        "import hashlib\n"
    )
    assert "long turn" not in one_pair(bare)["message"]
    assert len(list(itertools.groupby(side for side, _ in logged(bare)))) > 20


def test_sides_trace_at_the_same_time_and_a_costly_start_buys_a_longer_trial(bare):
    bare.model(
        "def step():\n"
        "    if next(count) == 1: log('in'), time.sleep(8), log('out')\n"
        "    time.sleep(0.002)\n"
    )
    one_pair(bare)
    if limits.cpus() > 1:
        assert [what for what, _ in logged(bare)] == ["in", "in", "out", "out"]
    for result in bare.saved():
        assert sum(window["steps"] for window in result["trials"][0]["windows"]) >= 300
        assert sum(window["seconds"] for window in result["trials"][0]["windows"]) > 1.9


@pytest.mark.parametrize(
    ("flag", "why"), [("", "may share a lock"), (" | fcntl.LOCK_NB", "same port")]
)
def test_sides_that_need_the_same_lock_run_whole_trials(bare, flag, why):
    bare.model(
        "import fcntl\nlock = open('lock', 'a')\n"
        f"def step():\n    fcntl.flock(lock, fcntl.LOCK_EX{flag})\n    time.sleep(0.01)\n"
    )
    row = one_pair(bare, "--stall-timeout=4", "--set=steps=20")
    assert (row["method"], row["new_trials"]) == ("trials", 1) and why in row["message"]


def test_a_side_that_aborts_only_beside_the_other_runs_alone(bare):
    bare.model(
        "import fcntl, os, resource\nlock = open('lock', 'a')\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "def step():\n"
        "    try: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "    except OSError: os.abort()\n"
        "    time.sleep(0.01)\n"
    )
    row = one_pair(bare, "--set=steps=20")
    assert (row["method"], row["new_trials"]) == ("trials", 1) and "ran alone" in row["message"]
    assert [result["status"] for result in bare.saved()] == ["ok", "ok"]


@pytest.mark.parametrize(("stall", "holds_up"), [(0.0, False), (0.3, True)])
def test_the_probe_finds_a_stall_at_every_50th_batch(monkeypatch, stall, holds_up):
    batches, now = itertools.count(1), [0.0]

    def pull():
        now[0] += 0.002 + stall * (next(batches) % 50 == 0)

    clock = SimpleNamespace(perf_counter=lambda: now[0], process_time=lambda: 0.0)
    monkeypatch.setattr(input_probe, "time", clock)
    found = InputProbe(source=InputSource(pull=pull), step=0.2, whole_cycle=True).run()
    assert found.may_hold_up(step=0.2) == holds_up


def test_a_read_that_waits_only_for_a_core_is_no_wait_for_the_outside(monkeypatch):
    batches, now = itertools.count(1), [0.0]

    def pull():
        now[0] += 0.002 + 0.04 * (next(batches) == 30)

    clock = SimpleNamespace(perf_counter=lambda: now[0], process_time=lambda: 0.0)
    monkeypatch.setattr(input_probe, "time", clock)
    monkeypatch.setattr(input_probe.host, "busy_seconds", lambda: now[0])
    found = InputProbe(source=InputSource(pull=pull), step=0.003, whole_cycle=True).run()
    assert not found.may_hold_up(step=0.003)


def test_a_workload_that_keeps_its_own_time_runs_whole_trials(bare):
    bare.model(
        "",
        "log('in'); time.sleep(0.3); log('out'); "
        "context.record('exp_per_second', 1, better='higher')",
    )
    row = one_pair(bare)
    assert row["method"] == "trials" and "does not use tfbench's timer" in row["message"]
    assert [line[0] for line in logged(bare)][-4:] == ["in", "out", "in", "out"]


def test_a_loop_that_reads_scenario_steps_runs_exactly_that_many(bare):
    loop = "left = iter(range(context.scenario.steps)); context.measure(lambda: next(left))"
    bare.model("", loop)
    assert "200 steps were run" in one_pair(bare)["message"]
    assert [(r["status"], r["settings"]["steps"]) for r in bare.saved()] == [("ok", 200)] * 2


def test_a_cell_that_dies_in_its_turn_leaves_the_others_to_finish(bare):
    bare.model(
        "def step(seed):\n    time.sleep(0.01)\n"
        "    if seed == 2 and next(count) == 70: os.abort()\n",
        "context.measure(lambda: step(context.scenario.seed))",
    )
    table = bare.json("sweep", "bench.py", "--vary=seed=1,2,3", "--trials=1", code=3)
    assert [cell["status"] for cell in table["cells"]] == ["ok", "ok", "crashed"]
    assert table["method"] == "turns"


def in_the_middle(bare, *flags):
    bare.model(NAP)
    running = bare.start("ab", "bench.py", "--b-env=SIDE=B", "--trials=1", "--json", *flags)
    wait_for(lambda: len(logged(bare)) > 100)
    return running, {int(pid) for _, pid in logged(bare)}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_side_outlives_tfbench(bare, number):
    running, pids = in_the_middle(bare, "--set=seconds=60")
    running.send_signal(number)
    running.communicate(timeout=60)
    assert len(pids) == 2 and all_gone(pids)


@pytest.mark.parametrize("method", ["turns", "trials"])
@pytest.mark.slow
def test_ctrl_z_ends_the_sides_and_fg_starts_them_again(bare, method, idle_machine):
    running, pids = in_the_middle(bare, "--set=seconds=2", f"--method={method}")
    try:
        running.send_signal(signal.SIGTSTP)
        wait_for(lambda: psutil.Process(running.pid).status() == psutil.STATUS_STOPPED)
        assert all_gone(pids)
        idle = psutil.Process(running.pid).children()  # the fork server and its reaper
        assert [each.status() for each in idle] == [psutil.STATUS_SLEEPING] * 2
    finally:
        os.kill(running.pid, signal.SIGCONT)
    (row,) = json.loads(running.communicate(timeout=120)[0])
    assert row["new_trials"] == 1
    if idle_machine:
        assert row["ratio"] == pytest.approx(1, abs=0.2)


def test_seconds_is_the_time_measured_or_is_refused(bare):
    bare.use_fake_worker(EXACT_CLOCK_WORKER)
    bare.model(NAP)
    (trial,) = bare.run("bench.py", "--set=seconds=0.7")["trials"]
    assert 0.7 <= sum(window["seconds"] for window in trial["windows"]) < 0.8
    bare.model(NAP, "context.time(step, steps=1)")
    assert "seconds did nothing" in bare.run("bench.py", "--set=seconds=1", code=3)["message"]
    assert "only one" in bare("run", "bench.py", "--set=seconds=1", "--set=steps=5", code=2).stderr


@given(st.floats(1e-5, 30), st.integers(0, 10_000))
def test_a_paced_length_fills_its_time_in_whole_cycles_where_it_can(step, least):
    steps = steps_for(Pace(1, 10), step, least)
    assert steps >= 3 and 1 <= steps * step * (1 + 1e-9) <= max(10, 3 * step) * (1 + 1e-8)
    assert steps % (100 if step <= 0.1 else 50 if step <= 0.2 else 1) == 0
    assert steps >= least or (least + 100) * step > 10


@pytest.mark.parametrize(
    "make", [lambda: Seconds(1, None), lambda: Paced(lambda: Pace(1, 10), None, 0)]
)
@pytest.mark.parametrize(("traces", "counted"), [({70}, 0), (range(1000), None)])
def test_one_more_trace_is_warm_up_and_a_trace_at_every_step_is_not(make, traces, counted):
    length, timed = make(), []
    while not length.finished:
        traced = length.done in traces
        if not length.add(Window(1, 0.5 if traced else 0.01), traced=traced):
            timed.append(traced)
    assert sum(timed) == (len(timed) if counted is None else counted) and len(timed) >= 3
