"""Tell from a tf.data stage's kind and ops whether it is random, keeps state, or mixes examples.

Only what is known to be harmless counts as such.
"""

from __future__ import annotations

import re
from typing import Any

import tensorflow as tf

from tfbench_core.backends.tensorflow import private
from tfbench_core.contract.check import Behaviour

_PLAIN_KINDS = re.compile(
    r"Tensor(Slice)?|Range|(Parallel)?(Map|Batch|Interleave)|PaddedBatch|Unbatch|Rebatch|Filter|"
    r"FlatMap|Window|Zip|Concatenate|Take(While)?|Skip|Shard|Repeat|Cache|Prefetch|Scan|Generator|"
    r"TextLine|TFRecord|FixedLengthRecord|Csv|GroupByWindow|AssertCardinality|ParseExample|"
    r"Options|Variant|Name|Restructured|NormalizeStructure|IgnoreErrors|Shuffle"
)
_RANDOM_OPS = re.compile(r"Random|Shuffle|SampleDistorted|Multinomial|Rng|TruncatedNormal|Sampler")
_HARMLESS_STATEFUL_OPS = re.compile(
    r"Assert|ReadFile|LookupTable(Find|Size)V2|If|While|Case|StatefulPartitionedCall|"
    r"(Eager)?PyFunc|\w+Dataset(V\d)?"
)
_READS_FILES = re.compile(r"ReadFile|TextLine|TFRecord|FixedLengthRecord|Csv|CSV|PyFunc")
_READS_A_VARIABLE = re.compile(r"ReadVariableOp|ResourceGather\w*|VariableShape")
_MIXING_OPS = re.compile(
    r"Max|Min|Sum|Mean|Prod|All|Any|Arg(Max|Min)|Cum\w+|Unique\w*|TopK\w*|Where|\w*Segment\w+|"
    r"(Stateless)?(If|While|Case)|\w*(Softmax|Norm|Bincount|Histogram|PyFunc)\w*"
)


def of_ops(stage: private.Stage) -> Behaviour:
    """Python code within the stage is not looked at."""
    is_random = any(map(_RANDOM_OPS.search, stage.ops)) or private.reshuffles(stage)
    others = sorted(
        op
        for op in stage.ops
        if private.is_stateful(op)
        and not (_RANDOM_OPS.search(op) or _HARMLESS_STATEFUL_OPS.fullmatch(op))
    )
    variables = [v for each in stage.functions for v in each.function.graph.variables]
    # Keras's random layers keep their seeds in variables, and are meant for parallel maps.
    if is_random and variables and all("seed_generator" in each.name for each in variables):
        others = [op for op in others if "VariableOp" not in op]
    writing = [op for op in others if not _READS_A_VARIABLE.fullmatch(op)]
    return Behaviour(
        is_random=is_random or not _PLAIN_KINDS.fullmatch(stage.kind),
        state=f"has the op {writing[0]}, which keeps state" if writing else None,
        changing="reads a variable" if others else None,
    )


def may_read_files(stage: private.Stage) -> bool:
    return any(map(_READS_FILES.search, (stage.kind, *stage.ops)))


def is_elementwise(stage: private.Stage) -> bool:
    """Whether a map may well give the same for a batch as for each of its examples."""
    specs: list[Any] = tf.nest.flatten(
        [each.element_spec for each in (stage.dataset, *stage.inputs)]
    )
    is_regular = all(
        isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs
    )
    return is_regular and not any(map(_MIXING_OPS.fullmatch, stage.ops))
