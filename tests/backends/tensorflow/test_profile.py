"""Profiles of real steps, in which it is known where the time goes."""

import time

import keras
import numpy as np
import pytest
from keras import layers

from tfbench_core.analysis import profiles
from tfbench_core.contract.result import Result

PROFILED = {"profile": True, "count_flops": "forward"}


def stored(ran):
    return Result(id="a:b", status="ok", extras=ran.measurement["extras"])


def compiled(*stack):
    model = keras.Sequential(stack)
    model.compile("sgd", "mse")
    return model


def build_model_hot():
    block = keras.Sequential(
        [layers.Conv2D(24, 1, name="wide"), layers.Conv2D(24, 11, padding="same", name="hot")],
        name="block",
    )
    first, pool = layers.Conv2D(4, 1, name="first"), layers.GlobalAveragePooling2D(name="pool")
    return compiled(keras.Input((32, 32, 3)), first, block, pool, layers.Dense(1, name="head"))


def build_model_small():
    return compiled(keras.Input((4,)), layers.Dense(1))


@pytest.mark.parametrize(
    "settings", [{"workload": "fit"}, {"workload": "train", "eager": True}, {"xla": True}]
)
def test_the_layer_that_does_the_work_comes_first(trial, settings):
    found = profiles.of(stored(trial(build_model_hot, options=PROFILED, batch_size=8, **settings)))
    top, *rest = profiles.largest_first(found.layers)
    assert (top.name, top.type) == ("block/hot", "Conv2D") and top.share > 0.3
    assert top.forward > 0 and top.backward > 0
    assert top.flops == 2 * 32 * 32 * 11 * 11 * 24 * 24
    assert {"loss", "optimizer", "head"} <= {layer.name for layer in rest}
    assert sum(layer.share for layer in found.layers) == pytest.approx(1)
    assert sum(layer.seconds for layer in found.layers) <= found.step * 1.001
    assert found.stages == [] and (found.fused_share > 0) == ("xla" in settings)
    (_, block), (depth, hot), *_ = profiles.tree(found.layers)
    assert (block.name, hot.name, depth) == ("block", "hot", 1)
    assert block.share >= hot.share == top.share


@pytest.mark.parametrize("how", ["call", "tf.function", "recompute_grad"])
def test_a_layer_keeps_its_time_however_it_is_called(trial, tf, how):
    class Net(keras.Model):
        def __init__(self):
            super().__init__(name="net")
            self.first, self.second = (layers.Dense(512, name=n) for n in ("first", "second"))
            self.head = layers.Dense(1, name="head")
            self.second.build((None, 512))

        def call(self, x):
            ways = {"call": self.second.call, "tf.function": tf.function(self.second.call)}
            return self.head((ways.get(how) or tf.recompute_grad(self.second))(self.first(x)))

    def build_model():
        (model := Net()).compile("sgd", "mse")
        return model

    def make_dataset():
        return np.full((1024, 512), 0.01, "float32"), np.ones((1024, 1), "float32")

    ran = trial(build_model, make_dataset, options=PROFILED, batch_size=512)
    rows = {layer.name: layer for layer in profiles.of(stored(ran)).layers}
    own = rows["second" if how == "recompute_grad" else "net"]
    assert min(own.forward, own.backward, rows["first"].forward) > 5 * rows["head"].forward
    assert "not attributed" not in rows or rows["not attributed"].share < 0.1


def nap(x):
    time.sleep(0.005)
    return x


def pipelines(tf):
    def quick(x):
        return x + 1, x[:1]

    def sleepy(x):
        return tf.ensure_shape(tf.numpy_function(nap, [x], tf.float32), [4])

    def rows():
        while True:
            yield nap(np.ones(4, "float32"))

    data, spec = tf.data.Dataset, tf.TensorSpec([4])
    source = data.from_tensors(tf.ones(4)).repeat()
    return quick, {
        "plain": lambda: source.map(sleepy),
        "parallel": lambda: source.map(sleepy, num_parallel_calls=2).prefetch(2),
        "interleave": lambda: data.range(2).interleave(
            lambda _: data.from_tensors(tf.ones(4)).repeat().map(sleepy), 2, num_parallel_calls=2
        ),
        "one call": lambda: source.map(sleepy, num_parallel_calls=1),
        "flat_map": lambda: data.range(2).flat_map(
            lambda _: data.from_tensors(tf.ones(4)).repeat().map(sleepy)
        ),
        "generator": lambda: data.from_generator(rows, output_signature=spec),
    }


@pytest.mark.parametrize(
    ("shape", "function", "parallel"),
    [
        ("plain", "sleepy", False),
        ("parallel", "sleepy", True),
        ("interleave", "sleepy", True),
        ("one call", "sleepy", False),
        ("flat_map", "sleepy", False),
        ("generator", "rows", False),
    ],
)
def test_the_stage_that_takes_5_ms_an_example_comes_first(trial, tf, shape, function, parallel):
    quick, made = pipelines(tf)

    def make_dataset():
        return made[shape]().map(quick).batch(4).prefetch(1)

    ran = trial(build_model_small, make_dataset, options=PROFILED)
    found = profiles.of(stored(ran))
    assert found.stages, ran.warnings
    top = profiles.largest_first(found.stages)[0]
    assert (top.function, top.parallel, top.python) == (function, parallel, True)
    assert top.share > 0.6 and top.seconds > 0.7 * 4 * 0.005
    file, line = top.location.rsplit(":", 1)
    with open(file) as source:
        assert f"def {function}(" in source.readlines()[int(line) - 1]
    assert [stage.name for stage in found.stages][-3:] == ["map(quick)", "batch", "prefetch"]


def test_a_py_dataset_is_one_stage(trial):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            return nap(np.ones((4, 4))), np.ones((4, 1))

    def make_dataset():
        return Batches()

    (stage,) = profiles.of(stored(trial(build_model_small, make_dataset, options=PROFILED))).stages
    assert (stage.function, stage.parallel) == ("Batches.__getitem__", False)
    assert stage.seconds > 0.003


@pytest.mark.parametrize("xla", [True, False])
def test_recompiling_names_the_shape_that_varies(trial, tf, xla):
    def build_model():
        return compiled(keras.Input((None, 4)), layers.GlobalAveragePooling1D(), layers.Dense(1))

    def make_dataset():
        return tf.data.Dataset.range(8, 20).map(lambda n: (tf.ones((4, n, 4)), tf.ones((4, 1))))

    ran = trial(build_model, make_dataset, xla=xla, steps=10, warmup_steps=2, log_steps=1)
    found = profiles.retracing(stored(ran))
    assert (found and found.varies) == (["the shape of x, (4, 8 to 19, 4)"] if xla else None)


@pytest.mark.smoke
def test_retracing_names_the_python_argument(trial, tf):
    def run_workload(context):
        @tf.function
        def step(rate):
            return tf.ones(4) * rate

        rates = iter(range(1000))
        context.measure(lambda: step(next(rates)))
        return True

    ran = trial(build_model_small, run_workload, workload="custom", steps=12, warmup_steps=2)
    found = profiles.retracing(stored(ran))
    assert (found.times, found.steps) == (10, 10) and "argument rate of step" in found.varies[0]


KEEPER = """
import keras, numpy as np, tensorflow as tf

kept = []

def build_model():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model

def make_dataset():
    def batches():
        while True:
            if len(kept) < {most}:
                kept.append(np.ones(2**20, "float32"))
            yield np.ones((8, 4)), np.ones((8, 1))

    shapes = tf.TensorSpec((8, 4)), tf.TensorSpec((8, 1))
    return tf.data.Dataset.from_generator(batches, output_signature=shapes)
"""
LENGTH = "--set=steps=70", "--set=warmup_steps=10", "--set=log_steps=5"


def test_run_reports_4_mib_kept_per_step(tfbench):
    tfbench.write("bench.py", KEEPER.format(most=10**6))
    done = tfbench("run", "bench.py", "--profile", *LENGTH)
    (result,) = tfbench.saved()
    growth = result["metrics"]["memory_growth_per_step"]["value"]
    assert growth == pytest.approx(4 * 2**20, rel=0.25)
    assert "Memory leaks" in done.stderr and "memory_growth_per_step" in done.stdout
    (trace,) = (line.split()[1] for line in done.stdout.splitlines() if line.startswith("trace "))
    assert list((tfbench.folder / trace).rglob("*.xplane.pb")) and "top ops" in done.stdout


@pytest.mark.slow
def test_a_cache_that_is_still_filling_when_the_timing_ends_is_no_leak(tfbench):
    tfbench.write("bench.py", KEEPER.format(most=90))
    assert "Memory" not in tfbench("run", "bench.py", *LENGTH).stderr


def test_packing_windows_counts_for_flat_map_and_not_for_the_last_batch(trial, tf):
    def make_dataset():
        rows = tf.data.Dataset.from_tensor_slices(np.ones(9000, "float32"))
        packed = rows.window(200, 1).flat_map(lambda each: each.batch(200, drop_remainder=True))
        return packed.map(lambda row: (row[:4], row[-1:])).batch(8)

    ran = trial(build_model_small, make_dataset, options=PROFILED, batch_size=8)
    shares = {stage.kind: stage.share for stage in profiles.of(stored(ran)).stages}
    assert shares["batch"] < shares["flat_map"]
    assert shares["flat_map"] > shares.get("other", 0)


def test_each_flat_map_gets_the_work_of_the_datasets_that_it_makes(trial, tf):
    def packed(rows):
        return tf.data.Dataset.from_tensor_slices(rows).batch(4000)

    def unchanged(row):
        return tf.data.Dataset.from_tensors(row)

    def make_dataset():
        rows = tf.data.Dataset.from_tensors(np.ones(4000, "float32")).repeat()
        rows = rows.flat_map(packed).flat_map(unchanged)
        return rows.map(lambda row: (row[:4], row[-1:])).batch(1)

    ran = trial(build_model_small, make_dataset, options=PROFILED, batch_size=1)
    stages = profiles.of(stored(ran)).stages
    slowest = profiles.largest_first(stages)[0]
    assert slowest.kind == "flat_map" and slowest.function.endswith("packed")
