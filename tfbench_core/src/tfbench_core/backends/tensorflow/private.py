"""The only module that uses the private API of TensorFlow. Each function has a test."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.eager import backprop, context, record
from tensorflow.python.eager.polymorphic_function import tracing_compilation
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import script_ops
from tensorflow.python.util import _pywrap_util_port

GRAPH_CALL = ConcreteFunction, "_call_flat"
"""The method through which every call of a traced function goes, from Python or from a graph."""
ITERATOR = OwnedIterator
"""The class of `iter(dataset)`."""
PIPELINE_OWNERS = OwnedIterator, OwnedMultiDeviceIterator
"""A pipeline is closed when the attributes of one of these go."""
STAGE_FUNCTION = StructuredFunctionWrapper
"""Its constructor traces the function of a stage such as `map`, which is its first argument."""
TRACING = tracing_compilation, "_create_concrete_function"
"""The function that traces a tf.function, and returns the concrete function."""
OWN_GRADIENTS = (record, "record_operation"), (record, "record_operation_backprop_only")
"""These give a tape the `backward_function` of a traced call or a custom gradient."""


@contextmanager
def around_eager_gradients(around: Callable[[str], AbstractContextManager[Any]]) -> Iterator[None]:
    """`around` gets the name scope of each op whose gradient a tape computes."""

    def gradient(*arguments: Any) -> Any:
        with around(arguments[-1] or ""):
            return backprop._gradient_function(*arguments)

    pywrap_tfe.TFE_Py_RegisterGradientFunction(gradient)
    try:
        yield
    finally:
        pywrap_tfe.TFE_Py_RegisterGradientFunction(backprop._gradient_function)


def onednn_enabled() -> bool:
    """Whether oneDNN kernels are in use. The default depends on the CPU."""
    return bool(_pywrap_util_port.IsMklEnabled())


def eager_device() -> str:
    """Return the device of the enclosing `tf.device`, or "" outside any."""
    return str(context.context().device_name)


def start_recording_graphs() -> None:
    context.enable_run_metadata()


def recorded_nodes() -> list[Any]:
    """Stop recording, and return the nodes that ran, as Grappler and clustering left them."""
    metadata = context.export_run_metadata()
    context.disable_run_metadata()
    functions = metadata.function_graphs if metadata else ()
    return [node for each in functions for graph in each.partition_graphs for node in graph.node]


def called_graph(op: Any, name: str) -> Any:
    """The traced body of a function that `op` names in an attribute."""
    return op.graph._get_function(name).graph


@dataclass(frozen=True)
class Stage:
    """A step of a tf.data pipeline: its `kind`, such as Shuffle, and its buffer's or batch's size.

    `ops` are the types of the ops in its functions, however deep.
    """

    kind: str
    size: int | None
    ops: frozenset[str]
    dataset: Any
    functions: tuple[Any, ...]
    """Each is a STAGE_FUNCTION."""
    stateful: bool
    calls: int | None
    """How many run at once, where that was given. Below 0, TensorFlow chooses."""
    inputs: tuple[Any, ...]


def stages(dataset: Any) -> list[Stage]:
    """Return a pipeline's stages, from the last to the first."""
    found, pending = [], [dataset]
    while pending:
        each = pending.pop(0)
        size = getattr(each, "_buffer_size", getattr(each, "_batch_size", None))
        graphs = [function.function.graph.as_graph_def() for function in each._functions()]
        bodies = [body.node_def for graph in graphs for body in graph.library.function]
        ops = {node.op for nodes in (*(g.node for g in graphs), *bodies) for node in nodes}
        kind = type(each).__name__.strip("_").removesuffix("V2").removesuffix("Dataset")
        calls = getattr(each, "_num_parallel_calls", getattr(each, "_num_parallel_reads", None))
        functions = tuple(each._functions())
        stateful = any(
            op._is_stateful for f in functions for op in f.function.graph.get_operations()
        )
        facts = functions, stateful, _known(calls), tuple(each._inputs())
        found.append(Stage(kind, _known(size), frozenset(ops), each, *facts))
        pending += each._inputs()
    return found


def reshuffles(stage: Stage) -> bool:
    """Whether it is a shuffle that gives each epoch another order."""
    return stage.kind == "Shuffle" and stage.dataset._reshuffle_each_iteration is not False


def is_stateful(op_type: str) -> bool:
    """A call of a function, whose type is the function's name, is not stateful in itself."""
    return bool(getattr(op_def_registry.get(op_type), "is_stateful", False))


def drops_remainder(batching: Stage) -> bool:
    return bool(_known(batching.dataset._drop_remainder))


def _known(count: Any) -> int | None:
    value = None if count is None else tf.get_static_value(count)
    return None if value is None else int(value)


def is_compiled_by_xla(concrete: Any) -> bool:
    return bool(getattr(concrete._attrs.get("_XlaMustCompile"), "b", False))


def runs_python_op() -> bool:
    """Whether any thread is inside a generator, a `py_function` or a `numpy_function`."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in walk_stack(top))
    return any(frame.f_globals is vars(script_ops) for frame in frames)
