"""Each documented way of installing gives a tfbench that works outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from harness import ROOT

pytestmark = pytest.mark.slow


def call(*command, cwd):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=800)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["path", "git", "wheels"])
def test_an_install_works_outside_the_checkout(tmp_path, way):
    clone, venv = tmp_path / "clone", tmp_path / "venv"
    call("git", "clone", ROOT, clone, cwd=tmp_path)
    call(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    # Lend the large dependencies, but not the editable installs of tfbench itself.
    (site,) = venv.glob("lib/*/site-packages")
    for item in Path(sysconfig.get_path("purelib")).iterdir():
        if "tfbench" not in item.name:
            (site / item.name).symlink_to(item)
    wanted = {"path": [clone], "git": [f"git+file://{clone}"]}.get(way)
    if way == "wheels":
        projects = [clone / "tfbench_core", *clone.glob("plugins/*")]
        call(
            sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", "dist", *projects, cwd=tmp_path
        )
        wanted = list(tmp_path.glob("dist/*.whl"))
    call(venv / "bin" / "python", "-m", "pip", "install", *wanted, cwd=tmp_path)
    clone.rename(tmp_path / "gone")

    tfbench = venv / "bin" / "tfbench"
    assert len(json.loads(call(tfbench, "list", "--json", cwd=tmp_path))) > 267
    call(tfbench, "run", "micro:keras_model_sequential_fit", "--quick", cwd=tmp_path)
    call(tfbench, "report", "tfbench-results", "--output", "report.html", cwd=tmp_path)
    call(tfbench, "plugins", "new", "mine", cwd=tmp_path)
