"""Run `tfbench ab` or `track`, and leave its report, summary and exit code for later steps."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
from repository import trust_the_workspace

from tfbench_core.analysis.answers import Tracking
from tfbench_core.analysis.verdicts import EXITS, Comparison
from tfbench_core.reports.answers import describe
from tfbench_core.reports.markdown import as_code, draw
from tfbench_core.results import exits
from tfbench_core.results.names import RESULT_FILE

TFBENCH = (sys.executable, "-P", "-m", "tfbench_core")
_TIMEOUT = 6 * 3600  # a job's own limit


def tfbench(command: str, results: Path, *flags: str) -> tuple[int, bytes]:
    """Return the exit code and the JSON."""
    given = {key: os.environ[f"GATE_{key.upper()}"] for key in ("threshold", "budget")}
    done = subprocess.run(
        [
            *TFBENCH,
            command,
            *(f"--{key}={value}" for key, value in given.items() if value),
            *shlex.split(os.environ["GATE_ARGUMENTS"]),
            *(*flags, f"--output={results}", "--json", "--", os.environ["GATE_SELECTOR"]),
        ],
        stdout=subprocess.PIPE,
        timeout=_TIMEOUT,
    )
    if done.stdout:
        (results.parent / "report" / "verdicts.json").write_bytes(done.stdout)
    # Python itself exits with 1, which must not pass for a regression.
    is_ours = done.stdout or done.returncode == exits.USAGE
    return done.returncode if is_ours else exits.FAILED, done.stdout


def write_reports(source: object, report: Path) -> str:
    """Return the Markdown."""
    for name in ("comment.md", "report.html"):
        command = [*TFBENCH, "report", str(source), f"--output={report / name}"]
        subprocess.run(command, check=True, timeout=600)
    return (report / "comment.md").read_text(encoding="utf-8")


def compare(results: Path, report: Path) -> tuple[int, str, str]:
    """Return the exit code, the verdict and the summary."""
    base = f"--base={os.environ['GATE_BASE']}"
    code, answer = tfbench("ab", results, base, "--allow-new", "--explain")
    rows = msgspec.json.decode(answer or b"[]", type=list[Comparison])
    has_results = any(results.glob(f"*/{RESULT_FILE}"))
    text = write_reports(results, report) if has_results else "### tfbench\n"
    # A scenario that is gone has no result to be reported with.
    gone = [row for row in rows if row.verdict == "missing" and not row.new_trials]
    text += "".join(f"\n🔴 {as_code(f'{row.id}: {row.message}')}\n" for row in gone[:10])
    return code, min((row.verdict for row in rows), key=list(EXITS).index, default="error"), text


def track(results: Path, report: Path) -> tuple[int, str, str]:
    history = f"git:{os.environ['GATE_HISTORY']}"
    code, answer = tfbench("track", results, f"--history={history}")
    if not answer:
        return code, "error", "### tfbench\n"
    found = msgspec.json.decode(answer, type=Tracking)
    tonight = "\n".join(draw(describe(found)))
    return code, found.outcome, f"{tonight}\n{write_reports(history, report)}"


def main() -> None:
    if os.environ["GATE_INCONCLUSIVE"] not in ("fail", "pass"):
        sys.exit("The input `inconclusive` is `fail` or `pass`.")
    folder = Path(tempfile.mkdtemp(prefix="tfbench-", dir=os.environ["RUNNER_TEMP"]))
    results, report = folder / "results", folder / "report"  # the logs are not for uploading
    report.mkdir()
    trust_the_workspace()
    code, verdict, text = (track if os.environ["GATE_HISTORY"] else compare)(results, report)
    if verdict == "error":
        text += "\n🔴 There is no verdict. The job's log has the cause.\n"
    (report / "comment.md").write_text(text, encoding="utf-8")
    if code == EXITS["inconclusive"] and os.environ["GATE_INCONCLUSIVE"] == "pass":
        code = exits.FINE
    outputs = f"verdict={verdict}\nreport={report}\ncode={code}\n"
    for variable, content in (("GITHUB_STEP_SUMMARY", text), ("GITHUB_OUTPUT", outputs)):
        with open(os.environ[variable], "a", encoding="utf-8") as file:
            file.write(content)


if __name__ == "__main__":
    main()
