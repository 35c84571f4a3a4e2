"""What a check run reports: a script's first results, and the code that produced them.

A check run is a seeded run of a few steps of each training call. `tune` reads from the first one
what it may change, and holds each changed version's results against it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

VALIDATION_GROWTH = 8
"""A check run sees enough batches of a validation to compare batches that are so much larger."""
LaterUse = Literal["other data", "unknown"]


@dataclass(frozen=True)
class Site:
    """A call in the user's code, by where it ends. `column` counts bytes of UTF-8."""

    file: str
    line: int
    column: int


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """What a piece of code does besides computing its result from its arguments."""

    is_random: bool = False
    state: str | None = None
    """How it keeps state or has side effects, in words that can follow "it"."""
    changing: str | None = None
    """How it depends on something that may change during the job, in the same form."""

    def __or__(self, other: Behaviour) -> Behaviour:
        return Behaviour(
            is_random=self.is_random or other.is_random,
            state=self.state or other.state,
            changing=self.changing or other.changing,
        )

    @property
    def why_not_repeatable(self) -> str | None:
        """Why running it once cannot stand in for running it every time, or None."""
        return self.state or self.changing or ("is random" if self.is_random else None)


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stage of a tf.data pipeline. `kind` is TensorFlow's name, such as Map or TensorSlice."""

    kind: str
    site: Site | None
    behaviour: Behaviour
    is_in_chain: bool
    """False if it feeds a stage that has several inputs, such as a zip."""
    is_parallel: bool = False
    is_elementwise: bool = False
    """For a map: whether nothing in its function suggests that it would treat a batch as one."""
    later_use: LaterUse | None = None
    """How the function that makes it is called again, where the check run did not get to."""
    cache_bytes: int | None = None
    """About what a cache after it would hold. None if none may go there, or that is not known."""


@dataclass(frozen=True)
class Sketch:
    """Stands for one tensor of some batches, with a projection and a norm for each example."""

    form: str
    rows: list[int]
    projections: list[float]
    norms: list[float]


@dataclass(kw_only=True)
class Pipeline:
    """`role` is `train`, `validation`, or `other` for a dataset that the check did not read."""

    role: str
    stages: list[Stage] = field(default_factory=list)
    length: int | None = None
    seconds_per_batch: float = 0.0
    epochs: list[list[Sketch]] = field(default_factory=list)
    """The first batches of two passes over it."""
    frozen_caches: int = 0
    """How many of its caches hold something that would differ in the next epoch."""


@dataclass(kw_only=True)
class Fit:
    """A call of `fit`. `pipeline` is an index, if it trains on tf.data."""

    site: Site | None
    compile_site: Site | None
    pipeline: int | None
    py_dataset: Behaviour | None
    """That of a PyDataset's `__getitem__`, if it trains on one that has no workers."""
    has_batch_callbacks: bool
    given_steps: list[int]
    """Its `steps_per_epoch` and `validation_steps`, as far as it gives them."""
    validation_batch: int | None
    """The size of its validation's batches, if they could be larger."""
    validates_on_arrays: bool


@dataclass(frozen=True, kw_only=True)
class Step:
    """The statements of a custom loop that go from its tape to its update."""

    file: str
    first_line: int
    last_line: int
    is_function: bool
    """Whether the lines are a whole function's. Otherwise they need the two lists below."""
    is_traced: bool = False
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    behaviour: Behaviour = field(default_factory=Behaviour)


@dataclass(kw_only=True)
class Check:
    """Each of `losses` has pairs of a count of steps or examples, and the mean loss up to it.

    Keras's metrics are there too, each as if it were a loss.
    """

    losses: list[list[tuple[int, float]]] = field(default_factory=list)
    pipelines: list[Pipeline] = field(default_factory=list)
    uses: list[int] = field(default_factory=list)
    """The index of the pipeline that each training or validation read, in order."""
    fits: list[Fit] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    has_debugging_ops: bool = False
    """Whether the code has assertions or prints in TensorFlow ops, which XLA would drop."""
    counts_other_steps: bool = False
    """Whether the code may give `evaluate` or `predict` a number of steps."""
