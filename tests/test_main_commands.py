"""The main commands from end to end, with real workers, real TensorFlow and a tiny model.

experiments/test_known_rates.py does the same for `ab`, `diagnose`, `sweep` and `tune`.
"""

import pytest

from harness import Tfbench, value
from repositories import Repository

pytestmark = pytest.mark.smoke

HOOKS = """
import keras

def build_model():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model
"""
SCRIPT = """
import keras, numpy as np

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((80, 4)), np.ones((80, 1)), batch_size=8, epochs=2)
model.save("trained.keras")
"""
SHORT = ("--set=steps=12", "--set=warmup_steps=2")


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """A folder in which one file of hooks was run twice, into `before` and `after`."""
    tfbench = Tfbench(tmp_path_factory.mktemp("runs"))
    tfbench.write("bench.py", HOOKS)
    for output in ("before", "after"):
        tfbench("run", "bench.py", *SHORT, f"--output={output}")
    return tfbench


def test_list(tfbench):
    tfbench.write("bench.py", HOOKS)
    assert "bench:default" in tfbench("list", "bench.py").stdout
    assert "resnet50" in tfbench("list").stdout


def test_run_on_a_script(tfbench):
    tfbench.use_normal_start()
    tfbench.write("train.py", SCRIPT)
    result = tfbench.run("train.py")
    assert (result["id"], result["status"]) == ("train:script", "ok")
    assert value(result, "examples") + 8 * value(result, "warmup_steps") == 160
    assert not (tfbench.folder / "trained.keras").exists()


def test_run_on_hooks(two_runs):
    (result,) = two_runs.saved("before")
    assert (result["id"], result["status"]) == ("bench:default", "ok")
    assert (value(result, "examples"), result["model"]["parameters"]) == (320, 5)
    seconds = sum(window["seconds"] for window in result["trials"][0]["windows"])
    assert value(result, "exp_per_second") == pytest.approx(320 / seconds)


def test_compare(two_runs):
    before, after = (value(*two_runs.saved(name), "exp_per_second") for name in ("before", "after"))
    (row,) = two_runs.json("compare", "before", "after", code=4)
    assert row["ratio"] == pytest.approx(after / before)
    assert row["verdict"] == "inconclusive"  # One trial of each says nothing of the noise.


def test_report(two_runs):
    two_runs("report", "after", "--output=report.html")
    assert "bench:default" in (two_runs.folder / "report.html").read_text()


def test_latency(tfbench):
    tfbench.write("bench.py", HOOKS)
    flags = ("--runtime=litert", "--trials=1", "--set=steps=100")
    (row,) = tfbench.json("latency", "bench.py", *flags)["rows"]
    assert (row["runtime"], row["status"]) == ("litert", "ok")
    assert row["max_error"] < 1e-5 and 0 < row["p50"] <= row["p90"]


STEP_THAT_SLEEPS = """
import time
import tensorflow as tf
from pause import SECONDS

def run_workload(context):
    context.measure(lambda: time.sleep(SECONDS) or tf.ones(4) * 2, examples=1)
    return True
"""


def test_bisect(tfbench):
    """Two commits. test_bisect.py has whole searches."""
    repo = Repository(tfbench.folder)
    good = repo.commit(bench=STEP_THAT_SLEEPS, pause="SECONDS = 0.001")
    bad = repo.commit(pause="SECONDS = 0.2")
    flags = ("--set=steps=3", "--set=warmup_steps=1")
    found = tfbench.json("bisect", "bench.py", "--good", good, *flags, code=1)
    assert (found["outcome"], found["commit"]) == ("found", bad)
