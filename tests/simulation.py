"""The real commands in this process, on a simulated machine whose clock only trials advance."""

import json
import math
import random
from dataclasses import asdict, replace
from pathlib import Path

from click.testing import CliRunner

from tfbench_core import Family, Scenario
from tfbench_core.catalog.entries import entries_of
from tfbench_core.catalog.installed import Catalog
from tfbench_core.cli.main import program
from tfbench_core.contract.job import JOB_TIME, PARTS, Projection
from tfbench_core.contract.protocol import Measurement, PluginRef
from tfbench_core.contract.result import Trial, Window
from tfbench_core.results.extras import CHECK
from tfbench_core.running import executor
from tfbench_core.worker.timing.length import steps_for

# Names that begin like a setting's, or that Scenario uses for something else.
OPTIONS = ("model", "pruning_method", "epochs_each", "exported", "name", "family", "description")
FAMILY = Family(
    name="sim",
    workloads=["own"],
    scenarios=[
        Scenario(name="plain"),
        Scenario(name="options", workload="own", options=dict.fromkeys(OPTIONS, "small")),
        Scenario(name="clash", options={"seconds": 1, "allocator": "theirs"}),
        Scenario(name="gpu", device="gpu", batch_size=128),
        Scenario(name="own", workload="own", epochs=3),
        Scenario(name="accuracy", workload="accuracy", epochs=90, top_1_min=0.7),
    ],
    stand_in=lambda s: {"batch_size": 8, "seed": int(s.xla)} if s.name == "gpu" else {},
)
UNITS = {
    "exp_per_second": ["examples/s", "higher"],
    "first_step_time": ["s", "lower"],
    "peak_host_memory": ["bytes", "lower"],
}


class Simulation:
    """An Executor. `step(settings)` gives a step's seconds or a failing status."""

    def __init__(self):
        self.step = lambda s: 0.01
        self.first_step = lambda s: 1.0
        self.memory = lambda s: 2**28
        self.in_effect = lambda s: {}
        self.extras = lambda s: {}
        self.page_faults = lambda s: 0
        self.other_parts = lambda s: None
        """With this, a trial is that of a script of 1,000 steps, whose other parts take so long."""
        self.check = lambda code: None
        """A check run's report, given the text of the edited files. `step` has that as `code`."""
        self.metrics = {}
        self.slowdown = 1.0
        """A factor for every step, whatever its code."""
        self.noise = 0.005
        self.noise_in_windows = None
        """With this, a trial has ten windows, whose mean scatters by so much."""
        self.start_up = lambda: 7
        self.now = 0.0
        self.core_count = 2
        self.ran = []
        self.requests = []
        self.sets = 0
        self._random = random.Random(0)

    def __call__(self, *args, code=0):
        done = CliRunner().invoke(program, list(map(str, args)), catch_exceptions=False)
        assert code is None or done.exit_code == code, done.output
        return done

    def json(self, *args, code=0):
        return json.loads(self(*args, "--json", code=code).stdout)

    def clock(self):
        return self.now

    def free_memory(self):
        return 2**33

    def cores(self):
        return self.core_count

    def _advance(self, seconds, launch):
        for _ in range(10):
            self.now += seconds / 10
            launch.tick()

    def run_in_turns(self, launches, *, all_or_none):
        """The sides start two at a time."""
        self.sets += 1
        for index, launch in enumerate(launches):
            self.run(launch, beside=index % 2 and self.start_up())
            if all_or_none and not launch.outcome.measurement:
                return
        memory = sum(self.memory(launch.outcome.settings) for launch in launches)
        if memory > self.free_memory():
            launches[-1].outcome.status, launches[-1].outcome.measurement = "oom", None

    def run(self, launch, *, repeatable=False, beside=0):
        plan, outcome = launch.plan, launch.outcome
        self.requests.append(launch.request)
        s = plan.scenario.settings
        s["workload"] = "fit" if s["workload"] == "auto" else s["workload"]
        s["onednn"] = bool(s["onednn"])
        outcome.settings = s = s | self.in_effect(s)
        outcome.environment = {"cpu_threads": 4}
        self.ran.append(s)
        self._advance(start_up := self.start_up() - beside, launch)
        code = "".join(Path(each).read_text() for each in plan.options.edited.values())
        if launch.request.flags.checks:
            report = self.check(code)
            outcome.status, outcome.extras = "ok", {CHECK: asdict(report)} if report else {}
            outcome.measurement = Measurement(trial=Trial(metrics={}))
            return
        step = self.step(s | {"code": code})
        if isinstance(step, str):
            outcome.status, outcome.message = step, f"acted out: {step}"
            return
        step *= self.slowdown * self._random.lognormvariate(0, self.noise)
        shares = [1.0]
        if self.noise_in_windows is not None:
            shares = [self._random.gauss(1, self.noise_in_windows * 10**0.5) for _ in range(10)]
            step *= sum(shares) / 10
        steps, first = (
            s["steps"] or round((plan.scenario.seconds or 100 * step) / step),
            self.first_step(s),
        )
        if pace := launch.request.pace:
            steps = 1 + steps_for(pace, step)
            s |= {"steps": None, "epochs": None, "seconds": pace.seconds}
        seconds, most = first + steps * step, (plan.options.timeout or math.inf) - start_up
        self._advance(min(seconds, most), launch)
        if seconds > most:
            outcome.status, outcome.message = "timeout", "out of time"
            return
        timed, batch = max(1, steps - (s["warmup_steps"] or 1)), s["batch_size"] * s["devices"]
        metrics = dict(zip(UNITS, (batch / step, first + step, self.memory(s)), strict=True))
        metrics |= {"page_faults_per_step": self.page_faults(s), **self.metrics}
        each = timed // len(shares)
        windows = [Window(each, timed * step * s / sum(shares), each * batch) for s in shares]
        trial = Trial(metrics=metrics, windows=windows, warmup_windows=[Window(1, first + step)])
        outcome.status = "ok"
        units = UNITS | {name: [None, "lower"] for name in self.metrics}
        if others := self.other_parts(s):
            parts = dict.fromkeys(PARTS, 0.0) | others | {"steps": 1000 * step}
            job = Projection(parts=parts, steps=1000, examples=1000 * batch, has_an_end=True)
            metrics |= {
                "exp_per_second": job.examples / job.training_seconds,
                JOB_TIME: job.seconds,
            }
            trial, units[JOB_TIME] = replace(trial, job=job), ["s", "lower"]
        outcome.measurement = Measurement(trial=trial, units=units, extras=self.extras(s))


def costs(read, compute, dispatch=0.1, prefetch=False):
    """A `Simulation.step` for a job whose stages take these milliseconds a step."""

    def step(s):
        call = dispatch / s["steps_per_call"]
        model = call if s["workload"] == "input" else call + compute
        feed = 0 if s["feed"] == "cached" else read
        return 1e-3 * (max(feed, model) if prefetch else feed + model)

    return step


def install(monkeypatch, folder, *, with_git=False):
    """Put a simulated machine in the place of the real one, and offer the family `sim`."""
    machine, catalog = Simulation(), Catalog()
    catalog.families["sim"] = entries_of(FAMILY, PluginRef("sim", "sim"))
    monkeypatch.chdir(folder)
    for module in ("cli.options", "api"):
        monkeypatch.setattr(f"tfbench_core.{module}.Catalog", lambda: catalog)
    if not with_git:
        monkeypatch.setattr("tfbench_core.planning.environment._git", lambda *_: None)
    monkeypatch.setattr(executor, "current", machine)
    return machine
