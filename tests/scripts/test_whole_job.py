"""Whole jobs of known cost, on real workers. Sleeps make the cost, so the true time is a floor."""

import pytest

from harness import value

HEAD = """
def each_step(seconds):
    return keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: time.sleep(seconds(n)))

def each_epoch(seconds):
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda n, logs: time.sleep(seconds(n)))

def batches(count):
    return pairs((x, y)).batch(8).repeat().take(count)

model, step = build(Nap()), tf.function(update)
test = tf.function(lambda a: model(a))
"""
AFTER = "\nos.write(1, b'went past the end')"

# Each has its steps, and the seconds of its parts. A pass through Nap takes 20 ms.
JOBS = {
    "long epochs with long validation": (
        """
model.fit(batches(5000), epochs=40, validation_data=batches(2000), validation_freq=2,
          callbacks=[each_epoch(lambda n: 0.5)], verbose=0)
""",
        200_000,
        {"steps": 4000, "validation": 800, "callbacks": 20},
    ),
    "two calls, and a cost at every thousandth step": (
        """
history = build().fit(batches(20), epochs=30, callbacks=[each_step(lambda n: 0.01)], verbose=0)
assert len(history.history["loss"]) == 30
time.sleep(1)
model.fit(batches(2500), epochs=4, callbacks=[each_step(lambda n: n % 1000 == 999)], verbose=0)
if "--again" in sys.argv:
    model.fit(x, y)
""",
        10_600,
        {"steps": 200, "callbacks": 6 + 8},
    ),
    "an own loop with rare work": (
        """
count = 0
for epoch in range(50):
    time.sleep(0.3)
    for a, b in batches(1000):
        step(model, a, b)
        count += 1
        if count % 5000 == 0:
            time.sleep(1)
    if (epoch + 1) % 10 == 0:
        for a, _ in batches(500):
            test(a)
""",
        50_000,
        {"steps": 1000, "validation": 50, "other": 15 + 10},
    ),
    "work from a later epoch on, and by the clock": (
        """
def late(epoch, logs):
    global saved
    if epoch >= 300:
        time.sleep(0.5)
    if time.time() - saved > 100:
        time.sleep(1)
        saved = time.time()

saved = time.time()
ends = [keras.callbacks.LambdaCallback(on_epoch_end=late)]
model.fit(batches(50), epochs=400, callbacks=ends, verbose=0)
""",
        20_000,
        {"steps": 400, "callbacks": 50 + 4},
    ),
    "a call for each epoch": (
        """
for epoch in range(200):
    model.fit(batches(20), verbose=0)
    model.evaluate(batches(10), verbose=0)
""",
        4000,
        {"steps": 80, "validation": 40},
    ),
    "folds": (
        """
def folds():
    yield from range(5)

def train():
    build(Nap()).fit(batches(100), epochs=10, verbose=0)

for fold in folds():
    train()
""",
        5000,
        {"steps": 100},
    ),
    "a search over sizes": (
        """
for size in [100, 100, 2000]:
    build(Nap()).fit(batches(size), epochs=2, verbose=0)
""",
        4400,
        {"steps": 88},
    ),
    "a dataset of unknown length": (
        """
data = pairs((x, y)).repeat(100).filter(lambda *_: True).map(lambda a, b: (a, b)).batch(8)
model.fit(data, epochs=10, callbacks=[each_epoch(lambda n: 1)], verbose=0)
""",
        10_000,
        {"steps": 200, "callbacks": 10},
    ),
    "a loop that counts its steps to a limit": (
        """
done = 0
while done < 30_000:
    for a, b in batches(1000):
        step(model, a, b)
        done += 1
    time.sleep(0.5)
""",
        30_000,
        {"steps": 600, "other": 15},
    ),
    "a checkpoint every so many steps": (
        """
class Saves(keras.callbacks.ModelCheckpoint):
    def _save_model(self, *args, **kwargs):
        time.sleep(1)

class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        return x[:8], y[:8]

model.fit(Batches(), epochs=5, callbacks=[Saves("m.keras", save_freq=500)], verbose=0)
""",
        20_000,
        {"steps": 400, "callbacks": 40},
    ),
    "rare work from step 0 on, nested, and by a threshold": (
        """
due = 2000
for index in range(20_000):
    step(model, x[:8], y[:8])
    if index % 100 == 0:
        if index % 1000 == 0:
            time.sleep(2)
    if index >= due:
        time.sleep(1)
        due += 2000
""",
        20_000,
        {"steps": 400, "other": 38 + 9},
    ),
    "a list of stages": (
        """
for epochs in [2, 3, 100]:
    for epoch in range(epochs):
        for a, b in batches(40):
            step(model, a, b)
""",
        4200,
        {"steps": 84},
    ),
    "cycles that grow, in a loop that retries": (
        """
for attempt in range(3):
    for cycle in range(6):
        model.fit(batches(100), epochs=2**cycle, verbose=0)
    break
""",
        6300,
        {"steps": 126},
    ),
    "a second call from the last checkpoint": (
        """
saves = keras.callbacks.ModelCheckpoint("{epoch}.weights.h5", save_weights_only=True)
model.fit(batches(100), epochs=60, callbacks=[saves], verbose=0)
model.load_weights("60.weights.h5")
model.fit(batches(100), epochs=70, initial_epoch=60, verbose=0)
""",
        7000,
        {"steps": 140},
    ),
    "long sampling between the calls": (
        """
for epoch in range(40):
    model.fit(batches(100), verbose=0)
    for temperature in [0.2, 0.5, 1.0, 1.2]:
        text = []
        for _ in range(1000):
            text.append(test(x[:1]))
""",
        4000,
        {"steps": 80, "validation": 3200},
    ),
    "caches that only a whole pass fills": (
        """
train, held_out = (batches(100).map(lambda a, b: (nap(a, 0.08), b)).cache() for _ in range(2))
for epoch in range(50):
    model.fit(train, validation_data=held_out, verbose=0)
""",
        5000,
        {"steps": 100, "validation": 100},
    ),
    "a variable that counts the steps": (
        """
count = tf.Variable(0)
checkpoint = tf.train.Checkpoint(step=count)
for a, b in pairs((x, y)).batch(8).repeat():
    step(model, a, b)
    count.assign_add(1)
    if int(checkpoint.step) >= 20_000:
        break
""",
        20_000,
        {"steps": 400},
    ),
    "an own loop after a call": (
        """
build(Nap()).fit(batches(200), epochs=5, verbose=0)
for index in range(3000):
    step(model, x[:8], y[:8])
""",
        4000,
        {"steps": 80},
    ),
}
QUICK = ["two calls, and a cost at every thousandth step", "an own loop with rare work"]


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=() if kind in QUICK else pytest.mark.slow) for kind in JOBS]
)
def test_a_job_is_projected_from_samples(script, tfbench, kind, idle_machine):
    body, steps, parts = JOBS[kind]
    result = script(HEAD + body + AFTER)
    job = result["trials"][0]["job"]
    assert (job["steps"], job["examples"]) == pytest.approx((steps, 8 * steps), rel=0.002)
    assert job["steps_run"] < steps / 5
    job["parts"]["other"] -= job["iterator_stalls"] or 0
    for name, seconds in parts.items():
        assert job["parts"][name] > 0.93 * seconds, name
        assert job["parts"][name] < (1.25 if idle_machine else 3) * seconds, name
    job["parts"]["other"] += job["iterator_stalls"] or 0
    assert value(result, "job_time") == pytest.approx(sum(job["parts"].values()))
    training = value(result, "job_time") - job["parts"]["setup"]
    assert value(result, "exp_per_second") == pytest.approx(job["examples"] / training)
    assert value(result, "exp_per_second_in_steps") < 400 * (1.1 if "two calls" in kind else 1)
    assert not result["warnings"] and job["may_stop_early"] == ("retries" in kind)
    (log,) = tfbench.folder.glob("tfbench-results/*/trial-1.log")
    assert "went past the end" not in log.read_text()


@pytest.mark.slow
def test_input_that_reads_ahead_during_a_callback_does_not_inflate_the_rate(script):
    body = """
slow = batches(20).map(lambda a, b: (nap(a, 0.025), b)).repeat().prefetch(16)
ends = [each_epoch(lambda n: 0.3), keras.callbacks.EarlyStopping("loss", patience=999)]
build().fit(slow, steps_per_epoch=20, epochs=999, verbose=0, callbacks=ends)
"""
    result = script(HEAD + body, seconds=None)
    assert value(result, "exp_per_second") < 1.02 * 8 / 0.025
    assert result["trials"][0]["job"]["may_stop_early"]


def test_a_loop_of_small_calls_is_timed_as_that_loop(script):
    body = """
small = build()
while True:
    small.predict(x[:1], verbose=0)
    time.sleep(0.1)
    small.fit(x[:2], y[:2], verbose=0)
"""
    result = script(HEAD + body)
    assert value(result, "exp_per_second") < 2 / 0.1 and value(result, "step_time_p50") > 0.1
    assert result["metrics"]["job_time"]["value"] is None


@pytest.mark.slow
def test_an_epoch_of_unknown_length_cannot_be_weighed_against_its_end(script):
    body = """
def endless():
    while True:
        yield x[:8], y[:8]

model.fit(endless(), epochs=5, callbacks=[each_epoch(lambda n: 2)], verbose=0)
"""
    result = script(HEAD + body)
    assert "exp_per_second" in result["extras"]["doubted_metrics"]
    assert result["metrics"]["job_time"]["value"] is None


@pytest.mark.slow
def test_a_job_that_unfreezes_its_layers_later_has_no_trusted_time(script):
    body = """
def unfreeze(epoch, logs):
    if epoch == 50:
        model.trainable = True

model.fit(batches(20), epochs=99, callbacks=[keras.callbacks.LambdaCallback(unfreeze)], verbose=0)
"""
    result = script(HEAD + body)
    assert {"exp_per_second", "job_time"} <= set(result["extras"]["doubted_metrics"])
    assert "reaches 50" in result["warnings"][0]


def test_a_module_runs_as_under_python_m(script, tfbench):
    script.write("from . import size\nassert sys.argv[1:] == ['-m', '3']\n" + HEAD)
    source = (tfbench.folder / "train.py").read_text() + "model.fit(batches(size), epochs=9)"
    (tfbench.folder / "train.py").unlink()
    tfbench.write("pkg/__init__.py", "size = 500")
    tfbench.write("pkg/train.py", source)
    done = tfbench("run", "-m", "pkg.train", "--set=seconds=1", "--", "-m", "3")
    assert done.stdout.strip().startswith("This job would take about")
    assert "pkg.train:script" in done.stdout
