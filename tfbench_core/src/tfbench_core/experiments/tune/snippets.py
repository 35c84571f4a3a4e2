"""The Python lines that do, in a user's own program, what some `--set` values do in tfbench."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tfbench_core.settings.allocator import GLIBC_POOL, TENSORFLOW_POOL
from tfbench_core.settings.backends import BACKENDS, DEFAULT, VARIABLE
from tfbench_core.settings.workloads import traits

_POLICIES = {"fp32": "float32", "fp16": "mixed_float16", "bf16": "mixed_bfloat16"}
_STEP = {
    "train": [
        "def step(x, y):  # if the model has a train_step of its own, call that here",
        "    with tf.GradientTape() as tape:",
        "        loss = model.compute_loss(x, y, model(x, training=True))",
        "        scaled = model.optimizer.scale_loss(loss)",
        "    model.optimizer.apply(tape.gradient(scaled, model.trainable_weights), "
        "model.trainable_weights)",
    ],
    "forward": ["def step(x, *_):", "    return model(x, training=False)"],
}

Settings = Mapping[str, Any]


def lines(changes: Settings, settings: Settings) -> list[str]:
    """`settings` are all those in effect once the `changes` are made."""
    found = list(_process(changes, settings))
    if changes.keys() & {"workload", "xla", "steps_per_call"}:
        found += _loop(settings)
    return found


def _is_portable(settings: Settings) -> bool:
    return settings.get("backend") in BACKENDS.keys() - {DEFAULT}


def _process(changes: Settings, settings: Settings) -> Iterator[str]:
    if "backend" in changes:
        yield f'os.environ["{VARIABLE}"] = "{changes["backend"]}"  # before Keras is imported'
    if changes.get("allocator") == "pool":
        if not _is_portable(settings):
            yield f'os.environ["{TENSORFLOW_POOL}"] = "true"  # before TensorFlow is imported'
        yield 'if sys.platform == "linux":  # Let malloc keep freed memory too.'
        yield f"    for pair in {list(GLIBC_POOL.items())}:"
        yield "        ctypes.CDLL(None).mallopt(*pair)"
    if "onednn" in changes:
        value = int(changes["onednn"])
        yield f'os.environ["TF_ENABLE_ONEDNN_OPTS"] = "{value}"  # before TensorFlow is imported'
    for pool in ("intra", "inter"):
        if count := changes.get(f"{pool}_op_threads"):
            call = f"tf.config.threading.set_{pool}_op_parallelism_threads({count})"
            call = f"torch.set_num_threads({count})" if _is_portable(settings) else call
            yield f"{call}  # before the first operation"
    if "precision" in changes:
        call = f'keras.mixed_precision.set_global_policy("{_POLICIES[changes["precision"]]}")'
        yield f"{call}  # before the model is built"
    if "batch_size" in changes:
        yield f"batch_size = {changes['batch_size']}  # per replica; review the learning rate"


def _loop(s: Settings) -> Iterator[str]:
    xla, per_call, workload = s["xla"], s["steps_per_call"], s["workload"]
    if s["devices"] * s["workers"] > 1:
        yield "# On several replicas, call the step through strategy.run. XLA can then compile"
        yield "# only the forward and backward pass: apply the optimizer outside it."
    if traits(workload).keras_step:
        yield f"model.compile(optimizer, loss, jit_compile={xla}, steps_per_execution={per_call})"
        return
    if _is_portable(s):
        yield f"# Call the model {'through' if xla else 'without'} jax.jit or torch.compile."
        return
    if workload not in _STEP:
        yield f"step = tf.function(step, jit_compile={xla})"
        return
    yield f"@tf.function(jit_compile={xla})"
    yield from _STEP[workload]
    yield "@tf.function"
    yield "def run(iterator):"
    if per_call > 1:
        yield f"    for _ in tf.range({per_call}):"
    yield f"{'        ' if per_call > 1 else '    '}step(*next(iterator))"
    if traits(workload).trains:
        yield "model.optimizer.build(model.trainable_weights)"
    yield "iterator = iter(dataset.repeat())"
    yield f"for _ in range(steps // {per_call}):" if per_call > 1 else "for _ in range(steps):"
    yield "    run(iterator)  # this updates no Keras metrics and calls no callbacks"
