"""The steps that talk to the repository's remote: `fetch` before measuring, and `push` after it.

They get the token, so they run none of the project's code.
"""

from __future__ import annotations

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tfbench_core.experiments.track.branch import Branch

_MOST_PUSHES = 5


def add_git_setting(key: str, value: str) -> None:
    """It holds for this process and its children, and is written to no file."""
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    os.environ |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
    os.environ["GIT_CONFIG_COUNT"] = str(count + 1)


def trust_the_workspace() -> None:
    """In a container, the checkout and its submodules belong to another user."""
    add_git_setting("safe.directory", "*")


def _sign_in() -> None:
    if (server := os.environ.get("GITHUB_SERVER_URL")) and (token := os.environ["GATE_TOKEN"]):
        secret = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        # The empty value drops a header that the checkout has left.
        for header in ("", f"AUTHORIZATION: basic {secret}"):
            add_git_setting(f"http.{server}/.extraheader", header)


def git(*arguments: str) -> str | None:
    command = ["git", "-c", f"core.hooksPath={os.devnull}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    return None if done.returncode else done.stdout.strip()


def _commit(revision: str) -> str | None:
    return git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def _fetch(*what: str, depth: str = "") -> bool:
    is_shallow = git("rev-parse", "--is-shallow-repository") == "true"
    flags = [depth] if depth and is_shallow else []
    return git("fetch", "--no-tags", *flags, "--end-of-options", "origin", *what) is not None


def _starting_point() -> str:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if "pull_request" not in event:
        return str(event.get("merge_group", {}).get("base_sha") or event.get("before", ""))
    # The checkout is a merge into the branch as it is now, which may be past the event's base.
    head = (git("cat-file", "commit", "HEAD") or "").partition("\n\n")[0].splitlines()
    parents = [line.split()[1] for line in head if line.startswith("parent ")]
    is_that_merge = parents[1:] == [event["pull_request"]["head"]["sha"]]
    return parents[0] if is_that_merge else str(event["pull_request"]["base"]["sha"])


def _fetched(revision: str) -> str:
    """Fetch what a default checkout lacks for a hash, `origin/main` or `HEAD~1`."""
    if _commit(revision):
        return revision
    name = re.split("[~^]", revision)[0]
    steps = revision.removeprefix(name)
    remote = _commit(name) or name.removeprefix("origin/")
    if _fetch(remote, depth="--unshallow" if steps else "--depth=1"):
        return _commit(f"FETCH_HEAD{steps}") or revision
    return revision  # for `ab` to explain


def _fetch_history(branch: str) -> None:
    """A history that exists but cannot be fetched must not be taken for a new one."""
    listed = git("ls-remote", "origin", f"refs/heads/{branch}")
    refspec = f"+refs/heads/{branch}:refs/remotes/origin/{branch}"
    if listed is None or (listed and not _fetch(refspec)):
        sys.exit(f"The branch {branch} could not be fetched. The token needs `contents: write`.")


def fetch() -> None:
    if branch := os.environ["GATE_HISTORY"]:
        _fetch(_commit("HEAD") or "HEAD", depth="--unshallow")
        _fetch_history(branch)
        return
    base = os.environ["GATE_BASE"] or _starting_point()
    if not base.strip("0"):
        sys.exit("This event has no earlier revision. Give the action a `base`, or a `history`.")
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.write(f"base={_fetched(base).splitlines()[0]}\n")


def push() -> None:
    ref = f"refs/heads/{(branch := os.environ['GATE_HISTORY'])}"
    if not _commit(ref):  # Nothing was recorded.
        return
    for _ in range(_MOST_PUSHES):
        if git("push", "origin", f"{ref}:{ref}") is not None:
            return
        _fetch_history(branch)
        Branch(Path.cwd(), branch).commit({}, "Join the records of two writers")
    sys.exit(f"The branch {branch} could not be pushed. The token needs `contents: write`.")


if __name__ == "__main__":
    trust_the_workspace()
    _sign_in()
    {"fetch": fetch, "push": push}[sys.argv[1]]()
