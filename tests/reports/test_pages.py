"""The formats that people read, as a Markdown or HTML parser sees them."""

import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reports.pages import HOSTILE, Page, markdown
from tfbench_core.contract.result import HEADLINE, Metric, Window
from tfbench_core.reports import html, overview

STEADY = [99.0, 100.0, 101.0]


def hostile(make):
    result = make(HOSTILE, STEADY, message=HOSTILE, warnings=[HOSTILE], scaled={HOSTILE: [1, 2]})
    trials = [replace(trial, phases={HOSTILE: 1.0}) for trial in result.trials]
    everywhere = {HOSTILE: HOSTILE, "cpu": f"{HOSTILE}{result.run_id}\x1b\0"}
    metrics = {HOSTILE: Metric(2.0, 1.0, 3.0, HOSTILE, "higher")}
    return replace(
        result, trials=trials, metrics=metrics, settings=everywhere, environment=everywhere
    )


def test_markdown_puts_the_worst_news_first(make, render):
    rates = {"same": 1, "fast": 1.5, "slow": 0.8, "slowest": 0.5}
    baseline = [make(name, STEADY) for name in (*rates, "gone", "broken")]
    results = [make(name, [rate * factor for rate in STEADY]) for name, factor in rates.items()]
    results += [make("added"), make("broken", status="oom", message="Too big.\nlog")]
    page = markdown(render("markdown", results, baseline))
    assert [(row[0], row[1][2:], row[3][:6]) for row in page.rows[1:]] == [
        ("broken", "oom", ""),
        ("slowest", "slower", "-50.0%"),
        ("slow", "slower", "-20.0%"),
        ("gone", "missing", ""),
        ("added", "not compared", ""),
        ("fast", "faster", "+50.0%"),
        ("same", "no slower", "+0.0% "),
    ]
    assert "1 failed, 2 slower, 1 missing" in page.text
    assert page.rows[1][4] == "Too big." and "git_commit" in page.rows[2][4]


def test_a_difference_in_every_scenario_is_said_once(make, render):
    baseline, results = (
        [make(name, STEADY, environment={"keras": version}) for name in "ab"] for version in "23"
    )
    assert render("markdown", results, baseline).count("keras 2 -> 3") == 1


def test_markdown_fits_a_comment(make, render):
    one = make(warnings=["警" * 5000])
    results = [replace(one, id=f"net:{number}") for number in range(1500)]
    source = render("markdown", [*results, make("net:last", status="oom", message="<" * 10**5)])
    assert 50_000 < len(source.encode()) < 65_536
    rows = markdown(source).rows[1:]
    assert rows[0][0] == "net:last"
    assert f"{1501 - len(rows):,} more rows did not fit" in source


def test_markdown_keeps_hostile_text_as_code(make, render):
    page = markdown(render("markdown", [hostile(make)], [hostile(make)]))
    assert not page.tags("script") and not page.tags("img")
    assert page.rows[1][0] == HOSTILE and page.text.count(HOSTILE) >= 6
    assert "@" not in page.prose and "$" not in page.prose and "\x1b" not in page.text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("a |`\\<>*_~[]()&#;@$!:", min_size=1).map(str.strip).filter(bool))
def test_any_name_survives_a_markdown_table(make, render, name):
    page = markdown(render("markdown", [make(name, message="end")]))
    assert page.rows[1] == [name, "🟢 ok", "100 examples/s", "end"]


def test_one_percent_a_commit_adds_up(make, render):
    history = [make(rates=[100 * 0.99**commit]) for commit in range(11)]
    assert "ok | 90.4 examples/s | -9.6% since the first" in render("markdown", history)
    (row,) = overview.rows(history[5:], history[:1], [], 0.05)
    assert [p.ratio for p in row.trend.points] == pytest.approx([0.99**n for n in range(5, 11)])


def test_a_trend_uses_only_comparable_scores(make):
    small = {"devices": [8, 1]}
    history = [make(rates=[1.0], status="oom"), make(rates=[5.0], scaled=small)]
    history += [make(rates=[100.0]), make(rates=[110.0])]
    rows = overview.rows(history, [make(rates=[9.0], scaled={"devices": [8, 2]})], [], 0.05)
    full, scaled = sorted(rows, key=lambda row: row.scaling)
    assert [point.ratio for point in full.trend.points] == pytest.approx([None, 1, 1.1])
    assert not full.trend.pinned and scaled.trend is None


def test_each_variant_is_held_against_its_own_baseline(make):
    def runs(**rates):
        return [make(rates=[rate], requested={"data": data}) for data, rate in rates.items()]

    rows = overview.rows(runs(a=10.0, b=300.0, c=1.0), runs(a=10.0, b=200.0), [], 0.05)
    assert [row.ratio for row in rows] == pytest.approx([1, 1.5, None])
    (edited,) = overview.rows(runs(c=5.0), runs(a=10.0), [], 0.05)
    assert edited.ratio == pytest.approx(0.5)


def test_a_longer_time_is_a_loss_but_no_verdict(make):
    runs = [make(metrics={"wall_time": Metric(s, unit="s", better="lower")}) for s in (1.0, 2.0)]
    (row,) = overview.rows(runs, [], [], 0.05)
    assert (row.status, row.ratio) == ("ok", 0.5)


def test_html_has_every_part_and_stands_alone(make, render):
    baseline, *earlier = make(rates=STEADY), make(rates=STEADY), make(status="oom")
    newest = make(rates=[79.0, 80.0, 81.0], bounds={"accuracy_top_1": [0.7, None]})
    curve = [
        {"step": step, "accuracy_top_1": step / 30, "accuracy_top_5": None} for step in (5, 25)
    ]
    newest = replace(newest, trials=[replace(t, evaluations=curve) for t in newest.trials])
    source = render("html", [*earlier, newest], [baseline])
    page = Page(source)
    assert [cell.strip() for cell in page.rows[1][:3]] == ["net:a", "slower", "-20.0%"]
    for words in (
        *("80.0 examples/s", "77.5 to 82.5", "import 5 s", "host 1 GiB"),
        *("warm-up, not in the score", "up to 9 s", "top-1 gate", "threshold", "no score"),
    ):
        assert words in page.text
    assert "top-5" not in page.text
    assert not re.search(r"https?:|@import|url\([^#]|<script|<link| src=", source)
    ids = [found["id"] for _, found in page.elements if "id" in found]
    targets = set(re.findall(r'(?:href="|url\()#([\w-]+)', source))
    assert len(ids) == len(set(ids)) and len(targets) > 3 and targets <= set(ids)


def test_html_keeps_hostile_text_as_text(make, render):
    baseline = [hostile(make)]
    source = render("html", [hostile(make), hostile(make)], baseline)
    page = Page(source)
    assert not page.tags("script") and not page.tags("img")
    assert page.text.count(HOSTILE) >= 12
    assert {"data-phase": HOSTILE} in page.tags("i")
    assert "\x1b" not in source and "\0" not in source


def test_html_survives_absurd_numbers(make, render):
    def run(rate):
        result = make(metrics={HEADLINE: Metric(rate, -1.0, 1e308)}, environment={"memory": "lots"})
        windows = [Window(0, 0.0), Window(1, -1.0), Window(1, 1e308), Window(1, 1.0)]
        return replace(result, trials=[replace(result.trials[0], windows=windows)])

    source = render("html", [run(rate) for rate in (1e-300, 0.0, -5.0, 1e300, 1.0)], threshold=0)
    assert "1 examples/s" in source and not re.search(r"\bnan\b", source)


def test_html_stays_small_with_many_results(make, render, monkeypatch):
    monkeypatch.setattr(html, "MOST_CARDS", 2)
    one = make()
    results = [replace(one, id=f"net:{number}") for number in range(100)]
    results += [make("net:long", [100.0 - number / 100]) for number in range(2000)]
    source = render("html", results)
    page = Page(source)
    assert len(page.tags("article")) == 2 and "charts for the first 2" in page.text
    assert page.rows[1][0].strip() == "net:long" and "-20.0%" in page.rows[1][-1]
    assert page.rows[101][0].strip() == "net:99"
    assert len(source) < 200_000


def test_a_stored_ab_names_its_commit_its_working_tree_and_its_files(make, render):
    def side(name, rates, digest):
        code = {"code_digest": digest, "inputs": {"models.py": digest, "same.py": "0"}}
        facts = {"git_commit": "c" * 40, "memory": 25273536512, **code}
        return make(rates=rates, extras={"ab_side": name}, environment=facts)

    results = [side("a", STEADY, "1f"), side("b", [rate * 0.8 for rate in STEADY], "2e")]
    in_html = Page(render("html", results)).text
    for text in (in_html, markdown(render("markdown", results)).text):
        assert "Your working tree is 20.0% slower than commit cccccccccc (" in text
        assert "Changed: models.py\n" in text and "1f -> 2e" not in text
        assert "net:a, your working tree" in text and "ab_side=" not in text
    assert "23.5 GiB" in in_html and "25273536512" not in in_html


def test_html_draws_a_bar_only_beside_another(make, render):
    def bars(*names):
        page = Page(render("html", [make(name) for name in names]))
        return sum(svg.get("class") == "bar" for svg in page.tags("svg"))

    assert (bars("net:a"), bars("net:a", "other:a"), bars("net:a", "net:b")) == (0, 0, 2)
