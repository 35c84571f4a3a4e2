"""Write results atomically, and read them back from wherever users keep them."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.result import SCHEMA, Result
from tfbench_core.results.atomic import write_atomically
from tfbench_core.results.extras import ANSWER
from tfbench_core.results.names import PROBES_FILE, RESULT_FILE, RUN_FILE, SERIES_ENDING

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 32


def to_json(value: Any) -> str:
    """Strict JSON for plain data and dataclasses."""
    return json.dumps(value, default=_as_plain_data, indent=1, allow_nan=False) + "\n"


def _as_plain_data(value: Any) -> Any:
    return value.to_dict() if isinstance(value, Result) else msgspec.to_builtins(value)


def save(result: Result, folder: Path) -> None:
    write_atomically(folder / RESULT_FILE, to_json(result))


def slug(text: str) -> str:
    """Return `text` in a form that is safe as a file name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:100]


class _NotAResult(UsageError):
    """The file is valid JSON of another kind, and so is not a damaged result."""


def read_file(path: Path) -> list[Result]:
    """Read a `result.json`, or the array that `run --json` prints."""
    foreign = False
    try:
        # Given bytes, `json` tells UTF-8, UTF-16 and their byte-order marks apart.
        data = json.loads(_content(path), parse_constant=_finite_float, parse_float=_finite_float)
        if _too_deep(data):
            raise RecursionError
        if data == []:
            raise _NotAResult("it holds no results")
        return [_convert(each) for each in (data if isinstance(data, list) else [data])]
    except OSError as error:
        problem = error.strerror or str(error)
    except RecursionError:
        problem = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        problem = f"it is cut short or is not JSON ({error}). Restore it, or repeat the run"
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        problem, foreign = str(error), isinstance(error, _NotAResult)
    raise (_NotAResult if foreign else UsageError)(f"Cannot read {path}: {problem}.")


def _content(path: Path) -> bytes:
    size = path.stat().st_size
    if size <= MAX_BYTES:
        with path.open("rb") as file:
            content = file.read(size if path.is_file() else MAX_BYTES + 1)  # a pipe has no size
        if len(content) <= MAX_BYTES:
            return content
    raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")


def _finite_float(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text}, which tfbench never writes")
    return value


def _too_deep(data: Any) -> bool:
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (each.values() if type(each) is dict else each for each in level)
        level = [child for group in children for child in group if type(child) in (dict, list)]
        if not level:
            return False
    return True


def _convert(data: Any) -> Result:
    if not isinstance(data, dict) or type(data.get("schema")) is not int or data["schema"] < 1:
        raise _NotAResult("it is not a tfbench result. Give a result.json or `run --json` output")
    if data["schema"] > SCHEMA:
        raise ValueError(
            f"it has schema {data['schema']}, newer than this tfbench reads ({SCHEMA}). "
            "Upgrade tfbench"
        )
    try:
        result = msgspec.convert(data, Result)
        _content_hash(result)  # fails on half a surrogate pair, which no output could print
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise ValueError(f"it is not a valid tfbench result ({error})") from None
    if any(len(pair) != 2 for pair in (*result.scaled.values(), *result.bounds.values())):
        raise ValueError("it is not a valid tfbench result (`scaled` and `bounds` must hold pairs)")
    return result


def _content_hash(result: Result) -> int:
    return hash(msgspec.json.encode(result, order="sorted"))


class Loaded(list[Result]):
    """A list of results, oldest first, with a record of what could not be read.

    `problems` has a message for each skipped file. `damaged` has a failed result for each run whose
    folder exists but whose result is unreadable. `lost` names unreadable files whose scenario is
    unknown. `answered` has the exploratory runs that hold an experiment's answer.
    """

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.damaged: list[Result] = []
        self.lost: list[str] = []
        self.answered: list[Result] = []


def load(
    sources: Iterable[Result | str | os.PathLike[str]],
    *,
    answers: bool = False,
    may_be_empty: bool = False,
) -> Loaded:
    """Load results, files and folders. Each file must be readable, and each folder hold a result.

    A result that is found twice counts once. With `answers`, folders of exploratory runs are
    searched for experiments' answers too.
    """
    loaded = Loaded()
    if isinstance(sources, Loaded):
        loaded.problems, loaded.damaged = [*sources.problems], [*sources.damaged]
        loaded.lost = [*sources.lost]
    for source in sources:
        if isinstance(source, Result):
            loaded.append(source)
        elif Path(source).is_dir():
            _read_folder(Path(source), loaded, answers, may_be_empty)
        else:
            loaded += read_file(Path(source))
    unique = {_content_hash(each): each for each in loaded}
    loaded[:] = sorted(unique.values(), key=lambda result: result.started)
    return loaded


def with_damaged(results: Sequence[Result]) -> list[Result]:
    """Return the results and the damaged runs, so that an old score cannot replace a lost one."""
    damaged = results.damaged if isinstance(results, Loaded) else []
    return sorted([*results, *damaged], key=lambda r: r.started) if damaged else list(results)


def _read_folder(folder: Path, loaded: Loaded, answers: bool, may_be_empty: bool) -> None:
    before, probes = len(loaded) + len(loaded.answered), list[Path]()
    for file in _result_files(folder, loaded, probes):
        try:
            loaded += read_file(file)
        except UsageError as error:
            loaded.problems.append(str(error))
            loaded.damaged += (failure := _as_failure(file, str(error)))
            if not failure and not isinstance(error, _NotAResult):
                loaded.lost.append(str(file))
    for file in (f for each in probes if answers for f in each.glob(f"*/{RESULT_FILE}")):
        try:
            loaded.answered += [result for result in read_file(file) if ANSWER in result.extras]
        except UsageError as error:
            loaded.problems.append(str(error))
    if len(loaded) + len(loaded.answered) == before and not may_be_empty:
        advice = f"No results in {folder}. Give a folder that `tfbench run --output` wrote."
        if probes and not answers:
            advice += f" To read {probes[0]}, give that folder, or use a Markdown or HTML report."
        raise UsageError("\n".join([*loaded.problems, advice]))


def _as_failure(file: Path, problem: str) -> list[Result]:
    with suppress(OSError, ValueError, KeyError, TypeError, OverflowError):
        if file.name == RESULT_FILE:
            run = _run_record(file.parent)
            started = datetime.fromtimestamp(run["at"], UTC).isoformat(timespec="microseconds")
            return [Result(id=str(run["id"]), status="error", message=problem, started=started)]
    return []


def _run_record(folder: Path) -> dict[str, Any]:
    """Return the main fields of the folder's `run.json`, or {} if tfbench did not write one."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        run = json.loads((folder / RUN_FILE).read_bytes())
        place = {**run.get("conditions", {})}.get("place")
        return {"id": run["id"], "at": run["at"], "place": place}
    return {}


def _result_files(root: Path, loaded: Loaded, probes: list[Path]) -> Iterator[Path]:
    """Yield the files that may hold results. Folders of exploratory runs go to `probes` instead."""

    def complain(error: OSError) -> None:
        loaded.problems.append(f"Cannot read {error.filename}: {error.strerror}.")
        if os.path.basename(error.filename) != "lost+found":
            loaded.lost.append(str(error.filename))

    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=complain, followlinks=True):
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in seen or folder.endswith(
            SERIES_ENDING
        ):  # links may loop
            subfolders.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        visible = sorted(name for name in subfolders if not name.startswith("."))
        subfolders[:] = [n for n in visible if not os.path.exists(f"{folder}/{n}/{PROBES_FILE}")]
        probes += [Path(folder, name) for name in sorted({*visible} - {*subfolders})]
        # The rest of a run's folder is logs and checkpoints. Any other run.json is the user's own.
        if RUN_FILE in names and (
            RESULT_FILE in names or "trial-1" in subfolders or _run_record(Path(folder))
        ):
            subfolders.clear()
            # On a cluster, only the first host keeps a result.
            if RESULT_FILE in names or not _run_record(Path(folder)).get("place"):
                yield Path(folder, RESULT_FILE)
            continue
        files = (Path(folder, name) for name in sorted(names) if name.lower().endswith(".json"))
        yield from (file for file in files if file.is_file())
