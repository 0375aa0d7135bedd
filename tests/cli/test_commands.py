import errno
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from support import PROBES, ROOT, TINY_FLAGS, batches, contents, installed, invoke, table

import rcai
from rcai import parsing
from rcai.cli.main import app
from rcai.limits import MISSED, NARROW
from rcai.store.folder import Folder
from rcai.training.plan import plan_all


def test_the_three_commands_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # they compile as for a user
    train = installed("train", "--eta", "0.01", "--seeds", "3", *TINY_FLAGS, cwd=tmp_path)
    assert train.returncode == 0 and "Next: rcai robustness" in train.stdout
    assert "on 2 × cpu: 100%, cost" in train.stderr and "\x1b" not in train.stderr and "\r" not in train.stderr
    evaluation = installed("robustness", "--lengths", "1.0", "1.25", "1.5", "--episodes", "2", cwd=tmp_path)
    assert evaluation.returncode == 0 and evaluation.stdout.count("±") == 4
    rows = table(tmp_path / "results", "robustness")
    assert rows.length.unique().tolist() == [1, 1.25, 1.5] and len(rows[rows.eta == 0.01]) == 3 * 3 * 2
    assert installed("plot", cwd=tmp_path).returncode == 0
    assert len(list(tmp_path.glob("results/figures/*.png"))) == 5


def test_help_plot_report_and_status_never_import_jax(trained):
    rcai.robustness(trained, episodes=5)
    script = f"""
import sys
import matplotlib.figure
from rcai.cli.main import app
matplotlib.figure.Figure.draw = lambda figure, renderer: None
matplotlib.figure.ConstrainedLayoutEngine.execute = lambda engine, figure: None
readers = [[name, "--dir", {str(trained)!r}] for name in ("plot", "report", "status")]
for words in (["--help"], ["train", "--help"], ["frontier", "--help"], *readers):
    assert not app(words, standalone_mode=False), words
    assert "jax" not in sys.modules, words
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0


def test_like_an_rspg_variant_takes_another_loss(tmp_path):
    folder = Folder(tmp_path)
    folder.create()
    (first,) = plan_all(folder, {"algo": "rspg", "name": "first"})
    folder.register(first.variant)
    (second,) = plan_all(folder, {"like": "first", "loss": "paper"})
    assert (second.variant.settings["algo"], second.variant.settings["loss"]) == ("rspg", "paper")


@pytest.mark.parametrize("name", ["", *typer.main.get_command(app).commands])
def test_help_explains_every_option_and_shows_no_stray_type(name):
    program = typer.main.get_command(app)
    command = program.commands.get(name, program)
    assert [parameter.name for parameter in command.params if not parameter.help] == []
    shown = invoke(*name.split(), "--help")
    assert shown.exit_code == 0 and "<bool>" not in shown.stdout


@pytest.mark.parametrize(
    ("words", "keywords"),
    [
        (
            "report",
            {},
        ),
        (
            "report --no-figures --tail 1e−1 --metric Mean,CVaR",
            {"figures": False, "tail": 0.1, "metric": ["mean", "cvar"]},
        ),
        (
            "report --baseline-eta 0 --rewards --variant a,B c",
            {"baseline_eta": 0, "rewards": True, "variant": ["a,B", "c"]},
        ),
        (
            "robustness --vary m=1,2 --env-arg year=7 --eval-seed 0",
            {"vary": {"m": [1, 2]}, "env_args": {"year": 7}, "eval_seed": 0},
        ),
        (
            "certify --test-arg prices=a.csv --trust",
            {"test_args": {"prices": "a.csv"}, "trust": True},
        ),
        (
            "episodes --seed 1,2 --eta −1",
            {"seed": [1, 2], "eta": -1},
        ),
        (
            "train --no-episodic --from a --hidden 4,4",
            {"episodic": False, "from_variant": "a", "hidden": [4, 4], "slurm": None},
        ),
        ("train --gpus 0", {"slurm": rcai.Slurm()}),
        (
            "train --sweep hidden=4x4,8 loss=paper --sweep m=1 2",
            {"sweep": {"hidden": [["4", "4"], ["8"]], "loss": ["paper"], "m": [1, 2]}, "slurm": None},
        ),
        (
            "frontier --algo RSAC,cvar a,b.py:C --tau 0.5",
            {"algo": ["rsac", "cvar", "a,b.py:C"], "tau": 0.5, "slurm": None},
        ),
    ],
)
def test_a_command_hands_its_function_just_what_was_typed(monkeypatch, words, keywords):
    calls = []

    def record(dir, progress=None, **given):
        calls.append(given)
        raise typer.Exit

    monkeypatch.setitem(vars(rcai), words.split()[0], record)
    invoke(*words.split())
    assert calls == [keywords]


def test_version():
    from importlib.metadata import version

    assert invoke("--version").stdout == f"rcai {version('rcai')}\n"


@pytest.mark.parametrize(
    "words",
    [
        "--eta -0.02 0 1e-2",
        "--eta=-0.02,0,0.01",
        "--eta -0.02 --eta 0 --eta=.01",
        "--eta −0.02, 0, 1e−2",
        "--eta -2e-2,0 0.01 0.010 -0",
    ],
)
def test_every_form_of_a_list(tmp_path, words):
    assert invoke("train", *words.split(), "--seeds", "1", "--dir", tmp_path, *TINY_FLAGS).exit_code == 0
    assert table(tmp_path, "agents").eta.tolist() == [-0.02, 0, 0.01]


def test_assignments_take_spaces_and_repeats():
    found = parsing.assignments(["m=1,", "2", "action-noise=0", "m=3"], "--vary", "NAME=V1,V2")
    assert found == {"m": [1, 2, 3], "action_noise": [0]}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --eta nan", "eta must be a finite number"),
        ("train --eta -inf", "eta must be a finite number"),
        ("train --eta -10 --epsilon 0.1", "above −1/ε = -10"),
        ("train --eta -2 --epsilon 0.5", "above −1/ε = -2"),
        ("train --eta 0,01", "decimal comma"),
        ("train --eta high", "takes numbers"),
        ("train --eta --seeds 2", "--eta needs at least one value"),
        ("train --seeds 0", "seeds is 0"),
        ("train --seeds 1000000", "less than or equal to 20000"),
        ("train --steps 99999999999", "steps is 99999999999"),
        ("train --hidden 64.5", "takes whole numbers"),
        ("train --hidden 60000 60000 60000", "One agent needs about"),
        ("train --env pendulm", "Did you mean 'pendulum'"),
        ("train --env cartpole", "Did you mean 'CartPole-v1'"),
        ("train --env missing.py:Task", "Cannot read the file missing.py"),
        ("train --env-param lenght=2", "Did you mean 'length'"),
        ("train --env-param length=0", "length must be greater than 0"),
        ("train --env-param length", "takes NAME=VALUE"),
        ("train --loss stabel", "should be 'stable'"),
        ("train --algo rspg --loss released", "should be 'stable' or 'paper'"),
        ("train --algo rspg --preset paper", "leave --preset out"),
        ("train --algo rspg --value-network", "is a setting of rsac"),
        ("train --randomize length=0,1", "length must be greater than 0"),
        ("train --randomize length=2,1", "Give LOW,HIGH"),
        ("train --redraw-every 5", "Add --randomize"),
        ("train --time-limit 0", "time_limit must be"),
        ("solve --env lqg --eta 0 5", "largest eta that works"),
        ("solve --env CartPole-v1", "task with an exact solution"),
        ("robustness", "Run `rcai train` first"),
        ("plot", "Run `rcai train` first"),
        ("status", "Run `rcai train` first"),
    ],
)
def test_bad_input_is_one_message_and_creates_nothing(tmp_path, words, message):
    result = invoke(*words.split(), "--dir", tmp_path / "results")
    assert (result.exit_code, result.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("robustness --lengths 1 0", "length must be greater than 0"),
        ("robustness --lengths 1 --vary l=2", "length is varied twice"),
        ("robustness --vary max_torq=1", "Did you mean 'max_torque'"),
        ("robustness --vary action_delay=0.5", "whole number"),
        ("robustness --vary obs_noise=-1", "at least 0"),
        ("robustness --episodes 0", "episodes must be"),
        ("robustness --episodes 1000000 --lengths " + " ".join(map(str, range(1, 200))), "Lower --episodes"),
        ("robustness --variant tinny", "Did you mean 'tiny'"),
        ("plot --format jpg", "Choose from: png, pdf, svg"),
        ("report", "rcai robustness"),
        ("export", "Several agents fit"),
        ("export --eta 0.3 --seed 0", "has no agent"),
        ("animate --output agents.parquet", "must end in .gif"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_leaves_a_folder_as_it_was(trained, words, message):
    before = contents(trained)
    result = invoke(*words.split(), "--dir", trained)
    assert (result.exit_code, contents(trained)) == (2, before) and message in result.stderr


@pytest.mark.parametrize("command", ["train", "robustness", "plot", "report", "status", "solve"])
def test_a_newer_format_is_refused(trained, command):
    (trained / "rcai.json").write_text('{"format_version": 999}')
    result = invoke(command, "--dir", trained)
    assert result.exit_code == 2 and "Upgrade rcai" in result.stderr


def test_an_unwritable_folder_is_refused(trained, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    result = invoke("train", "--dir", tmp_path / "file" / "results", *TINY_FLAGS)
    assert result.exit_code == 2 and "Cannot write to" in result.stderr

    def read_only(**_):  # permissions do not bind root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    for command in ("train", "robustness"):
        result = invoke(command, "--dir", trained)
        assert result.exit_code == 2 and f"{trained}: Read-only file system" in result.stderr


def test_divergence_finishes_the_work_and_exits_with_1(tmp_path):
    result = invoke("train", "--sweep", "lr=1e30,0.001", "--seeds", "2", "--dir", tmp_path, *TINY_FLAGS)
    assert result.exit_code == 1 and "2 agents of" in result.stderr and "diverged (η = 0, seed 0; " in result.stderr
    assert (table(tmp_path, "agents").status == "done").sum() == 2


def old_folder(number, tmp_path):
    """A folder with agents of several learners, so that repeating their commands trains nothing."""
    return shutil.copytree(ROOT / "tests" / "data" / f"format-{number}", tmp_path / "results")


@pytest.mark.parametrize(("verdicts", "status"), [([MISSED, MISSED], 3), ([MISSED, NARROW], 0)])
def test_train_exits_with_3_if_no_agent_keeps_its_limit(tmp_path, verdicts, status):
    store, (batch,) = batches(finished := old_folder(3, tmp_path), "limited")
    findings = tuple(each | {"limits": verdict} for each, verdict in zip(batch.findings, verdicts, strict=True))
    store.save(replace(batch, findings=findings), **store.groups(batch))
    trained = invoke("train", "--like", "limited", "--seeds", 2, "--dir", finished)
    assert trained.exit_code == status, trained.output


def test_a_learner_without_eta_is_never_shown_at_zero(tmp_path):
    finished = old_folder(2, tmp_path)
    trained = invoke("train", "--like", "cvar", "--seeds", 2, "--trust", "--dir", finished)
    for result in (trained, invoke("status", "--dir", finished), invoke("list", "--dir", finished)):
        assert "none" in result.stdout.split()


def test_a_controller_has_no_eta_and_no_seed_and_rewards_carry_over_to_the_next_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rule.py").write_text("def act(obs, key):\n    return 0 * obs\n")
    Path("study.toml").write_text(f'env = "{PROBES}:Lottery"\nvariant = []\n[[add]]\ncontroller = "rule.py:act"')
    assert "none" in invoke("run", "study.toml", "--dry-run").stdout.split()
    invoke("add", "rule.py:act", "--env", f"{PROBES}:Lottery", "--name", "idle")
    assert "The policy is variant idle. " in invoke("certify", "--limit", "chance(cost > 5) <= 0.2").stdout
    evaluated = invoke("robustness", "--rewards", "--unit", "EUR")
    assert "rcai report --rewards --unit EUR" in evaluated.stdout and "cost" not in evaluated.output


@pytest.mark.parametrize(
    ("name", "words"),
    [("train", ["quick", "gym:ID"]), ("frontier", ["quick", "gym:ID"]), ("add", ["gym:ID", "NumPy"])],
)
def test_help_names_every_kind_of_task_preset_and_controller(name, words):
    shown = invoke(name, "--help").stdout
    assert [word for word in words if word not in shown] == []
