"""What can be learnt about a Python file without running it."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfbench_core.catalog.code import Code, digest_with_imports, imported
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.training_calls import FUNCTIONS
from tfbench_core.settings.backends import VARIABLE

_HOOKS = {"build_model", "make_dataset", "configure_strategy", "run_workload"}
_LOADS_KERAS = re.compile(r"(from|import( .*,)?) (keras|tensorflow|tf_keras)")
_SETS_BACKEND = re.compile(
    rf"(\w+\.)?environ(\['{VARIABLE}'\] = |(?P<default>\.setdefault)\('{VARIABLE}', )"
    r"'(?P<name>\w+)'\)?"
)


@dataclass(frozen=True)
class ParsedFile:
    """A Python file and its syntax tree. `module` is its import name under `python_path`."""

    path: Path
    module: str
    python_path: tuple[str, ...]
    digest: str
    tree: ast.Module

    @classmethod
    def read(cls, path: Path, more_folders: Sequence[str] = ()) -> ParsedFile:
        """Parse a file that may import from its own folder, its package and the current folder."""
        root, parts = path.parent, [path.stem]
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            root, parts = root.parent, [root.name, *parts]
        here = [Path.cwd()] if path.is_relative_to(Path.cwd()) else []
        folders = [path.parent, root, *more_folders, *here]
        return cls.of_module(path, ".".join(parts), [str(folder) for folder in folders])

    @classmethod
    def of_module(cls, path: Path, module: str, python_path: Sequence[str]) -> ParsedFile:
        tree, digest = parse(path), digest_with_imports([path], python_path)
        return cls(path, module, tuple(dict.fromkeys(python_path)), digest, tree)

    @property
    def arguments(self) -> dict[str, Any]:
        """How a worker finds the file. The digest keeps `--resume` from mixing two versions."""
        return {"path": str(self.path), "module": self.module, "digest": self.digest}

    @property
    def code(self) -> Code:
        return Code(self.path, partial(digest_with_imports, [self.path], self.python_path))

    @property
    def summary(self) -> str:
        return (ast.get_docstring(self.tree) or "").partition("\n")[0]

    @property
    def functions(self) -> list[str]:
        return [n.name for n in _top_level(self.tree) if isinstance(n, ast.FunctionDef)]

    @property
    def classes(self) -> dict[str, ast.ClassDef]:
        return {n.name: n for n in _top_level(self.tree) if isinstance(n, ast.ClassDef)}

    @property
    def names(self) -> set[str]:
        """Every name that the file binds. `*` stands for those of a star import."""
        found = {*self.functions, *self.classes}
        for node in _top_level(self.tree):
            if isinstance(node, ast.alias):
                found.add(node.asname or node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                found.add(node.id)
        return found

    @property
    def has_top_level_calls(self) -> bool:
        """Whether its top level calls anything, and does not only define things."""
        return any(isinstance(node, ast.Call) for node in _top_level(self.tree))

    @property
    def backend(self) -> str | None:
        """The value that its top level gives KERAS_BACKEND before it imports Keras, if any."""
        found = None
        for node in self.tree.body:
            if _LOADS_KERAS.match(line := ast.unparse(node)):
                break
            if sets := _SETS_BACKEND.fullmatch(line):
                found = sets["name"] if found is None or not sets["default"] else found
        return found

    @property
    def hook_arguments(self) -> set[str]:
        """The names of the required arguments of its hook functions."""
        functions = (node for node in _top_level(self.tree) if isinstance(node, ast.FunctionDef))
        hooks = (node.args for node in functions if node.name in _HOOKS)
        return {each.arg for of in hooks for each in of.args[: len(of.args) - len(of.defaults)]}

    def star_imports(self) -> Iterator[ParsedFile]:
        """The user's modules from which it imports every name."""
        for node in _top_level(self.tree):
            if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                for file in imported(node, self.path, self.python_path):
                    yield ParsedFile.read(file)


def parse(path: Path) -> ast.Module:
    try:
        content = path.read_bytes()
        with warnings.catch_warnings(action="ignore"):  # the worker's log will have them
            return ast.parse(content, str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except SyntaxError as error:
        place = f"{path}, line {error.lineno}" if error.lineno else path
        line = f"\n    {error.text.strip()}" if error.text else ""
        raise UsageError(f"{place}: {type(error).__name__}: {error.msg}{line}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not Python source: {error}.") from None


def methods(node: ast.ClassDef) -> list[str]:
    return [each.name for each in node.body if isinstance(each, ast.FunctionDef)]


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Everything outside functions and classes, however deep in `if`, `try` or `with`."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, FUNCTIONS | ast.ClassDef):
            yield from _top_level(child)
