"""The docs name only what exists, and their examples run."""

import pkgutil
import re

import pytest
from support import ROOT

import rcai

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_map_of_the_paper_names_real_functions_and_tests():
    rows = re.findall(r"\| `([\w.]+)` \| `(test_\w+)` \|", (ROOT / "docs" / "method.md").read_text())
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert len(rows) > 10
    for function, test in rows:
        assert pkgutil.resolve_name(f"rcai.{function}") and f"def {test}(" in tests


def test_every_public_name_is_documented_and_the_exact_example_runs():
    page = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in (*rcai.__all__, *pkgutil.resolve_name("rcai.exact").__all__) if name not in page] == []
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], scope := {})
    assert scope["lqg"].gains.item() == pytest.approx(0.578, abs=5e-4) and scope["mdp"].policy.shape == (10, 2, 2)
