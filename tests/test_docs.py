"""The docs name only what exists, and their examples run."""

import pkgutil
import re

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_to_a_section_finds_it(page):
    for file, section in re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
        assert section in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_map_of_the_paper_names_real_functions_and_tests():
    rows = re.findall(r"\| `([\w.]+)` \| `(test_\w+)` \|", (ROOT / "docs" / "method.md").read_text())
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert len(rows) > 10
    for function, test in rows:
        assert pkgutil.resolve_name(f"rcai.{function}") and f"def {test}(" in tests


@pytest.mark.parametrize(("module", "page"), [("rcai", "python.md"), ("rcai.exact", "exact.md")])
def test_every_public_name_is_documented(module, page):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in pkgutil.resolve_name(module).__all__ if name not in text] == []


def test_the_exact_example_runs():
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "exact.md").read_text(), re.DOTALL)[0], scope := {})
    assert scope["lqg"].gains.item() == pytest.approx(0.578, abs=5e-4) and scope["mdp"].policy.shape == (10, 2, 2)
