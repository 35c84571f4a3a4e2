"""What `tune` proposes for real scripts, and the search itself on a simulated machine."""

import ast
import subprocess
import sys
import textwrap
from contextlib import closing
from dataclasses import replace

import pytest

from harness import ROOT
from tfbench_core.analysis import same_results
from tfbench_core.catalog.installed import Catalog
from tfbench_core.contract.check import Behaviour, Check, Fit, Pipeline, Site, Stage
from tfbench_core.experiments.setup import opened
from tfbench_core.experiments.tune import input_changes, loop_changes
from tfbench_core.experiments.tune.versions import CheckFailed, Versions
from tfbench_core.experiments.variants import Variants
from tfbench_core.planning.options import RunOptions
from tfbench_core.running.observer import Observer

HEAD = """\
import numpy as np, tensorflow as tf, keras
x = np.random.rand(96, 4).astype("float32")
rows, seen = tf.data.Dataset.from_tensor_slices(x), []
model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(4)])
def train(data, **more):
    model.compile("sgd", "mse")
    model.fit(data, epochs=9, **more)
def python(function):
    return lambda v: (tf.ensure_shape(tf.numpy_function(function, [v], "float32"), [4]),) * 2
"""
LOOP = """
optimizer = keras.optimizers.SGD()
for epoch in range(9):
    for batch in rows.batch(8):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(batch, training=True) - batch))
            {}
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        seen.append(float(loss))
"""
SETTINGS = {"xla": False, "eager": False, "devices": 1, "steps_per_call": 1}
SAFE = {
    "train(rows.shuffle(96).map(lambda v: (v * 2, v)).batch(8))": "Cache",
    "train(rows.map(lambda v: (v * 2, v)).batch(8))": "Map after",
    "train(rows.map(python(lambda v: v + np.random.rand(4).astype('f'))).batch(8))": "Run the map",
    LOOP.format("loss += tf.random.normal(()) / 9"): "Compile",
}
TRAPS = {
    "train(rows.map(lambda v: (v + tf.random.normal([4]), v)).batch(8))": "Cache",
    "train(rows.map(python(lambda v: v * (np.random.rand() < 0.999))).batch(8))": "Cache",
    "train(rows.shuffle(96).batch(8).map(lambda v: (v * 2, v)))": "Cache",
    "train(rows.map(python(lambda v: seen.append(0) or v)).batch(8))": "Run the map",
    "train(rows.map(lambda v: (v / tf.reduce_max(v), v)).batch(8))": "Map after",
    "train(rows.map(lambda v: (v[::-1], v)).batch(8))": "Map after",
    "train(tf.data.Dataset.range(10**9).map(lambda _: (tf.ones(4),) * 2).batch(8))": "Cache",
    "train(rows.map(lambda v: (v, v)).batch(8), callbacks=[keras.callbacks.LambdaCallback("
    "on_train_batch_end=lambda *_, **__: 0)])": "Set steps_per_execution",
    LOOP.format("seen.append(1)"): "Put the step",
    LOOP.format("loss *= np.random.rand() < 0.999"): "Put the step",
}
LOADER = """
def load(data, augment=False):
    found = tf.data.Dataset.from_tensor_slices(data)
    return found.map(lambda v: (v + tf.random.normal([4]) if augment else v * 2, v)).batch(8)
train(load(x))
model.evaluate(load(x[:9]{}))
"""
STEP = """
first, second = keras.optimizers.SGD(), keras.optimizers.Adam()
def step(optimizer, batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(batch) - batch))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
for number, batch in enumerate(rows.batch(8).repeat(99)):
    step({}, batch)
"""
LATER_SAFE = {LOADER.format(""): "Cache", STEP.format("first"): "Put the step"}
LATER_SAFE[
    "checked = rows.map(lambda v: (v, v)).batch(4)\nmodel.compile('sgd', 'mse')\n"
    + "model.fit(x, x, validation_data=checked)\n" * 2
] = "Validate"
LATER_TRAPS = {
    STEP.format("first if number < 500 else second"): "Put the step",
    LOADER.format(", augment=True"): "Cache",
    LOADER.format(" "): "Map after",
    "train(data := rows.map(lambda v: (v, v)).batch(8))\n"
    "model.predict(data.repeat(), steps=5)": "Set steps_per_execution",
    LOOP.format("tf.debugging.check_numerics(loss, 'loss')"): "Compile",
    "write = lambda *_, **__: np.savetxt('a.csv', np.random.rand(96))\nwrite()\n"
    "parse = lambda line: (tf.fill([4], tf.strings.to_number(line)),) * 2\n"
    "train(tf.data.TextLineDataset('a.csv').map(parse).batch(8), "
    "callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=write)])": "Cache",
    "model.compile('sgd', 'mse', metrics=[lambda a, b: tf.reduce_max(a - b)])\n"
    "model.fit(x, x, batch_size=4, validation_data=(x, x))": "Validate",
}


@pytest.fixture(scope="module")
def is_proposed_and_passes(tmp_path_factory):
    """All check runs are forks of one process, which saves importing TensorFlow for each."""
    options = RunOptions(output=tmp_path_factory.mktemp("results"))
    with opened(Catalog(), "", options, Observer()) as setup:

        def attempt(body, title):
            script = tmp_path_factory.mktemp("project") / "train.py"
            script.write_text(HEAD + textwrap.dedent(body))
            variants = Variants(replace(setup, selector=str(script)), "tune")
            with closing(Versions(variants)) as versions:
                original, sources = versions.check([], {}, 200), versions.sources
                assert original.losses[0]
                proposed = input_changes.propose(original, sources, 2**33)
                proposed += loop_changes.propose(original, sources, SETTINGS, 0.001)
                for change in (c for c in proposed if c.title.startswith(title) and not c.obstacle):
                    try:
                        changed = versions.check(change.edits, {}, 200)
                    except CheckFailed as failure:
                        print(title, failure)
                        return False
                    print(title, why := same_results.difference(original, changed))
                    return why is None
            return False

        yield attempt


@pytest.mark.extended
@pytest.mark.parametrize(
    ("safe", "traps"),
    [(SAFE, TRAPS), pytest.param(LATER_SAFE, LATER_TRAPS, marks=pytest.mark.slow)],
)
def test_safe_changes_pass_and_traps_do_not(is_proposed_and_passes, safe, traps):
    passed = [body for body, title in (safe | traps).items() if is_proposed_and_passes(body, title)]
    assert passed == list(safe)


@pytest.mark.slow
def test_the_patch_of_a_real_script_applies_and_runs(tfbench):
    text = (ROOT / "benchmarks" / "slow_scripts" / "eager_loop.py").read_text()
    tfbench.write("train.py", text)
    found = tfbench.json("tune", "train.py", "--patch=faster.diff", timeout=400)
    assert found["same_results"] and found["ratio"] > 1.5
    assert (script := tfbench.folder / "train.py").read_text() == text
    for command in (["git", "apply", "faster.diff"], [sys.executable, "train.py"]):
        subprocess.run(command, cwd=tfbench.folder, check=True, timeout=300)
    assert "@tf.function" in script.read_text()


SCRIPT = "import tensorflow as tf\nmodel.compile()\nmodel.fit(rows.map(load).batch(8))\n"


@pytest.fixture
def slow_input(sim, tmp_path):
    """A script whose map takes nine tenths of each step."""
    (script := tmp_path / "train.py").write_text(SCRIPT)
    calls = (node for node in ast.walk(ast.parse(SCRIPT)) if isinstance(node, ast.Call))
    at = {c.func.attr: Site(str(script), c.end_lineno, c.end_col_offset) for c in calls}
    stages = [
        Stage(kind=kind, site=at[kind.lower()], behaviour=Behaviour(), is_in_chain=True, **more)
        for kind, more in (("Map", {"cache_bytes": 2**20}), ("Batch", {}))
    ]
    fit = Fit(
        site=at["fit"],
        compile_site=at["compile"],
        pipeline=0,
        py_dataset=None,
        has_batch_callbacks=False,
        given_steps=[],
        validation_batch=None,
        validates_on_arrays=False,
    )
    pipeline = Pipeline(role="train", stages=stages, seconds_per_batch=0.09)
    sim.check = lambda code: Check(losses=[[(1, 1.0)]], pipelines=[pipeline], fits=[fit])
    sim.step = lambda s: 0.01 if "cache()" in s["code"] else 0.1
    sim.other_parts = lambda s: {"setup": 5.0}
    return script


def test_the_patch_has_only_what_gained_and_no_file_is_touched(sim, slow_input, tmp_path):
    found = sim.json("tune", "train.py", "--patch=faster.diff")
    assert [each["title"] for each in found["changes"]] == ["Cache 1 MiB of input"]
    assert found["ratio"] == pytest.approx(105 / 15, rel=0.02) and found["same_results"]
    assert found["job_time"] == pytest.approx({"before": 105, "after": 15}, rel=0.02)
    assert (tmp_path / "faster.diff").read_text() == found["patch"] and not found["flags"]
    assert "+model.fit(rows.map(load).cache().batch(8))" in found["patch"]
    assert slow_input.read_text() == SCRIPT and sim.now <= 300
    assert not any("map(load)" in each.read_text() for each in tmp_path.rglob("result.json"))
    sim("report", "tfbench-results", "--format=html", "--output=report.html")
    assert "Cache 1 MiB of input" in (tmp_path / "report.html").read_text()


def test_a_faster_change_with_other_losses_is_only_advice(sim, slow_input, tmp_path):
    usual = sim.check
    sim.check = lambda code: replace(usual(code), losses=[[(1, 1.0 + ("cache" in code))]])
    text = sim("tune", "train.py", "--patch=faster.diff").stdout
    assert "No change was confirmed" in text and "first losses or metrics differ" in " ".join(
        text.split()
    )
    assert not (tmp_path / "faster.diff").exists()


def test_a_script_that_cannot_repeat_itself_gets_no_patch(sim, slow_input):
    usual = sim.check
    sim.check = lambda code: replace(usual(code), losses=[[(1, sim.now)]])
    found = sim.json("tune", "train.py")
    assert found["patch"] is None and "cannot be checked" in found["advice"][0]


def test_a_setting_of_the_process_is_confirmed_as_lines_of_the_script(sim, slow_input):
    sim.step = lambda s: 0.05 if s["onednn"] or "ONEDNN" in s["code"] else 0.1
    found = sim.json("tune", "train.py")
    assert found["flags"] == "--set onednn=true" and "+import os" in found["patch"]
    assert not sim.ran[-1]["onednn"] and found["ratio"] > 1.8


def test_a_script_whose_check_run_fails_gets_settings(sim, slow_input):
    sim.check, sim.step = lambda code: None, lambda s: 0.05 if s["xla"] else 0.1
    found = sim.json("tune", "train.py")
    assert (found["patch"], found["flags"]) == (None, "--set xla=true")
    assert "cannot be checked" in found["notes"][0]


@pytest.mark.parametrize(
    "arguments", [["train.py", "--patch=train.py"], ["sim:plain", "--patch=faster.diff"]]
)
def test_a_patch_that_cannot_be_written_is_refused_before_any_work(sim, slow_input, arguments):
    assert "--patch" in sim("tune", *arguments, code=2).stderr
    assert not sim.ran and slow_input.read_text() == SCRIPT


@pytest.mark.parametrize(
    ("training", "factor", "same"),
    [
        ("train(rows.map(lambda v: (v, v * FACTOR)).shuffle(96).batch(4))", 1.02, False),
        pytest.param(
            "train(rows.map(lambda v: (v, v)).shuffle(96).batch(4))",
            2,
            True,
            marks=pytest.mark.slow,
        ),
        pytest.param(LOOP.format("loss *= FACTOR"), 1.01, False, marks=pytest.mark.slow),
        pytest.param(LOOP.format("pass"), 2, True, marks=pytest.mark.slow),
    ],
)
def test_ab_says_whether_the_first_losses_are_the_same(tfbench, training, factor, same):
    top = "import os\nFACTOR = float(os.environ.get('FACTOR', 1))\n"
    tfbench.write("train.py", top + HEAD + training)
    flags = f"--b-env=FACTOR={factor}", "--trials=2", "--set=seconds=0.2", "--set=allocator=system"
    (row,) = tfbench.json("ab", "train.py", *flags, code=None)
    assert row["same_results"] is same


@pytest.mark.slow
def test_the_bottleneck_of_an_eager_loop_is_measured_by_tracing_it(tfbench):
    tfbench.write("train.py", (ROOT / "benchmarks" / "slow_scripts" / "eager_loop.py").read_text())
    found = tfbench.json("diagnose", "train.py")
    assert found["bottleneck"] == "overhead" and "tf.function" in found["advice"][0]["text"]
