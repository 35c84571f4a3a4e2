import pytest

from tfbench_core.experiments.verify import checks, run

ONLY = """
from tfbench_core.experiments.verify import checks, run

run.checks = lambda *machine: [c for c in checks.checks(*machine) if c.name in {names!r}]
run.Comparisons.checks = lambda _: {{}}
"""
BROKEN = """
import sys

if "tfbench_core.worker" in sys.orig_argv:
    import tensorflow as tf

    tf.test.experimental.sync_devices = lambda: None
"""


def verify(tfbench, names):
    tfbench.write("site/sitecustomize.py", ONLY.format(names=names) + BROKEN)
    rows = tfbench.json("doctor", "--verify", code=3)["checks"]
    return {row["check"]: row["status"] for row in rows}


@pytest.mark.slow
def test_a_clock_that_does_not_wait_fails(tfbench):
    expected = {"execution=async": "pass", "the clock waits, with async": "FAIL", "amp": "skipped"}
    assert verify(tfbench, list(expected)) == expected


@pytest.mark.parametrize("device", ["gpu", "tpu"])
def test_on_an_accelerator_every_check_is_planned_or_skipped_for_a_reason(device, monkeypatch):
    from tfbench_core.catalog.installed import Catalog
    from tfbench_core.planning.machine import Machine
    from tfbench_core.planning.options import RunOptions
    from tfbench_core.running.observer import Observer

    def started(plans, *_):
        raise checks.Unverifiable("it would run")

    monkeypatch.setattr(run.Comparisons, "checks", lambda _: {})
    monkeypatch.setattr(run.runner, "make_jobs", started)
    options = RunOptions(tpu="local" if device == "tpu" else None)
    host = Machine(tuple("0123") if device == "gpu" else ())
    rows = run.verify(Catalog(), options, {"tensorflow": host}, Observer())
    left = {row.check for row in rows if row.seen != "it would run"}
    assert (
        not left
        if device == "gpu"
        else not left & {"device", "the clock waits", "bf16", "steps_per_call"}
    )


@pytest.mark.slow
def test_every_check_that_a_cpu_can_run_passes(tfbench):
    rows = tfbench.json("doctor", "--verify", timeout=850)["checks"]
    assert sum(row["status"] == "pass" for row in rows) >= 20


@pytest.mark.parametrize(
    ("turns_show", "noise", "status"),
    [(2, 0.005, "pass"), (1.4, 0.005, "FAIL"), (1.4, 0.4, "skipped")],
)
def test_turns_that_disagree_with_whole_trials_fail_unless_it_is_noise(
    sim, turns_show, noise, status
):
    from tfbench_core.catalog.installed import Catalog
    from tfbench_core.planning.machine import Machine
    from tfbench_core.planning.options import RunOptions
    from tfbench_core.running.observer import Observer

    alone = sim.run

    def timed(launch, **how):
        factor = turns_show if "beside" in how else 2
        sim.step = lambda _: 0.01 * (factor if launch.plan.options.env["DEPTH"] == "8" else 1)
        alone(launch, **how)

    sim.run, sim.noise = timed, noise
    rows = {
        r.check: r.status
        for r in run.verify(Catalog(), RunOptions(), {"jax": Machine()}, Observer())
    }
    assert rows["turns, on JAX"] == status
