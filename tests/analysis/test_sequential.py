"""The stopping rule on simulated machines."""

import json
import random
import runpy
from collections import Counter
from types import SimpleNamespace

import pytest

from harness import ROOT
from tfbench_core.analysis import scatter, sequential, statistics

coverage = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "interval_coverage.py")))


def verdict(seed, speed, threshold, drift, noise=0.05, pairs=24):
    draw, rates = random.Random(seed), {"A": [], "B": []}
    for place, side in enumerate("ABBA" * (pairs // 2)):
        rate = (1 - drift) ** place * draw.lognormvariate(0, noise)
        rates[side].append(rate * speed if side == "B" else rate)
        if place % 2 and (done := len(rates["A"])) > 1:
            found = statistics.paired(*rates.values(), 1 - sequential.alpha_at(done))
            answer = statistics.verdict(found.ratio, found.low, found.high, threshold)
            if sequential.settles(done, answer, found.ratio, threshold):
                break
    return answer


def verdicts(runs, speed=1.0, threshold=0.05, drift=0.0):
    return Counter(verdict(seed, speed, threshold, drift) for seed in range(runs))


@pytest.mark.parametrize("drift", [0, 0.01])
@pytest.mark.parametrize("threshold", [0, 0.05])
def test_false_alarms_in_either_direction_stay_below_one_in_twenty(drift, threshold):
    counts = verdicts(200, threshold=threshold, drift=drift)
    assert counts["slower"] + counts["faster"] <= 10


def test_the_simulation_would_notice_a_rule_that_tests_at_95_percent_after_every_pair(monkeypatch):
    monkeypatch.setattr(sequential, "is_look", lambda *_: True)
    monkeypatch.setattr(sequential, "alpha_at", lambda *_: 0.05)
    counts = verdicts(100, threshold=0)
    assert counts["slower"] + counts["faster"] > 10


@pytest.mark.parametrize("drift", [0, 0.01])
def test_real_changes_are_found(drift):
    assert verdicts(100, 0.8, drift=drift)["slower"] >= 99
    assert verdicts(100, 1.25, drift=drift)["faster"] >= 99


@pytest.mark.parametrize(("early", "first"), [(False, [4, 6, 8, 12]), (True, [2, 3, 4, 6])])
def test_all_looks_together_spend_at_most_five_percent(early, first):
    looks = [pairs for pairs in range(1, 2000) if sequential.is_look(pairs, early)]
    assert looks[:4] == first
    assert 0.045 < sum(sequential.alpha_at(pairs, early) for pairs in looks) <= 0.05


@pytest.mark.parametrize("luck", [0, 0.02, 0.04])
@pytest.mark.parametrize("speed", [1, 0.9])
def test_an_early_interval_holds_the_true_ratio_wherever_it_stops(luck, speed):
    assert coverage.share_held(luck, speed, runs=1000) >= 0.95


def test_the_simulation_would_notice_an_interval_that_allows_for_no_luck(monkeypatch):
    monkeypatch.setattr(scatter, "LUCK", 0)
    assert coverage.share_held(0.04, 1, runs=1000) < 0.95


SIDES = ("ab", "sim:plain", "--b=seed=1", "--method=trials")


def order(sim):
    return "".join("AB"[s["seed"]] for s in sim.ran)


def test_a_steady_drift_cancels(sim):
    sim.noise, sim.step = 0, lambda s: 0.01 * 1.01 ** len(sim.ran)
    (row,) = sim.json(*SIDES)
    assert (row["verdict"], row["ratio"]) == pytest.approx(("no_slower", 1))
    assert order(sim) == "ABBAABBA"


@pytest.mark.parametrize(("budget", "pairs"), [(20, 1), (50, 2), (70, 2), (200, 8)])
def test_the_budget_ends_a_run_on_a_balanced_count(sim, budget, pairs):
    sim.noise = 0.5
    (row,) = sim.json(*SIDES, f"--budget={budget}", code=4)
    assert (row["verdict"], len(sim.ran)) == ("inconclusive", 2 * pairs)
    assert "budget" in row["message"] and "trials a side" in row["message"]


def test_a_fixed_number_of_pairs_runs_on_after_a_clear_verdict(sim):
    sim.step = lambda s: 0.01 * (1 + s["seed"] / 2)
    assert sim.json(*SIDES, "--trials=7", code=1)[0]["verdict"] == "slower"
    assert order(sim) == "ABBAABBAABBAAB"


def test_more_scenarios_widen_the_interval(sim):
    sim.step = lambda s: 0.01 * (1 + 0.01 * (len(sim.ran) % 8 == 2))
    sim.noise = 0
    alone, among = (
        sim.json("ab", name, "--trials=4", "--method=trials")[0]
        for name in ("sim:plain", "sim:[pg]*")
    )
    assert among["low"] < alone["low"] < alone["high"] < among["high"]


def test_sides_that_fault_alike_stay_on_the_users_allocator(sim, tmp_path):
    (row,) = sim.json("ab", "sim:plain", "--b=seed=1")
    assert [s["allocator"] for s in sim.ran] == ["system"] * 8
    assert (row["method"], row["caveat"], row["base_trials"]) == ("turns", None, 4)
    assert len(list(tmp_path.glob("tfbench-results/*/result.json"))) == 2


def faulting(sim, when):
    """On the system's allocator, a step for which `when` holds maps 40 MB, and is slower."""

    def faults(s):
        return s["allocator"] == "system" and when(s)

    sim.step = lambda s: 0.01 * (7 if faults(s) else 1)
    sim.page_faults = lambda s: 10_000 * faults(s)


def test_page_faults_in_every_process_are_a_loss(sim):
    faulting(sim, lambda s: s["seed"])
    (row,) = sim.json("ab", "sim:plain", "--b=seed=1", code=1)
    assert row["ratio"] == pytest.approx(1 / 7, rel=0.02)
    assert "page faults" in row["message"] and len(sim.ran) == 8


def test_a_change_beyond_any_luck_needs_no_pool(sim):
    sim.step = lambda s: 0.01 * (1 + 2 * s["seed"])
    sim("ab", "sim:plain", "--b=seed=1", code=1)
    assert [s["allocator"] for s in sim.ran] == ["system"] * 8


@pytest.mark.parametrize(
    ("unlucky", "system", "pool"), [({2}, 10, 0), ({6}, 10, 0), ({4, 6, 8, 10}, 10, 8)]
)
def test_page_faults_by_luck_are_no_loss(sim, tmp_path, unlucky, system, pool):
    faulting(sim, lambda s: len(sim.ran) in unlucky)
    (row,) = sim.json("ab", "sim:plain", "--b=seed=1")
    assert (row["verdict"], row["new_trials"]) == ("no_slower", 4)
    assert row["ratio"] == pytest.approx(1, abs=0.02)
    assert [s["allocator"] for s in sim.ran] == ["system"] * system + ["pool"] * pool
    saved = [json.loads(each.read_text()) for each in tmp_path.glob("*/*/result.json")]
    assert [len(each["trials"]) for each in saved] == [4, 4]


@pytest.mark.parametrize(
    ("flag", "allocators"),
    [
        ("--set=allocator=system", ["system", "system"]),
        ("--b=allocator=pool", ["system", "pool"]),
        ("--b=allocator=system", ["pool", "system"]),
        ("--b-env=LD_PRELOAD=libtcmalloc.so", ["system", "system"]),
    ],
)
def test_the_pool_never_hides_a_question_about_the_allocator(sim, flag, allocators):
    (row,) = sim.json("ab", "sim:plain", flag, "--trials=1", code=4)
    assert ([s["allocator"] for s in sim.ran], row["caveat"]) == (allocators, None)


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ([], [None, None]),
        (["--b=steps=20"], [200, 20]),
        (["--quick"], [10, 10]),
        (["--metric=first_step_time"], [200, 200]),
    ],
)
def test_the_timer_chooses_the_length_only_if_nobody_else_did(sim, flags, steps):
    sim("ab", "sim:plain", *flags, "--trials=1", code=4)
    assert [s["steps"] for s in sim.ran] == steps


def test_slow_steps_get_one_pair_that_is_long_enough_for_a_pass(sim):
    sim.step = lambda s: 3.0
    (row,) = sim.json("ab", "sim:plain")
    assert (row["verdict"], row["message"]) == ("no_slower", None)
    assert 300 < sim.now < 600


def test_too_few_steps_are_no_pass_but_can_show_a_loss(sim):
    sim.step = lambda s: 10.0
    (row,) = sim.json("ab", "sim:plain", "--b=seed=1", code=4)
    assert "only 3 steps" in row["message"] and "--budget" in row["message"]
    assert sim.json("ab", "sim:plain", "--budget=1h")[0]["verdict"] == "no_slower"
    sim.step = lambda s: 10.0 * (1 + s["seed"])
    sim("ab", "sim:plain", "--b=seed=1", code=1)


@pytest.mark.parametrize(
    ("flag", "why"),
    [
        ("--set=workers=2", "several workers"),
        ("--metric=first_step_time", "with no other side running"),
        ("--tpu=local --set=device=tpu", "a TPU serves"),
    ],
)
def test_where_turns_cannot_work_whole_trials_run_and_the_row_says_why(sim, flag, why):
    (row,) = sim.json("ab", "sim:plain", *flag.split(), "--trials=2", code=None)
    assert (row["method"], sim.sets, len(sim.ran)) == ("trials", 0, 4)
    assert why in row["message"]
    assert why in sim("ab", "sim:plain", *flag.split(), "--method=turns", code=2).stderr
    assert len(sim.ran) == 4


def test_sides_that_fit_only_alone_run_alone(sim):
    sim.memory = lambda s: 0.6 * sim.free_memory()
    (row,) = sim.json("ab", "sim:plain", "--trials=3")
    assert (row["verdict"], row["method"], sim.sets) == ("no_slower", "trials", 1)
    assert "do not fit in memory together" in row["message"]


def test_a_side_that_does_not_fit_alone_has_failed(sim):
    sim.step = lambda s: "oom" if s["seed"] else 0.01
    assert "Side B ended as oom" in sim.json("ab", "sim:plain", "--b=seed=1", code=3)[0]["message"]
