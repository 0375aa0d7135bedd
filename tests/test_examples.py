"""The examples of the manual run as they are written, at a small size.

Other files run those of the tutorial, of exact.md and of your-learner.md, and the NumPy policy of python.md.
Those that need Slurm, Playground or a user's own task are only parsed, in test_docs.py.
"""

import re
import shlex
import shutil
from functools import partial

import numpy as np
import pytest
import scipy.stats
from support import ROOT, TINY, TINY_FLAGS, invoke, leave_figures_blank, table

import rcai

SMALL = {
    "train": [*TINY_FLAGS, "--seeds", "2"],
    "robustness": ["--episodes", "5"],
    "remove": ["--yes"],
}
"""The options that are added to a command. They replace those that the example gives."""


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def example(page, words, language="(?:sh)?"):
    """The first example of the page that contains these words."""
    text = (ROOT / page).read_text(encoding="utf-8")
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return next(code for name, code in fenced if re.fullmatch(language, name) and words in code)


def run(script, **replaced):
    """Run each `rcai` line of a shell example in the current folder. `replaced` gives other values to its options."""
    lines = re.findall(r"^rcai (.*)", script, re.MULTILINE)
    assert lines
    for line in lines:
        for option, value in replaced.items():
            line = re.sub(rf"--{option} \S+", f"--{option} {value}", line)
        command, *words = shlex.split(line, comments=True)
        result = invoke(command, *words, *SMALL.get(command, ()))
        assert result.exit_code == 0, f"rcai {line}\n{result.output}"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, undrawn):
    """An empty current folder, into which the fixture `trained` puts results/."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write_files(page, folder):
    """Save each example of the page whose first line names a file."""
    for code in blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)", code):
            (folder / name[1]).write_text(code, encoding="utf-8")


@pytest.fixture(scope="module")
def _three_commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readme")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        leave_figures_blank(patch)
        run(example("README.md", "rcai plot"))
    return folder / "results"


@pytest.fixture
def results(_three_commands, here):
    """A copy of the folder that the README's three commands make."""
    return shutil.copytree(_three_commands, here / "results")


def test_the_three_commands_give_costs_and_a_figure(results):
    rows = table(results, "robustness")
    assert set(rows.length) == {1.0, 1.25, 1.5} and np.isfinite(rows.cost).all()
    assert list(results.rglob("*.png"))


def test_the_readmes_gym_task_is_trained_varied_and_reported(here):
    write_files("README.md", here)
    run(example("README.md", "rcai train --env store.py"))
    assert set(table(here / "results", "robustness").demand) == {2, 3, 4}


def test_a_gymnax_task_is_compared_with_a_controller(here):
    write_files("docs/tasks.md", here)
    run(example("docs/tasks.md", "rcai train --env tank.py"))
    write_files("docs/baselines.md", here)
    run(example("docs/baselines.md", "rcai add valve.py"))
    rows = table(here / "results", "robustness")
    assert set(rows.leak) == {0.05, 0.1, 0.3} and rows.variant.nunique() == 2


def test_a_grid_of_conditions_is_evaluated(results):
    run(example("docs/commands.md", "--vary"))
    assert len(table(results, "robustness").groupby(["m", "action_delay"])) == 9


def test_single_episodes_are_shown(results):
    run(example("docs/episodes.md", "rcai episodes"), seed=1, episode=4)
    assert list(results.rglob("steps.parquet"))


def test_a_policy_is_exported_in_each_format(results, here):
    rcai.robustness(results, deterministic=True, episodes=5)  # which --best chooses by
    run(example("docs/export.md", "rcai export"), seed=1)
    assert {path.name for path in here.glob("policy.*")} >= {"policy.c", "policy.onnx", "policy.npz"}


def test_figures_and_a_report_are_made(results):
    run(example("docs/figures.md", "rcai report"))
    assert (results / "report" / "report.md").exists()


def test_pandas_keeps_every_row_of_the_results(results):
    *statements, expression = example("docs/results.md", "groupby", "python").strip().split("\nrows.")
    exec("\n".join(statements), scope := {})
    means = eval(f"rows.{expression}", scope)
    assert means.mean() == pytest.approx(scope["rows"].cost.mean(), rel=1e-5)


def test_variants_are_listed_removed_renamed_and_merged(trained, here):
    shutil.copytree(trained, here / "from-the-cluster")
    rcai.rename(trained, "tiny", "pendulum-rsac-stable")
    rcai.train(trained, name="first-try", eta=0, seeds=1, lr=0.002, **TINY)
    run(example("docs/results.md", "rcai merge"))
    assert "baseline" in set(table(trained, "agents").variant) - {"first-try", "pendulum-rsac-stable"}


def test_a_sweep_is_trained_and_drawn(here):
    run(example("docs/training.md", "--sweep"))
    assert table(here / "results", "agents").variant.nunique() == 4
    assert list(here.rglob("*cost-vs-lr*")) and list(here.rglob("*cost-vs-epsilon*"))


def test_a_variant_goes_on_from_another(here):
    run(example("docs/training.md", "--from"))
    assert set(table(here / "results", "agents").variant) == {"neutral", "averse"}


def test_the_example_study_is_planned(here):
    (here / "study.toml").write_text(blocks("docs/studies.md", "toml")[0], encoding="utf-8")
    run(example("docs/studies.md", "--dry-run").splitlines()[0])
    assert not (here / "results").exists()


def test_python_trains_loads_and_evaluates_a_policy(monkeypatch):
    train = rcai.train
    monkeypatch.setitem(vars(rcai), "train", lambda *given, **options: train(*given, **options | TINY | {"seeds": 4}))
    monkeypatch.setitem(vars(rcai), "robustness", partial(rcai.robustness, episodes=5))
    scope = {}
    for words in ("rcai.train(", "rcai.load_policy(", "rcai.evaluate("):
        exec(example("docs/python.md", words, "python"), scope)
    assert scope["policy"](scope["obs"]).shape == (1,) and np.isfinite(scope["costs"]).all()


def test_a_policy_costs_the_same_on_the_pendulum_and_on_its_gym_original(results, monkeypatch):
    monkeypatch.setitem(vars(rcai), "evaluate", partial(rcai.evaluate, episodes=200))
    exec(example("docs/host-tasks.md", "ttest_ind", "python"), scope := {"rcai": rcai, "scipy": scipy})
    assert scipy.stats.ttest_ind(scope["port"], scope["original"], equal_var=False).pvalue > 1e-4
