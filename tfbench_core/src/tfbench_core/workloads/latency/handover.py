"""What the process that exports a model leaves for those that time it."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tfbench_core.contract import events
from tfbench_core.contract.protocol import Request
from tfbench_core.contract.runtime import LoadedModel
from tfbench_core.worker.backend import Backend
from tfbench_core.worker.run import Run
from tfbench_core.workloads.latency.outputs import Sample

_FACTS, _SAMPLES, _EVENTS = "facts.json", "samples.pickle", "events.jsonl"
_RETOLD = (
    events.Setting,
    events.Environment,
    events.Warning,
    events.Extra,
    events.Used,
    events.Guarded,
)


@dataclass(frozen=True, kw_only=True)
class Handover:
    """What only the model's own process could see. It is kept in `folder`."""

    folder: str
    path: str
    model: dict[str, int | float | None] = field(default_factory=dict)
    asked_for: list[str] = field(default_factory=list)
    inputs: dict[str, str | None] = field(default_factory=dict)

    def write(self, samples: Iterable[Sample], said: Path) -> None:
        """Save the samples and the facts. `said` is the trial's file of events."""
        folder = Path(self.folder)
        (folder / _FACTS).write_text(json.dumps(asdict(self)), encoding="utf-8")
        (folder / _EVENTS).write_bytes(said.read_bytes())
        with (folder / _SAMPLES).open("wb") as file:
            for sample in samples:
                pickle.dump(sample, file)

    @classmethod
    def read(cls, request: Request) -> Handover:
        assert request.handover
        return cls(**json.loads(Path(request.handover, _FACTS).read_text(encoding="utf-8")))

    def describe(self, context: Run[Backend]) -> None:
        """Every trial reports the model's facts as if it had built the model."""
        recorder = context.recorder
        for event in events.EventReader(Path(self.folder, _EVENTS)).read():
            if isinstance(event, events.Setting):
                recorder.in_effect(event.key, event.value, event.reason)
            elif isinstance(event, _RETOLD):
                recorder.emit(event)
        recorder.model |= self.model
        context.asked_for.update(self.asked_for)
        context.inputs.known = self.inputs

    def samples(self, context: Run[Backend], loaded: LoadedModel) -> Iterator[Sample]:
        """Yield them one at a time, since they would count as the runtime's memory."""
        with Path(self.folder, _SAMPLES).open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
