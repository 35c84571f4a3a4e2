"""Run the real program in a test's own folder, and read what it leaves there."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
FAKE_WORKER = ROOT / "tests" / "fake_worker.py"
BARE_WORKER = ROOT / "tests" / "bare_worker.py"
EXACT_CLOCK_WORKER = ROOT / "tests" / "exact_clock_worker.py"
FASTER_START = ROOT / "tests" / "faster_start"
ISOLATION_WAYS = ("overlay", "copy")
_NOT_INHERITED = ("TFBENCH_", "BENCHMARK_", "TF_CONFIG", "SLURM_", "FORCE_COLOR", "COLUMNS")


class Result(dict):
    """A result's JSON. `terminal` is what was printed beside it, which has a failure in full."""


def result_of(done):
    (result,) = map(Result, json.loads(done.stdout))
    result.terminal = " ".join(done.stderr.split())
    return result


class Tfbench:
    """The installed program, run in a folder of its own with no GPU in sight."""

    def __init__(self, folder):
        self.folder = folder
        self.site = folder / "site"
        self.site.mkdir()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.env["CUDA_VISIBLE_DEVICES"] = ""
        self.env["PYTHONPATH"] = f"{self.site}{os.pathsep}{FASTER_START}"

    def use_normal_start(self):
        """Let workers import all that they would for a user. See faster_start/sitecustomize.py."""
        self.env["PYTHONPATH"] = str(self.site)

    def command(self, *args):
        return [str(Path(sys.executable).with_name("tfbench")), *map(str, args)]

    def __call__(self, *args, code=0, env=None, timeout=300):
        """Run to the end. Checks the exit code, unless it is None, and that nothing crashed."""
        done = subprocess.run(
            self.command(*args),
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert "Traceback (most recent" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"{done.stderr}\n{done.stdout}"
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def run(self, selector, *args, settings=None, **options):
        """The one result of `tfbench run`."""
        pairs = [f"--set={key}={value}" for key, value in (settings or {}).items()]
        return result_of(self("run", selector, *pairs, *args, "--json", **options))

    def start(self, *args, env=None):
        return subprocess.Popen(
            self.command(*args),
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def install(self, name, source):
        """Put a one-module plugin where entry points are found, as pip would."""
        (self.site / f"plugin_{name}.py").write_text(textwrap.dedent(source))
        info = self.site / f"plugin_{name}-1.0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: plugin-{name}\nVersion: 1.0\n"
        )
        (info / "entry_points.txt").write_text(f"[tfbench]\n{name} = plugin_{name}\n")

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def at_start(self, name, source):
        """Run this first in the program and its workers, in place of earlier code of that name."""
        self.write(f"site/at_start_{name}.py", source)
        faster_start = (FASTER_START / "sitecustomize.py").read_text()  # which this file replaces
        imports = [f"import {each.stem}\n" for each in sorted(self.site.glob("at_start_*.py"))]
        self.write("site/sitecustomize.py", "".join([faster_start, *imports]))

    def hide_modules(self, *names):
        """Make the program and its workers behave as if these were not installed."""
        self.at_start("hiding", f"import sys\nsys.modules |= dict.fromkeys({names})")

    def use_fake_worker(self, worker=FAKE_WORKER):
        """Replace the worker with a script, and offer the family `fake` for it."""
        script = self.write(
            "fake-python",
            f'#!/bin/sh\n[ "$3" = tfbench_core.worker ] || exec "{sys.executable}" "$@"\n'
            f'exec "{sys.executable}" "{worker}" "$@"',
        )
        script.chmod(0o755)
        self.env["TFBENCH_PYTHON"] = str(script)
        self.env["TFBENCH_FORK"] = str(int(worker != FAKE_WORKER))
        self.install("fake", _FAKE_FAMILY)

    def saved(self, output="tfbench-results"):
        files = sorted((self.folder / output).glob("*/result.json"))
        return sorted((json.loads(file.read_text()) for file in files), key=lambda r: r["started"])


_FAKE_FAMILY = """
from tfbench_core import Family, Scenario, hookimpl

@hookimpl
def register_families():
    options = {"act": "ok", "rate": 100.0}
    runs = [Scenario(name=name, steps=30, warmup_steps=10, options=options) for name in "abc"]
    return [Family(name="fake", scenarios=runs)]
"""


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition never became true."
        time.sleep(0.05)
    return found


def hung_pids(tfbench):
    """The fake worker that acts `hang`, with its two children, as soon as they exist."""
    files = wait_for(lambda: list(tfbench.folder.glob("tfbench-results/*/trial-*/pids-*")))
    return [pid for file in files for pid in json.loads(file.read_text())]


def all_gone(pids):
    def alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    return wait_for(lambda: not any(map(alive, pids)), 20)


def value(result, metric):
    return result["metrics"][metric]["value"]
