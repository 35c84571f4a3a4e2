"""A notebook, which runs as a script made of its code cells."""

from __future__ import annotations

import ast
import hashlib
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfbench_core.catalog.code import Code, digest_with_imports, imported
from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.sources import script
from tfbench_core.catalog.sources.invocation import Invocation
from tfbench_core.catalog.sources.syntax import ParsedFile
from tfbench_core.contract.errors import UsageError

# These magics only time or capture the code in them, often the training, so run that code.
_WRAPPING_MAGICS = re.compile(
    r"\A(?:\s*%%(?:time|capture|prun)\b[^\n]*)+|^(?P<lead>[ \t]*(?:[\w, ]+= *)?)%time +", re.M
)
_BARE_MAGIC = re.compile(
    r"(pip|conda|mamba|uv|cd|pushd|popd|pwd|env|set_env|ls|ll|cat|cp|mv|rm|mkdir|rmdir|run|"
    r"(?:re)?load_ext|autoreload|matplotlib|config|tensorboard|tensorflow_version|whos?)"
    r"(?: +[^=,( ].*)?"
)


def entries(given: Path, name: str | None, invocation: Invocation) -> list[Entry]:
    path = given.resolve()
    folders = (str(path.parent), *invocation.python_path)
    cells = _cells(path)
    tree = ast.Module([node for each in _trees(cells) for node in each.body], [])
    source = ParsedFile(path, path.stem, folders, _digest(path, folders, cells), tree)
    code = Code(path, partial(_digest, path, folders))
    return [
        replace(entry, source=code, stdin=json.dumps(cells).encode())
        for entry in script.entries(source, name, invocation)
    ]


def _cells(path: Path) -> list[tuple[int, str]]:
    """Return each code cell as plain Python, with its number among all cells."""
    import nbformat  # both are slow to import
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        with warnings.catch_warnings(action="ignore"):
            notebook = nbformat.reads(path.read_text("utf-8-sig"), as_version=4)  # type: ignore[no-untyped-call]
        language = notebook.metadata.get("kernelspec", {}).get("language") or "python"
        texts = [
            (number, _WRAPPING_MAGICS.sub(lambda found: found["lead"] or "", cell.source))
            for number, cell in enumerate(notebook.cells, 1)
            if cell.cell_type == "code" and "skip-execution" not in cell.metadata.get("tags", ())
        ]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception:  # nbformat reports a malformed file through whatever its code then raises
        raise UsageError(
            f"{path} is not a notebook, or is damaged, as by a merge. Save it again from Jupyter."
        ) from None
    if not language.lower().startswith("python"):
        raise UsageError(f"{path.name} is a notebook in {language}. tfbench runs only Python.")
    transform = TransformerManager().transform_cell  # type: ignore[no-untyped-call]
    return [(number, transform(_as_magic(text, texts))) for number, text in texts if text.strip()]


def _as_magic(text: str, cells: Sequence[tuple[int, str]]) -> str:
    """In a one-line cell, a magic needs no %, unless a variable has its name."""
    if not (found := _BARE_MAGIC.fullmatch(text.strip())):
        return text
    binding = re.compile(rf"^\s*{found[1]}\s*=(?!=)|\b(def|import|as|for) +{found[1]}\b", re.M)
    return text if any(binding.search(each) for _, each in cells) else f"%{found[0]}"


def _digest(path: Path, folders: Sequence[str], cells: list[tuple[int, str]] | None = None) -> str:
    """Return a digest of the code alone, since outputs and prose do not affect a run."""
    cells = _cells(path) if cells is None else cells
    files = [each for tree in _trees(cells) for each in imported(tree, path, folders)]
    parts = [text for _, text in cells], digest_with_imports(files, folders)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _trees(cells: list[tuple[int, str]]) -> list[ast.Module]:
    trees = []
    for _, text in cells:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            trees.append(ast.parse(text))
    return trees
