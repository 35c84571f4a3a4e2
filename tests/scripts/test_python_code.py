import runpy
import textwrap

import numpy as np
import pytest

from tfbench_core.scripts.check import source
from tfbench_core.scripts.check.python_code import PythonCode

HEAD = """
import functools, random, threading, time
import numpy as np
table, seen, counts, rng, strength = np.ones(4), [], {}, np.random.default_rng(), 1
"""


@pytest.fixture
def behaviour(tmp_path, monkeypatch):
    def of(code, **options):
        monkeypatch.setattr(source, "project", lambda: {str(file): source.tree(str(file))})
        (file := tmp_path / "train.py").write_text(HEAD + textwrap.dedent(code))
        function, examined = runpy.run_path(str(file), run_name="other")["f"], PythonCode(**options)
        examined.add_callable(function)
        examined.remember()
        function(np.ones(4))
        examined.compare(has_run_alone=True)
        return examined.behaviour

    return of


@pytest.mark.parametrize(
    "code",
    [
        "def f(x):\n out = []\n out.append(x * table * strength)\n x[0] = 0\n return np.log(out)",
        "def g(x): return np.add(x, table)\nf = functools.partial(g)",
        "f = lambda x: time.sleep(0) or x",
        "def f(x):\n with open(np.__spec__.origin) as file: return file.read()",
    ],
)
def test_plain_code_may_be_cached(behaviour, code):
    assert behaviour(code).why_not_repeatable is None


@pytest.mark.parametrize(
    "code",
    [
        "def f(x):\n global strength\n if x[0] > 5: strength += 1",
        "def f(x):\n if x[0] > 5: seen.append(x)",
        "def f(x):\n if x[0] > 5: counts['rare'] = 1",
        "def f(x):\n view = table[:2]\n view *= 2",
        "def f(x, memo=[]):\n memo.append(x)",
        "def note(x): print(x)\ndef f(x): note(x)",
        "steps = [lambda x: seen.append(x) if x[0] > 5 else x]\ndef f(x): return steps[0](x)",
        "class F:\n def __call__(self, x):\n  if x[0] > 5: self.last = x\nf = F()",
        "file = open(__file__)\nfile.close()\ndef f(x): return file",
        "def f(x): np.random.seed(0)",
        "numbers = iter(range(9))\ndef f(x): return next(numbers)",
    ],
)
def test_state_is_found_even_in_a_branch_that_did_not_run(behaviour, code):
    assert behaviour(code).state


@pytest.mark.parametrize(
    "code",
    [
        "def f(x): return x + np.random.normal()",
        "def f(x): return x + rng.normal() if x[0] > 5 else x",
        "from numpy.random import normal\ndef f(x): return x + normal()",
        "from random import gauss as noise\ndef f(x): return x + noise(0, 1)",
        "def f(x): return x + time.time()",
    ],
)
def test_random_code_may_run_in_parallel_but_is_not_cached(behaviour, code):
    found = behaviour(code)
    assert found.is_random and not found.state


@pytest.mark.parametrize(
    "code",
    [
        "def f(x): return x * strength\ndef later():\n global strength\n strength = 2",
        "def f(x): return x * counts.get('a', 1)\nlater = lambda: counts.update(a=2)",
        "def f(x): return x * strength\nfor strength in (1, 2):\n if not strength: model.fit()",
        "def f(x): return counts.get('a')\ndef up(c): c['a'] = 2\nlater = lambda: up(counts)",
        "import types\ncfg = types.SimpleNamespace(a=1)\ndef read(c): return c.a\n"
        "def f(x): return read(cfg)\ndef later(): cfg.a = 2",
        "def f(x): return x * table\ndef later():\n view = table[:2]\n view *= 2",
        "def f(x): return counts.get('a')\nclass Later:\n def __init__(self, c): self.own = c\n"
        " def act(self): self.own['a'] = 2\nLater(counts)",
        "class F:\n lr = 1\n def __call__(self, x): return x * self.lr\nf = F()\n"
        "later = lambda: setattr(f, 'lr', 2)",
    ],
)
def test_a_value_that_the_job_changes_later_is_found(behaviour, code):
    assert "may change" in behaviour(code).changing


def test_a_step_may_not_add_to_a_list_that_it_is_given(behaviour):
    code = "def f(x):\n if x[0] > 5: x.append(1)"
    assert behaviour(code, for_tracing=True).state


@pytest.mark.parametrize(
    ("more", "is_frozen_by_tracing"),
    [
        ("def later(layer): layer.trainable = False", True),
        ("def later(): model.layers[0].stddev = 2", True),
        ("def later():\n global lr\n lr /= 10", True),
        ("def later(): optimizer.learning_rate = 0.1", False),
        ("def make(base): base.trainable = False\nmake(threading.local())", False),
    ],
)
def test_a_traced_step_would_miss_what_is_set_later(behaviour, more, is_frozen_by_tracing):
    found = behaviour(f"lr = 1\ndef f(x): return x * lr\n{more}", for_tracing=True)
    assert bool(found.changing) == is_frozen_by_tracing
