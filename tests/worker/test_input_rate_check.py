"""Input buffers do not inflate the rate, and the examples in a batch are counted correctly."""

import itertools
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import DATA, value
from tfbench_core import BenchmarkError
from tfbench_core.backends.keras import batches
from tfbench_core.contract.result import Trial
from tfbench_core.results.summary import summarise
from tfbench_core.worker import input_rate_check

CASES = DATA / "cases"
DENSE = """
import time, keras, numpy as np, tensorflow as tf

def build_model():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model

def batches(count, nap, first=0, last=32):
    def read():
        time.sleep(first)
        for index in range(count):
            time.sleep(nap)
            rows = last if index == count - 1 else 32
            yield np.ones((rows, 4), "float32"), np.ones((rows, 1), "float32")

    shapes = tf.TensorSpec((None, 4)), tf.TensorSpec((None, 1))
    return tf.data.Dataset.from_generator(read, output_signature=shapes)
"""
SHUFFLED = "batches(250, 0.008).unbatch().shuffle(10000).batch(32)"
_names = itertools.count()


@pytest.fixture
def run(trial, tmp_path):
    def run_file(dataset, more="", **settings):
        path = tmp_path / f"rates{next(_names)}.py"
        path.write_text(f"{DENSE}\ndef make_dataset():\n    return {dataset}\n{more}")
        return trial(str(path), **settings)

    return run_file


def doubt(ran):
    return ran.measurement["extras"].get("doubted_metrics", {}).get("exp_per_second")


@pytest.mark.parametrize(
    ("dataset", "workload"),
    [
        (SHUFFLED, "fit"),
        (SHUFFLED.replace("0.008", "0.008, last=5"), "fit"),
        ("batches(250, 0, first=2)", "train"),
        ("batches(250, 0, first=2).prefetch(2)", "predict"),
    ],
)
@pytest.mark.slow
def test_the_default_length_times_whole_refills(run, dataset, workload):
    ran = run(dataset, workload=workload)
    windows = ran.measurement["trial"]["windows"]
    assert sum(window["steps"] for window in windows) == 250 < ran.settings["steps"]
    assert sum(window["seconds"] > 1.9 for window in windows) == 1
    assert ran.metrics["exp_per_second"] < 8000 / 2 and not doubt(ran)


def test_a_buffer_that_a_thread_filled_beforehand_is_emptied(run):
    filling = """
import queue, threading
ready = queue.Queue()
def fill():
    for _ in range(1500):
        ready.put(time.sleep(0.02))
threading.Thread(target=fill, daemon=True).start()
time.sleep(2)
"""
    ran = run(
        "batches(10**6, 0).filter(lambda *_: tf.numpy_function(lambda: not ready.get(), [], bool))",
        filling,
    )
    assert ran.metrics["steps_per_second"] < 1.1 / 0.02 and not doubt(ran)


def test_a_short_first_chunk_is_not_taken_for_the_period(run):
    ran = run("batches(40, 0, first=0.2).concatenate(batches(300, 0, first=1.5).repeat())")
    assert ran.metrics["steps_per_second"] < 300 / 1.5 and not doubt(ran)


def test_a_cache_is_full_before_the_timed_steps(run, idle_machine):
    ran = run("batches(150, 0.03).cache()")
    assert input_rate_check.FIRST_EPOCH not in ran.warnings
    assert ran.metrics["step_time_p50"] < 0.03  # A cached step takes about a millisecond.
    if idle_machine:
        assert ran.metrics["step_time_p90"] < 0.03


@pytest.mark.parametrize("length", [{"steps": 50}, {"epochs": 1}, {"seconds": 0.05}], ids=str)
def test_a_run_that_is_too_short_warns_about_the_shuffle_buffer(run, length):
    ran = run(SHUFFLED + ".apply(tf.data.experimental.assert_cardinality(250))", **length)
    assert "shuffle(10000)" in doubt(ran) and "steps=501" in doubt(ran)
    assert doubt(ran) in ran.warnings


def test_a_few_steps_that_meet_a_refill_are_in_doubt_too(run):
    data = SHUFFLED + ".apply(tf.data.experimental.assert_cardinality(250))"
    assert "too low" in doubt(run(data, steps=260, warmup_steps=240))


@pytest.mark.slow
def test_a_deep_prefetch_that_filled_during_tracing_is_named_or_emptied(run):
    dataset = "batches(999, 0.02).prefetch(64)"
    slow_trace = (
        "def build_model(make=build_model):\n    model = make()\n    step = model.train_step\n"
        "    model.train_step = lambda batch: time.sleep(1.5) or step(batch)\n    return model"
    )
    assert "prefetch(64)" in doubt(run(dataset, slow_trace, steps=60))
    assert run(dataset, slow_trace).metrics["steps_per_second"] < 1.05 / 0.02


@pytest.mark.slow
def test_the_time_limit_and_a_users_own_loop_also_get_the_buffer_warning(run, monkeypatch):
    monkeypatch.setattr(input_rate_check, "MOST_TIMED_SECONDS", 1)
    assert "limit of 1 s" in doubt(run(SHUFFLED))
    own = "def run_workload(context):\n    context.measure(iter(context.dataset()).get_next)"
    assert "shuffle(10000)" in doubt(run(SHUFFLED, own))


@pytest.mark.parametrize("length", [{}, {"steps": 40}], ids=str)
@pytest.mark.parametrize(
    "dataset", ["batches(99, 0.01).prefetch(1)", "batches(20, 0).unbatch().shuffle(64).batch(32)"]
)
def test_input_with_a_small_buffer_gets_no_warning(run, dataset, length):
    assert not doubt(run(dataset, **length))


@pytest.mark.slow
def test_a_shuffled_epoch_comes_within_15_percent_of_plain_fit(tfbench, tf, idle_machine):
    if not idle_machine:
        pytest.skip("It compares two runs, one after the other.")
    case = {}
    exec((CASES / "shuffle_buffer.py").read_text(), case)
    model, dataset = case["build_model"](), case["make_dataset"]()
    model.fit(dataset.repeat(), steps_per_epoch=1, shuffle=False, verbose=0)
    began = time.perf_counter()
    model.fit(dataset.repeat(), steps_per_epoch=500, shuffle=False, verbose=0)
    plain = 16_000 / (time.perf_counter() - began)
    assert value(tfbench.run(CASES / "shuffle_buffer.py"), "exp_per_second") == pytest.approx(
        plain, rel=0.15
    )


def per_step(ran):
    return {w["examples"] / w["steps"] for w in ran.measurement["trial"]["windows"]}


@pytest.mark.parametrize("workload", ["fit", "forward"])
def test_a_batch_of_graphs_counts_its_labels(trial, workload):
    case = str(CASES / "graph_batch.py")
    ran = trial(case, steps=4, workload=workload, options={"count_flops": "forward"})
    assert per_step(ran) == {8} and not ran.warnings
    assert ran.measurement["model"]["flops_per_example"] == 2 * 4
    assert per_step(trial(case, steps=4, workload=workload, examples_per_batch=400)) == {400}


@pytest.mark.parametrize(
    ("inputs", "labels", "count", "sure"),
    [
        ([7, 7], [7], 7, True),
        ([50, 8], [8], 8, True),  # a shared table comes first
        ([5], [32], 32, True),  # time-major
        ([32], [320], 32, True),  # flattened labels
        ([400, 900], [8], 8, True),
        ([5], [64], 64, False),
        ([400, 900], [], 400, False),
    ],
)
def test_the_rule_for_counting_examples(inputs, labels, count, sure):
    index, surely = batches.pick(inputs, labels, 32)
    assert ([*inputs, *labels][index], surely) == (count, sure)


def test_a_loop_of_the_users_says_that_its_count_is_assumed(trial):
    case = str(CASES / "own_loop.py")
    ran = trial(case, steps=4)
    assert ran.settings["batch_size"] is None and "examples=" in " ".join(ran.warnings)
    ran = trial(case, steps=4, examples_per_batch=256)
    assert per_step(ran) == {256} and not ran.warnings

    def run_workload(context):
        context.measure(lambda: None, examples=256)
        return True

    ran = trial(run_workload, workload="custom")
    assert per_step(ran) == {256} and ran.settings["batch_size"] == 256


@pytest.mark.parametrize("workload", ["fit", "forward"])
def test_empty_batches_are_an_error(run, workload):
    with pytest.raises(BenchmarkError, match="no examples"):
        run("batches(9, 0).map(lambda x, y: (x[:0], y[:0]))", steps=4, workload=workload)


@pytest.mark.parametrize(
    "change",
    [
        "model.trainable = False",
        "model.train_step = lambda batch: {'loss': tf.reduce_mean(model(batch[0]))}",
        "model.add(keras.layers.Lambda(lambda x: x - x + tf.stop_gradient(x)))",
        "",
    ],
)
def test_training_that_changes_no_weight_gets_a_warning(run, change):
    source = (
        f"def build_model(make=build_model):\n    model = make()\n    {change}\n    return model"
    )
    ran = run("batches(9, 0)", source, steps=4)
    assert any("No weight changed" in text for text in ran.warnings) == bool(change)


@pytest.mark.parametrize("workload", ["fit", "train"])
def test_xla_compiling_at_every_step_is_counted_and_named(trial, workload):
    ran = trial(str(CASES / "xla_recompiles.py"), steps=12, log_steps=2, workload=workload)
    assert ran.metrics["retraces"] == 11
    assert any("at every step" in text and "bucketing" in text for text in ran.warnings)


def test_a_percentile_needs_its_samples(run):
    metrics = [run("batches(9, 0)", steps=n + 1, warmup_steps=1).metrics for n in (8, 10, 100)]
    present = [[n for n in (50, 90, 99) if f"step_time_p{n}" in each] for each in metrics]
    assert present == [[50], [50, 90], [50, 90, 99]]


@given(
    st.lists(st.floats(0, 1), min_size=2, max_size=5), st.sampled_from(["count", "fraction", "s"])
)
def test_no_interval_has_an_impossible_bound(values, unit):
    (metric,) = summarise([Trial(metrics={"m": v}) for v in values], {"m": [unit, None]}).values()
    assert 0 <= metric.low <= metric.high <= (1 if unit == "fraction" else np.inf)
