"""Make TensorFlow's errors readable. It does not import TensorFlow, which may be what failed."""

from __future__ import annotations

import os
import re
import shlex
import sys
import traceback
from importlib.util import find_spec

from tfbench_core.contract.events import Failed
from tfbench_core.results.quoting import quote, shortened
from tfbench_core.settings.backends import DEFAULT, how_to_install, untested, uses_legacy
from tfbench_core.worker import failures

OTHER_STRATEGY = (
    "The model was not made under the strategy of this run. Create it inside build_model, with no "
    "strategy.scope() of your own. Then use --set devices=N, or return your strategy from a "
    "function configure_strategy()."
)
_PACKAGES = ("tensorflow", "keras")
_MAX_CHARACTERS = 1500


def explain(error: BaseException) -> Failed:
    # TensorFlow gives these two no type of their own, so only its words tell them apart.
    if "Mixing different tf.distribute.Strategy" in str(error):
        return Failed("error", f"{OTHER_STRATEGY}{failures.frames(error)}")
    version = getattr(sys.modules.get("tensorflow"), "__version__", None)
    if isinstance(error, ImportError) and _lacks_keras_2(error):
        return Failed("error", _no_keras_2(version) + failures.frames(error))
    if isinstance(error, ImportError) and error.name in _PACKAGES and not find_spec("tensorflow"):
        text = f"TensorFlow is not installed for {sys.executable}. {how_to_install(DEFAULT)}"
        return Failed("error", text)
    if isinstance(error, ImportError) and (warning := untested(version)):
        return Failed(
            "error", f"ImportError{quote(f': {error}')}. {warning}{failures.frames(error)}"
        )
    exhausted = type(error).__name__ == "ResourceExhaustedError" and "No space left" not in str(
        error
    )
    return failures.explain(error, _text(error), exhausted=exhausted)


def _no_keras_2(tensorflow: str | None) -> str:
    """With its dependencies, tf_keras would put the usual TensorFlow over the user's own build."""
    release = ".".join(tensorflow.split(".")[:2]) if tensorflow else "VERSION_OF_TENSORFLOW"
    command = [sys.executable, "-m", "pip", "install", "--no-deps", f"tf_keras=={release}.*"]
    return f"Keras 2 is not installed. Run `{shlex.join(command)}`."


def _lacks_keras_2(error: ImportError) -> bool:
    wanted = error.name == "tf_keras" or (uses_legacy(os.environ) and "keras" in str(error).lower())
    return wanted and not find_spec("tf_keras")


def _text(error: BaseException) -> str:
    text = re.sub(
        r"\{\{function_node [^}]*\}\} ?|\s*\[\[[^\n]*\]\]", "", failures.plain(str(error))
    )
    # A failure inside a graph starts with the stack that built the node; its cause comes after.
    stacks = re.compile(r"Detected at node .*?\n\n(?=\S)", re.DOTALL)
    built_by = "".join(stacks.findall(text)[:1])
    text = stacks.sub("", text)
    text = re.sub(r"Graph execution error:|\[Op:[^\]]*\]( name: ?)?", "", text)
    text = re.sub(r"=== Source Location Trace: ===.*", "", text, flags=re.DOTALL)
    text = re.sub(r"(Traceback \(most recent call last\):|in user code:)\s*", "", text)
    text = re.sub(
        r' *File "([^"]+)", line .*\n+(?: {4,}.*\n+)*?(?= *File| *\w+: |\S)', _only_if_users, text
    )
    text = re.sub(r"\n\s*\n", "\n", text).strip()
    # AutoGraph's message has its frames first, and its cause at the end.
    if cause := re.fullmatch(r'(?s)(File ".*?)\n {4}(\w+: .*)', text):
        text = f"{cause[2]}\n  {cause[1]}"
    found = re.findall(r'File "([^"]+)", line (\d+), in (\S+)', built_by)
    return shortened(text, _MAX_CHARACTERS) + failures.users_frames(
        [traceback.FrameSummary(file, int(n), name) for file, n, name in found]
    )


def _only_if_users(frame: re.Match[str]) -> str:
    return frame[0] if failures.is_users(frame[1]) else ""
