"""`tfbench install` with the real pip and uv, on made-up wheels with real names."""

import shutil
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
    "onnxruntime_vendor-1.20.0": [],
    "nvidia_cudnn_cu13-9.0": [],
    "plots-1.0": ["numpy!=2.5.0"],
}


def write_wheel(folder, package, needs):
    name, version = package.split("-")
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in needs]
    with ZipFile(folder / f"{package}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{package}.dist-info/METADATA", "\n".join(lines))
        wheel.writestr(f"{package}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        shared = requirements.SHARED_FILES.items()
        files = [file for usual, file in shared if usual[:6] == name[:6]]
        for file in files:
            wheel.writestr(file, name)
        wheel.writestr(f"{package}.dist-info/RECORD", "".join(f"{file},,\n" for file in files))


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
    own = "tensorflow_cpu-2.18.0", "numpy-1.26.4", "keras-3.8.0", "onnxruntime_vendor-1.20.0"
    python, before = environment(*own), environment.versions()
    said = tfbench("install", "jax", "onnx", "onnxruntime", "tensorflow", python).stdout
    assert environment.versions() == before | {"jax": "0.5.0", "tf2onnx": "1.17.0"}
    assert "Installed jax 0.5.0, tf2onnx 1.17.0." in said
    assert "overwrite your onnxruntime-vendor" in said and "overwrite your tensorflow-cpu" in said


def test_an_extra_that_needs_a_newer_framework_changes_nothing(tfbench, environment):
    python, before = environment("keras-3.5.0", "numpy-2.5.0"), environment.versions()
    said = tfbench("install", "jax", python, code=3).stderr
    assert environment.versions() == before and "Could not add jax>=0.5, keras>=3.8" in said


def test_a_first_tensorflow_may_move_numpy_as_far_as_other_packages_allow(tfbench, environment):
    tfbench("install", "tensorflow", environment("numpy-2.6.0", "plots-1.0", "jax-0.5.0"))
    kept = {"plots": "1.0", "jax": "0.5.0"}
    assert environment.versions() == kept | {"tensorflow": "2.22.0", "numpy": "1.26.4"}


def test_a_package_that_the_framework_lacks_comes_within_its_limits(tfbench, environment):
    python = environment("tensorflow_cpu-2.18.0", "keras-3.8.0")
    (site,) = tfbench.folder.glob("my env/lib/*/site-packages")
    for name, text in {"odd-1.0": b"Name: My Tool\nVersion: 1", "latin-1.0": b"Name: \xe9"}.items():
        (site / f"{name}.dist-info").mkdir()
        (site / f"{name}.dist-info" / "METADATA").write_bytes(text)
    assert "latin" not in environment.versions()
    shutil.rmtree(site / "latin-1.0.dist-info")  # which pip and uv cannot read
    tfbench("install", "jax", python)
    assert environment.versions()["numpy"] == "1.26.4"


@pytest.mark.parametrize("environment", ["pip"], indirect=True)
@pytest.mark.parametrize("own", ["tensorflow_cpu-2.18.0", "nvidia_cudnn_cu13-9.0"])
def test_cuda_is_refused_where_it_would_overwrite_a_build(tfbench, environment, own):
    said = tfbench("install", "gpu", environment(own), code=3).stderr
    assert f"overwrite your {own.split('-')[0].replace('_', '-')}" in said


def test_the_users_own_constraints_count(tfbench, environment):
    python, file = environment("keras-3.8.0"), str(tfbench.write("held.txt", "jax<0.10"))
    tfbench("install", "jax", python, env={"PIP_CONSTRAINT": file, "UV_CONSTRAINT": file})
    assert environment.versions()["jax"] == "0.5.0"


@pytest.mark.parametrize("environment", ["pip"], indirect=True)
def test_pips_variables_cause_no_silent_change_and_no_false_report(tfbench, environment):
    python = environment("tensorflow-2.22.0", "numpy-1.26.4")
    (own,) = tfbench.folder.glob("my env/lib/*/site-packages/tensorflow/__init__.py")
    own.write_text("patched")
    tfbench("install", "tensorflow", python, env={"PIP_IGNORE_INSTALLED": "1"})
    assert own.read_text() == "patched"
    said = tfbench("install", "onnx", python, env={"PIP_TARGET": "elsewhere"}, code=3).stderr
    assert "does not look" in said


def test_a_name_that_is_no_extra_installs_nothing(tfbench):
    assert "Did you mean litert?" in tfbench("install", "jax", "lite-rt", code=2).stderr
