"""Tell when a model's own code needs TensorFlow. It imports no framework, which may have failed."""

from __future__ import annotations

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from types import FrameType
from typing import Any

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import Failed
from tfbench_core.results.quoting import shortened
from tfbench_core.settings.backends import BACKENDS, how_to_install
from tfbench_core.worker import failures

_MOST_CHARACTERS = 1000
_STRINGS = re.compile(r"Invalid dtype: (object|str|bytes)")


def uses_tensorflow(title: str) -> str:
    return (
        f"The model uses TensorFlow ops, so it cannot run on {title}. Write them with keras.ops, "
        "move preprocessing layers such as TextVectorization into tf.data, or use "
        "backend=tensorflow."
    )


def _takes_strings(title: str) -> str:
    return (
        f"The input holds strings or other objects, and {title} takes only numbers. Layers such as "
        "TextVectorization and StringLookup use TensorFlow ops: move them into tf.data, or use "
        "backend=tensorflow."
    )


def _folder(package: str) -> str:
    file = getattr(sys.modules.get(package), "__file__", None)
    return os.path.dirname(file) + os.sep if file else "\0"


def refuse_ops(work: Callable[[], Any], title: str) -> None:
    """Raises BenchmarkError if the user's code or a layer's `call` calls TensorFlow in `work`."""
    if not sys.modules.get("tensorflow"):
        return
    folder, found = _folder("tensorflow"), list[str]()

    def watch(frame: FrameType, event: str, _: Any) -> None:
        caller = frame.f_back
        if event == "call" and caller and frame.f_code.co_filename.startswith(folder) and not found:
            code = caller.f_code
            if code.co_name == "call" or failures.is_users(code.co_filename):
                found.append(failures.users_frames(traceback.extract_stack(caller)))

    sys.setprofile(watch)
    try:
        work()
    finally:
        sys.setprofile(None)
    if found:
        raise BenchmarkError(uses_tensorflow(title) + found[0])


def explain(error: BaseException, name: str, *, exhausted: bool) -> Failed:
    support = BACKENDS[name]
    if isinstance(error, ImportError) and error.name in (name, "keras") and not find_spec(name):
        text = f"{support.title} is not installed for {sys.executable}. {how_to_install(name)}"
        return Failed("skipped", text)
    blamed = [each for each in _chain(error) if _arose_in_an_op(each) or _fed_an_op(each)]
    if blamed and not isinstance(error, BenchmarkError):
        return Failed(
            "error", uses_tensorflow(support.title) + max(map(failures.frames, blamed), key=len)
        )
    text = failures.plain(str(error))
    if _STRINGS.search(text):
        return Failed("error", _takes_strings(support.title) + failures.frames(error))
    return failures.explain(error, shortened(text, _MOST_CHARACTERS), exhausted=exhausted)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _arose_in_an_op(error: BaseException) -> bool:
    """In TensorFlow, beneath Keras, and not in the input."""
    frames = traceback.extract_tb(error.__traceback__)
    files, tensorflow = [frame.filename for frame in frames], _folder("tensorflow")
    first = next((n for n, file in enumerate(files) if file.startswith(tensorflow)), None)
    if first is None or any(kind.__name__ == "OpError" for kind in type(error).__mro__):
        return False
    of_the_input = any("data_adapter" in file or "/python/data/" in file for file in files)
    of_the_input |= any(frame.name == "__getitem__" for frame in frames[:first])
    in_a_layer = any(frame.name == "call" for frame in frames[:first])
    return not of_the_input and (
        in_a_layer or any(file.startswith(_folder("keras")) for file in files[:first])
    )


def _fed_an_op(error: BaseException) -> bool:
    """A tensor could not become NumPy's, in code that names TensorFlow.

    Keras takes TensorFlow's own frames out of the traceback.
    """
    stack = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    users = [frame for frame in stack if failures.is_users(frame.f_code.co_filename)]
    if not users or "__array__" not in f"{error} {stack[-1].f_code.co_name}":
        return False
    named = [users[-1].f_globals.get(name) for name in users[-1].f_code.co_names]
    modules = [inspect.getmodule(each) for each in named if each is not None]
    return any(module and module.__name__.partition(".")[0] == "tensorflow" for module in modules)
