"""Experiments stop early, foresee their time, keep to it, and give what they have found."""

import json
import re

import pytest

from repositories import PACED_BENCH
from simulation import costs
from tfbench_core.contract import limits

AB = ("ab", "sim:plain", "--b=seed=1")


@pytest.fixture
def sim(sim, monkeypatch):
    sim.noise, sim.noise_in_windows = 0.002, 0.007
    monkeypatch.setattr(limits, "has_uniform_memory", lambda: True)
    return sim


def interrupt_at(sim, trial):
    def start_up():
        if len(sim.ran) == trial:
            raise KeyboardInterrupt
        return 7

    sim.start_up = start_up


@pytest.mark.parametrize(("slowdown", "code", "pairs"), [(1, 0, 3), (1.15, 1, 2)])
def test_pairs_whose_scatter_is_known_need_not_be_four(sim, slowdown, code, pairs):
    sim.step = lambda s: 0.01 * slowdown ** s["seed"]
    (row,) = sim.json(*AB, code=code)
    assert row["new_trials"] == pairs and row["low"] < 1 / slowdown < row["high"]


@pytest.mark.parametrize("why", ["whole trials", "memory nodes", "gpu", "page faults"])
def test_where_luck_may_be_large_only_the_pairs_own_scatter_counts(sim, monkeypatch, why):
    sim.step = lambda s: 0.01 * 1.15 ** s["seed"]
    monkeypatch.setattr(limits, "has_uniform_memory", lambda: why != "memory nodes")
    sim.in_effect = lambda s: {"device": "gpu"} if why == "gpu" else {}
    sim.page_faults = lambda s: 1000 * s["seed"] * (why == "page faults")
    (row,) = sim.json(*AB, *["--method=trials"] * (why == "whole trials"), code=1)
    assert row["new_trials"] == 4


def test_a_noisy_machine_gets_longer_trials(sim):
    sim.noise_in_windows = 0.035
    sim(*AB, code=None)
    assert sim.requests[-1].pace.after(4) > 1.8 * sim.requests[0].pace.after(4)


def test_the_first_pair_tells_how_long_the_answer_will_take(sim):
    lines = sim(*AB).stderr.splitlines()
    said = lines[next(n for n, line in enumerate(lines) if "After pair 1" in line) + 1]
    seconds = int(re.search(r"should take about (\d+) s more", said)[1])
    assert seconds == pytest.approx(sim.now * 2 / 3, rel=0.05)


def test_a_budget_that_cannot_reach_an_answer_is_named_at_once_with_one_that_can(sim):
    sim.start_up = lambda: 70
    done = sim(*AB, "--budget=3m", "--json", code=4)
    said = done.stderr.partition("After pair 2")[0]
    budget = re.search(r"the budget has only .* --budget (\w+) should reach it", said)[1]
    (row,) = json.loads(done.stdout)
    assert row["new_trials"] == 2 and 0.9 < row["low"] < row["high"] < 1.1 and sim.now <= 180
    for enough in (budget, re.search(r"Try --budget (\w+)", row["message"])[1]):
        sim(*AB, f"--budget={enough}")


def test_two_whole_trials_give_no_absurd_interval(sim):
    sim.noise = 0.2
    (row,) = sim.json(*AB, "--method=trials", "--budget=50", code=4)
    assert (row["new_trials"], row["low"], row["high"]) == (2, None, None)


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [(AB, 4, "during the first pair"), (("diagnose", "sim:plain"), 3, "outlasted")],
)
def test_a_trial_that_outlasts_the_budget_is_ended(sim, command, code, said):
    sim.start_up = lambda: 100
    assert said in " ".join(sim(*command, "--budget=60", code=code).output.split())
    assert sim.now <= 70


def test_an_interrupted_comparison_gives_its_pairs_so_far(sim):
    interrupt_at(sim, 5)
    (row,) = sim.json(*AB, code=130)
    assert (row["new_trials"], row["ratio"]) == (2, pytest.approx(1, abs=0.02))
    assert "interrupted after 2 pairs" in row["message"]


@pytest.mark.parametrize(("trial", "bottleneck"), [(3, "unknown"), (7, "input")])
def test_an_interrupted_diagnosis_gives_what_it_has(sim, trial, bottleneck):
    sim.step = costs(read=20, compute=5)
    interrupt_at(sim, trial)
    found = sim.json("diagnose", "sim:plain", "--set=feed=dataset", code=130)
    assert found["bottleneck"] == bottleneck and "interrupted" in " ".join(found["notes"])
    assert found["evidence"]["real"]["step_time"] == pytest.approx(0.025, rel=0.05)


@pytest.mark.parametrize(
    ("budget", "code", "said"), [(15, 4, "not known yet"), (40, 0, "is input")]
)
def test_a_diagnosis_keeps_to_its_budget(sim, budget, code, said):
    sim.step = costs(read=20, compute=5)
    text = sim(
        "diagnose", "sim:plain", "--set=feed=dataset", f"--budget={budget}", code=code
    ).stdout
    assert said in text and "The budget ended" in text and sim.now < 1.15 * budget


def test_an_interrupted_search_for_settings_names_the_best_so_far(sim):
    sim.step = lambda s: 0.005 if s["workload"] == "train" else 0.01
    interrupt_at(sim, 5)
    found = sim.json("tune", "sim:plain", "--search-workload", code=130)
    assert found["flags"] == "" and "workload=train, is not confirmed" in found["notes"][-1]


def test_an_interrupted_bisect_gives_its_candidates(sim, repo):
    commits = repo.line(*[0.01] * 6, *[0.0125] * 11, bench=PACED_BENCH)
    interrupt_at(sim, 11)
    found = sim.json("bisect", "bench.py", "--good", commits[0], code=130)
    assert commits[6] in found["candidates"] and len(found["candidates"]) <= 8
    assert "was interrupted" in found["summary"]


@pytest.mark.parametrize(("cores", "memory", "sets"), [(2, 2**28, 7), (8, 2**28, 3), (8, 2**30, 4)])
def test_spare_cores_and_memory_set_several_pairs_up_at_once(sim, tmp_path, cores, memory, sets):
    sim.core_count, sim.memory = cores, lambda s: memory
    sim.step = lambda s: 0.01 * (1 + s["seed"])
    (row,) = sim.json(*AB, "--trials=7", code=1)
    assert (sim.sets, row["new_trials"], row["ratio"]) == (sets, 7, pytest.approx(0.5, rel=0.02))
    assert len({request.folder for request in sim.requests}) == 14
