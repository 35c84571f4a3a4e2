"""What every experiment starts from, and the few steps that they all share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tfbench_core.analysis import answers
from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.installed import Catalog
from tfbench_core.catalog.selectors import select_one
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import Plan
from tfbench_core.results import extras
from tfbench_core.running import forks, runner
from tfbench_core.running.job import Job
from tfbench_core.running.observer import Observer
from tfbench_core.running.rounds import Rounds


@dataclass(frozen=True)
class Setup:
    """The first argument of each experiment. The command line and the Python API both make one."""

    catalog: Catalog
    selector: str
    options: RunOptions
    observer: Observer

    def entry(self) -> Entry:
        """The one scenario that the selector names."""
        return select_one(self.catalog, self.selector, self.options.invocation())

    def jobs(self, *plans: Plan) -> list[Job]:
        return runner.make_jobs(plans, self.catalog.plugins, self.observer)

    def run_round(self, rounds: Rounds, names: Mapping[Job, str], planned: int) -> None:
        """Announce and run the next trial of each job. A close call gets more than `planned`."""
        for job, name in names.items():
            number = len(job.result.trials) + 1
            self.observer.note(f"Timing {name} ({number} of {max(number, planned)})")
        rounds.run(list(names))
        if (missing := max(planned - len(job.result.trials) for job in names)) > 0:
            self.observer.expects(missing * rounds.seconds, rounds.budget.left)


@contextmanager
def opened(
    catalog: Catalog, selector: str, options: RunOptions, observer: Observer
) -> Iterator[Setup]:
    """Yield an experiment's Setup. No process of the experiment outlives the block."""
    with forks.available(observer.note):
        yield Setup(catalog, selector, options, observer)


def save_answer(answer: answers.Answer, jobs: Sequence[Job], earlier: Sequence[str] = ()) -> None:
    """Store an answer in one of its finished jobs' results, where `tfbench report` finds it.

    `earlier` are the ids of any other runs that the answer rests on.
    """
    saved = [job for job in jobs if job.saved]
    if holder := next((job for job in saved if job.result.measured), next(iter(saved), None)):
        runs = list(dict.fromkeys([*earlier, *(job.result.run_id for job in saved)]))
        holder.amend(extras.ANSWER, answers.packed(answer, runs))
