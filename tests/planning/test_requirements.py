import pytest

from tfbench_core.contract.errors import UsageError
from tfbench_core.planning import requirements
from tfbench_core.planning.options import interpreter


def test_a_broken_requirement_and_builds_that_overwrite_each_other_are_named(tmp_path, monkeypatch):
    installed = {
        "tensorflow_cpu-2.18.1": "Requires-Dist: numpy<2.1\nRequires-Dist: h5py>=3\n",
        **dict.fromkeys(
            ("numpy-2.3.0", "h5py-3.12", "onnxruntime-1.20", "onnxruntime_gpu-1.20"), ""
        ),
    }
    for package, needs in installed.items():
        name, version = package.split("-")
        (folder := tmp_path / f"{package}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{needs}")
        (folder / "RECORD").write_text(f"{name.partition('_')[0]}/__init__.py,,\n")
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    numpy, onnx = requirements.problems(None)
    assert "tensorflow-cpu 2.18.1 needs numpy<2.1, but 2.3.0" in numpy
    assert "onnxruntime and onnxruntime-gpu overwrite" in onnx


def test_an_old_python_is_refused_by_its_version(tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\necho Python 3.10.14\n")
    python.chmod(0o755)
    with pytest.raises(UsageError, match=r"is Python 3\.10, and a worker needs 3\.11"):
        interpreter(str(python))
