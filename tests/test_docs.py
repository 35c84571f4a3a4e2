"""The docs' links lead somewhere, the README lists every page, and the reference is current."""

import re
import runpy

import pytest

from docs_pages import PAGES, README, page_named


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_generated_pages_are_current():
    for name, write in runpy.run_path(str(page_named("generate.py")))["GENERATED"].items():
        assert page_named(name).read_text() == write(), "run `make docs`"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in README.read_text()] == []
