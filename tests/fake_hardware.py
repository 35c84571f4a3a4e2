import json

import pytest

from tfbench_core.contract import limits

NVML = """
import json, os, time, types

GPU = json.loads(os.environ["FAKE_GPU"])
NVML_CLOCK_SM, NVML_ERROR_LIBRARY_NOT_FOUND, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 1, 12, 3

class NVMLError(Exception):
    value = 18

def known(key):
    if key not in GPU:
        raise NVMLError(GPU.get("error", "Not Supported"))
    return GPU[key]

def nvmlInit(): known("names")
def nvmlSystemGetDriverVersion(): return "580.1"
def nvmlDeviceGetCount(): return len(GPU["names"])
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(handle): return GPU["names"][handle]
def nvmlDeviceGetHandleByPciBusId(bus): return int(bus.split(":")[1])
def nvmlDeviceGetComputeMode(handle): return known("mode")
def nvmlDeviceGetMemoryInfo(handle): return types.SimpleNamespace(free=known("free"), total=100)
def nvmlDeviceGetMigMode(handle): return known("mig")
def nvmlDeviceGetClockInfo(handle, kind): return known("clock")
def nvmlDeviceGetCurrentClocksEventReasons(handle): known("newer driver")
def nvmlDeviceGetCurrentClocksThrottleReasons(handle): return known("held_by")
def nvmlDeviceGetUtilizationRates(handle): return types.SimpleNamespace(gpu=known("busy"))

def nvmlDeviceGetTotalEnergyConsumption(handle):
    return int(1000 * known("watts")[handle] * time.time())

def nvmlDeviceGetComputeRunningProcesses(handle):
    return [types.SimpleNamespace(pid=pid) for pid in known("pids")]
"""
LIBCUDA = """
import ctypes

class Cuda:
    def cuInit(self, flags): return 0

    def cuDeviceGet(self, device, number):
        device._obj.value = number
        return 0

    def cuDeviceGetPCIBusId(self, text, size, device):
        text.value = f"0000:{device.value:02}:00.0".encode()
        return 0

class CDLL(ctypes.CDLL):
    def __new__(cls, name, *args, **kwargs):
        return Cuda() if name == "libcuda.so.1" else super().__new__(cls)

ctypes.CDLL = CDLL
"""


@pytest.fixture
def nvml(tfbench):
    """Gives the program a fake NVML, with readings by name."""

    def install(**gpu):
        tfbench.write("site/pynvml.py", NVML)
        tfbench.env["FAKE_GPU"] = json.dumps(gpu)

    return install


@pytest.fixture
def fake_gpu(tfbench, nvml):
    """`fake_gpu(source)` shows the program a driver with two GPUs, of 100 W and 200 W.

    The source runs first in every process, and makes a framework take the CPU for one of them.
    """

    def install(source):
        nvml(names=["A", "A"], watts=[100, 200], busy=80, pids=[4_000_000])
        del tfbench.env["CUDA_VISIBLE_DEVICES"]
        tfbench.at_start("libcuda", LIBCUDA)
        tfbench.at_start("gpu", source)

    return install


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Puts this process into a cgroup with the given files."""

    def enter(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "MOUNT", tmp_path / "cgroup")
        monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "cgroup" / "membership")

    return enter
