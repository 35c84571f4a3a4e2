"""What this machine can run, found without importing TensorFlow into the parent."""

from __future__ import annotations

import glob
import json
import os
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from tfbench_core.contract.errors import BenchmarkError, how_to_add
from tfbench_core.settings import backends

VISIBLE = "CUDA_VISIBLE_DEVICES"
_MOST_GPUS = 1024
_DEVICE_FILES = ("/dev/nvidia*", "/dev/kfd", "/dev/dxg", "/dev/dri/renderD*")
_PROBE = """
import json, {name}, keras
print(json.dumps({{"{name}": str({name}.__version__), "keras": keras.__version__, "gpus": {gpus}}}))
"""


@dataclass(frozen=True)
class Machine:
    """`gpus` names the usable GPUs as CUDA_VISIBLE_DEVICES would."""

    gpus: tuple[str, ...] = ()
    warning: str | None = None
    unasked: bool = False
    """Whether the back end was not probed, and so may find a GPU that the driver did not list."""


@dataclass(frozen=True)
class Driver:
    """NVIDIA's driver. `problem` is set if it is installed but does not answer."""

    gpus: tuple[str, ...] = ()
    version: str | None = None
    problem: str | None = None
    exclusive: Collection[str] = ()
    """The numbers of the GPUs that serve one process at a time."""


@cache
def driver() -> Driver:
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
        exclusive = []
        for number, handle in enumerate(handles):
            with suppress(pynvml.NVMLError):
                if (
                    pynvml.nvmlDeviceGetComputeMode(handle)
                    == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
                ):
                    exclusive.append(str(number))
        names = tuple(map(pynvml.nvmlDeviceGetName, handles))
        return Driver(names, pynvml.nvmlSystemGetDriverVersion(), exclusive=exclusive)
    except pynvml.NVMLError as error:
        absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        return Driver(problem=None if absent else f"NVIDIA's driver does not answer ({error}).")


def _visible(env: Mapping[str, str], count: int) -> tuple[str, ...]:
    """Return those of `count` GPUs that CUDA_VISIBLE_DEVICES leaves visible."""
    if VISIBLE not in env:
        return tuple(map(str, range(count)))
    visible = []
    for name in map(str.strip, env[VISIBLE].split(",") if count else ()):
        # CUDA stops reading at the first name that it does not know.
        if not (name.startswith(("GPU-", "MIG-")) or (name.isdigit() and int(name) < count)):
            break
        visible.append(name)
    return tuple(visible)


def _hides_all(env: Mapping[str, str]) -> bool:
    return env.get(VISIBLE, "0").strip() in ("", "-1")


def may_have_gpu() -> bool:
    """Whether there may be a GPU of any vendor. On Linux, every GPU has a device file."""
    return sys.platform != "linux" or any(map(glob.glob, _DEVICE_FILES))


def glance() -> Machine:
    """Return the machine as NVIDIA's driver shows it, which is quick enough for listings."""
    return Machine(() if _hides_all(os.environ) else _visible(os.environ, len(driver().gpus)))


def inspect(
    env: Mapping[str, str],
    python: str | None = None,
    *,
    ask: bool = True,
    backend: str = backends.DEFAULT,
) -> Machine:
    """Return the machine as the back end sees it in a worker with these extra variables.

    That takes seconds, so it is left to the worker unless `ask` is set or the driver shows a GPU.
    """
    everything = {**os.environ, **env}
    if _hides_all(everything):
        return Machine()
    found = driver()
    shown = _visible(everything, len(found.gpus))
    if not (ask or shown or found.problem):
        return Machine(unasked=True)
    try:
        usable = probe(python, tuple(env.items()), backend)["gpus"]
    except BenchmarkError:
        if shown:
            raise
        return Machine()  # the worker will fail in the same way, with a fuller message
    names = (*shown, *_visible(everything, _MOST_GPUS)[len(shown) :])
    names = names if len(names) >= usable else tuple(map(str, range(usable)))
    title = backends.BACKENDS[backend].title
    if usable < len(shown):
        fix = f"Install a build of {title} for CUDA."
        if backend == backends.DEFAULT:
            fix = f"Install its CUDA libraries with {how_to_add('gpu', python)}."
        warning = f"The driver shows {len(shown)} GPU(s), but {title} can use {usable}. {fix}"
        return Machine(names[:usable], warning)
    problem = found.problem and f"{found.problem} {title} found no GPU."
    return Machine(names[:usable], None if usable else problem)


@cache
def probe(
    python: str | None = None,
    env: tuple[tuple[str, str], ...] = (),
    backend: str = backends.DEFAULT,
) -> dict[str, Any]:
    """Ask a back end, in a process of its own, for its version and its GPUs."""
    support = backends.BACKENDS[backend]
    code = _PROBE.format(name=backend, gpus=support.gpus)
    try:
        answer = subprocess.run(
            [python or sys.executable, "-P", "-c", code],
            env={**os.environ, **dict(env), backends.VARIABLE: backend},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchmarkError(f"Could not ask {support.title} for its devices: {error}") from None
    replies = [line for line in answer.stdout.splitlines() if line.startswith(f'{{"{backend}": ')]
    if answer.returncode or not replies:
        cause = (answer.stderr.strip().splitlines() or ["no message"])[-1]
        fix = backends.how_to_install(backend, python)
        raise BenchmarkError(f"{support.title} does not load ({cause}). {fix}")
    return dict(json.loads(replies[-1]))
