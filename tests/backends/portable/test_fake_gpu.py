"""Real JAX and PyTorch workers that take the CPU for a GPU, and round as one with TF32 does."""

import subprocess
import sys

import pytest

from fake_hardware import LIBCUDA
from harness import ROOT, value
from portable import BOTH, MODEL, slow

ROUNDING = """
import wrapt

def with_tf32(uses_tf32):
    def matmul(real, _, args, kwargs):
        import numpy as np
        tf32 = [(each.view("int32") & -8192).view("float32") for each in map(np.asarray, args)]
        return real(*(tf32 if uses_tf32() else args))

    def patch(keras):
        wrapt.wrap_function_wrapper(keras.ops, "matmul", matmul)

    wrapt.register_post_import_hook(
        lambda module: patch(module.keras), "tfbench_core.backends.portable.backend"
    )
"""
GPUS = {
    "jax": ROUNDING
    + """
@wrapt.when_imported("jax")
def patch(jax):
    class Gpu(wrapt.ObjectProxy):
        def memory_stats(self): return {"peak_bytes_in_use": 12345}

    def uses_tf32():
        x = jax.numpy.ones((2, 2))
        return "HIGHEST" not in jax.jit(lambda x: x @ x).lower(x).as_text()

    devices = jax.devices
    jax.default_backend, jax.devices = lambda: "gpu", lambda *a: list(map(Gpu, devices(*a)))
    with_tf32(uses_tf32)
""",
    "torch": ROUNDING
    + """
@wrapt.when_imported("torch")
def patch(torch):
    torch.cuda.device_count, torch.accelerator.synchronize = lambda: 2, lambda device: None
    with_tf32(lambda: torch.backends.cuda.matmul.allow_tf32)

@wrapt.when_imported("tfbench_core.backends.torch.backend")
def patch_backend(backend):
    backend.has_gpu = lambda: True
""",
}


@BOTH
def test_tf32_is_read_from_a_product_and_can_be_switched(on, fake_gpu, backend):
    fake_gpu(GPUS[backend])
    usual = on(backend, MODEL, steps=4)["settings"]
    assert (usual["device"], usual["tf32"]) == ("gpu", backend == "jax")
    other = on(backend, MODEL, steps=4, tf32=not usual["tf32"])["settings"]
    assert other["tf32"] is not usual["tf32"]


@slow
def test_jax_on_a_gpu_gets_no_verdict_against_tensorflow_on_a_cpu(tfbench, fake_gpu):
    fake_gpu(GPUS["jax"])
    tfbench.write("bench.py", MODEL)
    done = tfbench("ab", "bench.py", "--b=backend=jax", "--quick", code=None)
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 2 and "device" in said and "not asked for" in said


@slow
def test_beside_jax_pytorch_uses_tf32_too_and_no_peak_is_compared(on, tfbench, fake_gpu):
    fake_gpu(GPUS["jax"])
    assert value(on("jax", MODEL, steps=4), "peak_device_memory") == 12345
    tfbench.at_start("torch", GPUS["torch"])
    sides = "--a=backend=jax", "--b=backend=torch"
    (row,) = tfbench.json("ab", "bench.py", *sides, "--quick", "--trials=1", code=None)
    assert row["ratio"] and "tf32" not in row["differences"]
    compared = [each for each in tfbench.saved() if each["settings"]["steps"] != 4]
    assert {each["settings"]["backend"] for each in compared} == {"jax", "torch"}
    assert all(each["settings"]["tf32"] for each in compared)
    assert all(value(each, "peak_device_memory") is None for each in compared)


SECOND_GPU = """
import torch
from unittest import mock
from torch._subclasses.fake_tensor import FakeTensorMode
from tfbench_core import Scenario
from tfbench_core.backends.torch.backend import Torch

queued = {0: 1, 1: 1}
torch.accelerator.synchronize = lambda device=None: queued.pop(device.index if device else 0)
with FakeTensorMode():  # Its tensors may be on a device that is not there.
    request = mock.Mock(scenario=Scenario(name="", backend="torch"))
    backend = Torch(request, mock.Mock(), mock.Mock())
    backend.sync()
    print(backend.device(), list(queued), backend.pci_buses())
"""


@slow
def test_pytorch_waits_for_the_gpu_that_keras_uses():
    env = {"PYTHONPATH": f"{ROOT}/.venv/torch", "KERAS_BACKEND": "torch"}
    said = subprocess.check_output(
        [sys.executable, "-c", LIBCUDA + SECOND_GPU],
        env=env | {"KERAS_TORCH_DEVICE": "cuda:1"},
        text=True,
        timeout=300,
    )
    assert said.strip() == "gpu [0] ['0000:01:00.0']"


@slow
@pytest.mark.parametrize(
    ("package", "change", "needs"),
    [
        ("torch", "del torch.accelerator", "PyTorch 2.6 or later"),
        ("keras", "keras.__version__ = '3.15.1'", "Keras 3.16 or later, not 3.15.1"),
    ],
)
def test_versions_that_are_too_old_for_pytorch_are_named(on, tfbench, package, change, needs):
    tfbench.at_start(
        "older",
        f"""
        import wrapt

        @wrapt.when_imported("tfbench_core.backends.torch.backend")
        def patch(backend):
            {package} = backend.{package}
            {change}
        """,
    )
    assert needs in on("torch", MODEL, steps_per_call=2, code=3)["message"]
