"""What `build_model` may return in place of a compiled Keras model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ImagePreprocessing:
    """How JPEG images become a model's input, in the ImageNet pipeline and in exports.

    Training takes a random crop and flip. The crop covers a tenth of the image at least, even if
    `crop_area` starts lower. Evaluation takes the centre square, `eval_crop` of the short side.
    `mean` and `std` apply to pixels from 0 to 255, with one value per channel.
    """

    crop_area: tuple[float, float] = (0.05, 1.0)
    crop_aspect: tuple[float, float] = (0.75, 1.33)
    crop_attempts: int = 100
    centre_fallback: bool = False
    eval_crop: float = 224 / 256
    resize: str = "bilinear"
    mean: Sequence[float] = (0.485 * 255, 0.456 * 255, 0.406 * 255)
    std: Sequence[float] = (0.229 * 255, 0.224 * 255, 0.225 * 255)
    antialias: bool = False
    """Whether to resize as Pillow does, and not as TensorFlow 1 did."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A Keras model with its recipe. tfbench compiles it, so that every switch takes effect.

    Leave `loss` and `optimizer` out if the model is compiled already.
    """

    model: Any
    loss: Any = None
    optimizer: Any = None
    input_shape: Sequence[int] | None = None
    """One example's shape, for a model that does not know it."""
    classes: int | None = None
    """Set when labels are integer class ids below this number."""
    preprocessing: ImagePreprocessing | None = None
    gradients: Callable[[Any, Any, Any], tuple[Any, Any, Sequence[Any]]] | None = None
    """`(x, y, scale) -> (loss, outputs, gradients)`, in place of a gradient tape.

    `loss` is the plain mean over this replica's batch. `gradients` are those of `loss * scale`,
    in the order of `model.trainable_weights`. Keras `fit` refuses such a model.
    """
    after_step: Sequence[Callable[[Any], None]] = ()
    """Called with the optimizer after each update, inside the traced step, on every replica."""
    state: Sequence[Any] = ()
    """Variables outside the model and the optimizer that a checkpoint must hold."""
    after_run: Sequence[Callable[[], None]] = ()
    """Called once after the timed part, to record metrics through the context."""
    pytorch_names: Mapping[str, Any] | None = None
    """Each weight of the model, by its name in a `.safetensors` file that PyTorch has saved."""
