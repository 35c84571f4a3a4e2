"""The table of checks. Each judges what a trial did, and not what its settings claim."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfbench_core.contract import limits
from tfbench_core.contract.result import Result
from tfbench_core.results import extras
from tfbench_core.results.display import quantity
from tfbench_core.settings.backends import TF32_ERROR

_MORE_THREADS = 40
_TF32 = 1e-2


class Unverifiable(Exception):
    """This machine cannot show it. The text says why."""


@dataclass(frozen=True)
class Observed:
    result: Result
    trace: bytes

    def __getitem__(self, key: str) -> Any:
        """What the model saw. See `workloads.verification`."""
        return json.loads(self.result.extras["seen"])[key]


Settings = Mapping[str, Any]
Trials = Callable[[Settings], Observed]
Judge = Callable[[Observed, Trials], tuple[bool, str]]
"""Whether it passed, and what was seen. It may ask for other trials, to hold this one against."""


@dataclass(frozen=True)
class Check:
    """Checks with the same settings share a trial."""

    name: str
    settings: Settings
    judge: Judge


REFERENCE = {"device": "cpu", "tf32": False}


def _on(kind: str) -> Judge:
    def judge(ran: Observed, _: Trials) -> tuple[bool, str]:
        places = [each.rpartition("device:")[2] for each in ran["weights_on"]]
        right = all(each.startswith(kind.upper()) for each in places)
        return right, f"weights on {', '.join(places)}"

    return judge


def _same_weights(tolerance: float, replicas: int | None = None) -> Judge:
    def judge(ran: Observed, trials: Trials) -> tuple[bool, str]:
        own, true = ran["moved"], trials(REFERENCE)["moved"]
        error = max(abs(a - b) for a, b in zip(own, true, strict=True)) / max(map(abs, true))
        count = ran["replicas"]
        seen = (
            f"{count} replica{'' if count == 1 else 's'}; the update is {error:.0e} off one CPU's"
        )
        return error < tolerance and replicas in (None, count), seen

    return judge


def _both(first: Judge, second: Judge) -> Judge:
    def judge(ran: Observed, trials: Trials) -> tuple[bool, str]:
        (one, said), (other, more) = first(ran, trials), second(ran, trials)
        return one and other, f"{said}; {more}"

    return judge


def _saw(key: str, wanted: Any, words: str) -> Judge:
    return lambda ran, _: (ran[key] == wanted, words.format(ran[key]))


def _compiled(ran: Observed, _: Trials) -> tuple[bool, str]:
    kernels = [op for op in ran.result.extras.get(extras.TOP_OPS, []) if "(XLA)" in op["op"]]
    return bool(kernels), f"{sum(op['share'] for op in kernels):.0%} of op time in XLA's kernels"


def _traced(word: str, *, wanted: bool = True) -> Judge:
    def judge(ran: Observed, _: Trials) -> tuple[bool, str]:
        found = word.encode() in ran.trace
        seen = f"{word} in the trace" if found else f"no {word} in the trace"
        return bool(ran.trace) and found == wanted, seen

    return judge


def _more_threads(than: Settings) -> Judge:
    def judge(ran: Observed, trials: Trials) -> tuple[bool, str]:
        if not ran["threads"]:
            raise Unverifiable("only Linux lists a process's threads")
        more = ran["threads"] - trials(than)["threads"]
        return more > _MORE_THREADS * 3 / 4, f"{more} more threads"

    return judge


def _onednn(ran: Observed, trials: Trials) -> tuple[bool, str]:
    if not ran.result.settings["onednn"]:
        raise Unverifiable("this build of TensorFlow has no oneDNN")
    return _traced("_Mkl")(ran, trials)


def _skipped_overflows(ran: Observed, _: Trials) -> tuple[bool, str]:
    skipped = ran.result.value("skipped_steps") or 0
    return skipped > 0 and any(ran["moved"]), f"{skipped:g} updates overflowed and were skipped"


def _pooled(ran: Observed, _: Trials) -> tuple[bool, str]:
    peak = ran.result.value("peak_tensor_memory")
    return bool(peak), f"the pool held {quantity(peak, 'bytes')}"


def _pruned(ran: Observed, _: Trials) -> tuple[bool, str]:
    return abs(ran["zeros"] - 0.5) < 0.01, f"{ran['zeros']:.0%} of a kernel is zero"


def _rounds_as_reported(ran: Observed, _: Trials) -> tuple[bool, str]:
    error, tf32 = ran["product_error"], ran.result.settings["tf32"]
    return (error > TF32_ERROR) == tf32, f"a product is {error:.0e} off, and tf32 is {tf32}".lower()


def _waited(ran: Observed, _: Trials) -> tuple[bool, str]:
    return ran["clocked"] > 0.7, f"it timed {ran['clocked']:.0%} of the wait for the result"


def _returned_early(ran: Observed, _: Trials) -> tuple[bool, str]:
    return ran["returned"] < 0.5, f"a call returned after {ran['returned']:.0%} of its work"


def _batch_beside_the_weights(ran: Observed, _: Trials) -> tuple[bool, str]:
    place = ran["device"].rpartition("device:")[2]
    return ran["weights_on"][0].endswith(place), f"the batch is on {place}"


def _energy(ran: Observed, _: Trials) -> tuple[bool, str]:
    if not (joules := ran.result.value("energy_per_example")):
        raise Unverifiable("this GPU has no energy counter of its own, or is shared")
    watts = joules * (ran.result.value() or 0)
    return 1 < watts < 3000, f"{watts:.0f} W"


def checks(device: str, gpus: int) -> Iterator[Check]:
    """Those that cannot run here are skipped, with the planner's reason."""
    many = gpus if device == "gpu" else 2
    exact = {"tf32": False}
    close = 5 * _TF32 if device == "tpu" else 1e-3  # a TPU multiplies in bf16
    yield Check("device", exact, _on(device))
    clock = {"workload": "clock"}
    if device != "cpu":  # On a CPU these two could not fail.
        yield Check("the device trains as a CPU does", exact, _same_weights(close))
        yield Check("the clock waits", clock, _waited)
    yield Check("execution=async", clock := clock | {"execution": "async"}, _returned_early)
    yield Check("the clock waits, with async", clock, _waited)

    yield Check("xla", compiled := {"xla": True, **exact}, _compiled)
    yield Check("xla trains the same", compiled, _same_weights(close))
    yield Check(
        "eager", eager := {"eager": True, "feed": "cached"}, _saw("eager", True, "eager: {}")
    )
    yield Check("feed=cached", eager, _batch_beside_the_weights)
    yield Check(
        "fp16",
        half := {"precision": "fp16", "targets": 100.0},
        _saw("dtype", "float16", "activations in {}"),
    )
    yield Check("loss_scale=dynamic", half, _skipped_overflows)
    wide = len(limits.allowed_cpus()) + _MORE_THREADS
    bfloat16 = {"precision": "bf16", "data_threads": wide}
    yield Check("bf16", bfloat16, _saw("dtype", "bfloat16", "activations in {}"))
    yield Check("data_threads", bfloat16, _more_threads(exact))
    pruning = {"pruning.end_step": 2, "pruning.frequency": 1}
    yield Check(
        "steps_per_call",
        fused := {"steps_per_call": 3, **pruning},
        _saw("updates_per_call", 3, "{} updates in one call"),
    )
    yield Check("pruning", fused, _pruned)

    host = {**REFERENCE, "allocator": "pool", "onednn": False, "intra_op_threads": wide}
    yield Check("intra_op_threads", host, _more_threads(REFERENCE))
    yield Check("allocator=pool", host, _pooled)
    yield Check("onednn=false", host, _traced("_Mkl", wanted=False))
    host = {**REFERENCE, "onednn": True, "inter_op_threads": wide}
    yield Check("onednn=true", host, _onednn)
    yield Check("inter_op_threads", host, _more_threads(REFERENCE))

    on_gpu = {"device": "gpu"}
    yield Check("tf32", on_gpu, _rounds_as_reported)
    yield Check("tf32=false", on_gpu | exact, _rounds_as_reported)
    yield Check("amp", on_gpu | {"precision": "amp"}, _traced("AutoMixedPrecision"))
    tweaks = ("gpu_private_threads", "persistent_batch_norm", "explicit_placement")
    tweaked = on_gpu | dict.fromkeys(tweaks, True)
    yield Check(tweaks[0], tweaked, _traced("tf_gpu_private"))
    yield Check(tweaks[1], tweaked, _traced("FusedBatchNormGrad"))
    yield Check(tweaks[2], tweaked, _saw("pinned", True, "ops are pinned to a GPU: {}"))
    yield Check("energy", on_gpu | {"seconds": 3}, _energy)

    mirrored = {"strategy": "mirrored", "devices": max(2, many), **exact}
    same = _same_weights(close, max(2, many))
    yield Check("mirrored replicas", mirrored, same)
    yield Check("mirrored replicas, with xla", mirrored | {"xla": True}, _both(same, _compiled))
    copies = _both(_traced("CollectiveReduce", wanted=False), _traced("NcclAll", wanted=False))
    for way, judge in (("nccl", _traced("NcclAllReduce")), ("hierarchical_copy", copies)):
        yield Check(f"all_reduce={way}", mirrored | {"all_reduce": way}, _both(same, judge))
    scaled = {"strategy": "mirrored", "devices": many, "xla": True, **half}
    yield Check("mirrored, with xla and fp16", scaled, _skipped_overflows)
    yield Check("two workers", {"workers": 2, **exact}, _same_weights(close, 2))
