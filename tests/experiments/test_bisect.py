"""`bisect` on real repositories, with trials that take as long as each commit's pace.py says."""

import signal

import numpy
import pytest

import tfbench_core
from harness import wait_for
from repositories import PACED_BENCH, Repository, git


def bisect(sim, repo, *flags, code=1):
    return sim.json("bisect", "bench.py", "--good", repo.commits[0], *flags, code=code)


def test_the_first_slower_commit_is_named_and_the_repository_is_left_alone(sim, repo):
    commits = repo.line(*[0.01] * 6, *[0.0125] * 5, bench=PACED_BENCH)
    before = repo.state()
    found = bisect(sim, repo)
    assert (found["commit"], found["candidates"]) == (commits[6], [commits[6]])
    assert found["low"] < found["ratio"] == pytest.approx(0.8, abs=0.01) and found["high"] < 1
    curve = {probe["position"]: probe["ratio"] for probe in found["probes"]}
    assert curve == pytest.approx({at: 1 if at < 6 else 0.8 for at in curve}, abs=0.02)
    assert sim.sets == len(sim.ran) / 2 and repo.state() == before
    assert tfbench_core.bisect("bench.py", good=commits[0], bad=commits[8]).commit == commits[6]


def test_the_text_names_it_with_its_subject(sim, repo):
    commits = repo.line(0.01, 0.02, bench=PACED_BENCH)
    text = sim("bisect", "bench.py", "--good", "HEAD~", code=1).stdout
    assert f"{commits[1][:10]} is the first slower commit: Change 1 [red]<b>" in text
    assert "% slower than its parent" in text and "Changed: note1.py, pace.py" in text


@pytest.mark.parametrize("last", [0.01, 0.005])
def test_ends_that_are_no_slower_end_the_search(sim, repo, last):
    repo.line(0.01, 0.02, 0.02, last, bench=PACED_BENCH)
    found = bisect(sim, repo, code=0)
    assert (found["commit"], found["candidates"], sim.sets) == (None, [], 5)


@pytest.mark.parametrize(("part", "name"), [("setup", "set-up"), ("validation", "validation")])
def test_a_loss_outside_the_steps_is_found_and_its_part_is_named(sim, repo, part, name):
    commits = repo.line(*({"parts": {part: each}} for each in (1, 1, 5, 5)), bench=PACED_BENCH)
    found = bisect(sim, repo)
    assert found["commit"] == commits[2]
    assert f"The change is in {name} (" in " ".join(found["notes"])


def test_a_loss_in_page_faults_alone_is_searched_on_the_systems_allocator(sim, repo):
    commits = repo.line(*({"faults": each} for each in (0, 0, 1000, 1000)), bench=PACED_BENCH)
    assert bisect(sim, repo)["commit"] == commits[2]
    assert {each["allocator"] for each in sim.ran} == {"system"}


def test_commits_that_do_not_run_are_skipped(sim, repo):
    repo.line(0.01, 0.01, "error", bench=PACED_BENCH)
    repo.commit(0.01, bench="def broken(:")
    commits = repo.line("crashed", 0.01, 0.02, 0.02, bench=PACED_BENCH)
    found = bisect(sim, repo)
    assert found["commit"] == commits[2]
    assert any(probe["ratio"] is None and probe["message"] for probe in found["probes"])


def test_a_culprit_that_does_not_run_leaves_candidates(sim, repo):
    commits = repo.line(0.01, 0.01, "error", "error", 0.02, 0.02, bench=PACED_BENCH)
    found = bisect(sim, repo, code=4)
    assert (found["commit"], found["candidates"]) == (None, commits[2:5])


def test_an_end_that_does_not_run_gives_no_answer(sim, repo):
    commits = repo.line("error", 0.01, 0.02, bench=PACED_BENCH)
    done = sim("bisect", "bench.py", "--good", commits[0], code=3)
    assert f"Commit {commits[0][:10]} ended as error" in done.stderr and not done.stdout


@pytest.mark.extended
def test_a_spread_loss_blames_nobody_and_shows_the_curve(sim, repo):
    repo.line(*(0.01 * 1.015**n for n in range(13)), bench=PACED_BENCH)
    found = bisect(sim, repo, code=4)
    curve = [probe["ratio"] for probe in found["probes"]]
    assert (found["outcome"], found["commit"]) == ("spread", None)
    assert len(curve) > 4 and curve == sorted(curve, reverse=True)


@pytest.mark.parametrize("on_branch", [True, False])
@pytest.mark.extended
def test_a_merge_is_searched_inside(sim, repo, on_branch):
    repo.line(0.01, 0.01, bench=PACED_BENCH)
    git(repo.folder, "switch", "--create", "side")
    side = repo.line(None, 0.02 if on_branch else None, None)
    git(repo.folder, "switch", "main")
    repo.commit()
    git(repo.folder, "merge", "--no-commit", "side")
    merge = repo.commit(0.02)
    repo.commit()
    assert bisect(sim, repo)["commit"] == (side[1] if on_branch else merge)


@pytest.mark.extended
def test_a_search_out_of_time_is_resumed_with_the_pairs_that_it_has(sim, repo):
    commits = repo.line(*[0.01] * 11, *[0.02] * 6, bench=PACED_BENCH)
    assert bisect(sim, repo, "--budget=1s", code=4)["outcome"] == "inconclusive"
    sim.sets = 0
    found = bisect(sim, repo, "--budget=85s", "--resume", code=4)
    assert found["outcome"] == "narrowed" and commits[11] in found["candidates"]
    (journal,) = repo.folder.glob("tfbench-results/bisect/*.jsonl")
    journal.write_bytes(journal.read_bytes() + b'\n{"a": "cut sh')
    assert bisect(sim, repo, "--resume")["commit"] == commits[11]
    in_two_parts, sim.sets = sim.sets, 0
    bisect(sim, repo, "--resume", "--set=batch_size=8")
    assert in_two_parts == sim.sets + 1  # Each command also looks for page faults.


def test_todays_benchmark_runs_with_each_commits_other_code(sim, repo):
    commits = repo.line(0.01, 0.01, 0.02, 0.02)
    (repo.folder / "bench.py").write_text(PACED_BENCH)
    found = bisect(sim, repo)
    assert found["commit"] == commits[2] and "today's bench.py" in found["notes"][0]
    (row,) = sim.json("ab", "bench.py", "--base", commits[0], code=1)
    assert row["ratio"] == pytest.approx(0.5, abs=0.01) and "ran today's" in row["message"]


def test_a_borrowed_benchmark_that_holds_the_whole_model_never_passes(sim, repo):
    commits = repo.line(0.01, 0.01)
    (repo.folder / "bench.py").write_text("def build_model(): ...")
    for command in (["bisect", "--good"], ["ab", "--base"]):
        assert "uses no other file" in sim(*command, commits[0], "bench.py", code=2).stderr


@pytest.mark.parametrize(("old", "verdict"), [(0.01, "slower"), ("error", "not_compared")])
def test_allow_new_passes_only_what_the_base_cannot_run(sim, repo, old, verdict):
    repo.commit(old)
    repo.commit(0.02, bench=PACED_BENCH)
    (row,) = sim.json("ab", "bench.py", "--base=HEAD~", "--allow-new", code=None)
    assert row["verdict"] == verdict


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--good=nope"], "--good nope names no commit"),
        (["--good=HEAD"], "is not an ancestor"),
        (["--good=HEAD", "--bad=HEAD~"], "is not an ancestor"),
        (["--good=HEAD~", "--set=xal=1"], "Did you mean xla"),
    ],
)
def test_refusals_come_before_any_work(sim, repo, flags, cause):
    repo.line(0.01, 0.02, bench=PACED_BENCH)
    assert cause in sim("bisect", "bench.py", *flags, code=2).stderr and not sim.ran


def test_even_kill_9_leaves_the_repository_as_it_was(fake, tmp_path_factory):
    repo = Repository(fake.folder)
    repo.line(0.01, 0.02, bench=PACED_BENCH)
    before = repo.state()
    env = {"FAKE_ACT_DEFAULT": "hang", "TMPDIR": str(tmp_path_factory.mktemp("trees"))}
    running = fake.start("bisect", "bench.py", "--good=HEAD~", env=env)
    try:
        wait_for(lambda: list(fake.folder.glob("*/bisect/*/trial-1/pids-0")))
    finally:
        running.send_signal(signal.SIGKILL)
        running.communicate(timeout=60)
    assert repo.state() == before


@pytest.mark.slow
def test_real_workers_find_the_commit_with_a_benchmark_that_came_later(tfbench):
    repo = Repository(tfbench.folder)
    model = """import keras
def make():
    model = keras.Sequential([keras.Input((256,)), *[keras.layers.Dense(256) for _ in range({})]])
    model.compile("sgd", "mse")
    return model
"""
    commits = [repo.commit(net=model.format(layers)) for layers in (4, 4, 8, 8)]
    tfbench.write("bench.py", "import net\n\ndef build_model():\n    return net.make()\n")
    found = tfbench.json("bisect", "bench.py", "--good", commits[0], code=1, timeout=800)
    assert found["commit"] == commits[2]


def test_pairs_that_were_timed_on_other_requests_are_not_resumed(sim, repo):
    repo.line(0.01, 0.02, bench=PACED_BENCH)
    request = repo.folder / "request.npz"

    def resumes_with_no_pairs(rows):
        numpy.savez(request, x=numpy.zeros((rows, 4)))
        flags = "--good=HEAD~", "--resume", "--set=workload=latency", f"--inputs={request}"
        return "Resuming with 0 pairs" in sim("bisect", "bench.py", *flags, code=1).stderr

    assert [resumes_with_no_pairs(rows) for rows in (1, 1, 8)] == [True, False, True]


def test_pairs_that_were_timed_on_another_tpu_are_not_resumed(sim, repo):
    repo.line(0.01, 0.02, bench=PACED_BENCH)

    def resumes_with_no_pairs(tpu):
        flags = "--good=HEAD~", "--resume", "--set=device=tpu", f"--tpu={tpu}"
        return "Resuming with 0 pairs" in sim("bisect", "bench.py", *flags, code=1).stderr

    assert [resumes_with_no_pairs(tpu) for tpu in ("one", "one", "other")] == [True, False, True]
