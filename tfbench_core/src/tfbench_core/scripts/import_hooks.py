"""Hooks that run when a script imports a framework, a plotting library or a module of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

import wrapt

from tfbench_core.scripts.job import instrumentation
from tfbench_core.worker import failures, patching

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras")
_SILENCED = {
    "matplotlib": ("use",),
    "matplotlib.pyplot": ("show", "ginput", "waitforbuttonpress"),
    "PIL.ImageShow": ("show",),
    "cv2": ("imshow", "namedWindow", "destroyAllWindows"),
    "plotly.io": ("show",),
    "webbrowser": ("open",),
}


def around_frameworks(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Call `before` and `after` around the import of a framework.

    The frameworks import each other, so `after` runs when the outermost import has ended.
    """
    loaded: list[str] = []
    is_in_callback = False

    class BeforeImport:
        @staticmethod
        def find_spec(name: str, *_: Any) -> None:
            if name in _FRAMEWORKS and not any(map(sys.modules.get, _FRAMEWORKS)):
                before()

    def imported(module: ModuleType) -> None:
        nonlocal is_in_callback
        loaded.append(module.__name__)
        if not is_in_callback and all(
            name in loaded for name in _FRAMEWORKS if sys.modules.get(name)
        ):
            is_in_callback = True
            after()
            is_in_callback = False

    for name in _FRAMEWORKS:
        wrapt.register_post_import_hook(imported, name)
    sys.meta_path.insert(0, BeforeImport)


class _InstrumentingLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return instrumentation.compiled(self.get_data(self.path), self.path)


class _UsersModules(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        if spec and type(spec.loader) is SourceFileLoader:
            file = spec.loader.path
            if failures.is_in_the_project(file):
                spec.loader = _InstrumentingLoader(fullname, file)
        return spec


def instrument_users_modules() -> None:
    """Instrument the user's modules as they are imported, since the training loop may be in one."""
    sys.meta_path[sys.meta_path.index(PathFinder)] = _UsersModules


def suppress_plot_windows() -> None:
    """Keep plots from opening a window or waiting for a click."""
    os.environ["MPLBACKEND"] = "Agg"
    for name in _SILENCED:
        wrapt.register_post_import_hook(_silence, name)


def _silence(module: ModuleType) -> None:
    for name in _SILENCED[module.__name__]:
        setattr(module, name, patching.nothing)
    if module.__name__ == "cv2":
        vars(module)["waitKey"] = lambda *_: -1  # No key was pressed.
