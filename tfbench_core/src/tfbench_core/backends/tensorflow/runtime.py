"""Set TensorFlow up for a scenario, and read back what it really does."""

from __future__ import annotations

import os
import platform
import sys
from typing import Any

import keras
import numpy
import tensorflow as tf
import wrapt

from tfbench_core.backends.keras.switches import set_precision
from tfbench_core.backends.tensorflow import gpus, private, variables
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.scenario import Scenario


def configure(scenario: Scenario) -> None:
    """Apply the process-wide settings. It must run before TensorFlow's first operation."""
    set_threads(scenario)
    _choose_devices(scenario)
    if scenario.tf32 is not None:
        tf.config.experimental.enable_tensor_float_32_execution(scenario.tf32)
    if scenario.precision == "amp":
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})
        if scenario.xla:  # Grappler does not rewrite a compiled function, so XLA must come after
            tf.config.optimizer.set_jit("autoclustering")

    def configure_keras(package: Any) -> None:
        set_precision(package, scenario)
        package.utils.set_random_seed(scenario.seed)

    configure_keras(keras)
    wrapt.register_post_import_hook(configure_keras, "tf_keras")


def set_threads(scenario: Scenario) -> None:
    if scenario.intra_op_threads:
        tf.config.threading.set_intra_op_parallelism_threads(scenario.intra_op_threads)
    if scenario.inter_op_threads:
        tf.config.threading.set_inter_op_parallelism_threads(scenario.inter_op_threads)


def _choose_devices(scenario: Scenario) -> None:
    found = tf.config.list_physical_devices("GPU")
    wanted = scenario.devices if scenario.device == "gpu" else 0
    if len(found) < wanted:
        raise BenchmarkError(
            f"Needs {wanted} GPU(s), but TensorFlow found {len(found)}. Run `tfbench doctor`."
        )
    tf.config.set_visible_devices(found[:wanted], "GPU")
    if scenario.device == "cpu" and scenario.devices > 1:
        logical = [tf.config.LogicalDeviceConfiguration()] * scenario.devices
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, logical)


def environment(scenario: Scenario) -> dict[str, Any]:
    """Return versions and devices. It runs no op, so that code can still configure TensorFlow."""
    on_gpu = scenario.device == "gpu"
    return {
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "tensorflow_build": tf.version.GIT_VERSION,
        "keras": keras.__version__,
        "numpy": numpy.__version__,
        **(gpus.libraries() if on_gpu else {"cuda": None, "cudnn": None}),
        "devices": gpus.names()
        or [f"{scenario.device.upper()}:{i}" for i in range(scenario.devices)],
        "tf32": gpus.uses_tf32(),
        "onednn": private.onednn_enabled(),
        **_threads(),
    }


def _threads() -> dict[str, int | None]:
    """None stands for TensorFlow's own choice."""
    threading = tf.config.threading
    chosen = {
        "intra_op_threads": (
            threading.get_intra_op_parallelism_threads(),
            "TF_NUM_INTRAOP_THREADS",
        ),
        "inter_op_threads": (
            threading.get_inter_op_parallelism_threads(),
            "TF_NUM_INTEROP_THREADS",
        ),
    }
    found = {}
    for key, (count, variable) in chosen.items():
        text = os.environ.get(variable, "")
        found[key] = count or (int(text) if text.isdigit() else 0) or None
    return found


def switches(scenario: Scenario) -> dict[str, Any]:
    """Return the process-wide settings as `--env` and the model's code have left them."""
    on_gpu = scenario.device == "gpu"
    return {
        "onednn": private.onednn_enabled(),
        "gpu_private_threads": on_gpu and os.environ.get(variables.THREAD_MODE) == "gpu_private",
        "persistent_batch_norm": on_gpu and os.environ.get(variables.PERSISTENT_BATCH_NORM) == "1",
        "tf32": gpus.uses_tf32(),
        **_threads(),
    }


def sync(scenario: Scenario, strategy: Any) -> None:
    """Return when this worker's devices have done all the work that they were given."""
    if scenario.strategy == "multi_worker_mirrored":  # sync_devices fails on the peers' devices
        for device in strategy.extended.worker_devices:
            with tf.device(device):
                tf.raw_ops.SyncDevice()
    elif scenario.device == "tpu":  # a core runs programs in order, and the cores keep in step
        with tf.device(strategy.extended.worker_devices[0]):
            tf.add(0.0, 0.0).numpy()
    elif scenario.device == "gpu" and sys.platform == "darwin":  # sync_devices ignores Metal
        with tf.device("/GPU:0"):
            tf.add(0.0, 0.0).numpy()
    else:
        tf.test.experimental.sync_devices()
