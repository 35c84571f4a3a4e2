import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from tfbench_core.analysis import step_rate
from tfbench_core.experiments.tune import snippets

NOTHING = {"set": {}, "env": {}}


def small_model(s):
    """A call costs more than a step, and more under fit. XLA is slower."""
    call = (0.003 if s["workload"] == "fit" else 0.002) / s["steps_per_call"]
    return call + (0.0008 if s["workload"] == "fit" else 0.0005) * (1 + s["xla"])


def conv_net(s):
    return 0.09 * (0.5 if s["onednn"] else 1) * (3 if s["xla"] else 1)


@pytest.mark.parametrize("budget", [75, 120, 300])
@pytest.mark.parametrize(
    ("step", "best", "ratio"),
    [
        (small_model, {"steps_per_call": 100, "workload": "train"}, 3.8 / 0.52),
        (conv_net, {"onednn": True}, 2),
    ],
)
def test_the_gain_is_found_and_confirmed_within_the_budget(sim, step, best, ratio, budget):
    sim.step = step
    found = sim.json("tune", "sim:plain", "--budget", budget, "--search-workload")
    assert found["best"] == {"set": best, "env": {}}
    assert 1 < found["low"] < found["ratio"] < found["high"]
    assert found["ratio"] == pytest.approx(ratio, rel=0.02)
    assert sim.now <= budget
    key = next(iter(best))
    confirming = [s[key] == best[key] for s in sim.ran[-2 * found["confirmation"]["new_trials"] :]]
    assert confirming[:4] == [False, True, True, False]
    assert {(s["batch_size"], s["precision"]) for s in sim.ran} == {(32, "fp32")}
    assert found["confirmation"]["method"] == "turns"


def test_metrics_and_callbacks_are_kept_unless_the_workload_is_searched(sim):
    sim.step = small_model
    assert sim.json("tune", "sim:plain")["best"]["set"] == {"steps_per_call": 100}
    assert {s["workload"] for s in sim.ran} == {"fit"}


def test_every_switch_is_tried_and_gains_add_up(sim):
    def step(s):
        wins = [s["xla"], s["onednn"], s["intra_op_threads"] == 2, s["inter_op_threads"] == 1]
        return 0.01 * 0.8 ** sum(wins)

    sim.step = step
    text = sim("tune", "sim:plain").stdout
    flags = "--set xla=true --set onednn=true --set inter_op_threads=1 --set intra_op_threads=2"
    for part in (flags, '"TF_ENABLE_ONEDNN_OPTS"] = "1"', "jit_compile=True", "confirmed in"):
        assert part in text


def test_the_pool_is_tried_and_confirmed_against_the_start_that_the_user_has(sim):
    sim.step = lambda s: 0.1 if s["allocator"] == "pool" else 0.24
    found = sim.json("tune", "sim:plain")
    assert found["best"]["set"] == {"allocator": "pool"}
    assert found["ratio"] == pytest.approx(2.4, rel=0.02)
    assert "TF_CPU_ALLOCATOR_USE_BFC" in found["code"][0]


@pytest.mark.parametrize("budget", range(20, 130, 10))
def test_no_confirmation_is_too_short_to_confirm(sim, budget):
    sim.step = small_model
    found = sim.json("tune", "sim:plain", "--budget", budget)
    assert sim.now <= budget
    assert bool(found["confirmation"]) == bool(found["best"]["set"])
    if len(found["tried"]) > 1 and not found["confirmation"]:
        assert "no time left to confirm --set" in found["notes"][-1]


def test_a_search_that_has_nothing_to_confirm_uses_its_whole_budget(sim):
    found = sim.json("tune", "sim:plain", "--budget=50")
    assert 38 < sim.now <= 50 and "left untried" in " ".join(found["notes"])


def test_the_rates_agree_with_their_ratios_on_a_machine_that_drifts(sim):
    sim.step = lambda s: 0.01 * 1.1**sim.sets / (1.5 if s["xla"] else 1)
    best = None
    for each in sim.json("tune", "sim:plain")["tried"]:
        assert not best or each["exp_per_second"] == pytest.approx(best * each["ratio"])
        best = each["exp_per_second"] if each["outcome"] in ("start", "kept") else best


def test_a_lucky_trial_is_not_recommended(sim):
    sim.step = lambda s: 0.005 if s["xla"] and sum(r["xla"] for r in sim.ran) == 1 else 0.01
    found = sim.json("tune", "sim:plain")
    assert (found["best"], found["ratio"], found["flags"], found["code"]) == (NOTHING, 1, "", [])
    assert found["confirmation"]["ratio"] == pytest.approx(1, abs=0.02)
    assert "did not confirm --set xla=true" in found["notes"][-1]


def test_no_gain_keeps_the_settings(sim):
    sim.step = lambda s: 0.01
    assert "Keep it as it is" in sim("tune", "sim:plain").stdout


def test_what_the_user_set_stays(sim):
    sim.step = small_model
    found = sim.json("tune", "sim:plain", "--set=workload=fit", "--set=steps=100")
    assert found["best"]["set"] == {"steps_per_call": 20}
    assert {(s["workload"], s["steps"]) for s in sim.ran} == {("fit", 100)}


def test_failed_endless_and_ignored_candidates_are_passed_over(sim):
    sim.in_effect = lambda s: {"steps_per_call": 1}
    sim.first_step = lambda s: 1e6 if s["inter_op_threads"] else 1
    sim.step = lambda s: "crashed" if s["xla"] else 0.005 if s["onednn"] else 0.01
    found = sim.json("tune", "sim:plain")
    outcomes = [each["outcome"] for each in found["tried"]]
    assert outcomes == [
        "start",
        "steps_per_call not as asked",
        "crashed",
        "kept",
        "no gain",
        "timeout",
    ]
    assert found["best"]["set"] == {"onednn": True} and sim.now <= 300


def test_a_machine_that_gets_busy_cuts_the_search_and_not_the_confirmation(sim):
    sim.step, sim.start_up = small_model, lambda: 7 if len(sim.ran) <= 3 else 24
    found = sim.json("tune", "sim:plain", "--budget=260")
    assert found["confirmation"]["new_trials"] >= 3 and sim.now <= 260


def test_a_small_budget_says_what_it_left_out(sim):
    done = sim("tune", "sim:plain", "--budget", 20)
    assert "No change was tried" in done.stdout and "Keep the settings" not in done.stdout
    assert "left untried" in done.stdout and "A try takes" in done.stdout
    assert sim.now <= 20
    assert "Raise --budget" in sim("tune", "sim:plain", "--budget", 7.5, code=3).stderr


def test_the_batch_search_finds_the_largest_that_fits_and_picks_the_fastest(sim):
    def step(s):
        batch = s["batch_size"]
        return "oom" if batch > 700 else 0.05 + batch * (1e-4 if batch <= 256 else 1e-3)

    sim.step = step
    found = sim.json("tune", "sim:gpu", "--search-batch-size", "--budget=10m")
    assert 700 * 7 / 8 <= found["largest_batch_size"] <= 700
    assert found["best"]["set"] == {"batch_size": 256}
    assert found["scaled"]["batch_size"] == [128, 8]


def test_the_batch_search_stops_short_of_the_hosts_memory(sim):
    sim.memory = lambda s: 2**28 + s["batch_size"] * 2**20
    found = sim.json("tune", "sim:plain", "--search-batch-size", "--budget=10m")
    assert 2**32 < max(map(sim.memory, sim.ran)) < 2**33
    assert "free memory" in found["notes"][-1]


def test_the_batch_search_starts_lower_if_it_must(sim):
    sim.step = lambda s: "oom" if s["batch_size"] > 11 else 0.05
    assert "ended as oom" in sim("tune", "sim:plain", code=3).stderr
    found = sim.json("tune", "sim:plain", "--search-batch-size", "--budget=10m")
    assert found["best"]["set"] == {"batch_size": 11}
    assert found["ratio"] == pytest.approx(11 / 8, rel=0.02)


def test_precision_is_searched_when_asked_and_not_fixed(sim):
    sim.step = lambda s: 0.02 if s["precision"] == "bf16" else 0.05
    found = sim.json("tune", "sim:plain", "--search-precision")
    assert found["best"]["set"] == {"precision": "bf16"} and "mixed_bfloat16" in found["code"][0]
    sim("tune", "sim:plain", "--search-precision", "--set=precision=fp32", code=2)


@pytest.mark.parametrize(("name", "workload"), [("own", "own"), ("accuracy", "train")])
def test_other_workloads_keep_their_loop(sim, name, workload):
    sim.step = conv_net
    assert sim.json("tune", f"sim:{name}")["best"]["set"] == {"onednn": True}
    assert {s["workload"] for s in sim.ran} == {workload}


@given(st.floats(0, 1e9), st.integers(1, 1000), st.none() | st.integers(0, 500))
def test_a_length_is_whole_calls_with_room_to_measure(timed, per_call, warmup):
    length = step_rate.length(timed, per_call, warmup)
    assert not any(value % per_call for value in length.values())
    assert length["warmup_steps"] >= max(warmup or 0, 2 * per_call)
    assert length["steps"] - length["warmup_steps"] >= 4 * per_call


@pytest.mark.parametrize(("xla", "per_call"), [(False, 1), (True, 2)])
def test_the_printed_loop_trains_as_the_flags_do(trial, tf, xla, per_call):
    import keras

    changes = {"workload": "train", "xla": xla, "steps_per_call": per_call}
    ran = trial(tiny.build_model, tiny.make_dataset, **changes)
    keras.utils.set_random_seed(0)
    model = tiny.build_model()
    names = {"tf": tf, "model": model, "dataset": ran.context.dataset(), "steps": 4}
    script = trial.folder / "own.py"  # autograph reads the source
    script.write_text("\n".join(snippets.lines(changes, ran.settings)))
    exec(compile(script.read_text(), script, "exec"), names)
    weights = np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])
    np.testing.assert_allclose(weights, tiny.weights_of(ran), atol=1e-5)
