"""Compare a runtime's outputs with Keras's. docs/latency.md states the rules."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tfbench_core.contract.errors import BenchmarkError, Diverged
from tfbench_core.contract.events import Extra
from tfbench_core.contract.scenario import Scenario
from tfbench_core.results import extras
from tfbench_core.results.metrics import ACCURACY, ORIGINAL_ACCURACY
from tfbench_core.worker import finite
from tfbench_core.worker.recorder import Recorder

Arrays = Mapping[str, Any]
# Shares of an output's range, and of its largest size, which bounds what rounding does.
_FULL, _TF32, _HALF = (1e-3, 1e-5), (1e-2, 1e-3), (5e-2, 1e-2)
_LARGEST = float(np.finfo(np.float32).max)
_FEW = 50  # predictions
_LEAST_AGREEMENT, _MOST_ACCURACY_LOST, _MOST_ERROR = 0.9, 0.03, 0.25
_NO_SCORE = "There is no score."
_FLAT = (
    "The outputs hardly depend on the input, as in a deep model that is not trained, so their "
    "check says little."
)


class Sample(NamedTuple):
    """A request to check, with Keras's answer, or else one to time."""

    inputs: Arrays
    expected: Arrays | None
    labels: Any = None


def least_for(agreement: float | None) -> int:
    """Return how many predictions it takes to tell this agreement from one just below it."""
    return math.ceil(round(1 / max(1 - agreement, 0.001), 6)) if agreement else 0


@dataclass
class _Output:
    first: Any
    low: float = np.inf
    high: float = -np.inf
    error: float = 0.0
    change: float = 0.0
    """The most by which Keras's answers differ from its first."""
    agreed: int = 0
    ranked: int = 0
    sums: Any = 0.0
    """The count of values, and the sums of Keras's, of their squares, and of the squared errors."""

    def add(self, expected: Any, found: Any) -> None:
        if expected.dtype.kind in "OSU":
            wrong = expected.astype("S") != np.char.encode(_as_text(found))
            self.error = max(self.error, float(wrong.any()))
            self.change = np.inf
            return
        expected, found = expected.astype(np.float64), found.astype(np.float64)
        shown = expected[np.isfinite(expected)]
        self.low = min(self.low, shown.min(initial=np.inf))
        self.high = max(self.high, shown.max(initial=-np.inf))
        self.error = max(self.error, _distance(found, expected))
        if shown.size == expected.size and np.isfinite(found).all():
            squares = np.square(shown).sum(), np.square(found - expected).sum()
            self.sums += np.array([shown.size, shown.sum(), *squares])
        same_shape = expected.shape == self.first.shape
        self.change = max(self.change, _distance(expected, self.first) if same_shape else np.inf)
        if self.is_float and expected.ndim > 1 and expected.shape[-1] > 1:
            same = expected.argmax(-1) == found.argmax(-1)
            self.agreed, self.ranked = self.agreed + int(same.sum()), self.ranked + same.size

    @property
    def is_float(self) -> bool:
        return bool(self.first.dtype.kind == "f")

    @property
    def relative_error(self) -> float:
        """The typical error, over the standard deviation of Keras's values."""
        if not (self.is_float and np.ndim(self.sums) and self.sums[0] > 1):
            return 0.0
        count, total, squares, errors = self.sums
        spread = squares - total**2 / count
        return math.sqrt(errors / spread) if spread > _FULL[1] ** 2 * squares else 0.0

    def tolerance(self, shares: tuple[float, float]) -> float:
        if not self.is_float or self.high < self.low:
            return 0.0
        return shares[0] * (self.high - self.low) + shares[1] * max(self.high, -self.low)


def _distance(one: Any, other: Any) -> float:
    """A mask that only one of them has is as far off as a float32 can be."""
    differ = one != other
    return float(min(np.abs(one[differ] - other[differ]).max(initial=0), _LARGEST))


def _as_text(found: Any) -> Any:
    words = [each.decode() if isinstance(each, bytes) else each for each in found.flat]
    return np.array(words, str).reshape(found.shape)


def _hits(scores: Any, labels: Any) -> list[bool]:
    """Whether each top class is right. Empty unless the labels are class ids, or one-hot rows."""
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.ndim != 2 or scores.shape[1] < 2 or labels.dtype.kind not in "fiub":
        return []
    if (
        labels.shape == scores.shape
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(-1) == 1).all()
    ):
        labels = labels.argmax(-1)
    if labels.size != len(scores) or not np.isin(labels, range(scores.shape[1])).all():
        return []
    return list(map(bool, scores.argmax(-1) == labels.ravel()))


class OutputCheck:
    def __init__(self, scenario: Scenario, recorder: Recorder) -> None:
        self._scenario, self._recorder = scenario, recorder
        self._outputs: dict[str, _Output] = {}
        self._requests, self._has_other_labels = 0, False
        self._right: dict[str, list[bool]] = {ACCURACY: [], ORIGINAL_ACCURACY: []}

    def add(self, expected: Arrays | None, found: Any, labels: Any = None, hint: str = "") -> None:
        """`hint` says what else may explain outputs that are not finite."""
        if not isinstance(found, Mapping):
            raise BenchmarkError(
                f"The runtime's run must return arrays by name, not {type(found).__name__}."
            )
        if not finite.all_finite(found.values()):
            advice = hint or _NO_SCORE
            raise Diverged(f"The outputs in {self._scenario.runtime} are not finite. {advice}")
        self._requests += expected is not None
        for name, array in (expected or {}).items():
            got = np.asarray(found[name]) if name in found else None
            if got is None or got.shape != array.shape:
                shapes = {key: np.shape(value) for key, value in found.items()}
                raise Diverged(
                    f"Keras gives {name} the shape {array.shape}, and {self._scenario.runtime} "
                    f"gives {shapes}. {_NO_SCORE}"
                )
            self._outputs.setdefault(name, _Output(array)).add(array, got)
        if labels is not None and (first := next(iter(expected or found), None)):
            self._right[ACCURACY] += (hits := _hits(found[first], labels))
            self._has_other_labels |= not hits
            self._right[ORIGINAL_ACCURACY] += _hits(expected[first], labels) if expected else []

    def conclude(self, device: str) -> None:
        """Raises Diverged where a format that should be exact is not."""
        s, recorder, outputs = self._scenario, self._recorder, self._outputs
        shares = [each.agreed / each.ranked for each in outputs.values() if each.ranked]
        if s.max_error is not None and not outputs:
            raise BenchmarkError("max_error cannot be checked for this model. Drop it.")
        if s.min_agreement is not None and not shares:
            raise BenchmarkError(
                "min_agreement needs an output with a score for each class, the same at every "
                "call. Use max_error."
            )
        ranked = min((each.ranked for each in outputs.values() if each.ranked), default=0)
        if ranked < (least := least_for(s.min_agreement)):
            raise BenchmarkError(
                f"min_agreement={s.min_agreement:g} needs {least} different examples to check, "
                f"beside any that calibrate, and the data gave {ranked}. Give it more."
            )
        if s.quantize and 0 < ranked < _FEW:
            recorder.warn(f"The error and the top-1 agreement rest on only {ranked} example(s).")
        accuracies = {name: fmean(hits) for name, hits in self._right.items() if hits}
        if self._has_other_labels and (accuracies or recorder.has_given_inputs):
            recorder.warn("There is no accuracy, since not every label is a class id from 0.")
        # An exact export is checked on too few examples, and its accuracy is the original's.
        if self._has_other_labels or (outputs and not s.quantize):
            accuracies = {}
        for name, share in accuracies.items():
            recorder.standard(name, share)
        if not outputs:
            return
        has_own_gate = s.max_error is not None or s.min_agreement is not None
        if s.quantize and not has_own_gate and (why := self._far_off(shares, accuracies)):
            recorder.attach(extras.FAR_OFF, f"Its answers are far off: {why}.")
        if not s.quantize:
            self._require_close(device)
        if self._requests > 1 and all(o.change <= o.tolerance(_FULL) for o in outputs.values()):
            recorder.warn(_FLAT)
        error = max(each.error for each in outputs.values())
        recorder.standard("output_error", error, maximum=s.max_error)
        if shares:
            recorder.standard("top_1_agreement", min(shares), minimum=s.min_agreement)
        recorder.standard("checked_examples", self._requests * recorder.setting("batch_size"))

    def _far_off(self, agreements: list[float], accuracies: Mapping[str, float]) -> str | None:
        before, after = (accuracies.get(name, 0.0) for name in (ORIGINAL_ACCURACY, ACCURACY))
        if before - after > _MOST_ACCURACY_LOST:
            return f"its accuracy is {after:.1%}, and the original's {before:.1%}"
        if (agreement := min(agreements, default=1.0)) < _LEAST_AGREEMENT:
            return f"its top class is the original's for {agreement:.1%} of the examples"
        error = max(each.relative_error for each in self._outputs.values())
        return f"its error is {error:.0%} of the outputs' spread" if error > _MOST_ERROR else None

    def _require_close(self, device: str) -> None:
        s, recorder = self._scenario, self._recorder
        shares = _TF32 if device == "gpu" else _FULL
        shares = shares if recorder.setting("precision") == "fp32" else _HALF
        for name, output in self._outputs.items():
            limit = output.tolerance(shares) if s.max_error is None else s.max_error
            if output.error > limit:
                worst = max(each.error for each in self._outputs.values())
                recorder.emit(Extra(extras.MISMATCH, worst))
                raise Diverged(
                    f"In {s.runtime}, {name} differs from Keras's by up to {output.error:.3g}, and "
                    f"the tolerance is {limit:.3g}. {_NO_SCORE} To accept more, set max_error."
                )
