"""Each documented way of installing gives a tfbench that works outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from zipfile import ZipFile

import pytest
import yaml

from harness import ROOT
from repositories import git

pytestmark = pytest.mark.slow


BENCH = """
import keras

def build_model():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model
"""
UV = ROOT / ".venv" / "bin" / "uv"
FRAMEWORKS = {
    "3.11": ["tensorflow-cpu==2.19.*"],
    "3.12": ["tensorflow-cpu==2.18.0", "numpy<2", "protobuf==3.20.3"],
    "3.13": ["tensorflow-cpu<2.23", "numpy<2.6"],
}
EACH_PYTHON = pytest.mark.parametrize("version", list(FRAMEWORKS))


def call(*command, cwd, code=0, **variables):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=800)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr * bool(code)


@pytest.fixture
def clone(tmp_path):
    call("git", "clone", ROOT, tmp_path / "clone", cwd=tmp_path)
    return tmp_path / "clone"


def python_of(version):
    return shutil.which(f"python{version}") or pytest.skip(
        f"There is no python{version} on the path."
    )


def lent_environment(venv):
    """Lend the large dependencies, but not the editable installs of tfbench itself.

    The links are outside the environment, or an installer would write through them.
    """
    call(sys.executable, "-m", "venv", "--without-pip", venv, cwd=venv.parent)
    (site,) = venv.glob("lib/*/site-packages")
    (lent := venv.with_name(f"lent-to-{venv.name}")).mkdir()
    (site / "lent.pth").write_text(str(lent))
    for item in Path(sysconfig.get_path("purelib")).iterdir():
        if "tfbench" not in item.name:
            (lent / item.name).symlink_to(item)
    return venv / "bin" / "python"


def environment(venv, version):
    """An interpreter with a framework, and without tfbench."""
    python = venv / "bin" / "python"
    call(UV, "venv", "--seed", f"--python={python_of(version)}", venv, cwd=venv.parent)
    call(UV, "pip", "install", f"--python={python}", *FRAMEWORKS[version], cwd=venv.parent)
    return python


def packages(python):
    return set(call(python, "-m", "pip", "freeze", cwd=python.parent).splitlines())


def check_the_main_job(tfbench, folder, *flags):
    (folder / "clone").rename(folder / "gone")
    (folder / "bench.py").write_text(BENCH)
    assert len(json.loads(call(tfbench, "list", "--json", cwd=folder))) > 267
    selectors = "bench.py", "micro:keras_model_sequential_fit"
    call(tfbench, "run", *selectors, "--quick", *flags, cwd=folder)
    call(tfbench, "report", "tfbench-results", "--output", "report.html", cwd=folder)
    call(
        tfbench, "report", "tfbench-results", "--format=benchmark-entry", "--output=pb", cwd=folder
    )
    call(tfbench, "plugins", "new", "mine", cwd=folder)


@EACH_PYTHON
@pytest.mark.parametrize("way", ["path", "git", "wheels", "one wheel", "uv"])
def test_an_install_works_outside_the_checkout_and_changes_no_package(
    tmp_path, clone, way, version
):
    python, wanted = environment(tmp_path / "venv", version), [clone]
    before = packages(python)
    cache = {"PIP_CACHE_DIR": str(tmp_path / "cache"), "PIP_NO_CACHE_DIR": "0"}
    if way == "git":  # The second install takes the wheel that the first has cached.
        commit = call("git", "rev-parse", "HEAD", cwd=clone).strip()
        wanted = [f"tfbench-suite @ git+file://{clone}@{commit}"]
        first = [python, "-m", "pip", "install", "--no-deps", "--target=first", *wanted]
        call(*first, cwd=tmp_path, **cache)
    elif "wheel" in way:
        projects = [clone / "tfbench_core", *clone.glob("plugins/*")] if way == "wheels" else wanted
        call(python, "-m", "pip", "wheel", "--no-deps", "-w", "dist", *projects, cwd=tmp_path)
        wanted = list(tmp_path.glob("dist/*.whl"))
        for wheel in map(ZipFile, wanted):
            assert not any(b"file:" in wheel.read(n) for n in wheel.namelist() if "METADATA" in n)
    installer = (
        [UV, "pip", "install", f"--python={python}"]
        if way == "uv"
        else [python, "-m", "pip", "install"]
    )
    call(*installer, *wanted, cwd=tmp_path, **cache)
    call(python, "-m", "pip", "install", clone / "plugins" / "tfbench_micro", cwd=tmp_path)
    assert before <= packages(python)
    call(python, "-m", "pip", "check", cwd=tmp_path)
    check_the_main_job(python.with_name("tfbench"), tmp_path)


@EACH_PYTHON
@pytest.mark.parametrize("way", ["uv tool", "pipx"])
def test_a_tool_install_says_what_it_lacks_and_uses_another_environment(
    tmp_path, clone, way, version
):
    places = {name: str(tmp_path / "bin") for name in ("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR")}
    places |= {name: str(tmp_path / name) for name in ("UV_TOOL_DIR", "PIPX_HOME", "PIPX_MAN_DIR")}
    installer = [UV, "tool"] if way == "uv tool" else [UV, "tool", "run", "pipx"]
    call(*installer, "install", f"--python={python_of(version)}", clone, cwd=tmp_path, **places)
    tfbench = tmp_path / "bin" / "tfbench"
    said = call(tfbench, "run", "micro:keras_model_sequential_fit", cwd=tmp_path, code=3)
    assert "Install the build of TensorFlow" in said and "--python" in said
    check_the_main_job(tfbench, tmp_path, f"--python={lent_environment(tmp_path / 'venv')}")


def test_extras_are_added_beside_the_oldest_tensorflow_and_work(tmp_path, clone):
    python = environment(tmp_path / "venv", "3.12")
    call(UV, "pip", "install", f"--python={python}", clone, cwd=tmp_path)
    before, tfbench = packages(python), python.with_name("tfbench")
    call(tfbench, "install", "jax", "litert", "onnx", "onnxruntime", "hub", cwd=tmp_path)
    assert before < packages(python)
    call(python, "-m", "pip", "check", cwd=tmp_path)
    (tmp_path / "bench.py").write_text(BENCH)
    call(tfbench, "run", "bench.py", "--quick", "--set=backend=jax", cwd=tmp_path)
    rows = json.loads(call(tfbench, "latency", "bench.py", "--json", cwd=tmp_path))["rows"]
    assert [row["status"] for row in rows] == ["ok"] * 4
    call(
        tfbench, "run", next(r["file"] for r in rows if r["runtime"] == "saved_model"), cwd=tmp_path
    )
    call(tfbench, "data", "sample", "records", "--train=8", "--validation=0", cwd=tmp_path)


def test_pip_is_stopped_before_it_upgrades_an_old_tensorflows_numpy(tmp_path, clone):
    python = tmp_path / "venv" / "bin" / "python"
    call(UV, "venv", "--seed", f"--python={python_of('3.11')}", "venv", cwd=tmp_path)
    old = "tensorflow-cpu==2.15.1", "numpy==1.24.4"
    call(UV, "pip", "install", f"--python={python}", *old, cwd=tmp_path)
    before = packages(python)
    assert "pipx or uv tool" in call(python, "-m", "pip", "install", clone, cwd=tmp_path, code=1)
    assert packages(python) == before


def test_the_actions_install_keeps_an_older_numpy(tmp_path, clone):
    python = environment(tmp_path / "venv", "3.12")
    call(UV, "pip", "install", f"--python={python}", "numpy==1.26.0", cwd=tmp_path)
    before, step = packages(python), yaml.safe_load((clone / "action.yml").read_text())
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": str(clone)}
    variables["PATH"] = f"{python.parent}:{os.environ['PATH']}"
    call("bash", "-ec", step["runs"]["steps"][0]["run"], cwd=tmp_path, **variables)
    assert before < packages(python)
    call(python, "-m", "pip", "check", cwd=tmp_path)


def test_pip_installs_a_newer_commit_over_an_older_one(tmp_path, clone):
    python = lent_environment(tmp_path / "venv")
    for mark in "12":
        (clone / "tfbench_core" / "src" / "tfbench_core" / "mark.py").write_text(f"print({mark})")
        git(clone, "add", ".")
        git(clone, "commit", "--message=Mark it")
        commit = git(clone, "rev-parse", "HEAD").decode().strip()
        wanted = f"tfbench-suite @ git+file://{clone}@{commit}"
        call(python, "-m", "pip", "install", wanted, cwd=tmp_path)
        assert call(python, "-m", "tfbench_core.mark", cwd=tmp_path).strip() == mark
