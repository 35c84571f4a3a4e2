"""`tfbench install` with the real pip and uv, on made-up wheels with real names."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tfbench_core.planning import requirements

WHEELS = {
    "numpy-1.26.4": [],
    "numpy-2.5.0": [],
    "numpy-2.6.0": [],
    "keras-3.5.0": [],
    "keras-3.8.0": [],
    "tensorflow_cpu-2.18.0": ["numpy<2.1"],
    "tensorflow-2.22.0": ["numpy"],
    "jax-0.5.0": ["numpy>=1.25"],
    "jax-0.10.0": ["numpy>=2"],
    "tf2onnx-1.17.0": [],
    "onnxruntime-1.30.0": [],
    "onnxruntime_gpu-1.20.0": [],
    "plots-1.0": ["numpy!=2.5.0"],
}


def write_wheel(folder, package, needs):
    name, version = package.split("-")
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in needs]
    with ZipFile(folder / f"{package}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{package}.dist-info/METADATA", "\n".join(lines))
        wheel.writestr(f"{package}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{package}.dist-info/RECORD", "")


@pytest.fixture(params=["pip", "uv"])
def environment(request, tfbench):
    """`environment(*packages)` makes one with those, and gives the flag that names it."""
    (wheels := tfbench.folder / "wheels").mkdir()
    for package, needs in WHEELS.items():
        write_wheel(wheels, package, needs)
    tfbench.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "UV_NO_CACHE": "1"}
    config = tfbench.write("uv.toml", f"no-index = true\nfind-links = ['{wheels}']")
    tfbench.env["UV_CONFIG_FILE"] = str(config)
    tfbench.env["PATH"] = f"{Path(sys.executable).parent}:{tfbench.env['PATH']}"
    venv = tfbench.folder / "my env"

    def make(*packages):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], timeout=60)
        (site,) = venv.glob("lib/*/site-packages")
        for package in packages:
            ZipFile(wheels / f"{package}-py3-none-any.whl").extractall(site)
        if request.param == "pip":
            ours = requirements.installed(None)["pip"]
            for name in ("pip", f"pip-{ours.version}.dist-info"):
                (site / name).symlink_to(ours.locate_file(name))
        return f"--python={venv}"

    def versions():
        found = requirements.installed(str(venv / "bin" / "python"))
        return {name: each.version for name, each in found.items() if name != "pip"}

    make.versions = versions
    return make


def test_extras_come_in_releases_that_fit_and_overwrite_no_build(tfbench, environment):
    own = "tensorflow_cpu-2.18.0", "numpy-1.26.4", "keras-3.8.0", "onnxruntime_gpu-1.20.0"
    python, before = environment(*own), environment.versions()
    said = tfbench("install", "jax", "onnx", "onnxruntime", "tensorflow", python).stdout
    assert environment.versions() == before | {"jax": "0.5.0", "tf2onnx": "1.17.0"}
    assert "Installed jax 0.5.0, tf2onnx 1.17.0." in said
    assert "overwrite your onnxruntime-gpu" in said and "overwrite your tensorflow-cpu" in said


def test_an_extra_that_needs_a_newer_framework_changes_nothing(tfbench, environment):
    python, before = environment("keras-3.5.0", "numpy-2.5.0"), environment.versions()
    said = tfbench("install", "jax", python, code=3).stderr
    assert environment.versions() == before and "Could not add jax>=0.5, keras>=3.8" in said


def test_the_first_framework_may_move_numpy_as_far_as_other_packages_allow(tfbench, environment):
    tfbench("install", "tensorflow", environment("numpy-2.6.0", "plots-1.0"))
    assert environment.versions() == {"tensorflow": "2.22.0", "numpy": "1.26.4", "plots": "1.0"}


def test_a_name_that_is_no_extra_installs_nothing(tfbench):
    assert "Did you mean litert?" in tfbench("install", "jax", "lite-rt", code=2).stderr
