import ast
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tfbench_core.contract.check import Site, Step
from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments.tune import patch_file, rewriting
from tfbench_core.experiments.tune.edits import TF, Append, Move, Prelude, SetArgument, Trace
from tfbench_core.experiments.tune.sources import Sources


def site(code, name, file="train.py"):
    calls = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call))
    (call,) = (each for each in calls if getattr(each.func, "attr", "") == name)
    return Site(str(file), call.end_lineno, call.end_col_offset)


def rewritten(code, *edits):
    return rewriting.apply(code.encode(), edits).decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("m.fit()", "m.fit(a=1)"),
        ("é = m.fit('ü')  # größe", "é = m.fit('ü', a=1)  # größe"),
        ("m.fit(x, a=0, b=2)", "m.fit(x, a=1, b=2)"),
        ("m.fit(i for i in x)", "m.fit((i for i in x), a=1)"),
        ("m.fit(\n    x,  # data\n)", "m.fit(\n    x,  # data\n    a=1,\n)"),
        ("m.fit(x,\n      y)", "m.fit(x,\n      y,\n      a=1)"),
        ("m.fit(\n    x, y\n)", "m.fit(\n    x, y, a=1\n)"),
    ],
)
def test_an_argument_is_laid_out_as_the_others_are(before, after):
    assert rewritten(before, SetArgument(site(before, "fit"), "a", "1")) == after


def test_a_shuffle_moves_behind_the_cache_and_no_comment_is_lost():
    code = "d = f()\n# mix\nd = d.shuffle(9)  # well\nd = d.map(g).batch(2)\n"
    at = site(code, "map")
    assert rewritten(code, Append(at, "cache()"), Move(site(code, "shuffle"), at)) == (
        "d = f()\n# mix\n# well\nd = d.map(g).cache().shuffle(9).batch(2)\n"
    )


def test_each_link_of_a_chain_keeps_its_line_and_its_comments():
    source, shuffle = "    d.skip(1)  # source\n", "    # mix first\n    .shuffle(9)  # all\n"
    load, batch = "    .map(g)  # slow\n", "    .batch(2)  # lots\n"
    code = f"d = (\n{source}{shuffle}{load}{batch})\n"
    edits = [
        Append(site(code, "map"), "cache()"),
        Move(site(code, "shuffle"), site(code, "map")),
        Append(site(code, "batch"), "prefetch(1)"),
    ]
    expected = f"d = (\n{source}{load}    .cache()\n{shuffle}{batch}    .prefetch(1)\n)\n"
    assert rewritten(code, *edits) == expected


def test_the_comments_of_a_link_that_loses_its_line_go_above():
    code = "d = (\n    f()\n    # mix\n    .shuffle(9)  # all\n)\nd = d.map(g)\n"
    assert rewritten(code, Move(site(code, "shuffle"), site(code, "map"))) == (
        "d = (\n    f()\n)\n# mix\n# all\nd = d.map(g).shuffle(9)\n"
    )


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ("import tensorflow as flow\n", "import tensorflow as flow\nd.map(g).prefetch(flow.X)\n"),
        ("import keras\n", "import keras\nimport tensorflow as tf\nd.map(g).prefetch(tf.X)\n"),
    ],
)
def test_tensorflow_goes_by_the_name_that_the_file_has(top, expected):
    code = f"{top}d.map(g)\n"
    assert rewritten(code, Append(site(code, "map"), f"prefetch({TF}.X)")) == expected


def test_variables_are_set_before_the_imports_and_threads_after():
    code = '"""Doc."""\nfrom __future__ import annotations\nimport tensorflow as tf\nrun()\n'
    lines = rewritten(code, Prelude("train.py", ("os.environ['A'] = '1'", "tf.threads(1)")))
    assert lines.split("\n")[2:] == [
        *("import os", "os.environ['A'] = '1'", ""),
        *("import tensorflow as tf", "tf.threads(1)", "run()", ""),
    ]


def test_a_step_inside_a_loop_becomes_a_function():
    code = "import tensorflow as tf\nfor x in data:\n\tloss = f(x)\n\tupdate(loss)\n\tlog(loss)\n"
    lines = {"first_line": 3, "last_line": 4, "arguments": ["x"], "results": ["loss"]}
    assert rewritten(code, Trace(Step(file="train.py", is_function=False, **lines))) == (
        "import tensorflow as tf\n\n\n@tf.function\ndef train_step(x):\n\tloss = f(x)\n"
        "\tupdate(loss)\n\treturn loss\n\n\nfor x in data:\n\tloss = train_step(x)\n\tlog(loss)\n"
    )


@pytest.mark.parametrize(
    ("code", "is_one"),
    [
        ("d = d.map(g).batch(2)", True),
        ("d = d.map(g)\nif mix:\n    d = d.shuffle(9)\nd = d.batch(2)", True),
        ("a = d.map(g)\nb = a.batch(2)", True),
        ("a = d.map(g)\nb = a.batch(2)\nfit(b)\npredict(a)", False),
        ("d = d.map(g)\nsingle = d\nd = d.batch(2)", False),
        ("a = d.map(g)\nb = a.batch(2)\ndef later(): return a", False),
        ("def later(): return a\na = d.map(g)\nb = a.batch(2)", False),
        ("(a := d.map(g)).batch(2)", False),
        ("if rare:\n    d = d.map(g)\nd = d.batch(2)", False),
    ],
)
def test_calls_change_places_only_if_no_other_code_sees_the_difference(tmp_path, code, is_one):
    (script := tmp_path / "train.py").write_text(code)
    sites = (site(code, name, script) for name in ("map", "batch"))
    assert Sources(script).is_one_chain(*sites) is is_one


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    newline=st.sampled_from(["\n", "\r\n"]),
    ends_its_line=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
    name=st.sampled_from(["train.py", "my job.py", 'é"x.py']),
)
def test_git_applies_the_patch_to_any_kind_of_file(
    tmp_path, newline, ends_its_line, encoding, name
):
    top = "# coding: latin-1" if encoding == "latin-1" else "# top"
    text = newline.join([top, "# café \f", "d = f('é').map(g)", *[""] * ends_its_line])
    (script := tmp_path / name).write_bytes(text.encode(encoding))
    sources = Sources(script)
    edited = sources.edited([Append(site(text.replace(top, "#"), "map", script), "cache()")])
    patch = patch_file.diff(sources, edited)
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True, timeout=60)
    assert script.read_bytes() == text.replace("map(g)", "map(g).cache()").encode(encoding)


def test_only_an_earlier_patch_is_replaced(tmp_path):
    (script := tmp_path / "train.py").write_text("x = 1\n")
    patch, path = patch_file.diff(Sources(script), {str(script): b"x = 2\n"}), tmp_path / "a.diff"
    patch_file.write(path, patch)
    patch_file.write(path, patch + b"\n")
    assert path.read_bytes() == patch + b"\n"
    for other in (script, tmp_path, Path(tmp_path, "missing", "a.diff")):
        with pytest.raises(UsageError, match="--patch"):
            patch_file.write(other, patch)
    assert script.read_text() == "x = 1\n"


def test_a_script_can_be_edited_where_git_is_not_installed(tmp_path, monkeypatch):
    (script := tmp_path / "train.py").write_text("x = 1\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    sources = Sources(script)
    assert (sources.name(str(script)), sources.text(str(script))) == ("train.py", b"x = 1\n")
