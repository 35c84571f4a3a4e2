import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulation import costs
from tfbench_core.analysis.bottleneck import StepTimes, find
from tfbench_core.contract.result import Metric, Result, Trial, Window
from tfbench_core.experiments import diagnose

MS = 1e-3


@pytest.mark.parametrize("prefetch", [False, True])
@pytest.mark.parametrize(("read", "compute", "answer"), [(50, 5, "input"), (5, 50, "compute")])
def test_the_slower_stage_is_the_bottleneck(sim, read, compute, answer, prefetch):
    sim.step = costs(read, compute, prefetch=prefetch)
    found = sim.json("diagnose", "sim:plain")
    assert found["bottleneck"] == answer
    assert found["ceiling"]["batches_per_second"] == pytest.approx(20, rel=0.03)
    assert found["ceiling"]["exp_per_second"] == pytest.approx(20 * 32, rel=0.03)
    gain = (50 if prefetch else 55) / compute
    assert found["available"] == pytest.approx(gain, rel=0.04)
    tips = " ".join(tip["text"] for tip in found["advice"])
    assert (".prefetch" in tips) == (answer == "input" and not prefetch)


def test_prefetched_input_that_is_a_little_slower_than_the_model_is_the_bottleneck(sim):
    sim.step = costs(60, 45, prefetch=True)
    assert sim.json("diagnose", "sim:plain")["bottleneck"] == "input"


def test_overhead_comes_with_flags_that_give_the_gain(sim):
    sim.step = costs(0.01, 0.5, dispatch=2)
    found = sim.json("diagnose", "sim:plain")
    assert found["bottleneck"] == "overhead"
    after = sim.json("diagnose", "sim:plain", *shlex.split(found["advice"][0]["flags"]))
    assert after["bottleneck"] == "compute"
    rates = [each["evidence"]["real"]["exp_per_second"] for each in (found, after)]
    assert rates[1] / rates[0] > 0.95 * found["evidence"]["real"]["step_time"] / (0.53 * MS)


def test_a_row_of_evidence_agrees_with_itself_when_rounds_differ():
    trials = [Trial(metrics={}, windows=[Window(steps, 1.0, 32 * steps)]) for steps in (100, 300)]
    rate = {"exp_per_second": Metric(value=5543.0)}
    row = diagnose._evidence(Result(id="a:b", status="ok", trials=trials, metrics=rate))
    assert row == {"step_time": 0.005, "batches_per_second": 200, "exp_per_second": 6400}


def test_the_text_shows_the_evidence_and_flags(sim):
    sim.step = lambda s: costs(5, 150 if s["onednn"] else 200)(s)
    text = sim("diagnose", "sim:gpu").stdout
    for part in ("bottleneck is compute", "the input alone", "--set onednn=true", "128 -> 8"):
        assert part in text
    assert {s["steps_per_call"] for s in sim.ran} == {1} and "too long for dispatch" in text


@pytest.mark.parametrize("name", ["own", "accuracy"])
def test_other_workloads_run_a_few_steps_of_the_engine_loop(sim, name):
    found = sim.json("diagnose", f"sim:{name}", "--set", "epochs=50")
    assert {s["workload"] for s in sim.ran} == {"train", "input"}
    assert all(s["seconds"] < 2 and s["top_1_min"] is None for s in sim.ran)
    assert f"workload={name} cannot be taken apart" in found["notes"][0]


def test_switches_that_need_a_model_are_left_out_of_the_input_run(sim):
    given = ["xla=true", "steps-per-call=5", "precision=fp16", "pruning.frequency=7", "steps=40"]
    sim.json("diagnose", "sim:plain", *(f"--set={pair}" for pair in given))
    real, cached, alone = sim.ran[1:4]
    assert cached == real | {"feed": "cached"}
    assert (alone["workload"], alone["steps"], alone["precision"]) == ("input", 40, "fp16")


def test_a_model_that_fails_with_many_steps_per_call_is_still_diagnosed(sim):
    sim.step = lambda s: "crashed" if s["steps_per_call"] > 1 else costs(1, 20)(s)
    found = sim.json("diagnose", "sim:plain")
    assert (found["bottleneck"], found["evidence"]["many_steps_per_call"]) == ("compute", None)
    assert "dispatch counts as compute" in found["notes"][0]


def test_a_failed_run_gives_no_diagnosis(sim):
    sim.step = lambda s: "diverged" if s["feed"] == "cached" else 0.05
    done = sim("diagnose", "sim:plain", "--json", code=3)
    assert not done.stdout and "cached batch of sim:plain ended as diverged" in done.stderr


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        (["sim"], 2, "takes one"),
        (["sim:plain", "--set=workload=input"], 2, "runs no model"),
        (["sim:gpu", "--exact"], 3, "needs 1 GPU"),
    ],
)
def test_refusals_come_before_any_work(sim, args, code, text):
    assert text in sim("diagnose", *args, code=code).stderr
    assert not sim.ran


seconds = st.floats(1e-6, 100)


@given(seconds, seconds, st.none() | seconds, st.none() | seconds)
def test_any_timings_give_a_coherent_finding(real, cached, alone, fused):
    found = find(StepTimes(real, cached, alone, fused))
    assert sum(found.shares.values()) == pytest.approx(1)
    assert min(found.shares.values()) >= 0
    assert found.available >= 1 and found.ceiling >= (1 - 1e-9) / real
    # Only input that is slower than the model, alone, can be the answer without the largest share.
    if found.shares[found.bottleneck] < max(found.shares.values()):
        assert found.bottleneck == "input" and alone > real - found.shares["input"] * real
    assert found.shares["input"] * real <= (alone or 0) * (1 + 1e-9)


def test_a_slow_real_run_is_not_blamed_on_input_that_is_quick(sim):
    sim.step = lambda s: (
        MS * (0.1 if s["workload"] == "input" else 10 if s["feed"] == "cached" else 30)
    )
    found = sim.json("diagnose", "sim:plain")
    assert found["bottleneck"] == "compute" and found["shares"]["input"] < 0.01
    assert "beyond the time that it takes alone" in found["notes"][-2]


def test_shares_come_with_intervals_and_a_close_call_gets_more_rounds(sim):
    sim.noise, sim.step = 0.02, costs(5, 50)
    found = sim.json("diagnose", "sim:plain")
    low, high = found["share_intervals"]["input"]
    assert low <= 5 / 55 <= high < 0.5 and (sim.sets, found["method"]) == (2 + 1, "turns")
    sim.step = costs(0, 1, dispatch=1.02)
    found = sim.json("diagnose", "sim:plain")
    assert sim.sets == 2 + 1 + 6 + 1 and "close call" in " ".join(found["notes"])


@pytest.mark.parametrize(
    ("part", "seconds", "answer", "available"),
    [
        ("validation", 90, "validation", 10),
        ("other", 30, "other", 4),
        ("validation", 5, "input", 2.5),
    ],
)
def test_a_script_is_diagnosed_as_a_whole_job(sim, part, seconds, answer, available):
    sim.step, sim.other_parts = costs(9, 0.9), lambda s: {"setup": 500, part: seconds}
    found = sim.json("diagnose", "sim:plain")
    assert (found["bottleneck"], found["available"]) == (answer, pytest.approx(available, rel=0.05))
    tips = [part in tip["text"] for tip in found["advice"]]
    assert tips.index(True) == (0 if answer == part else len(tips) - 1)
    assert f"The bottleneck is {answer}" in sim("diagnose", "sim:plain").stdout


def test_flags_are_advised_only_if_they_gain(sim):
    sim.step = lambda s: costs(1, 200)(s) * (2 if s["xla"] else 1) / (1.5 if s["onednn"] else 1)
    found = sim.json("diagnose", "sim:plain")
    (tip,) = [tip for tip in found["advice"] if tip["flags"]]
    assert tip["set"] == {"onednn": True} and tip["ratio"] == pytest.approx(1.5, rel=0.03)
    assert "Tried, with no gain: xla=true." in found["notes"]
