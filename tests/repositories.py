"""Real git repositories, for the tests of `ab --base`, `bisect` and the action."""

import subprocess

import pytest

# A benchmark file for the fake worker. Format it with its `rate` and its scenarios' `names`.
FAKE_BENCH = """
from tfbench_core import Family, Scenario

def register_families():
    runs = [Scenario(name=name, options={{"rate": {rate}, "act": "ok"}}) for name in {names!r}]
    return [Family(name="mine", scenarios=runs)]

def build_model(): ...
"""
# A benchmark file for a Repository.
PACED_BENCH = "import pace\n\ndef build_model(): ...\n"


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "--no-optional-locks", *identity, "-c", "commit.gpgsign=false", *args]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=60).stdout


def commit(folder, *paths):
    """Make the folder a repository, with these paths in its first commit."""
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", *paths)
    git(folder, "commit", "--message=Start")


class Repository:
    """A history whose commits each say, in pace.py, how long a simulated step takes."""

    def __init__(self, folder):
        self.folder, self.commits = folder, []
        git(folder, "init", "--initial-branch=main")

    def commit(self, step=None, **files):
        """`step` is seconds, a failing status, or a dict with a job's `parts` or page `faults`."""
        files = {"pace": repr(step)} | files if step else files
        for name, text in {f"note{len(self.commits)}": "", **files}.items():
            (self.folder / f"{name}.py").write_text(text)
        git(self.folder, "add", "*.py")
        git(self.folder, "commit", f"--message=Change {len(self.commits)} [red]<b>")
        return self.head()

    def head(self):
        self.commits.append(git(self.folder, "rev-parse", "HEAD").decode().strip())
        return self.commits[-1]

    def line(self, *steps, **files):
        return [self.commit(step, **files) for step in steps]

    def state(self):
        files = (path for path in (self.folder / ".git").rglob("*"))
        inside = {path: path.is_file() and path.read_bytes() for path in files}
        return inside, git(self.folder, "status", "--porcelain")


@pytest.fixture
def repo(sim, tmp_path):
    """An empty Repository, whose checked-out commit sets the speed of `sim`."""
    run = sim.run

    def at_its_commit(launch, **how):
        folder, code = launch.plan.options.cwd or tmp_path, launch.plan.entry.code.path
        pace = eval((folder / "pace.py").read_text())
        if isinstance(pace, dict):
            sim.other_parts = lambda _: pace.get("parts")
            sim.page_faults = lambda s: pace.get("faults", 0) * (s["allocator"] == "system")
            sim.step = lambda s: 0.01 + 2e-6 * sim.page_faults(s)
        else:
            sim.step = lambda _: pace
        run(launch, **how)
        used = [code, *[folder / "pace.py"] * ("import pace" in code.read_text())]
        launch.outcome.used_files = {str(path): path.stem for path in used}

    sim.run = at_its_commit
    return Repository(tmp_path)
