"""Models from tf_keras, in workers of their own, since it changes TensorFlow on import."""

import subprocess
import sys

import pytest

from harness import value

BENCH = """
import tf_keras as keras

def build_model():
    model = keras.Sequential([
        keras.Input((5,), dtype="int32"), keras.layers.Embedding(7, 3), keras.layers.Flatten(),
        keras.layers.BatchNormalization(), keras.layers.Dense(2)])
    model.compile("adam", "mse", metrics=["mae"], steps_per_execution=2)
    print("computes in", model.output.dtype.name)
    return model
"""


@pytest.mark.parametrize(
    "settings",
    [{"precision": "fp16", "xla": True}, {"workload": "evaluate"}, {"workload": "predict"}],
    ids=str,
)
@pytest.mark.slow
def test_a_keras_2_model_runs_under_keras_loops(tfbench, settings):
    tfbench.write("bench.py", BENCH)
    result = tfbench.run("bench.py", settings={"steps": 10, "warmup_steps": 2, **settings})
    assert result["environment"]["keras"].startswith("2.")
    assert (
        result["settings"].items() >= {"workload": "fit", "steps_per_call": 2, **settings}.items()
    )
    assert value(result, "examples") == 8 * 32
    assert result["model"]["flops_per_example"] >= 2 * 15 * 2
    (log,) = tfbench.folder.glob("tfbench-results/*/trial-1.log")
    assert f"computes in float{16 if 'precision' in settings else 32}" in log.read_text()


def test_tfbenchs_training_step_is_refused_for_a_keras_2_model(tfbench):
    tfbench.write("bench.py", BENCH)
    assert "workload=fit" in tfbench.run("bench.py", "--set=workload=train", code=3)["message"]


def save(tfbench, name):
    """Outside tfbench, since what a trial writes stays in its private view."""
    command = [sys.executable, "-c", f"{BENCH}\nbuild_model().save({name!r})"]
    subprocess.run(command, cwd=tfbench.folder, check=True, timeout=300)


@pytest.mark.slow
def test_an_h5_file_that_it_saved_runs(tfbench):
    save(tfbench, "old.h5")
    result = tfbench.run("old.h5", settings={"steps": 4})
    assert (result["settings"]["workload"], result["model"]["parameters"]) == ("fit", 83)


@pytest.mark.slow
def test_a_file_that_only_it_can_load_says_so(tfbench):
    save(tfbench, "old.keras")
    assert "was saved by Keras 2" in tfbench.run("old.keras", code=3)["message"]


def test_the_advice_for_a_missing_keras_2_leaves_tensorflow_alone(tf, monkeypatch):
    from tfbench_core.backends.tensorflow import errors

    monkeypatch.setitem(sys.modules, "tf_keras", None)
    monkeypatch.setattr(tf, "__version__", "2.19.1")
    said = errors.explain(ImportError(name="tf_keras")).message
    assert f"`{sys.executable} -m pip install --no-deps 'tf_keras==2.19.*'`" in said
