"""The docs name only what exists, and their examples run."""

import pkgutil
import re
import shlex
import shutil

import pytest
import typer
from support import ROOT, invoke

from rcai.cli.main import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = typer.main.get_command(app)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SBATCH_OPTIONS = {"--gpus-per-node"}


def spans(text):
    """The code that sentences and tables name. A name that only passes by in an example is not explained."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", text))]


def flags(code):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", code))


def options_of(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}


def command_lines(text):
    """Each `rcai ...` line of a shell example."""
    return re.findall(r"^\s*(?:\$ )?(rcai .*)", text.replace("\\\n", " "), re.MULTILINE)


def parse(line):
    """Read a command line as the program does, without running it."""
    _, name, *words = shlex.split(line, comments=True)
    if name in ("COMMAND", "--help", "--version"):
        return
    command = PROGRAM.commands[name]
    if words:  # a bare `rcai run` only names the command
        command.make_context(name, words)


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


@pytest.mark.parametrize(
    ("module", "page"), [("rcai", "python.md"), ("rcai.exact", "exact.md"), ("rcai.learners", "your-learner.md")]
)
def test_every_public_name_is_documented(module, page):
    """By a call, as in `train(dir, ...)`, or by its whole name, alone or after the module's."""
    code = spans((ROOT / "docs" / page).read_text())
    named = {name for span in code for name in re.findall(r"(?<![\w.])(?:rcai\.)?(\w+)\(", span)}
    named |= {span.removeprefix(f"{module}.") for span in code if span not in PROGRAM.commands}
    assert set(pkgutil.resolve_name(module).__all__) - named == set()


def test_the_table_of_commands_has_every_command_and_no_other():
    table = (ROOT / "docs" / "commands.md").read_text().partition("| command |")[2].partition("\n\n")[0]
    listed = [name for row in table.splitlines()[2:] for name in spans(row.split("|")[1])]
    assert sorted(listed) == sorted(PROGRAM.commands)


def test_every_option_is_explained_and_every_explained_option_exists():
    code = [
        span
        for page in PAGES
        for span in spans(page.read_text())
        if span.startswith(("--", "rcai ", *PROGRAM.commands))
    ]
    explained = set().union(*map(flags, code))
    existing = options_of(PROGRAM).union(*map(options_of, PROGRAM.commands.values()), ["--help"])
    parameters = [each for command in PROGRAM.commands.values() for each in command.params]
    negations = {flag for each in parameters for flag in each.secondary_opts}
    by_its_negation = {flag.replace("--no-", "--") for flag in explained & negations}
    assert existing - explained - by_its_negation == set()
    assert explained - existing - negations - SBATCH_OPTIONS == {"--ease-until"}  # the example learner's own


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_line_of_a_page_parses(page):
    text = page.read_text()
    examples = "\n".join(code for language, code in FENCED.findall(text) if language in ("sh", "bash", ""))
    for line in command_lines("\n".join([examples, *spans(text)])):
        parse(line)


def test_every_command_line_in_the_help_parses():
    lines = command_lines("\n".join(command.help for command in (PROGRAM, *PROGRAM.commands.values())))
    assert len(lines) > len(PROGRAM.commands)
    for line in lines:
        parse(line)


@pytest.mark.parametrize("line", ["rcai train --seed 3", "rcai train --seeds many", "rcai status now", "rcai rename a"])
def test_a_wrong_command_line_does_not_parse(line):
    with pytest.raises(typer.TyperException):
        parse(line)


def test_the_exact_example_runs():
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "exact.md").read_text(), re.DOTALL)[0], scope := {})
    assert scope["lqg"].gains.item() == pytest.approx(0.578, abs=5e-4) and scope["mdp"].policy.shape == (10, 2, 2)


TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
SMALL = {
    "robustness": "--episodes 48",
    "report": "--no-figures",
    "train": "--steps 300 --hidden 8 --seeds 1",
    "certify": "--episodes 100",
}


def test_the_tutorial_runs_from_its_task_to_a_certified_controller(tmp_path, monkeypatch, undrawn):
    """It is the longest test. Files with many tests start first, so here it keeps no core waiting at the end."""
    monkeypatch.chdir(shutil.copytree(ROOT / "experiments" / "examples", tmp_path / "examples"))
    for line in re.findall(r"^rcai (.*)", TUTORIAL, re.MULTILINE):
        # An agent that has hardly trained keeps only a looser limit.
        command, *words = shlex.split(line.replace("cost > 0", "cost > 5000"))
        result = invoke(command, *words, *SMALL.get(command, "").split())
        assert result.exit_code == 0, result.output

    for path in re.findall(r"`(results/\S+)`", TUTORIAL):
        assert (tmp_path / "examples" / path).exists()
    exported = (tmp_path / "examples" / "battery.c").read_text()
    assert re.search(r"void rcai_act\(.*\)", TUTORIAL)[0] in exported and "prices-2025.csv" in exported


@pytest.mark.slow
def test_the_tutorials_task_can_be_searched(tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(shutil.copytree(ROOT / "experiments" / "examples", tmp_path / "examples"))
    task = ["--env", "battery.py:Battery", "--test-arg", "prices=prices-2025.csv"]
    small = [*SMALL["train"].split(), "--seeds", 2, "--episodes", 48]
    searched = invoke("frontier", *task, "--algo", "cvar", "--tail", 0.1, *small)
    assert searched.exit_code == 0 and "Next:" in searched.output, searched.output
