"""Weigh the bottleneck of a script's steps against the other parts of its job."""

from __future__ import annotations

from dataclasses import replace

from tfbench_core.analysis import job_parts
from tfbench_core.analysis.bottleneck import MINOR, Finding
from tfbench_core.contract.job import PARTS
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.results.extras import doubts
from tfbench_core.results.text import faster


def shares(result: Result) -> dict[str, float]:
    """Each part's share of the training time, without the random stalls. Empty with no job."""
    if HEADLINE in doubts(result):
        return {}
    parts = job_parts.mean_parts(job_parts.jobs(*job_parts.without_shared_stalls(result)))
    parts.pop("setup", None)
    return {name: seconds / sum(parts.values()) for name, seconds in parts.items()}


def find(of_steps: Finding, job: dict[str, float]) -> Finding:
    """`job` has the `shares`. The speed-up that is `available` becomes that of the whole job."""
    if not job:
        return of_steps
    steps, largest = job["steps"], max(job.keys() - {"steps"}, key=job.__getitem__)
    if job[largest] > steps * max(of_steps.shares.values()):
        available = 1 / max(steps, 1 - job[largest], 1e-6)
        summary = (
            f"The job spends {job[largest]:.0%} of its time on {PARTS[largest]}, and {steps:.0%} "
            f"on its steps. Without the {PARTS[largest]}, it would be {faster(available)}."
        )
        return replace(of_steps, bottleneck=largest, summary=summary, available=available)
    available = 1 / (1 - steps + steps / of_steps.available)
    rest = (
        f" The steps are {steps:.0%} of the job, which as a whole would be {faster(available)}."
        if steps < 1 - MINOR
        else ""
    )
    return replace(of_steps, summary=of_steps.summary + rest, available=available)
