"""PyTorch, whose calls return before their work is done on any device but the CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import torch

from tfbench_core.backends.keras import models
from tfbench_core.backends.portable.backend import Portable, See
from tfbench_core.backends.torch import private
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.protocol import Request
from tfbench_core.worker import host
from tfbench_core.worker.backend import Supplier
from tfbench_core.worker.recorder import Recorder


class Torch(Portable):
    def __init__(self, request: Request, recorder: Recorder, hooks: Supplier) -> None:
        super().__init__(request, recorder, hooks)
        self._device = _device()
        self.calls_block = self.device() == "cpu"
        private.on_compile(self._compiled)

    @classmethod
    def configure(cls, request: Request) -> None:
        super().configure(request)
        if not hasattr(torch, "accelerator"):
            raise BenchmarkError(
                f"backend=torch needs PyTorch 2.6 or later, not {torch.__version__}."
            )
        if request.scenario.steps_per_call > 1 and models.is_before(3, 16):
            raise BenchmarkError(
                f"steps_per_call on PyTorch needs Keras 3.16 or later, not {keras.__version__}."
            )
        # The other back ends use TF32 by default, so beside them this one does too.
        if (tf32 := request.scenario.tf32) is not None or request.flags.host_batches:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = (
                tf32 is not False
            )
        if threads := request.scenario.intra_op_threads:
            torch.set_num_threads(threads)

    @classmethod
    def seed(cls, seed: int) -> None:
        super().seed(seed)
        torch.manual_seed(seed)

    def _compiled(self) -> None:
        self.compiles += 1

    def device(self) -> str:
        return "gpu" if has_gpu() else "cpu"

    def facts(self) -> dict[str, Any]:
        kind = self._device.type
        name = torch.cuda.get_device_name(self._device) if kind == "cuda" else f"{kind.upper()}:0"
        threads = torch.get_num_threads()
        return {"torch": str(torch.__version__), "devices": [name], "intra_op_threads": threads}

    def call(self, function: Any, arguments: Sequence[Any], see: See) -> tuple[Any, Any]:
        for batch in arguments[0]:
            see(batch, False)
        logs = function(*arguments)
        return logs, logs

    def sync(self) -> None:
        if not self.calls_block:
            torch.accelerator.synchronize(self._device)

    def again(
        self, arguments: Sequence[Any], answer: Any, more: Callable[[], Any]
    ) -> Sequence[Any]:
        return ([more() for _ in range(self.recorder.setting("steps_per_call"))],)

    def inference(self, model: Any, function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
        model.eval()
        run: Callable[..., Any] = torch.no_grad()(torch.compile(function) if xla else function)
        return run

    def shapes(self, batch: Any) -> tuple[Any, ...]:
        return tuple([each.shape for each in keras.tree.flatten(batch) if each is not None])

    def to_device(self, array: Any) -> Any:
        return keras.ops.convert_to_tensor(array)

    def after_warmup(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)

    def peak_device_memory(self) -> int | None:
        is_cuda = self._device.type == "cuda"
        return int(torch.cuda.max_memory_allocated(self._device)) if is_cuda else None

    def pci_buses(self) -> list[str]:
        return host.pci_buses([self._device.index or 0])


def _device() -> Any:
    """Where Keras's tensors are, which KERAS_TORCH_DEVICE may choose."""
    return keras.ops.zeros(1).device


def has_gpu() -> bool:
    return bool(_device().type != "cpu")


KIND = Torch
start = Torch.start
