"""A fake NVML whose true power is known, beside the real timer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import BARE_WORKER, value
from tfbench_core.analysis import gpu_readings
from tfbench_core.analysis.gpu_readings import Reading
from tfbench_core.planning import machine

WORK = """
import time
from tfbench_core.contract.events import Gpus

def run_workload(context):
    context.recorder.emit(Gpus(["0000:01:00.0", "0000:02:00.0"]))
    context.measure(lambda: time.sleep(0.01), examples=10)
    return True
"""
HEALTHY = {"names": ["A"] * 3, "watts": [999, 200, 100], "busy": 80, "clock": 1410, "held_by": 4}


@pytest.fixture
def run(tfbench, nvml):
    tfbench.use_fake_worker(BARE_WORKER)
    tfbench.write("bench.py", WORK)

    def run(**gpu):
        nvml(**gpu)
        return tfbench.run("bench.py", "--set=seconds=2.5")

    return run


def test_energy_is_the_counters_of_the_gpus_in_use(run):
    result = run(**HEALTHY, pids=[4_000_000])  # our worker, under the host's id
    joules = 300 / value(result, "exp_per_second")
    assert value(result, "energy_per_example") == pytest.approx(joules, rel=0.1)
    names = ("utilisation", "clock", "throttled", "other_processes")
    assert [value(result, f"gpu_{name}") for name in names] == pytest.approx([0.8, 1410, 1, 0])
    assert "GPU" not in " ".join(result["warnings"]) and result["environment"]["driver"] == "580.1"


def test_with_no_counter_there_is_no_energy_and_heat_is_named(run):
    result = run(names=["A"] * 3, busy=80, held_by=0x20)
    assert "energy_per_example" not in result["metrics"] and "gpu_utilisation" in result["metrics"]
    assert "throttled by heat" in " ".join(result["warnings"])


def test_another_process_is_named_and_its_energy_is_not_counted(run):
    result = run(**HEALTHY, pids=[4_000_000, 4_000_001])
    assert "energy_per_example" not in result["metrics"]
    assert "Another process was on the GPU" in " ".join(result["warnings"])


def counter(watts_at):
    joules = 0.0
    for tick in range(200):
        yield Reading(time=tick / 10, joules=joules)
        joules += watts_at(tick / 10) / 10


@given(st.floats(1, 1000), st.floats(1, 1000))
def test_what_lies_between_timed_steps_is_not_counted(timed_watts, other_watts):
    timed = [(2.0, 6.0), (12.0, 16.0)]
    gpu = list(counter(lambda t: timed_watts if any(a <= t < b for a, b in timed) else other_watts))
    found = gpu_readings.metrics([gpu], timed, 80, alone=True)
    assert found == pytest.approx({"energy_per_example": timed_watts / 10})


def test_a_short_run_a_shared_gpu_or_one_that_is_silent_gives_no_energy():
    gpu = list(counter(lambda _: 100))
    assert gpu_readings.metrics([gpu], [(2.0, 2.5)], 80, alone=True) == {}
    assert gpu_readings.metrics([gpu], [(2.0, 9.0)], 80, alone=False) == {}
    assert gpu_readings.metrics([gpu, []], [(2.0, 9.0)], 80, alone=True) == {}


def test_utilisation_leaves_out_the_second_that_may_cover_the_warm_up():
    gpu = [Reading(time=tick / 10, utilisation=min(1, tick / 10)) for tick in range(30)]
    assert gpu_readings.metrics([gpu], [(0.0, 3.0)], 80, alone=True) == {"gpu_utilisation": 1}


@pytest.mark.parametrize(("free", "method"), [(50, "turns"), (4, "trials")])
def test_sides_take_no_turns_on_a_nearly_full_gpu(run, tfbench, nvml, free, method):
    nvml(**HEALTHY, free=free, pids=[4_000_000, 4_000_001][: 1 + (method == "turns")])
    (row,) = tfbench.json("ab", "bench.py", "--trials=1", "--set=seconds=0.6", code=4)
    assert row["method"] == method
    assert not any("Another process" in str(each["warnings"]) for each in tfbench.saved())


def test_a_gpu_in_exclusive_mode_gets_whole_trials(sim, monkeypatch):
    monkeypatch.setattr(machine, "driver", lambda: machine.Driver(("A",), exclusive=["0"]))
    monkeypatch.setattr(machine, "inspect", lambda *_, **__: machine.Machine(("0",)))
    (row,) = sim.json("ab", "sim:gpu", "--trials=4")
    assert row["method"] == "trials" and "one process at a time" in row["message"]
