from dataclasses import asdict

import pytest

from sample_profiles import profile, reporting
from simulation import costs
from tfbench_core.contract.profile import Retracing
from tfbench_core.results import extras

DENSE = [("dense", "Dense", 5)]
SOURCE, BATCH, PREFETCH = ("from_tensor_slices", 0.1), ("batch", 0.1), ("prefetch", 0)


def diagnose(sim, *stages):
    sim.step, sim.extras = costs(50, 20), lambda s: reporting(profile(DENSE, stages))
    found = sim.json("diagnose", "sim:plain")
    return found, " ".join(tip["text"] for tip in found["advice"])


@pytest.mark.parametrize(
    ("stages", "advised", "not_advised"),
    [
        ([("map(slow)", 50), BATCH], ["num_parallel_calls", ".prefetch", "after the batching"], []),
        ([("map(slow)", 50, "parallel"), BATCH, PREFETCH], ["cache it"], ["parallel", "prefetch"]),
        ([BATCH, ("map(slow)", 50, "python")], ["TensorFlow ops"], ["after the batching"]),
        ([PREFETCH, ("map(slow)", 50)], ["Move the prefetch"], ["End the dataset"]),
        ([("map(slow)", 50), ("cache", 0), BATCH], ["second epoch"], ["cache it"]),
        ([("repeat", 0), ("map(slow)", 50)], [".repeat() after that"], []),
        ([("cache", 0), ("map(slow)", 50)], ["move the cache"], ["cache it"]),
    ],
)
def test_advice_follows_from_the_pipeline(sim, stages, advised, not_advised):
    found, text = diagnose(sim, SOURCE, *stages)
    assert found["stages"][0]["function"] == "slow" and text.startswith("map(slow) at data.py:")
    assert [part for part in advised + not_advised if part in text] == advised


@pytest.mark.parametrize("flags", [["python"], ["python", "parallel"]])
def test_a_py_dataset_gets_no_advice_on_tf_data(sim, flags):
    _, text = diagnose(sim, ("PyDataset(Batches.__getitem__)", 50, *flags))
    assert ("workers" in text) == ("parallel" not in flags)
    assert "prefetch" not in text and "num_parallel_calls" not in text


def test_a_model_with_no_dataset_hears_nothing_of_input(sim):
    sim.step, sim.in_effect = costs(30, 20), lambda s: {"data": "synthetic"}
    sim.extras = lambda s: reporting(profile([*DENSE, ("hot", "Conv2D", 45)]))
    found = sim.json("diagnose", "sim:plain")
    assert (found["bottleneck"], found["shares"]["input"], found["stages"]) == ("compute", 0, [])
    assert found["advice"][0]["text"].startswith("hot (Conv2D) takes 90%")
    assert not any(word in str(found["advice"]) for word in ("input", "dataset", "cache"))


def test_recompiling_is_its_own_verdict(sim):
    again = Retracing(by_xla=True, times=9, steps=9, varies=["the shape of x, (32, 8 to 57, 4)"])

    def recompiles(s):
        return s["xla"] and s["feed"] != "cached" and s["workload"] != "input"

    sim.step = lambda s: costs(1, 4)(s) + 0.095 * recompiles(s)
    sim.extras = lambda s: {extras.RETRACING: asdict(again)} if recompiles(s) else {}
    found = sim.json("diagnose", "sim:plain", "--set=xla=true")
    assert found["bottleneck"] == "compile"
    assert found["shares"]["compile"] == pytest.approx(0.95, abs=0.01)
    assert again.varies[0] in found["advice"][0]["text"]
    assert found["advice"][1]["set"] == {"xla": False}


def test_a_slow_callback_and_a_leak_come_before_other_advice(sim):
    sim.step = costs(0.1, 1, dispatch=9)
    sim.extras = lambda s: {extras.LEAK: "leak"}
    sim.metrics = {"callback.Keep.step_time": 0.008, "memory_growth_per_step": 2**22}
    callback, leak, *_ = (tip["text"] for tip in sim.json("diagnose", "sim:plain")["advice"])
    assert "callback Keep takes 8 ms" in callback and "each step keeps 4 MiB" in leak


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_only_tensorflow_is_advised_to_do_without_xla(sim, backend):
    sim.step = lambda s: costs(1, 50 if s["xla"] else 40)(s)
    found = sim.json("diagnose", "sim:plain", "--set=xla=true", f"--set=backend={backend}")
    advised = [tip["set"] for tip in found["advice"]]
    assert ({"xla": False} in advised) == (backend == "tensorflow")
