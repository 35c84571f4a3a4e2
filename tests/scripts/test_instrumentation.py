"""The rewritten source behaves as the original, and says where training may still follow."""

import ast
import textwrap
import time
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfbench_core.catalog.sources import training
from tfbench_core.catalog.sources.syntax import ParsedFile
from tfbench_core.scripts.job import instrumentation, loops
from tfbench_core.scripts.job.instrumentation import probes
from tfbench_core.scripts.job.job_clock import JobClock
from tfbench_core.scripts.job.later_work import LaterWork
from tfbench_core.scripts.job.ledger import Ledger
from tfbench_core.scripts.job.periodic import Periodic


class Over(Exception):
    pass


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run a script until its training is over, and return the calls that it made."""

    def run(source):
        source, calls = textwrap.dedent(source), []

        class Model:
            def fit(self):
                calls.append("fit")
                stop_if_nothing_follows()

        def stop_if_nothing_follows():
            in_a_loop = any(loop.site.trains for loop in loops.running)
            if "fit" in calls and not (in_a_loop or probes.training_follows()):
                raise Over

        path = tmp_path / "train.py"
        parsed = ParsedFile(path, "train", (), "", ast.parse(source))
        monkeypatch.setattr(probes, "training", training.calls(parsed))
        monkeypatch.setattr(probes, "training_is_over", stop_if_nothing_follows)
        with pytest.raises(Over):
            exec(instrumentation.compiled(source, str(path)), {"m": Model(), "say": calls.append})
        return " ".join(calls)

    return run


@pytest.mark.parametrize(
    ("source", "calls"),
    [
        ("m.fit()\nsay('after')", "fit"),
        ("m.fit(); say('after')", "fit"),
        ("m.fit()\nsay('between')\nm.fit()\nsay('after')", "fit between fit"),
        ("m.fit()\nif False:\n    m.fit()\nsay('after')", "fit"),
        ("m.fit()\nif False:\n    m.fit()\nelse:\n    say('after')", "fit"),
        ("if True:\n    m.fit()\n    say('after')\nelse:\n    m.fit()", "fit"),
        ("def f():\n    m.fit()\n    say('saved')\nf()\nf()\nsay('after')", "fit saved fit"),
        (
            "a, f = 1, lambda: m.fit()\nm.fit()\nsay('between')\nf()\nsay('after')",
            "fit between fit",
        ),
        (
            "def make():\n    def f():\n        m.fit()\n    return f\n"
            "m.fit()\nstep = make()\nsay('between')\nstep()\nsay('after')",
            "fit between fit",
        ),
        ("def f():\n    return m.fit()\nlogs = f()\nsay('after')\nsay(logs)", "fit"),
        ("def unused():\n    m.fit()\nm.fit()\nsay('after')", "fit"),
        ("for _ in range(2):\n    m.fit()\nsay('after')", "fit fit"),
        ("[m.fit() for _ in range(2)]\nsay('after')", "fit fit"),
        ("m.fit()\nsay('after')\nwith tf.GradientTape():\n    pass", "fit"),
        ("try:\n    m.fit()\n    say('after')\nexcept OSError:\n    m.fit()", "fit"),
        (
            "def f():\n    m.fit()\n    say('after')\n    from sklearn.svm import SVC\n"
            "    SVC().fit()\nf()",
            "fit",
        ),
    ],
)
def test_a_script_runs_until_its_last_training_call(run, source, calls):
    assert run(source) == calls


def test_loops_and_remainders_keep_their_meaning():
    source = """
def keep(value): found.append(value)
for n, (a, b) in enumerate(zip(iter("abc"), reversed(range(5)))):
    if n % 2: continue
    keep((a, b, "%d" % n == "2", not n % 2))
else: keep("else")
while len(found) < 9:
    for a, *rest in *[(1, 2)], (3,):
        keep(rest)
        if len(found) >= 5: break
    if (n := len(found)) % 2.5 == 0: break
class Holder:
    for a in range(2): keep(a)
"""
    plain, rewritten = {"found": []}, {"found": []}
    exec(source, plain)
    exec(instrumentation.compiled(source, "a.py"), rewritten)
    assert rewritten["found"] == plain["found"] and not loops.running


@given(
    divisor=st.integers(10, 3000),
    remainder=st.integers(0, 9),
    steps=st.integers(40, 4000),
    epochs=st.integers(2, 30),
)
def test_a_periodic_cost_counts_as_often_as_the_job_would_pay_it(divisor, remainder, steps, epochs):
    now = [0.0]
    periodic = Periodic(ledger := Ledger(lambda: now[0]), may_force_steps=True)

    def epoch():
        for index in range(25):
            snapshot, interval = ledger.snapshot(), ledger.begin(None)
            interval.is_first_step = not index
            now[0] += 5 * (periodic.remainder("site", index, divisor, remainder) == remainder)
            sample = ledger.end(interval)
            if interval.fired:
                periodic.record(interval, sample, "callbacks")
        ledger.repeat(ledger.growth_since(snapshot), steps - 25)

    epoch()
    after_the_first = ledger.snapshot()
    epoch()
    ledger.repeat(ledger.growth_since(after_the_first), epochs - 2)
    found = sum(total.seconds for part, total, _ in periodic.totals() if part == "callbacks")
    times = epochs * sum(index % divisor == remainder for index in range(1, steps))
    assert 5 * (times - 1) <= found <= 5 * times + 1e-6


@pytest.mark.parametrize(
    ("source", "seconds", "untimed_from"),
    [
        ("if epoch >= 50: work()", 50, None),
        ("if epoch + 1 > 80: m.evaluate(work())", 20, None),
        ("if epoch == 50: work()", 1, None),
        ("if time.time() - last > 60: work(); last = 0", 10, None),
        ("if epoch >= 500: work()", 0, None),
        ("if epoch >= 1: m.fit()", 0, None),
        ("if epoch > 0.5: m.fit()", 0, None),
        ("if epoch >= 50: work(); m.stop_training = True", 0, None),
        ("if epoch < 50: rate = 1\nelse: rate = tf.exp(-1)", 0, None),
        ("if epoch >= 50: work(losses[-10])", 0, 50),
        ("if epoch == 50: m.trainable = True", 0, 50),
        ("if epoch + 1 > 50: unfreeze(m)", 0, 51),
        ("if epoch < 50: m.fit()", 0, 50),
        ("if epoch < 50: m.save()", 0, 50),
    ],
)
def test_work_after_the_sample_is_counted_or_doubted(source, seconds, untimed_from, monkeypatch):
    now = [0.0]

    def work():
        now[0] += 1

    clock = JobClock(Mock(clock=lambda: now[0]))
    clock.timers.append(timer := Mock())
    clock.latest, ledger = timer, clock.ledger
    monkeypatch.setattr(probes, "later_work", later := LaterWork(clock))
    code = instrumentation.compiled(source, "a.py")
    for epoch in range(3):
        before = ledger.snapshot()
        exec(code, {"m": Mock(), "epoch": epoch, "work": work, "time": time, "last": time.time()})
    ledger.repeat(ledger.growth_since(before), 97)
    later.add_costs(600)
    assert sum(c.times * c.mean.seconds for c in ledger.costs.values()) == pytest.approx(seconds)
    assert (later.untimed() or [None])[-1] == untimed_from
