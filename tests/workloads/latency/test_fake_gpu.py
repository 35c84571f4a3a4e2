"""ONNX Runtime with a CUDA provider that, like the real one, falls back without its libraries."""

import numpy as np
import pytest

from harness import value

CUDA_PROVIDER = """
import os, wrapt

@wrapt.when_imported("onnxruntime")
def patch(ort):
    cuda, cpu, libraries = "CUDAExecutionProvider", "CPUExecutionProvider", []

    class Session(ort.InferenceSession):
        def __init__(self, path, options, providers):
            self.chosen = providers if libraries else [cpu]
            super().__init__(path, options, providers=[cpu])

        def get_providers(self):
            return self.chosen

    ort.InferenceSession, ort.get_available_providers = Session, lambda: [cuda, cpu]
    ort.preload_dlls = lambda: libraries.extend(os.environ.get("LIBRARIES", "cudnn").split())

@wrapt.when_imported("tfbench_core.planning.machine")
def patch_machine(machine):
    machine.probe = lambda *_: {"gpus": 2}
"""


@pytest.fixture
def model(tfbench, fake_gpu):
    import onnx
    from onnx import helper

    fake_gpu(CUDA_PROVIDER)
    ends = [[helper.make_tensor_value_info(name, 1, [1, 64])] for name in "xy"]
    weights = [onnx.numpy_helper.from_array(np.ones((64, 64), "float32"), "w")]
    graph = helper.make_graph([helper.make_node("MatMul", "xw", "y")], "g", *ends, weights)
    made = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])
    onnx.save(made, tfbench.folder / "m.onnx")
    return "m.onnx"


def test_an_exported_file_runs_on_the_gpu_and_gets_its_readings(tfbench, model):
    result = tfbench.run(model, settings={"seconds": 4, "request_rate": 200})
    assert result["environment"]["provider"] == "CUDAExecutionProvider"
    assert result["settings"]["device"] == "gpu"
    assert value(result, "gpu_utilisation") == pytest.approx(0.8)
    assert value(result, "energy_per_example") == pytest.approx(100 / 200, rel=0.2)


def test_a_provider_that_falls_back_is_on_the_cpu_and_gets_no_verdict(tfbench, model):
    tfbench.run(model, "--output=gpu", settings={"steps": 200})
    fallen = tfbench.run(model, "--output=cpu", settings={"steps": 200}, env={"LIBRARIES": ""})
    assert fallen["settings"]["device"] == "cpu" and "gpu_utilisation" not in fallen["metrics"]
    (row,) = tfbench.json("compare", "gpu", "cpu", code=None)
    assert row["verdict"] == "refused" and "onnxruntime-gpu" in row["message"]
