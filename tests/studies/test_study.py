import shutil
from pathlib import Path

import pandas as pd
import pytest
from invented import costs, invent
from support import PROBES, ROOT, invoke, table

import rcai
from rcai.progress import silent
from rcai.store.folder import Folder
from rcai.studies.making import Making
from rcai.studies.sections import StudyFile
from rcai.training.request import keywords

STUDY = """\
eta = [0, 0.01]  # η
seeds = 2
steps = 400
hidden = [8]
batch_size = 8
buffer_size = 300

[[variant]]
name = "plain"

[[variant]]
name = "more entropy"
eta = 0
epsilon = 0.3

[robustness]
lengths = [1.0, 1.5]
episodes = 5

[plot]
format = "svg"

[report]
baseline = "more entropy"
"""


def test_a_study_runs_from_training_to_report(tmp_path, undrawn):
    (tmp_path / "study.toml").write_text(STUDY)
    assert invoke("run", tmp_path / "study.toml", "--dir", tmp_path / "r").exit_code == 0
    assert len(table(tmp_path / "r", "robustness")) == 6 * 2 * 5
    assert (tmp_path / "r" / "figures" / "pendulum-cost-vs-eta.svg").exists()
    assert set(pd.read_parquet(tmp_path / "r" / "report" / "comparisons.parquet").baseline) == {"more entropy"}
    assert rcai.run(tmp_path / "study.toml", tmp_path / "r", dry_run=True).work.to_do.tolist() == [0, 0]


def work_of(tmp_path, text):
    (tmp_path / "study.toml").write_text(text)
    work = rcai.run(tmp_path / "study.toml", tmp_path / "r", dry_run=True).work
    return dict(zip(work.variant, work.to_do, strict=True))


def test_without_a_variant_section_the_top_is_the_variant_also_beside_a_solve(tmp_path):
    text = 'env = "maze"\nname = "top"\neta = [0, 0.02]\n{}\n[[solve]]\n[[solve]]\ntail = [0.1, 0.2]'
    exact = {"maze-exact": 2, "maze-exact-tail0.1": 1, "maze-exact-tail0.2": 1}
    assert work_of(tmp_path, text.format("")) == {"top": 20} | exact
    assert work_of(tmp_path, text.format("variant = []")) == exact


def test_a_solve_follows_the_top_s_objective(tmp_path):
    assert "cliff-exact-episodic" in work_of(tmp_path, 'env = "cliff"\nepisodic = true\n[[solve]]')
    assert "maze-exact-tail0.1" in work_of(tmp_path, 'env = "maze"\nalgo = "cvar"\ntail = 0.1\n[[solve]]')


TABLES = """\
env = "lqg"
seeds = 1
env_params = { Sigma = 0.5 }
randomize = { A = [0.9, 1.1] }
sweep = { lr = [0.001, 0.002] }

[[variant]]
env_params = { B = 2 }
randomize = { Q = [1, 2] }
sweep = { tau = [0.5] }
[[variant]]
env = "pendulum"
env_params = { length = 2 }
randomize = {}
sweep = {}
[[solve]]
env_params = { B = 2 }
[[add]]
controller = "rule.py:act"
env_params = { B = 2 }
"""


def wanted(tmp_path, text):
    (tmp_path / "rule.py").write_text("def act(obs, key):\n    return -obs\n")
    (tmp_path / "study.toml").write_text(text)
    return [each.variant for each in Making(StudyFile(tmp_path / "study.toml"), Folder(tmp_path / "r")).wanted]


def test_a_section_s_tables_merge_with_the_top_s_by_key_on_the_same_task(tmp_path):
    first, second, other, solve, add = (variant.settings for variant in wanted(tmp_path, TABLES))
    assert [each["env_params"] for each in (first, second, solve, add)] == [{"Sigma": 0.5, "B": 2}] * 4
    assert [(each["lr"], each["tau"], *each["randomize"]) for each in (first, second)] == [
        (0.001, 0.5, "A", "Q"),
        (0.002, 0.5, "A", "Q"),
    ]
    assert (other["env_params"], other["randomize"]) == ({"length": 2}, {})


def test_a_study_ends_on_its_copy_of_an_edited_task(tmp_path):
    """The later variants are planned only when the first has been trained."""
    task = Path(shutil.copy(PROBES, tmp_path))
    (tmp_path / "study.toml").write_text("""
        env = "probes.py:Lottery"
        env_params = { chance = 0.5 }
        seeds = 4
        episodic = true
        steps = 150
        buffer_size = 300
        hidden = [8]
        batch_size = 8
        variant = [
            { name = "first", env_params = { loss = 2 } },
            { name = "second", from_variant = "first" },
            { name = "third", like = "first", lr = 0.001 },
        ]
    """)
    folder = Folder(tmp_path / "r")
    making = Making(StudyFile(tmp_path / "study.toml"), folder)
    task.unlink()
    making.carry_out(None, silent)
    variants = folder.variants().values()
    assert [variant.settings["env_params"] for variant in variants] == [{"chance": 0.5, "loss": 2}] * 3
    assert len({variant.task_key for variant in variants}) == 1


EVERY_SECTION = """\
seeds = 2
steps = 400
hidden = [8]
batch_size = 8
buffer_size = 300

[[merge]]
other = "theirs"
[[rename]]
old = "first try"
new = "kept"
[[remove]]
name = "junk"
yes = true

[[variant]]
name = "parent"
[[variant]]
name = "child"
from_variant = "parent"
[[add]]
controller = "rule.py:act"
name = "still"
[[solve]]
file = "chain.toml"
epsilon = 0

[robustness]
lengths = [1.0]
episodes = 5
variant = ["parent", "child", "still"]
[plot]
variant = "still"
metric = "cvar"
[report]
baseline = "still"
figures = false
[episodes]
variant = "child"
baseline = "still"
[[export]]
variant = "child"
best = true
output = "child.npz"
"""


def test_every_command_has_a_section_and_the_study_can_be_repeated(tmp_path, undrawn):
    folder = tmp_path / "r"
    for path, name in ((folder, "first try"), (folder, "junk"), (tmp_path / "theirs", "guest")):
        invent(path, name, {0: costs(100, seeds=2)})
    (tmp_path / "rule.py").write_text("def act(obs, key):\n    return 0 * obs[:1]\n")
    (tmp_path / "chain.toml").write_text("transitions = [[[1.0]]]\ncosts = [[3.0]]\ngamma = 0.5")
    assert work_of(tmp_path, EVERY_SECTION) == {"parent": 2, "child": 2, "still": 1}
    for trained in (4, 0):
        study = rcai.run(tmp_path / "study.toml", folder)
        assert f"Wrote {tmp_path / 'child.npz'}" in study.notes
        assert sum(each.trained for each in study.trained) == trained
        assert rcai.list_variants(folder).variant.tolist() == ["child", "guest", "kept", "parent", "still"]
    assert rcai.list_variants(folder).differs[0]["started_from"] and (tmp_path / "child.npz").exists()
    assert set(study.report.comparisons.variant) == {"parent", "child"}
    assert set(pd.read_parquet(folder / "steps.parquet").variant) == {"child", "still"}
    assert pd.read_parquet(folder / "solutions" / "chain" / "values.parquet").value.tolist() == [pytest.approx(6)]


DAYS = """
import gymnasium
import numpy as np


class Days(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(0.0, 9.0, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(4))
        return np.zeros(1, "f4"), {"scenario": self.day}

    def step(self, action):
        return np.zeros(1, "f4"), -self.day - float(action[0]), False, False, {"scenario": self.day}


class Counting:
    def reset(self):
        self.steps = 0

    def __call__(self, obs, key):
        self.steps += 1
        return np.full(1, self.steps)
"""


def test_a_study_adds_a_controller_with_memory_and_results_from_beside_its_file(tmp_path, undrawn):
    (tmp_path / "days.py").write_text(DAYS)
    (tmp_path / "bound.csv").write_text("scenario,reward\n0,0\n1,-2\n2,-4\n3,-6\n")
    (tmp_path / "study.toml").write_text("""
        env = "days.py:Days"
        horizon = 2
        variant = []
        add = [{ controller = "days.py:Counting", name = "counting" }, { controller = "bound.csv", name = "bound" }]
        robustness = { episodes = 4 }
        report = { figures = false }
    """)
    study = rcai.run(tmp_path / "study.toml", tmp_path / "r")
    assert dict(zip(study.work.variant, study.work.settings, strict=True)) == {"counting": 1, "bound": 0}
    assert table(tmp_path / "r", "robustness").groupby("variant").cost.mean().to_dict() == {"bound": 3, "counting": 6}
    assert "rests on too few scenarios" in invoke("robustness", "--episodes", 4, "--dir", tmp_path / "r").stderr


def test_a_dry_run_changes_nothing_and_reads_a_windows_file_alike(tmp_path):
    (tmp_path / "clean.toml").write_text(STUDY)
    (tmp_path / "windows.toml").write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    clean, windows = (rcai.run(tmp_path / f"{n}.toml", tmp_path / "r", dry_run=True).work for n in ("clean", "windows"))
    pd.testing.assert_frame_equal(clean, windows)
    assert clean.to_do.tolist() == [4, 2] and clean.settings.tolist() == [2, 2] and not (tmp_path / "r").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds =", "seed =", "Did you mean 'seeds'"),
        ("epsilon", "epsilom", "Did you mean 'epsilon'"),
        ("[robustness]", "[robustnes]", "Did you mean 'robustness'"),
        ("episodes = 5", "episode = 5", "Did you mean 'episodes'"),
        ("[1.0, 1.5]", "[1.0, -1.5]", "length must be greater than 0"),
        ('"svg"', '"jpg"', "Unknown format"),
        ('baseline = "more', 'baseline = "moar', "Did you mean 'more entropy'"),
        ('"plain"', '"more entropy"', "twice"),
        ("[0, 0.01]", "[−0.01, 0]", "typographic minus"),
        ("seeds = 2", 'seeds = "two"', "seeds is 'two'"),
        ('name = "plain"', "name = 5", "name"),
        ("eta = 0\n", "eta = true\n", "eta must be a number"),
        ("episodes = 5", "episodes = true", "true and false do not belong"),
        ("[plot]", "[[solve]]\neta = true\n[plot]", "true and false do not belong"),
        ("[plot]", "[[solve]]\nhorizon = 5\n[plot]", "for a problem file"),
        ("[plot]", '[[solve]]\nfile = "none.toml"\n[plot]', "Cannot read"),
        ("[plot]", '[[add]]\nname = "pid"\n[plot]', "name what to add"),
        ("[plot]", '[plot]\nmetric = "cvr"', "Did you mean 'cvar'"),
        ("[plot]", '[plot]\nvariant = "plane"', "Did you mean 'plain'"),
        ("[plot]", '[[export]]\noutput = "a.txt"\n[plot]', "must end in .npz"),
        ("[plot]", '[[remove]]\nname = "old"\n[plot]', "yes = true"),
        ("[plot]", '[[remove]]\nname = "plain"\nyes = true\n[plot]', "both makes"),
        ("[plot]", "[plot]\nthreshold = 5", "for the metric chance"),
        ("[robustness]", '[robustness]\nsignal = "info.wear"', "signal"),
        ("[plot]", "[episodes]\n[plot]", "must name one"),
        ("[plot]", "[certify]\n[plot]", "needs a limit"),
        ("[plot]", "[certify]\nconfidence = 1\n[plot]", "confidence"),
        ("[plot]", "[[merge]]\n[plot]", "needs `other`"),
        ("[1.0, 1.5]", '[1.0, "long"]', "lengths is 'long'"),
        ("[plot]", '[certify]\nlimit = "mean(info.wear) <= 1"\n[plot]', "signal"),
        ("[plot]", "[frontier]\n[plot]", "no other section"),
    ],
)
def test_a_fault_anywhere_in_a_study_is_refused_before_training(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    result = invoke("run", tmp_path / "study.toml", "--dir", tmp_path / "r")
    assert (result.exit_code, (tmp_path / "r").exists()) == (2, False) and message in result.stderr


# Planning a Playground task traces MuJoCo, for minutes. Of those studies only the keys are checked.
@pytest.mark.parametrize("study", sorted((ROOT / "experiments" / "studies").glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_study_is_valid(tmp_path, study):
    if (file := StudyFile(study)).top.get("env", "").startswith("playground:"):
        assert file.tables("variant", keywords()) or file.top["seeds"]
        assert all(each["episodes"] > 0 for each in file.sections(rcai.robustness))
    else:
        assert rcai.run(study, tmp_path, dry_run=True).work.to_do.min() > 0


@pytest.mark.parametrize(("chance", "status"), [(0.2, 0), (0.05, 3)])
def test_a_study_solves_under_a_limit_and_certifies(tmp_path, undrawn, chance, status):
    """Lottery costs 10 at chance 0.1. Of the file's two roads, the cheap one is late too often to take always."""
    shutil.copy(PROBES, tmp_path)
    (tmp_path / "rule.py").write_text("def act(obs, key):\n    return 0 * obs\n")
    (tmp_path / "roads.csv").write_text(
        "state,action,next state,probability,cost,info.late\na,0,a,1,1,1\na,1,a,1,3,0\n"
    )
    (tmp_path / "study.toml").write_text(
        'env = "probes.py:Lottery"\nvariant = []\n[[add]]\ncontroller = "rule.py:act"\n'
        '[[solve]]\nfile = "roads.csv"\nhorizon = 1\nstart = "a"\nlimit = "mean(info.late) <= 0.25"\n'
        f'[certify]\nlimit = "chance(cost > 5) <= {chance}"\n[report]\nfigures = false\n'
    )
    result = invoke("run", tmp_path / "study.toml", "--dir", tmp_path / "r")
    assert result.exit_code == status and ("Not certified at" if status else "Certified with") in result.stdout, (
        result.output
    )
    limits = pd.read_parquet(tmp_path / "r" / "solutions" / "roads" / "limits.parquet")
    assert (limits.reached.item(), limits.price.item()) == pytest.approx((0.25, 2))
