"""Results of different projects or machines are never one series, and a history is drawn."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import ROOT
from nights import Nights
from reports.pages import HOSTILE, Page, markdown
from repositories import PACED_BENCH, commit
from simulation import install
from tfbench_core.analysis import curve, machine_ranking
from tfbench_core.analysis.series import group
from tfbench_core.contract.errors import UsageError
from tfbench_core.reports import html
from tfbench_core.reports.markdown import render as as_markdown
from tfbench_core.results import history

FAST, SLOW = {"cpu": "Xeon", "cpu_threads": 32}, {"cpu": "EPYC", "cpu_threads": 2}


def rates(level):
    return [0.99 * level, level, 1.01 * level]


def test_machines_stand_side_by_side(make, render):
    results = [make(name, rates(100), environment=SLOW) for name in "abc"]
    results += [make("a", rates(200), environment=FAST), make("b", rates(800), environment=FAST)]
    results.append(make("c", rates(5), environment=FAST, scaled={"devices": [8, 1]}))
    found = machine_ranking.rank(group(results))
    mean = found.means["Xeon, 32 CPUs"]
    assert mean.low < mean.ratio == pytest.approx(4) and found.averaged == 2
    assert [len(row.cells) for row in found.rows] == [2, 2, 1, 1]
    page = markdown(render("markdown", results))
    assert "200 examples/s, 2.00 (1.96 to 2.05)" in page.rows[1]
    assert (
        "since the first" not in page.text
        and "geometric mean" in Page(render("html", results)).text
    )


def test_one_label_on_other_hardware_is_another_machine(make):
    runs = [make(environment=each | {"machine": "ci"}) for each in (FAST, SLOW, SLOW)]
    assert [len(each.runs) for each in group(runs)] == [1, 2]


def test_a_step_between_unpaired_nights_has_its_date_and_commit(make, render):
    runs = [
        replace(
            make(rates=rates(100 if day < 20 else 85), environment={"git_commit": f"{day}" * 20}),
            started=f"2026-11-{day}T00:00:00+00:00",
        )
        for day in range(10, 31)
    ]
    for page in (markdown(render("markdown", runs)), Page(render("html", runs))):
        assert "A step of -15.0% came on 2026-11-20, at commit 2020202020" in page.text


@pytest.mark.parametrize("in_git", [False, True])
def test_two_projects_share_a_series_only_under_one_name(tmp_path, in_git, monkeypatch):
    sim = install(monkeypatch, tmp_path, with_git=True)
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "bench.py").write_text(f"{PACED_BENCH}# {name}")
        if in_git:
            commit(tmp_path / name, "bench.py")
        sim("run", f"{name}/bench.py", "--output=apart")
        sim("run", f"{name}/bench.py", "--output=named", "--name=nightly", "--machine=ci")
    labels = [
        [row[0] for row in markdown(sim("report", f).stdout).rows[1:]] for f in ("apart", "named")
    ]
    assert labels == [[f"bench:default [project={name}]" for name in ("one", "two")], ["nightly"]]
    assert "--name names one series" in sim("run", "sim", "--name=all", code=2).stderr


def test_a_history_is_drawn_with_its_text_as_text():
    nights = Nights(lambda night: 0.8 if night >= 5 else 1.0)
    assert [night for night in range(12) if nights.run(night).change] == [5]
    records = [
        replace(
            r, series=HOSTILE, machine=HOSTILE * (n % 2), culprit=replace(r.commit, subject=HOSTILE)
        )
        for n, r in enumerate(nights.records)
    ]
    page = Page(html.render([], [], [], 0.05, curve.curves(records)))
    assert not page.tags("script") and not page.tags("img")
    for words in ("confirmed loss", "other machine", "2026-01-12", HOSTILE, "1 slower"):
        assert words in " ".join(page.text.split())


def test_history_format_1_opens(sim):
    (file,) = (ROOT / "tests" / "data" / "history_1").glob("*.track/*-loss-*.json")
    assert (
        history.read(file.name, file.read_bytes()).culprit.subject
        in sim("report", file.parents[1]).stdout
    )
    later = json.dumps(json.loads(file.read_text()) | {"format": 2}).encode()
    with pytest.raises(UsageError, match="Upgrade tfbench"):
        history.read(file.name, later)


@given(st.data())
def test_a_damaged_record_is_left_out_or_still_gives_a_report(data):
    nights = Nights(lambda night: 0.5**night)
    nights.run(0), nights.run(1)
    stored = json.loads(nights.records[-1].file()[1])
    stored[data.draw(st.sampled_from(sorted(stored.keys() - {"format"})))] = data.draw(
        st.none() | st.integers() | st.text() | st.lists(st.text(), max_size=2)
    )
    try:
        record = history.read("a.json", json.dumps(stored).encode())
    except history.Damaged as error:
        assert "a.json is damaged" in str(error)
    else:
        assert "track" in as_markdown(
            [], [], [], 0.05, curve.curves([*nights.records[:-1], record])
        )


def test_other_code_on_a_machine_is_in_no_mean(make):
    runs = [make(environment=each | {"code_digest": each["cpu"]}) for each in (FAST, SLOW)]
    assert machine_ranking.rank(group(runs)).means == {}
