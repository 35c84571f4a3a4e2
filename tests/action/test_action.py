"""The steps of action.yml, run as a runner would, against a GitHub on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from harness import ROOT
from repositories import FAKE_BENCH, git

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class GitHub(BaseHTTPRequestHandler):
    def answer(self):
        comments, url = self.server.comments, urlsplit(self.path)
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        code, body = 200, {}
        if self.command == "GET":
            size, page = (int(parse_qs(url.query)[key][0]) for key in ("per_page", "page"))
            body = [{"id": i, "body": text} for i, text in enumerate(comments)]
            body = body[size * (page - 1) : size * page]
        elif self.headers["Authorization"] != "Bearer may-write":
            code = 403
        elif (self.command, url.path) == ("POST", "/repos/me/model/issues/7/comments"):
            comments.append(json.loads(sent)["body"])
        else:
            index = url.path.removeprefix("/repos/me/model/issues/comments/")
            comments[int(index)] = json.loads(sent)["body"]
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = answer


class Runner:
    def __init__(self, fake, server):
        self.fake, self.server = fake, server
        self.origin = fake.folder / "origin"
        self.origin.mkdir()
        git(self.origin, "init", "--initial-branch=main")

    def commit(self, name="bench.py", rate=100.0, names=("net",)):
        (self.origin / name).write_text(FAKE_BENCH.format(rate=rate, names=list(names)))
        git(self.origin, "add", ".")
        git(self.origin, "commit", "--allow-empty", "--message=Change")

    def __call__(self, token="may-write", env=None, **inputs):
        """The exit code for a pull request of the last commit, in a shallow checkout."""
        folder, checkout = self.fake.folder, self.fake.folder / "checkout"
        shutil.rmtree(checkout, ignore_errors=True)
        git(folder, "clone", "--depth=1", self.origin.as_uri(), checkout)
        base, head = git(self.origin, "rev-parse", "HEAD^", "HEAD").decode().split()
        event = {"pull_request": {"base": {"sha": base}, "head": {"sha": head}}}
        given = {key: each.get("default") for key, each in ACTION["inputs"].items()}
        given |= {"selector": "bench.py", "token": token, "arguments": "--trials 3", **inputs}
        values = {f"inputs.{key}": value for key, value in given.items()}
        values |= {"github.event.pull_request.number": "7", "steps.fetch.outputs.base": ""}
        skipped = "comment.py" if given["history"] else " push"
        files = {name: self.fake.write(name, "") for name in ("OUTPUT", "STEP_SUMMARY")}
        runner = {f"GITHUB_{name}": str(path) for name, path in files.items()} | {
            "GITHUB_EVENT_PATH": str(self.fake.write("event.json", json.dumps(event))),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": f"http://127.0.0.1:{self.server.server_port}",
            "GITHUB_REPOSITORY": "me/model",
            "GITHUB_WORKFLOW": "speed",
            "RUNNER_TEMP": str(folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "no_proxy": "127.0.0.1",
        }
        for step in (each for each in ACTION["runs"]["steps"][1:] if "run" in each):
            if skipped in step["run"]:
                continue
            own = {k: values[v.strip("${} ")] for k, v in step.get("env", {}).items()}
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]],
                cwd=checkout,
                env=self.fake.env | runner | own | (env or {}),
                timeout=120,
            )
            self.outputs = dict(line.split("=", 1) for line in files["OUTPUT"].read_text().split())
            values |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in self.outputs.items()}
            if done.returncode:
                break
        self.summary = files["STEP_SUMMARY"].read_text()
        return done.returncode


@pytest.fixture
def gate(fake):
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.comments = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Runner(fake, server)
        server.shutdown()


def test_a_slower_pull_request_fails_and_its_fix_updates_the_one_comment(gate):
    gate.server.comments += ["Looks good"] * 120
    gate.commit()
    gate.commit(rate=70.0)
    assert (gate(), gate.outputs["verdict"]) == (1, "slower")
    assert "1 slower" in gate.summary and gate.server.comments[120].endswith(gate.summary)
    uploaded = {file.name for file in Path(gate.outputs["report"]).iterdir()}
    assert uploaded == {"comment.md", "report.html", "verdicts.json"}
    gate.commit(rate=70.0)
    assert (gate(), gate.outputs["verdict"]) == (0, "no_slower")
    assert len(gate.server.comments) == 121 and "1 no slower" in gate.server.comments[120]


@pytest.mark.parametrize("base", ["origin/release", "HEAD~1"])
def test_a_named_base_is_fetched_into_a_checkout_of_another_user(gate, base):
    gate.commit()
    git(gate.origin, "branch", "release")
    gate.commit(rate=70.0)
    remote = gate.fake.write("gitconfig", f"[safe]\ndirectory = {gate.origin}/.git\n")
    stranger = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_GLOBAL": str(remote)}
    assert (gate(base=base, env=stranger), gate.outputs["verdict"]) == (1, "slower")


def test_a_nightly_run_keeps_its_history_on_the_remote(gate):
    for _ in range(2):
        gate.commit()
    assert (gate(history="speed"), gate.outputs["verdict"]) == (0, "ok")
    gate.commit(rate=70.0)
    assert (gate(history="speed"), gate.outputs["verdict"]) == (1, "slower")
    assert "is the first slower commit" in gate.summary and "2 measurements" in gate.summary
    assert len(git(gate.origin, "ls-tree", "-r", "--name-only", "speed").split()) == 3


def test_a_fork_gets_its_verdict_without_a_comment(gate):
    gate.commit()
    gate.commit()
    assert gate(token="read-only", arguments="--trials 1", inconclusive="pass") == 0
    assert gate.outputs["verdict"] == "inconclusive"
    assert "1 inconclusive" in gate.summary and not gate.server.comments


@pytest.mark.parametrize(
    ("before", "selector", "act", "outcome"),
    [
        ({"name": "other.py"}, "bench.py", "ok", (0, "not_compared")),
        ({"names": ["old"]}, "bench.py:net", "ok", (0, "not_compared")),
        ({"name": "other.py"}, "bench.py", "error", (3, "failed")),
        ({"names": ["old"]}, "bench.py", "ok", (3, "missing")),
        ({}, "typo.py", "ok", (2, "error")),
    ],
)
@pytest.mark.slow
def test_a_new_benchmark_passes_only_if_it_runs(gate, before, selector, act, outcome):
    gate.commit(**before)
    gate.commit()
    assert (gate(selector=selector, env={"FAKE_ACT_NET": act}), gate.outputs["verdict"]) == outcome
    assert ("🔴" in gate.summary) == bool(outcome[0])


def test_code_that_git_does_not_track_is_never_new(gate):
    gate.commit()
    gate.fake.write("origin/generated.py", "def build_model(): ...")
    done = gate.fake("ab", "origin/generated.py", "--base=main", "--allow-new", code=2)
    assert "is not in revision" in done.stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason=".ci/run installs actionlint")
def test_actionlint_accepts_the_action_and_the_documented_workflow(tmp_path):
    shutil.copy(ROOT / "action.yml", tmp_path)
    git(tmp_path, "init")
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    for page in ("comparing", "tracking"):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        (documented,) = re.findall(r"```yaml\n(.*?)```", text, re.S)
        assert "OWNER/tfbench@COMMIT" in documented
        (workflows / f"{page}.yml").write_text(documented.replace("OWNER/tfbench@COMMIT", "./"))
    # It checks only the metadata of an action, so the steps get a workflow of their own.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"gate": job}}
    (workflows / "steps.yml").write_text(json.dumps(steps, indent=1))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
