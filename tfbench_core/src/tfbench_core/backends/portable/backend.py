"""The worker's `Backend` protocol, in terms of Keras and of what a subclass knows of its device."""

from __future__ import annotations

import platform
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, Self

import keras
import numpy as np
import wrapt

from tfbench_core.backends.keras import building, models, plugin_loading, switches
from tfbench_core.backends.portable import tensorflow_code
from tfbench_core.backends.portable.feeds import PortableFeeds, mark_stages
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.model import ModelSpec
from tfbench_core.contract.profile import Profile
from tfbench_core.contract.protocol import Request
from tfbench_core.results import extras
from tfbench_core.settings.backends import BACKENDS, OLDEST_PORTABLE_KERAS, TF32_ERROR
from tfbench_core.settings.workloads import workload_of
from tfbench_core.worker import host
from tfbench_core.worker.backend import Bare, Supplier
from tfbench_core.worker.hooks import Hooks
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.run import Run
from tfbench_core.worker.timing.timeline import Replay

See = Callable[[Any, bool], None]
"""Is shown each batch that a call takes, and whether it is a stack of several."""

_OP_BY_OP = (
    "The model runs op by op, which is far slower on {title}, since it has jit_compile=False or "
    "run_eagerly=True. Keras also saves that in a file made on a CPU. --set xla=true compiles it."
)


class Portable(Bare, ABC):
    def __init__(self, request: Request, recorder: Recorder, hooks: Supplier) -> None:
        self.request, self.scenario, self.recorder = request, request.scenario, recorder
        self.title = BACKENDS[self.scenario.backend].title
        self.feeds: PortableFeeds = PortableFeeds(
            request, recorder, hooks.make_dataset, self.unprepared_spec
        )
        self.compiles = 0
        """How often the framework has compiled something."""
        self.came_compiled = self.uneven_batches = False
        self._hooks = hooks
        self._unprepared: ModelSpec | None = None
        if keras.distribution.distribution() is not None:
            raise BenchmarkError(
                f"tfbench times {self.title} on one device. Drop the distribution."
            )
        if self.scenario.device == "gpu" and self.device() != "gpu":
            raise BenchmarkError(f"Needs a GPU, but {self.title} found none.")
        recorder.in_effect("strategy", "off")

    @classmethod
    def start(cls, request: Request, recorder: Recorder, hooks: Hooks) -> Self:
        cls.configure(request)
        switches.set_precision(keras, request.scenario)
        cls.seed(request.scenario.seed)
        plugin_loading.load_plugins(request, recorder, hooks)
        if hooks.configure_strategy() is not None:
            raise BenchmarkError(
                f"The code has a tf.distribute strategy, which backend={request.scenario.backend} "
                "cannot use. Drop it, or use backend=tensorflow."
            )
        return cls(request, recorder, hooks)

    @classmethod
    def configure(cls, request: Request) -> None:
        """Apply the process-wide settings, for a script too."""
        if models.is_before(*OLDEST_PORTABLE_KERAS):
            raise BenchmarkError(
                f"backend={request.scenario.backend} needs Keras "
                f"{'.'.join(map(str, OLDEST_PORTABLE_KERAS))} or later, not {keras.__version__}."
            )
        # For tf.data, TensorFlow would else take all of a GPU's memory.
        wrapt.register_post_import_hook(
            lambda tf: tf.config.set_visible_devices([], "GPU"), "tensorflow"
        )
        if request.flags.count_flops == "all":  # as for a diagnosis
            wrapt.register_post_import_hook(mark_stages, "tensorflow")

    @classmethod
    def seed(cls, seed: int) -> None:
        """Seed the generators. Keras's own function for this would import TensorFlow."""
        random.seed(seed)
        np.random.seed(seed)
        wrapt.register_post_import_hook(lambda tf: tf.random.set_seed(seed), "tensorflow")

    @abstractmethod
    def device(self) -> str:
        """`cpu` or `gpu`: where Keras's tensors are."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """The framework's version, `devices` and `intra_op_threads`."""

    @abstractmethod
    def call(self, function: Any, arguments: Sequence[Any], see: See) -> tuple[Any, Any]:
        """Call `model.train_function` or its like. Return its answer, and the logs in that."""

    @abstractmethod
    def again(
        self, arguments: Sequence[Any], answer: Any, more: Callable[[], Any]
    ) -> Sequence[Any]:
        """Return the arguments of the call after this one. `more` gives a batch."""

    @abstractmethod
    def inference(self, model: Any, function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
        """Wrap a function that calls the model, as this framework would serve it."""

    @abstractmethod
    def shapes(self, batch: Any) -> tuple[Any, ...]:
        """Return the shapes of a batch's tensors. It runs in every step, so it must be quick."""

    @property
    def stacks(self) -> bool:
        """Whether the batches of one call come as one."""
        return False

    def keep_pace(self, answer: Any, outputs: Any) -> None:
        """Note a call that may still be running, so that `sync` can wait for it."""

    def to_device(self, array: Any) -> Any:
        return array

    def to_host(self, tensor: Any) -> Any:
        return keras.ops.convert_to_numpy(tensor)

    def settle(self, model: Any) -> None:
        """Bring the model's variables up to date in the middle of a loop of Keras's."""

    def peak_device_memory(self) -> int | None:
        return None

    def environment(self) -> dict[str, Any]:
        return {**super().environment(), "keras": keras.__version__, **self.facts()}

    def pci_buses(self) -> list[str]:
        return host.pci_buses([0])

    def spec(self, *, fresh: bool = False) -> ModelSpec:
        if fresh or self.prepared is None:
            spec = models.compile_spec(models.as_spec(self._hooks.build_model(self._to_spec)))
            if spec.gradients or spec.after_step:
                raise BenchmarkError(
                    "A ModelSpec's gradients and after_step are for tfbench's own step, which "
                    f"{self.title} does not have. Use backend=tensorflow."
                )
            s, recorder, model = self.scenario, self.recorder, spec.model
            found = switches.scale_loss(s, recorder, model, keras.optimizers.LossScaleOptimizer)
            for key, value in (found | self.loop_switches(model)).items():
                recorder.read_back(key, value)
            self.read_back([model])
            switches.read_keras(s, recorder, model)
            self.prepared = spec
        return self.prepared

    def _to_spec(self, answer: Any) -> ModelSpec:
        self.came_compiled = not isinstance(answer, ModelSpec)
        spec = models.as_spec(answer)
        switches.require_backend(self.scenario, spec.model)
        self._unprepared = spec = models.compile_spec(spec)
        building.build(spec, self.feeds.first_batch, self.scenario.batch_size)
        return spec

    def unprepared_spec(self) -> ModelSpec:
        return self.prepared or self._unprepared or self.spec()

    def loop_switches(self, model: Any) -> dict[str, Any]:
        """These back ends have no graph mode, so whatever is not compiled runs op by op."""
        s, chose, compiled = self.scenario, self.recorder.chose, models.is_compiled(model)
        usual = BACKENDS[s.backend].compiles_by_default
        own = model.jit_compile and not model.run_eagerly if compiled else usual
        if usual and not (own or chose("xla") or chose("eager")) and workload_of(s).runs_model:
            self.recorder.warn(_OP_BY_OP.format(title=self.title))
        xla = s.xla if chose("xla") else not s.eager if chose("eager") else bool(own)
        per_call = s.steps_per_call if chose("steps_per_call") else models.steps_per_call(model)
        return {"xla": xla, "eager": not xla, "steps_per_call": per_call}

    def read_back(self, layers: list[Any]) -> None:
        s, recorder = self.scenario, self.recorder
        recorder.read_back("precision", precision := models.precision(layers) if layers else None)
        recorder.read_back("tf32", s.device == "gpu" and self._rounds_products())
        if "intra_op_threads" in BACKENDS[s.backend].settings:
            recorder.read_back("intra_op_threads", self.facts()["intra_op_threads"])
        if not self.request.plan.stands_in or "precision" in self.request.overridden:
            switches.has_native_half(s, recorder, precision)

    def _rounds_products(self) -> bool:
        """Each framework has several switches for TF32, so go by its effect."""
        compiles = self.compiles
        error = switches.product_error(lambda x: self.to_host(keras.ops.matmul(x, x)))
        self.compiles = compiles
        return error > TF32_ERROR

    def dataset(self, split: str = "train") -> Any:
        """Return what `make_dataset` gave, or else the synthetic batch for ever."""
        answer = self._hooks.make_dataset(split)
        if answer is None:
            return (batch for batch in self.feeds.endless().batches())
        self.recorder.in_effect(
            "data", "custom" if self.scenario.data == "auto" else self.scenario.data
        )
        return answer

    def leaves(self, value: Any) -> Iterable[Any]:
        return [self.to_host(x) if keras.ops.is_tensor(x) else x for x in keras.tree.flatten(value)]

    def memory(self) -> dict[str, int | None]:
        s = self.scenario
        pooled = s.allocator == "pool" and platform.libc_ver()[0] == "glibc"
        self.recorder.read_back("allocator", "pool" if pooled else "system")
        return {"peak_device_memory": self.peak_device_memory() if s.device == "gpu" else None}

    def inspect(self, replay: Replay | None, pause: Callable[[float], None]) -> None:
        if self.request.flags.count_flops == "all":
            self._describe_input()
        if self.prepared:
            weights = self.prepared.model.trainable_weights
            self.recorder.model["parameters"] = sum(map(models.size, weights))
        elif sys.modules.get("tensorflow"):
            raise BenchmarkError(
                "This workload's own loop has TensorFlow loaded, and does not take its model from "
                f"context.spec(), so nothing shows that it ran on {self.title}."
            )

    def _describe_input(self) -> None:
        recorder, feeds = self.recorder, self.feeds
        if stages := recorder.attempt("read the input", feeds.stages):
            recorder.attach(extras.PROFILE, asdict(Profile(stages=stages)))
        is_random = recorder.attempt("read the input", feeds.may_be_random, quiet=True)
        recorder.attach(extras.RANDOM_INPUT, is_random is not False)

    def refuse_tensorflow_ops(self, model: Any, x: Any) -> None:
        """Outside a compiled step they may work, by copying each tensor there and back."""
        if not self.recorder.setting("xla"):
            tensorflow_code.refuse_ops(lambda: building.call_on_one(model, x), self.title)


PortableRun = Run[Portable]
