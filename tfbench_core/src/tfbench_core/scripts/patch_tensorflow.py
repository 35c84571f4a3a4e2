"""Install the patches for a script that has just imported TensorFlow, Keras or tf_keras."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import keras
import tensorflow as tf

from tfbench_core.backends.tensorflow import profiling, runtime
from tfbench_core.scripts.custom_loop.loop_finder import LoopFinder
from tfbench_core.scripts.custom_loop.training_tracer import TrainingTracer
from tfbench_core.scripts.job import iterator_teardown
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.keras_call import interception
from tfbench_core.scripts.keras_call.tensorflow_call import TensorFlowCall


def install(sampler: Sampler) -> None:
    """Patch without running an operation, so that the script can still configure TensorFlow."""
    profiling.watch(sampler.session.request)
    _patch_tensorflow(sampler)
    _patch_keras(sampler, keras)
    if "tf_keras" in sys.modules:
        _patch_keras(sampler, sys.modules["tf_keras"])


@cache
def _patch_tensorflow(sampler: Sampler) -> TrainingTracer:
    session = sampler.session
    scenario, threading = session.request.scenario, tf.config.threading
    runtime.set_threads(scenario)
    for pool in ("intra", "inter"):
        if getattr(scenario, f"{pool}_op_threads"):
            interception.ignore_calls_to(getattr(threading, f"set_{pool}_op_parallelism_threads"))
    if scenario.device == "cpu" and "device" in session.request.overridden:
        tf.config.set_visible_devices([], "GPU")
    iterator_teardown.watch(sampler.clock)
    tracer = TrainingTracer(session)
    if session.method == "fit":
        tracer.watch_tensorflow(LoopFinder(sampler, tracer))
    return tracer


@cache
def _patch_keras(sampler: Sampler, package: Any) -> None:
    interception.Interceptor(package, sampler, TensorFlowCall).install()
    _patch_tensorflow(sampler).watch_keras(package)
