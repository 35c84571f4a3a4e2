"""GPU and TPU set-up, as far as a machine without them can show it. The TPU resolver is fake."""

import mmap
import os
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tfbench_core import BenchmarkError, Scenario
from tfbench_core.contract.protocol import CodeRefs, PluginRef, Request
from tiny import build_model, build_model_with_state, examples, make_dataset, weights_of


@pytest.fixture
def fake_tpu(tf, monkeypatch):
    """Two logical CPUs that, like a TPU, work only once they are connected and initialised."""

    class Resolver:
        def __init__(self, tpu):
            assert tpu, "with no name, TensorFlow would ask the network"
            self.state = "found"

    def advance(before, after):
        def step(resolver):
            if resolver.state != before:
                raise RuntimeError(f"the TPU is {resolver.state}, not {before}")
            resolver.state = after

        return step

    def strategy(resolver):
        advance("initialised", "in use")(resolver)
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", Resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", advance("found", "connected"))
    monkeypatch.setattr(
        tf.tpu.experimental, "initialize_tpu_system", advance("connected", "initialised")
    )
    monkeypatch.setattr(
        tf.distribute, "TPUStrategy", type("Tpu", (), {"__new__": lambda _, r: strategy(r)})
    )


TPU = {"device": "tpu", "precision": "bf16", "steps_per_call": 3, "steps": 7, "workload": "train"}


def test_a_tpu_is_set_up_and_its_cores_are_counted(trial, fake_tpu):
    ran = trial(build_model, make_dataset, **TPU, options={"tpu": "grpc://127.0.0.1:1"})
    assert (ran.settings["devices"], "devices" in ran.scaled) == (2, True)
    assert ran.model(np.zeros((1, 6, 6, 1))).dtype.name == "bfloat16"
    assert [span.window.steps for span in ran.context.recorder.timeline.spans] == [1, 3, 3]
    with pytest.raises(BenchmarkError, match="the TPU has 2 cores"):
        trial(build_model, **TPU, devices=8, options={"tpu": "local"})


def test_with_no_tpu_named_no_resolver_is_made(fake_tpu):
    from tfbench_core.backends.tensorflow import strategies

    scenario = Scenario(name="case", device="tpu", strategy="tpu")
    with pytest.raises(BenchmarkError, match="--tpu"):
        strategies.create(
            Request(scenario=scenario, code=CodeRefs(owner=PluginRef("", "")), folder="")
        )


def test_hierarchical_copy_trains_two_replicas_like_one(trial, tf, monkeypatch):
    from tfbench_core.planning import scaling

    monkeypatch.setattr(scaling, "_fit_switches", lambda _: None)  # as if the CPUs were GPUs
    hooks, settings = (build_model, make_dataset), {"workload": "train", "steps": 2}
    one = trial(*hooks, **settings, batch_size=8)
    with mock.patch.object(
        tf.distribute.HierarchicalCopyAllReduce,
        "batch_reduce_implementation",
        autospec=True,
        side_effect=tf.distribute.HierarchicalCopyAllReduce.batch_reduce_implementation,
    ) as reduced:
        two = trial(*hooks, **settings, devices=2, all_reduce="hierarchical_copy")
    assert reduced.called
    np.testing.assert_allclose(weights_of(two), weights_of(one), atol=1e-5)


def test_tensorflows_binaries_know_the_variables_of_the_gpu_switches(tf):
    from tfbench_core.backends.tensorflow import variables

    scenario = Scenario(name="", gpu_private_threads=True, persistent_batch_norm=True)
    with mock.patch.dict(os.environ, clear=True):
        variables.export_variables(
            Request(scenario=scenario, code=CodeRefs(owner=PluginRef("", "")), folder="")
        )
        unknown = {name for name in os.environ if name.startswith("TF_")}
    assert len(unknown) == 3
    if not tf.test.is_built_with_cuda():
        pytest.skip("this build has no GPU kernels")
    for library in Path(tf.__file__).parent.glob("libtensorflow_*.so*"):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
            unknown = {name for name in unknown if code.find(name.encode() + b"\0") < 0}
    assert not unknown


def test_a_graph_rewrite_that_changed_nothing_is_not_shown_as_on(tf, trial, monkeypatch):
    from tfbench_core.planning import scaling

    monkeypatch.setattr(scaling, "_fit_switches", lambda _: None)  # as if this CPU were a GPU
    try:
        ran = trial(build_model, workload="train", precision="amp")
    finally:
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": False})
    assert (ran.settings["precision"], "precision" in ran.scaled) == ("fp32", True)


@pytest.mark.parametrize(("placed", "expected"), [(False, "CPU:0"), (True, "CPU:1")])
def test_explicit_placement_moves_the_model(tf, trial, monkeypatch, placed, expected):
    from tfbench_core.planning import scaling

    device = tf.device  # the second logical CPU stands in for the GPU
    monkeypatch.setattr(tf, "device", lambda name: device("/CPU:1" if name == "/GPU:0" else name))
    monkeypatch.setattr(scaling, "_fit_switches", lambda _: None)
    ran = trial(build_model, workload="train", eager=True, explicit_placement=placed)
    assert {weight.value.device.split("device:")[1] for weight in ran.model.weights} == {expected}


def test_the_nodes_that_ran_can_be_read(tf):
    from tfbench_core.backends.tensorflow import private

    private.start_recording_graphs()
    tf.function(lambda x: tf.matmul(x, x))(tf.random.normal((3, 3)))
    assert any("MatMul" in node.op for node in private.recorded_nodes())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_persistent_batch_norm_runs_the_fused_kernel_with_the_same_maths(trial, precision):
    from tfbench_core.backends.tensorflow import runtime

    def build_model():
        # The bias ahead of a batch norm has no gradient, and Adam would blow its rounding up.
        model = build_model_with_state()
        model.layers[0].bias.trainable = False
        return model

    hooks = (build_model, make_dataset)
    settings = {
        "workload": "train",
        "steps": 1,
        "precision": precision,
        "options": {"profile": True},
    }
    images = examples()[0]
    taking = "tfbench_core.backends.tensorflow.profile.capture"
    with mock.patch.multiple(taking, _LEAST_CALLS=1, _MOST_CALLS=1):
        plain = trial(*hooks, **settings)
        with mock.patch.object(runtime, "switches", lambda _: {"persistent_batch_norm": True}):
            fused = trial(*hooks, **settings)
    profiles = [
        next(r.context.output_dir.glob("**/*.xplane.pb")).read_bytes() for r in (plain, fused)
    ]
    assert [b"FusedBatchNormGrad" in profile for profile in profiles] == [False, True]
    for expected, found in zip(*(r.model.layers[1].weights for r in (plain, fused)), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=2e-3)
    fused.model.set_weights(plain.model.get_weights())
    np.testing.assert_allclose(fused.model(images), plain.model(images), atol=1e-2)


def test_on_metal_the_clock_waits_though_sync_devices_does_not(tf, monkeypatch):
    from tfbench_core.backends.tensorflow import runtime

    device, done = tf.device, []  # The second logical CPU stands in for the GPU.
    monkeypatch.setattr(tf, "device", lambda name: device("/CPU:1" if name == "/GPU:0" else name))
    monkeypatch.setattr(tf.test.experimental, "sync_devices", lambda: None)
    monkeypatch.setattr(runtime, "sys", mock.Mock(platform="darwin"))

    @tf.function(autograph=False)
    def step():
        tf.numpy_function(lambda: done.append(time.sleep(0.5)), [], [])

    tf.config.experimental.set_synchronous_execution(False)
    try:
        with tf.device("/GPU:0"):
            step()
        runtime.sync(Scenario(name="", device="gpu"), None)
        assert done
    finally:
        tf.config.experimental.set_synchronous_execution(True)


def test_a_gpus_profile_without_cupti_shows_no_launches_as_layers(trial, monkeypatch):
    from tfbench_core.backends.tensorflow.profile.capture import CapturedProfile

    read = CapturedProfile.read

    def as_on_a_gpu(self, flops):  # A CPU's trace has no device either.
        on_gpu = self._backend.scenario.replace(device="gpu")
        with mock.patch.object(self._backend, "scenario", on_gpu):
            return read(self, flops)

    monkeypatch.setattr(CapturedProfile, "read", as_on_a_gpu)
    ran = trial(build_model, options={"profile": True})
    extras = ran.measurement["extras"]
    assert extras["time_by_part"]["step"] and not extras["time_by_part"]["layers"]
    assert "top_ops" not in extras
    assert any("CUPTI" in text for text in ran.warnings)
