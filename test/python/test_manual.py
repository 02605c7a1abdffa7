"""Checks that the manual's links work, and that its index is complete."""

import re
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
INDEX = TOP / "docs/README.md"
PAGES = sorted([*TOP.glob("*.md"), *TOP.glob("docs/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links(page):
    """Yield the file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path if path else page).resolve(), anchor


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(TOP)))
def test_every_link_resolves(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_index_lists_every_page():
    listed = {path for path, _ in links(INDEX)}
    assert {page.resolve() for page in PAGES if page.name != "README.md"} <= listed


def test_the_architecture_names_only_files_that_exist():
    named = 0
    for line in prose(TOP / "docs/architecture.md").splitlines():
        row = re.match(r"\| `([\w/]+/)` \|", line)
        tops = [TOP, TOP / "coordinator", TOP / "bindings"]
        folders = [*tops, *(top / row[1] for top in tops if row)]
        for name in re.findall(r"`([\w/]+(?:/|\.(?:c|h|cuh|py)))`", line):
            named += 1
            assert name == "rondel.h" or any((folder / name).exists() for folder in folders), name
    assert named > 100
