"""Requests to TensorFlow: to the traced Keras model, and to a SavedModel."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfbench_core.contract import limits
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.protobufs import message_class
from tfbench_core.contract.runtime import LoadedModel, chosen_signature

# The part of saved_model.proto that names the signatures.
_SCHEMA = """
name: "saved_model.proto" syntax: "proto3"
message_type {name: "SavedModel"
  field {name: "meta_graphs" number: 2 type_name: ".MetaGraph" label: LABEL_REPEATED}}
message_type {name: "MetaGraph"
  field {name: "signature_def" number: 5 type_name: ".Signature" label: LABEL_REPEATED}}
message_type {name: "Signature" field {name: "key" number: 1 type: TYPE_STRING}}
"""


def trace(
    function: Any, signature: Sequence[Any], xla: bool, eager: bool, device: str
) -> LoadedModel:
    import tensorflow as tf

    serve, names = function.python_function, [spec.name for spec in signature]
    if not eager:
        serve = tf.function(serve, input_signature=signature, jit_compile=xla)
    convert, how = tf.convert_to_tensor, "XLA" if xla else ""
    return _loaded(lambda x: serve(*[convert(x[name]) for name in names]), device, how)


def export(saved_model: Path, path: Path) -> None:
    shutil.move(saved_model, path)


def signatures(path: Path) -> list[str]:
    saved = message_class(_SCHEMA, "SavedModel").FromString((path / "saved_model.pb").read_bytes())
    names = (each.key for each in saved.meta_graphs[0].signature_def)
    return sorted(name for name in names if not name.startswith("__"))


def load(
    path: Path, threads: int | None, device: str, signature_name: str | None = None
) -> LoadedModel:
    import tensorflow as tf

    if threads:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    gpus = [] if device == "cpu" else tf.config.list_physical_devices("GPU")[:1]
    tf.config.set_visible_devices(gpus, "GPU")
    model = tf.saved_model.load(str(path))
    if not model.signatures:
        raise BenchmarkError(
            "It has no signature. Save it with model.export, or with signatures= in "
            "tf.saved_model.save."
        )
    name = chosen_signature(list(model.signatures), signature_name)
    specs, convert = model.signatures[name].structured_input_signature[1], tf.convert_to_tensor
    if unknown := [key for key, spec in specs.items() if spec.shape.rank is None]:
        raise BenchmarkError(
            f"It does not say how many axes {unknown[0]} has. Save it with a shape for each input."
        )
    inputs = {key: (spec.shape.as_list(), spec.dtype.as_numpy_dtype) for key, spec in specs.items()}
    serve = model.signatures[name]
    serve.kept_alive = model  # a signature does not keep the model's variables alive

    def run(x: Mapping[str, Any]) -> Any:
        return serve(**{key: convert(array) for key, array in x.items()})

    return _loaded(run, "gpu" if gpus else "cpu", "", inputs)


def _loaded(call: Callable[[Any], Any], device: str, how: str, inputs: Any = None) -> LoadedModel:
    import tensorflow as tf

    variable = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    threads = tf.config.threading.get_intra_op_parallelism_threads()
    threads = threads or (int(variable) if variable.isdigit() else 0)
    return LoadedModel(
        run=lambda x: {name: tensor.numpy() for name, tensor in call(x).items()},
        threads=threads or len(limits.allowed_cpus()),
        provider=f"{device.upper()} {how}".strip(),
        device=device,
        version=tf.__version__,
        inputs=inputs,
    )
