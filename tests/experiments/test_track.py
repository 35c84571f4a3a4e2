"""`track` on real repositories, with trials that take as long as each commit's pace.py says."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tfbench_core
from repositories import PACED_BENCH, Repository, git
from tfbench_core.experiments.track import old_packages
from tfbench_core.experiments.track.branch import Branch
from tfbench_core.planning.options import RunOptions


@pytest.fixture
def track(sim, repo):
    repo.commit(0.01, bench=PACED_BENCH)

    def call(*flags, code=0, history="history"):
        return sim.json("track", "bench.py", "--history", history, "--trials=2", *flags, code=code)

    return call


def records(folder="history"):
    found = (json.loads(each.read_text()) for each in Path(folder).glob("*/*.json"))
    return sorted(found, key=lambda record: record["time"])


def test_a_loss_is_named_once_and_can_be_accepted(sim, repo, track):
    first = track()
    assert (first["anchor"], first["ratio"], first["change"]) == (repo.commits[0], 1, None)
    commits = repo.line(0.01, 0.0125, 0.0125)
    found = track(code=1)
    assert (found["commit"], found["change"]["commit"]) == (commits[2], commits[1])
    assert found["low"] < found["ratio"] == pytest.approx(0.8, abs=0.02)
    assert found["change"]["ratio"] == pytest.approx(0.8, abs=0.02)
    again = tfbench_core.track("bench.py", history="history", trials=2)
    assert (again.anchor, again.change) == (repo.commits[0], None)
    assert "1 confirmed slowdown has not" in sim("report", "history").stdout
    assert [each["commit"] for each in track("--accept")["accepted"]] == [commits[1]]
    assert "slower, accepted" in sim("report", "history").stdout.replace("`", "")


@pytest.mark.extended
def test_two_losses_in_one_night_are_each_reported(repo, track):
    track()
    commits = repo.line(0.012, 0.012, 0.015, 0.015)
    named = [track(code=1)["change"]["commit"] for _ in range(2)]
    assert named == [commits[0], commits[2]] and track()["change"] is None


@pytest.mark.extended
def test_a_loss_after_a_gain_counts_and_a_merged_one_is_reported_once(repo, track):
    track()
    git(repo.folder, "switch", "--create", "side")
    (repo.folder / "pace.py").write_text("0.007")
    culprit = repo.commit()
    git(repo.folder, "switch", "main")
    repo.line(None, None, 0.005)
    assert track()["ratio"] > 1.9
    git(repo.folder, "merge", "--no-commit", "--strategy-option=theirs", "side")
    merge = repo.commit()
    assert track(code=1)["change"]["commit"] in (merge, culprit)
    assert track()["change"] is None


@pytest.mark.extended
def test_the_past_is_filled_in_from_either_end(repo, track):
    commits = repo.line(0.01, 0.02, 0.02)
    track()
    assert track("--at", repo.commits[0], code=1)["change"]["commit"] == commits[1]
    assert [track("--at", each)["change"] for each in commits] == [None] * 3


@pytest.mark.extended
def test_a_loss_in_set_up_alone_is_found(repo, track):
    repo.commit({"parts": {"setup": 1}})
    track()
    slower = repo.commit({"parts": {"setup": 5}})
    found = track(code=1)["change"]
    assert (found["commit"], found["metric"]) == (slower, "job_time")
    assert "The change is in set-up" in " ".join(found["notes"])


@pytest.mark.parametrize("change", [{"step": "error"}, {"bench": "def broken(:"}])
@pytest.mark.extended
def test_a_failed_night_is_a_record_and_no_pass(sim, repo, track, change):
    track()
    repo.commit(**change)
    assert track(code=3)["ratio"] is None
    assert [each["kind"] for each in records()] == ["measurement", "failure"]
    assert "The newest commit could not be measured" in sim("report", "history").stdout


@pytest.mark.extended
def test_a_broken_anchor_moves_and_the_curve_stays_whole(repo, track):
    healthy = repo.folder / "healthy"
    (repo.folder / "pace.py").write_text(
        f"0.01 if __import__('os').path.exists('{healthy}') else 'error'"
    )
    anchor = repo.commit()
    healthy.touch()
    track()
    for _ in range(2):
        last = repo.commit(0.008)
        track()
    healthy.unlink()
    repo.commit(0.008)
    found = track()
    assert found["anchor"] == last != anchor and found["ratio"] == pytest.approx(1, abs=0.02)
    assert found["since_the_start"] == pytest.approx(1.25, abs=0.03)
    slower = repo.commit(0.009)
    assert track(code=1)["change"]["commit"] == slower


@pytest.mark.extended
def test_with_no_earlier_commit_that_runs_the_night_is_no_pass(sim, repo, track):
    track()
    new = repo.commit(0.02)
    (file,) = Path("history").glob("*/*.json")
    file.write_text(file.read_text().replace(repo.commits[0], "f" * 40))
    assert track(code=4)["anchor"] == new == track()["anchor"]
    assert "new anchor, gap" in sim("report", "history").stdout


@pytest.mark.parametrize("has_the_old", [True, False])
@pytest.mark.extended
def test_slower_packages_are_measured_or_leave_a_gap(sim, repo, track, has_the_old, monkeypatch):
    run, installed = sim.run, ["3.0"]

    def with_versions(launch, **how):
        version = "3.0" if launch.plan.options.python else installed[0]
        sim.slowdown = 1.25 if version == "3.1" else 1
        run(launch, **how)
        launch.outcome.environment["keras"] = version

    sim.run = with_versions
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    track()
    installed[0] = "3.1"
    if has_the_old:
        found = track("--old-python", shutil.which("python3"), code=1)
        assert (found["change"]["commit"], found["change"]["packages"]) == (
            None,
            {"keras": ["3.0", "3.1"]},
        )
        assert found["since_the_start"] == pytest.approx(0.8, abs=0.02)
    else:
        assert "pip could not install keras==3.0" in track()["notes"][-1]
        assert "new packages, gap" in sim("report", "history").stdout
    assert track()["notes"] == []


@pytest.mark.extended
def test_an_old_version_is_installed_apart_from_the_users(tmp_path, monkeypatch):
    from zipfile import ZipFile

    with ZipFile(tmp_path / "keras-3.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("keras/__init__.py", "")
        wheel.writestr(
            "keras-3.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: keras\nVersion: 3.0\n"
        )
        wheel.writestr("keras-3.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("keras-3.0.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with old_packages.restored(RunOptions(), {"keras": "3.0"}, {"keras": "3.1"}, None, 120) as old:
        folder = Path(old.env["PYTHONPATH"].split(":")[0])
        assert (folder / "keras" / "__init__.py").exists()
    assert not folder.exists()
    hostile = old_packages.restored(RunOptions(), {"keras": "1 --pre"}, {"keras": "3"}, None, 1)
    with pytest.raises(old_packages.PackagesUnavailable, match="not those of releases"), hostile:
        pass


def test_a_branch_holds_the_history_and_nothing_else_changes(sim, repo, track):
    (repo.folder / "staged.py").write_text("")
    git(repo.folder, "add", "staged.py")
    before = (repo.folder / ".git" / "index").read_bytes(), repo.state()[1], repo.head()
    track("--env=API_TOKEN=hunter2hunter2", history="git:speed")
    track("--env=API_TOKEN=another-secret", history="git:speed")
    assert ((repo.folder / ".git" / "index").read_bytes(), repo.state()[1], repo.head()) == before
    files = git(repo.folder, "ls-tree", "-r", "--name-only", "speed").decode().split()
    assert len(files) == 2 and len({Path(each).parent for each in files}) == 1
    assert b"hunter2" not in git(repo.folder, "log", "--patch", "speed")
    assert "2 measurements" in sim("report", "git:speed").stdout


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("git:main", "is no history"),
        ("git:feature", "is no history"),
        ("git:a..b", "does not name a branch"),
        ("git:feature/speed", "Choose another name"),
        ("bench.py", "cannot be a folder"),
    ],
)
def test_a_place_that_cannot_hold_a_history_is_refused_before_any_work(
    sim, repo, track, where, cause
):
    git(repo.folder, "branch", "feature")
    before = repo.state()
    assert cause in sim("track", "bench.py", "--history", where, code=2).stderr
    assert not sim.ran and repo.state() == before


@pytest.mark.extended
def test_writers_never_conflict(tmp_path):
    (origin := tmp_path / "origin").mkdir()
    Repository(origin).commit()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: Branch(origin, "speed").add(f"a.track/{n}.json", b"{}"), range(4)))
    git(tmp_path, "clone", origin, clone := tmp_path / "clone")
    Branch(clone, "speed").add("a.track/here.json", b"{}")
    Branch(origin, "speed").add("a.track/there.json", b"{}")
    git(clone, "fetch")
    Branch(clone, "speed").add("a.track/later.json", b"{}")
    git(clone, "push", "origin", "speed")
    assert len(list(Branch(origin, "speed").files(None))) == 7


@pytest.mark.extended
def test_projects_and_sizes_that_share_a_folder_keep_their_own_anchors(sim, repo, track):
    track()
    (other := repo.folder / "other").mkdir()
    theirs = Repository(other).commit(0.05, bench=PACED_BENCH)
    found = sim.json("track", "other/bench.py", "--history=history")
    assert found["anchor"] == theirs and len(list(Path("history").iterdir())) == 2
    later = repo.commit(0.01)
    assert track("--quick")["anchor"] == later and track()["anchor"] == repo.commits[0]


@pytest.mark.extended
def test_a_loss_in_an_amended_anchor_is_reported_once(repo, track):
    anchor = repo.commit()
    track()
    (repo.folder / "pace.py").write_text("0.02")
    git(repo.folder, "commit", "--all", "--amend", "--message=Again")
    found = track(code=1)["change"]
    assert (found["commit"], found["since"]) == (None, anchor)
    assert track()["change"] is None


@pytest.mark.extended
def test_an_edit_or_a_typing_error_is_no_failed_night(sim, repo, track):
    track("--name=mine")
    flags = "--history=history", "--name=mine"
    sim("track", "bnech.py", *flags, code=2)
    sim("track", "bench.py", *flags, "--set=batch_size=many", code=2)
    (repo.folder / "bench.py").write_text("login('secret'")
    sim("track", "bench.py", *flags, code=2)
    assert len(records()) == 1


@pytest.mark.extended
def test_a_suspicion_that_the_budget_leaves_open_shows_in_the_report(sim, repo, track):
    track()
    repo.commit(0.02)
    assert track("--budget=45", code=4)["ratio"] < 0.6
    assert "1 inconclusive" in sim("report", "history").stdout
