"""TensorFlow's binary BenchmarkEntries, as `tf.test.Benchmark.report_benchmark` writes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfbench_core.analysis.series import named, scores
from tfbench_core.analysis.step_rate import timed_seconds, timed_steps
from tfbench_core.contract.protobufs import message_class
from tfbench_core.contract.result import Result
from tfbench_core.reports import tensorflow_names

# The part of test_log.proto that is written. On the wire, a map is a repeated pair. proto2 writes
# a field that is set to zero, which a Value's oneof needs.
_SCHEMA = """
name: "test_log.proto" syntax: "proto2"
message_type {name: "Benchmarks"
  field {name: "entry" number: 1 type_name: ".Benchmark" label: LABEL_REPEATED}}
message_type {name: "Benchmark"
  field {name: "name" number: 1 type: TYPE_STRING}
  field {name: "iters" number: 2 type: TYPE_INT64}
  field {name: "wall_time" number: 4 type: TYPE_DOUBLE}
  field {name: "extras" number: 6 type_name: ".Extra" label: LABEL_REPEATED}
  field {name: "metrics" number: 7 type_name: ".Metric" label: LABEL_REPEATED}}
message_type {name: "Extra"
  field {name: "key" number: 1 type: TYPE_STRING}
  field {name: "value" number: 2 type_name: ".Value"}}
message_type {name: "Value"
  field {name: "double_value" number: 1 type: TYPE_DOUBLE}
  field {name: "string_value" number: 2 type: TYPE_STRING}}
message_type {name: "Metric"
  field {name: "name" number: 1 type: TYPE_STRING}
  field {name: "value" number: 2 type: TYPE_DOUBLE}
  field {name: "min_value" number: 3 type_name: ".Bound"}
  field {name: "max_value" number: 4 type_name: ".Bound"}}
message_type {name: "Bound" field {name: "value" number: 1 type: TYPE_DOUBLE}}
"""


def render(results: Sequence[Result]) -> bytes:
    # An entry has no status field, so one for a failed run would read as a pass in no time.
    entries = (_entry(name, result) for name, result in named(results) if result.measured)
    benchmarks = message_class(_SCHEMA, "Benchmarks")
    return b"".join(benchmarks(entry=[entry]).SerializeToString() for entry in entries)


def _entry(name: str, result: Result) -> dict[str, Any]:
    values = {metric: score.value for metric, score in scores(result).items()}
    metrics = tensorflow_names.metrics(values, result)
    for metric in metrics:
        metric |= {key: {"value": metric[key]} for key in tensorflow_names.BOUNDS if key in metric}
    extras = [
        {"key": key, "value": {"string_value" if isinstance(value, str) else "double_value": value}}
        for key, value in tensorflow_names.extras(values, result).items()
    ]
    # `throughput` stays unset: the proto defines it as MB/s.
    return {
        "name": name,
        "iters": timed_steps(*result.trials) or round(values.get("iters", 0)) or None,
        "wall_time": timed_seconds(result) or values.get("wall_time"),
        "extras": extras,
        "metrics": metrics,
    }
