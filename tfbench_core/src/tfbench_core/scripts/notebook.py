"""Run a notebook's cells. The parent has made Python of them, in which a magic is a call."""

from __future__ import annotations

import ast
import builtins
import importlib
import json
import linecache
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.isolation import links
from tfbench_core.scripts.job import instrumentation
from tfbench_core.worker import patching

_VARIABLE = re.compile(r"\$\$|\{\{|\}\}|\$(?P<name>[A-Za-z_][\w.]*)|\{(?P<expression>[^{}]+)\}")


class Notebook:
    """Runs the cells, and stands in for IPython's shell.

    The magics that decide which files and variables later cells get act as in Jupyter. All others,
    and shell lines, are skipped.
    """

    def __init__(self, path: Path, main: ModuleType) -> None:
        self._path, self._main = path, main
        self._cells = json.load(sys.stdin)
        self._number = 0
        self._skipped: dict[str, None] = {}
        self._problems: list[str] = []
        self._previous: str | None = None
        self._pushed: list[str] = []
        self._line_magics: dict[str, Callable[[str], Any]] = {
            "cd": self._cd,
            "pushd": self._pushd,
            "popd": self._popd,
            "pwd": lambda _: os.getcwd(),
            "env": self._env,
            "set_env": self._env,
        }

    def run(self) -> None:
        os.chdir(self._path.parent)
        sys.path.insert(0, "")  # As in Jupyter, imports follow the current folder.
        vars(self._main)["get_ipython"] = lambda: self
        vars(builtins)["display"] = patching.nothing
        last_to_train = max((number for number, text in self._cells if _trains(text)), default=0)
        for number, text in self._cells:
            self._number, name = number, f"{self._path}, cell {number}"
            linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
            code = instrumentation.compiled(
                text,
                name,
                training_follows=number < last_to_train,
                flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT,
            )
            if coroutine := eval(code, vars(self._main)):  # The cell has an `await`.
                self._loop.run_until_complete(coroutine)
            if number >= last_to_train:
                instrumentation.probes.training_is_over()

    @cached_property
    def _loop(self) -> Any:
        return importlib.import_module("asyncio").new_event_loop()

    def skipped(self) -> Iterator[str]:
        """Yield warnings about skipped lines, without their arguments, which may be secret."""
        if self._skipped:
            yield f"Magics and shell lines were skipped: {', '.join(self._skipped)}."
        yield from self._problems

    def run_line_magic(self, name: str, line: str = "", *_: Any) -> Any:
        if name in self._line_magics:
            return self._line_magics[name](self._expanded(line).strip())
        return self._skip(f"%{name}")

    def run_cell_magic(self, name: str, line: str = "", cell: str = "") -> None:
        if name not in ("writefile", "file"):
            self._skip(f"%%{name}")
            return
        words = shlex.split(self._expanded(line))
        names = [word for word in words if word not in ("-a", "--append")]
        if len(names) != 1:
            raise BenchmarkError(f"%%{name} in cell {self._number} needs the name of one file.")
        mode = "w" if names == words else "a"
        with open(links.private(os.path.expanduser(names[0])), mode, encoding="utf-8") as file:
            file.write(cell)
        importlib.invalidate_caches()

    def system(self, command: str) -> None:
        self._skip(f"!{command.strip().partition(' ')[0].partition('=')[0]}")

    def getoutput(self, command: str) -> list[str]:
        self.system(command)
        return []

    def _cd(self, line: str) -> None:
        name = re.sub(r"^-q(\s+|$)", "", line).strip("'\"").replace("\\ ", " ") or "~"
        here = os.getcwd()
        folder = (self._previous or here) if name == "-" else os.path.expanduser(name)
        try:
            os.chdir(links.private(folder))
        except OSError as error:  # Jupyter prints it, and goes on.
            self._problems.append(
                f"%cd in cell {self._number} failed ({error.strerror}), so the later cells ran "
                "in the same folder, as they would in Jupyter."
            )
        else:
            self._previous = here

    def _pushd(self, line: str) -> None:
        self._pushed.append(os.getcwd())
        self._cd(line or ".")

    def _popd(self, line: str) -> None:
        if self._pushed:
            self._cd(self._pushed.pop())

    def _env(self, line: str) -> Any:
        name, separator, value = line.partition("=" if "=" in line else " ")
        if not separator:
            return os.environ.get(name) if name else dict(os.environ)
        os.environ[name.strip()] = value.strip()
        return None

    def _expanded(self, line: str) -> str:
        """Fill in `$name` and `{expression}`. As in IPython, one error leaves all unfilled."""

        def value(found: re.Match[str]) -> str:
            code = found["name"] or found["expression"]
            return str(eval(code, vars(self._main))) if code else found[0][0]

        try:
            return _VARIABLE.sub(value, line)
        except Exception:
            return line

    def _skip(self, what: str) -> None:
        self._skipped[f"{what} in cell {self._number}"] = None


def _trains(cell: str) -> bool:
    with suppress(SyntaxError, ValueError):  # It is reported when the cell is reached.
        return bool(instrumentation.probes.training.count(ast.parse(cell)))
    return False
