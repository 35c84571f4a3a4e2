"""Turn an exception into a status and a message. The full traceback is in the log."""

from __future__ import annotations

import re
import sysconfig
import traceback

from tfbench_core.errors import BenchmarkError, Diverged

_MAX_CHARACTERS = 1500
_NOT_THE_USERS = re.compile(
    r"[/\\](tensorflow|keras|pluggy|numpy|optree|tfbench_core)[/\\](?!src[/\\]tfbench_)|^<"
)
_AUTOGRAPH_COPY = "__autograph_generated_file"


def explain(error: BaseException) -> tuple[str, str]:
    kind = type(error).__name__
    if isinstance(error, Diverged):
        return "diverged", str(error)
    if isinstance(error, BenchmarkError):
        return "error", str(error)
    if isinstance(error, MemoryError) or kind == "ResourceExhaustedError":
        if "No space left" not in str(error):
            return "oom", f"Out of memory. Lower batch_size, or free some. {_text(error)}"
    if isinstance(error, SystemExit):
        return "crashed", f"The code called exit({error.code!r}) before the end.{_frames(error)}"
    return "error", f"{kind}: {_text(error)}{_frames(error)}"


def _text(error: BaseException) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m|\{\{function_node [^}]*\}\} ?|\s*\[\[[^\n]*\]\]", "", str(error))
    # A failure inside a graph starts with the stack that built the node; its cause comes after.
    text = re.sub(r"Detected at node .*?\n\n(?=\S)", "", text, flags=re.DOTALL)
    text = re.sub(r"Graph execution error:|\[Op:[^\]]*\]( name: ?)?", "", text)
    text = re.sub(r"=== Source Location Trace: ===.*", "", text, flags=re.DOTALL)
    text = re.sub(r"(Traceback \(most recent call last\):|in user code:)\s*", "", text)
    text = re.sub(r' *File "([^"]+)", line .*\n+(?: {4,}.*\n+)*?(?= *File| *\w+: |\S)', _own, text)
    text = re.sub(r"\n\s*\n", "\n", text).strip()
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}..."


def _own(frame: re.Match[str]) -> str:
    return frame[0] if _is_users(frame[1]) else ""


def _is_users(filename: str) -> bool:
    standard = filename.startswith(sysconfig.get_path("stdlib")) and "-packages" not in filename
    return not (standard or _AUTOGRAPH_COPY in filename or _NOT_THE_USERS.search(filename))


def _frames(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
    lines = "".join(traceback.format_list(frames[-8:])).rstrip()
    return f"\n{lines}" if lines else ""
