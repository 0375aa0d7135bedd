"""report.html, report.tex and the terminal."""

import base64
import dataclasses
import json
import re
import shlex
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from invented import costs, full_disk, invent
from support import ROOT, contents, invoke

import rcai
from rcai.cli.output import show_table
from rcai.errors import RunError
from rcai.notices import joined, kinds
from rcai.reporting import searches
from rcai.reporting.commands import making
from rcai.reporting.report import write_report
from rcai.solving.solve import plan_exact
from rcai.stats.metrics import Measures
from rcai.store.folder import Folder, Parent
from rcai.training.plan import plan_all

NAME = r"""<script>x</script> "a" & 50% $_#^~\{ [é] ж"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, wanted, attribute):
        return [attributes[attribute] for tag, attributes in self.tags if tag == wanted]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A report with an awkward name, a diverged seed, a table longer than a page, and advice."""
    folder, lost = tmp_path_factory.mktemp("written"), costs(90, seed=1, episodes=60)
    lost[0] = np.nan
    invent(folder, NAME, {0: costs(100, episodes=60), 0.5: lost})
    invent(folder, "many", {eta / 100: costs(100, seed=eta, episodes=60) for eta in range(20)})
    invent(folder, "mine", {0: costs(70, episodes=60)}, algo="cvar", tail=0.1)
    invent(folder, "pid", {0: costs(120, episodes=60)}, algo="controller")
    return write_report(Folder(folder), None, Measures(("mean", "cvar")), "pid", answer=["Use mine."])


def test_the_page_is_one_file_with_the_conclusion_first_and_names_as_text(written):
    page = Page(written.paths[0].with_suffix(".html"))
    sections = ["conclusion", "policies", "warnings", "verdicts", "figures", "tables", "settings", "commands"]
    assert page.all("section", "id") == sections
    assert page.texts.index("Use mine.") < page.texts.index(written.page.findings[0])
    assert NAME in page.texts and not {tag for tag, _ in page.tags} & {"script", "link", "iframe"}
    assert {cell for table in written.tables for row in table.rows for cell in row} <= set(page.texts)
    assert set(joined(written.notes)) <= set(page.texts) and page.all("a", "href") == ["#warnings"]
    for source in page.all("img", "src"):
        image = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert image.tag.endswith("svg") and not image.findall(".//{*}script")
    commands = [shlex.split(text) for text in page.texts if re.match("rcai (train|add|robustness|report -)", text)]
    assert [words[1] for words in commands] == ["train"] * 4 + ["add", "robustness", "report"]
    assert commands[0] == shlex.split(re.sub(r"--dir \S*/", "--dir ", written.next.command)) and NAME in commands[1]


def test_a_policy_without_eta_is_named_by_its_tail(written):
    table = next(table for table in written.tables if table.title == "mine at tail 0.1 against pid")
    assert {row[1] for row in table.rows} == {"none"}
    assert not re.search(r"(mine|pid) at η", written.paths[0].read_text(encoding="utf-8"))
    assert any(note.kind == "diverged" and "1 of 12" in note for note in written.page.doubts)


def test_latex_tables_have_labels_and_no_advice(written):
    tex = written.paths[1].read_text(encoding="utf-8")
    labels = re.findall(r"\\label\{(tab:[a-z0-9:-]+)\}", tex)
    assert len(set(labels)) == tex.count(r"\begin{table*}") > len(written.tables)
    assert any("--episodes" in note for note in written.notes) and "too few episodes for a verdict" in tex
    assert not re.search(r"-(\{\})?-[a-z]|rcai [a-z]", tex)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_latex_compiles_and_fits(written, tmp_path, columns):
    shutil.copy(written.paths[1], tmp_path)
    paper = rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}"
    (tmp_path / "paper.tex").write_text(paper + r"\begin{document}\input{report}\end{document}")
    run = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, input=b"", capture_output=True)
    assert run.returncode == 0 and not re.search(rb"Overfull|Float too large", run.stdout), run.stdout.decode()


@pytest.mark.parametrize("width", [40, 60, 200])
def test_a_narrow_terminal_breaks_no_number(written, monkeypatch, capsys, width):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "xterm")
    for table in written.tables[:2]:
        show_table(*table)
        shown = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
        assert max(map(len, shown.splitlines())) <= width
        assert {word for row in table.rows for cell in row for word in cell.split()} <= set(shown.split())


def test_a_report_that_cannot_be_written_changes_nothing(tmp_path):
    invent(tmp_path, "v", {0: costs(100), 1: costs(90)})
    rcai.report(tmp_path, figures=False)
    before = contents(tmp_path / "report")
    with full_disk(after=3), pytest.raises(RunError, match="Cannot write"):
        rcai.report(tmp_path, figures=False, tail=0.5)
    assert contents(tmp_path / "report") == before


def test_a_searchs_table_and_conclusion_last_as_long_as_their_rows(tmp_path):
    invent(tmp_path, "v", {0: costs(100), 1: costs(90)})
    path = tmp_path / "report" / "frontier.parquet"
    searches.save(Folder(tmp_path), pd.DataFrame({"variant": ["v"]}), "Use v.", Measures())
    invent(tmp_path, "w", {0: costs(100)})
    assert rcai.report(tmp_path, figures=False).page.findings[-1].endswith("Use v.") and path.exists()
    invent(tmp_path, "v", {0: costs(100, episodes=300), 1: costs(90, episodes=300)})
    after = rcai.report(tmp_path, figures=False)
    assert "Use v." not in after.paths[0].read_text(encoding="utf-8") and not path.exists()
    assert "stale-table" in kinds(after.notes)


def search(folder, name, tail=0.05):
    """Keep a result as `frontier` does."""
    table = pd.DataFrame({"variant": [name], "tail": tail})
    conclusion = f"Use {name} for the worst {100 * tail:g}% of episodes."
    searches.save(Folder(folder), table, conclusion, Measures(tail=tail))


def findings(folder, name):
    """Each earlier conclusion in a report on this variant, with the tail in the table that it names."""
    sentences = [each for each in rcai.report(folder, variant=name, figures=False).page.findings if "earlier" in each]
    found = [re.search(r"search on (\w+) .* (\S+\.parquet).*(Use \w+ for the worst \d+%)", each) for each in sentences]
    return {(each[1], each[3], pd.read_parquet(folder / "report" / each[2])["tail"][0]) for each in found}


def test_each_search_keeps_its_own_conclusion_and_table(tmp_path):
    invent(tmp_path, "v", {0: costs(100), 1: costs(90)})
    invent(tmp_path, "w", {0: costs(10), 1: costs(9)}, env="cliff")
    search(tmp_path, "v")
    search(tmp_path, "v", tail=0.1)
    search(tmp_path, "w")
    on_v = {("pendulum", "Use v for the worst 5%", 0.05), ("pendulum", "Use v for the worst 10%", 0.1)}
    assert findings(tmp_path, "v") == on_v and findings(tmp_path, "w") == {("cliff", "Use w for the worst 5%", 0.05)}
    assert pd.read_parquet(tmp_path / "report" / "frontier.parquet").variant[0] == "w"

    search(tmp_path, "v")
    longer = {eta: np.hstack([costs(level), costs(level, seed=1)]) for eta, level in ((0, 100), (1, 90), (2, 80))}
    invent(tmp_path, "v", longer)  # as a search of a smaller tail adds agents and episodes
    assert findings(tmp_path, "v") == on_v and len(list(tmp_path.glob("report/frontier*"))) == 3


def test_a_table_whose_record_is_incomplete_is_kept_and_not_quoted(tmp_path):
    invent(tmp_path, "v", {0: costs(100), 1: costs(90)})
    search(tmp_path, "v")
    entry = {"conclusion": "Use v for the worst 5% of episodes.", "rows": {"v": ["0123456789abcdef"]}}
    (tmp_path / "report" / ".rcai.json").write_text(json.dumps({"frontier.parquet": entry}))
    assert findings(tmp_path, "v") == set()
    search(tmp_path, "v", tail=0.1)
    assert {pd.read_parquet(path)["tail"][0] for path in tmp_path.glob("report/frontier*")} == {0.05, 0.1}


def arguments_of(line, function, monkeypatch):
    """What this command would pass to the library."""
    given = {}

    def record(_, **arguments):
        given.update(arguments)
        raise SystemExit

    monkeypatch.setattr(rcai, function, record)
    result = invoke(*shlex.split(line)[1:])
    assert given, result.output
    return {name: value for name, value in given.items() if name not in ("progress", "slurm")}


@pytest.mark.parametrize(
    "given",
    [
        {"preset": "auto", "steps": 90_000, "envs": 1, "eta": [-0.01, 1e-7], "first_seed": 3, "name": "-a b"},
        {"preset": "paper", "loss": "released", "env_params": {"length": 2}, "randomize": {"m": (0.5, 2)}},
        {"env": "lqg", "algo": "rspg"},
        {"env": "lqg", "algo": "learner.py:Example", "preset": "auto", "steps": 90_000, "envs": 1},
        {"env": "lqg", "algo": "cvar", "tail": 0.1},
    ],
)
def test_the_pages_command_trains_the_same_agents(tmp_path, monkeypatch, given):
    monkeypatch.chdir(ROOT / "experiments" / "examples")
    (plan,) = plan_all(Folder(tmp_path), given | {"hidden": [4]})
    (line,) = making(Folder(tmp_path), plan.variant)
    (again,) = plan_all(Folder(tmp_path), arguments_of(line, "train", monkeypatch))
    assert again.variant == plan.variant


@pytest.mark.parametrize(
    "given",
    [{"env": "cliff", "eta": [-0.1, 0], "env_params": {"noise": 0.1}, "gamma": 0.9}, {"env": "put", "tail": 0.1}],
)
def test_the_pages_command_solves_the_same_problem(tmp_path, monkeypatch, given):
    variant = plan_exact(Folder(tmp_path), **given).variant
    (line,) = making(Folder(tmp_path), variant)
    assert plan_exact(Folder(tmp_path), **arguments_of(line, "solve", monkeypatch)).variant == variant


def test_the_commands_train_what_was_asked_for_and_no_more(tmp_path):
    for given in ({0: costs(0, 2)}, {0: costs(0, 3), 1: costs(0, 3)}):
        invent(tmp_path, "parent", given)
    invent(tmp_path, "parent", {1: costs(0, 3)}, first_seed=3)
    parent = Folder(tmp_path).variants()["parent"]
    invent(tmp_path, "child", {0: costs(0, 2)}, started_from=parent.identity)
    child = dataclasses.replace(Folder(tmp_path).variants()["child"], parent=Parent("parent"))
    lines = list(making(Folder(tmp_path), child))
    asked = ["0 1 --seeds 3", "1 --seeds 3 --first-seed 3", "0 --seeds 2"]
    assert [re.search("--eta (.*) --preset", line)[1] for line in lines] == asked and "--from parent" in lines[-1]
