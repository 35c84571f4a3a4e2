"""The part of a result's environment that the parent can see. The worker adds TensorFlow's."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from tfbench_core.catalog.code import of_plugin
from tfbench_core.catalog.plugins import Plugins
from tfbench_core.contract import limits
from tfbench_core.isolation.layout import is_installed
from tfbench_core.isolation.views import Checkout
from tfbench_core.planning import machine
from tfbench_core.planning.plan import Plan
from tfbench_core.results import fingerprint, redaction
from tfbench_core.settings import backends

_OURS = "tfbench_core."
_INPUT_BYTES = 2**26


def capture(plan: Plan, plugins: Plugins) -> dict[str, Any]:
    """Return the environment, with the keys that `results.identity` reads. It is not redacted."""
    options, code = plan.options, plan.entry.code
    here = options.cwd or Path.cwd()
    git = _git_state(code.folder if code else here)
    others = [ref for ref in plan.plugins if ref != plan.entry.owner]
    used = {ref.name for ref in plan.plugins}
    data = plan.data_path if plan.data_owner or plan.scenario.data != "synthetic" else None
    variables = redaction.variables(options.env)
    if backends.VARIABLE in variables:  # as the worker sets it
        variables[backends.VARIABLE] = plan.scenario.backend
    found = {
        "tfbench": version("tfbench-core"),
        "os": platform.platform(),
        "hostname": platform.node(),
        **cpu(),
        "memory": psutil.virtual_memory().total,
        "memory_limit": limits.memory_limit(),
        "driver": machine.driver().version,
        "variables": variables,
        "isolation": plan.protection.way,
        **git,
        "plugins": {p.name: p.version for p in plugins.working() if p.name in used},
        "code_digest": code and code.digest()[:12],
        "data_path": data,
        "data_digest": fingerprint.of_data(Path(data)) if data else None,
    }
    if plan.inputs:
        files = [fingerprint.of_file(Path(each), _INPUT_BYTES) for each in plan.inputs]
        found["data_digest"] = hashlib.sha256(ascii(files).encode()).hexdigest()[:12]
    if options.machine:
        found["machine"] = options.machine
    if options.name:
        found["scenario"] = plan.entry.id
    elif code and not code.installed:
        found |= _project(code.path, options.checkout)
    # A plugin may read the current folder's files, so their commit counts too.
    if code and code.installed and (of_the_folder := _git_state(here)) != git:
        found["cwd_git"] = of_the_folder
    theirs = {ref.name: of_plugin(ref) for ref in others if not ref.target.startswith(_OURS)}
    if digests := {name: each.digest()[:12] for name, each in theirs.items() if each}:
        found["plugin_digests"] = digests
    return found


def _git_state(folder: Path) -> dict[str, Any]:
    # A virtual environment may lie in a repository that does not hold its code.
    commit = None if is_installed(str(folder)) else _git(folder, "rev-parse", "HEAD")
    changes = commit and _git(folder, "diff-index", "--patch", "HEAD")
    return {
        "git_commit": commit,
        "git_dirty": bool(changes) if commit else None,
        "git_diff": hashlib.sha256(changes.encode()).hexdigest()[:12] if changes else None,
    }


def _project(file: Path, checkout: Checkout | None) -> dict[str, str]:
    """Name the file's project, with a digest that is the same in every clone of a repository."""
    root, place, project = _git(file.parent, "rev-parse", "--show-toplevel"), file.name, None
    if root and file.is_relative_to(root):
        place = str(file.relative_to(root))
        if _git(file.parent, "rev-parse", "--is-shallow-repository") == "true":
            url = _git(file.parent, "config", "remote.origin.url") or ""
            project = "/".join(re.split("[/:]", url.rstrip("/").removesuffix(".git"))[-2:])
        else:
            project = _git(file.parent, "rev-list", "--max-parents=0", "--first-parent", "HEAD")
    folder = Path(checkout.origin if checkout else root or file.parent)
    digest = hashlib.sha256(ascii((project or str(folder), place)).encode()).hexdigest()[:12]
    return {"project": os.path.dirname(f"{folder.name}/{place}"), "project_digest": digest}


def cpu() -> dict[str, Any]:
    info = ""
    with suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)$", info, re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.processor() or None,
        "cpu_sockets": len(set(re.findall(r"^physical id.*$", info, re.MULTILINE))) or None,
        "cpu_cores": psutil.cpu_count(logical=False),
        "cpu_threads": len(limits.allowed_cpus()),
        "cpu_quota": limits.cpu_quota(),
    }


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.decode(errors="replace").strip()
