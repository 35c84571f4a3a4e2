import json

import pytest

from tfbench_core.catalog.installed import Catalog
from tfbench_core.catalog.selectors import select_one
from tfbench_core.planning import machine
from tfbench_core.planning.machine import Machine
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import make_plan
from tfbench_core.running.spawn import _local_workers

EIGHT = Machine(tuple("01234567"))
TWO_WORKERS = "resnet50:eager_8_gpu_2_workers_fp16_nccl_tweaked"


def tensorflow_with(tfbench, gpus, version="2.22.0"):
    answer = json.dumps({"tensorflow": version, "keras": "3.16.0", "gpus": gpus})
    python = tfbench.write("python", f"#!/bin/sh\necho '{answer}'\necho\n")
    python.chmod(0o755)
    tfbench.env["TFBENCH_PYTHON"] = str(python)
    del tfbench.env["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_gpu_that_only_tensorflow_knows_is_used(monkeypatch, tmp_path, dry_run):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(machine, "driver", machine.Driver)
    monkeypatch.setattr(machine, "probe", lambda *_: {"gpus": 1})
    monkeypatch.setattr(machine, "_DEVICE_FILES", [str(tmp_path)] * dry_run)
    (tmp_path / "bench.py").write_text("def build_model(): ...")
    catalog, options = Catalog(), RunOptions(exact=True, plans_only=dry_run)
    row, own = (
        make_plan(catalog, select_one(catalog, name), options)
        for name in ("resnet50:1_gpu", str(tmp_path / "bench.py"))
    )
    assert (row.scenario.device, row.availability) == ("gpu", "full")
    assert own.scenario.device == "gpu" if dry_run else own.takes_any_gpu


def test_the_worker_takes_a_gpu_that_the_plan_did_not_ask_about(trial, tf, monkeypatch):
    import in_process
    from tfbench_core.backends.tensorflow import backend
    from tiny import build_model

    monkeypatch.setattr(in_process, "Machine", lambda: Machine(unasked=True))
    monkeypatch.setattr(backend, "has_gpu", lambda: True)
    assert trial(build_model).context.device == "gpu"
    assert trial(build_model, device="cpu").context.device == "cpu"


def test_gpus_that_tensorflow_cannot_use_get_a_warning(tfbench, nvml):
    nvml(names=["Tesla T4"])
    tensorflow_with(tfbench, 0)
    assert "tfbench install gpu" in " ".join(
        tfbench("run", "resnet50:1_gpu", "--dry-run").stderr.split()
    )
    found = tfbench.json("doctor")
    assert found["driver_gpus"] == ["Tesla T4"]
    assert "TensorFlow can use 0" in found["problems"][0]
    assert found["scenarios"]["scaled down"] > 100


def test_a_failing_driver_and_an_old_tensorflow_are_named(tfbench, nvml):
    nvml(error="Driver/library version mismatch")
    tensorflow_with(tfbench, 0, "2.17.1")
    version, driver = tfbench.json("doctor")["problems"]
    assert "version mismatch" in driver and "2.17.1 is outside" in version


@pytest.mark.parametrize(("version", "warned"), [("2.18.0", False), ("2.23.0-dev2026", True)])
def test_a_result_warns_of_a_version_outside_the_range(fake, version, warned):
    result = fake.run("fake:a", f"--env=FAKE_VERSION={version}")
    assert any("outside the versions" in warning for warning in result["warnings"]) == warned


def test_eight_gpus_on_one_need_no_mirroring():
    catalog = Catalog()
    entry = select_one(catalog, "resnet50:xla_8_gpu_fp16_tweaked")
    s = make_plan(catalog, entry, RunOptions(), Machine(("0",))).scenario
    assert (s.strategy, s.devices, s.xla) == ("one_device", 1, True)


def on_slurm(rank, host, exact=False, **more):
    env = {"STEP_NUM_TASKS": "2", "STEP_NODELIST": "node", "STEP_TASKS_PER_NODE": "2"}
    env = {f"SLURM_{key}": value for key, value in {**env, "PROCID": str(rank), **more}.items()}
    catalog = Catalog()
    return make_plan(
        catalog, select_one(catalog, TWO_WORKERS), RunOptions(env=env, exact=exact), host
    )


def test_two_slurm_tasks_on_one_node_share_its_gpus():
    shares = [_local_workers(on_slurm(rank, EIGHT))[0][1][machine.VISIBLE] for rank in (0, 1)]
    assert shares == ["0,1,2,3", "4,5,6,7"]
    assert "found 4" in on_slurm(0, EIGHT, exact=True).refusal


@pytest.mark.parametrize("binding", [{"GPUS_PER_TASK": "8"}, {"GPUS_ON_NODE": "16"}])
def test_gpus_that_slurm_has_shared_out_are_not_split_again(binding):
    assert on_slurm(1, EIGHT, exact=True, **binding).gpus == EIGHT.gpus
