"""Post the report on the pull request, or update the comment that an earlier run posted."""

from __future__ import annotations

import json
import os
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import Request, urlopen

_PAGE = 100


def call(method: str, path: str, body: str | None = None) -> Any:
    request = Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}",
        data=None if body is None else json.dumps({"body": body}).encode(),
        method=method,
        headers={
            "Authorization": f"Bearer {os.environ['GATE_TOKEN']}",
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
        },
    )
    with urlopen(request, timeout=60) as answer:
        return json.load(answer)


def post() -> None:
    comments = f"{os.environ['GATE_NUMBER']}/comments"
    name = f"{os.environ['GITHUB_WORKFLOW']}/{os.environ['GATE_NAME']}"
    mark = f"<!-- tfbench {quote(name)} -->\n"
    body = mark + Path(os.environ["GATE_REPORT"], "comment.md").read_text(encoding="utf-8")
    for page in count(1):
        found = call("GET", f"{comments}?per_page={_PAGE}&page={page}")
        if ours := [each for each in found if each["body"].startswith(mark)]:
            call("PATCH", f"comments/{ours[0]['id']}", body)
            return
        if len(found) < _PAGE:
            call("POST", comments, body)
            return


if __name__ == "__main__":
    try:
        post()
    except OSError as error:  # the verdict does not depend on the comment
        print(
            f"::notice::No comment was posted ({error}). A fork's token cannot post one, and any "
            "other needs `pull-requests: write`. The job summary has the report."
        )
