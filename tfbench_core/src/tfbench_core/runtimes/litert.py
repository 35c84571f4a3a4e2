"""LiteRT, once TensorFlow Lite, with its plain interpreter."""

from __future__ import annotations

import mmap
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.runtime import LoadedModel, chosen_signature

_DEFAULT = "serving_default"
_FLEX = b"Flex"
_RECURRENT = " For a recurrent layer, try unroll=True, or keras.Input(batch_size=1)."


def export(saved_model: Path, path: Path, quantize: str | None, calibration: Sequence[Any]) -> None:
    """Convert with inputs and outputs unchanged, so that a request is the same in every format."""
    import tensorflow as tf
    from ai_edge_litert import schema_py_generated as schema

    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(saved_model), signature_keys=[_DEFAULT]
    )
    # Allow TensorFlow's ops, so that conversion succeeds and the error below can name them.
    sets = tf.lite.OpsSet
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS]
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: iter(calibration)
    path.write_bytes(content := converter.convert())
    model = schema.Model.GetRootAs(content)
    codes = (model.OperatorCodes(i).CustomCode() or b"" for i in range(model.OperatorCodesLength()))
    if flex := sorted(code.removeprefix(_FLEX).decode() for code in codes if code[:4] == _FLEX):
        hint = _RECURRENT if any("TensorList" in op for op in flex) else ""
        raise BenchmarkError(
            f"The file needs TensorFlow's {', '.join(flex)}, which only the Flex delegate has, and "
            f"not the plain interpreter.{hint}"
        )
    graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
    types = (graph.Tensors(i).Type() for graph in graphs for i in range(graph.TensorsLength()))
    if quantize and schema.TensorType.INT8 not in types:
        raise BenchmarkError("The converter found nothing to quantise.")


def load(path: Path, threads: int | None, signature_name: str | None = None) -> LoadedModel:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(path), num_threads=threads or 1)
    runner = _runner(interpreter, signature_name)
    inputs, outputs = _inputs_and_outputs(interpreter, runner)
    if len(interpreter.get_signature_list()) <= 1:
        runner = None  # a live runner holds references that block allocate_tensors
        interpreter.allocate_tensors()
    slots = {name: each["index"] for name, each in inputs.items()}
    shapes = {name: tuple(each["shape"].tolist()) for name, each in inputs.items()}
    results = [(name, each["index"]) for name, each in outputs.items()]
    put, invoke, get = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor

    def resize(x: Mapping[str, Any]) -> None:
        for name, array in x.items():
            interpreter.resize_tensor_input(slots[name], array.shape)
            shapes[name] = array.shape
        interpreter.allocate_tensors()

    def run(x: Mapping[str, Any]) -> dict[str, Any]:
        for name in x:
            if x[name].shape != shapes[name]:
                resize(x)
        for name in x:
            put(slots[name], x[name])
        invoke()
        return {name: get(index) for name, index in results}

    return LoadedModel(
        # Only a runner reaches a signature beyond the file's first.
        run=(lambda x: runner(**x)) if runner else run,
        threads=threads or 1,
        provider="CPU",
        version=version("ai-edge-litert"),
        inputs={
            name: ([None if n < 0 else n for n in each["shape_signature"].tolist()], each["dtype"])
            for name, each in inputs.items()
        },
    )


def signatures(path: Path) -> list[str]:
    from ai_edge_litert import schema_py_generated as schema

    with path.open("rb") as file:
        model = schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    return [
        model.SignatureDefs(i).SignatureKey().decode() for i in range(model.SignatureDefsLength())
    ]


def _runner(interpreter: Any, wanted: str | None) -> Any:
    names = list(interpreter.get_signature_list())
    return (
        interpreter.get_signature_runner(chosen_signature(names, wanted))
        if names or wanted
        else None
    )


def _inputs_and_outputs(interpreter: Any, runner: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the details of the inputs and outputs. Only a signature has the model's names."""
    if runner:
        return runner.get_input_details(), runner.get_output_details()
    ends = interpreter.get_input_details(), interpreter.get_output_details()
    inputs, outputs = ({each["name"]: each for each in side} for side in ends)
    return inputs, outputs
