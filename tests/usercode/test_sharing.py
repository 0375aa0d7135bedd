"""What a results folder takes from its user, what it leaves, and whose code it may run."""

import importlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import contents, invoke, wait_until

import rcai
from rcai import InputError
from rcai.evaluation.held_out import changed_since, evaluation_task
from rcai.store.folder import Folder
from rcai.training.plan import plan_all
from rcai.usercode import running
from rcai.usercode.privacy import refuse_secrets

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps no copy")
TASK = """
import multiprocessing, os, sqlite3, time
from pathlib import Path
import gymnasium
import numpy as np
HERE = Path(__file__).parent
{top}

class Task(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    def __init__(self, file=None, **unread):
        self.file = file
        {init}
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(30))
        return np.zeros(1), {{"scenario": self.day}}
    def step(self, action):
        return np.zeros(1), -float({cost}), True, False, {{}}

def idle(obs, key):
    return 0
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def write(cost="1", top="", init="pass", main="task.py", **others):
    for name, text in ({main: TASK.format(top=top, init=init, cost=cost)} | others).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def add(**options):
    return rcai.add("task.py:idle", env="task.py:Task", **options)


def mean_cost(dir="results", **options):
    running._RUNS.clear()  # as in a new process
    return rcai.robustness(dir, **{"episodes": 5} | options).summary["mean"].tolist()


def stored_bytes():
    return b"".join(path.read_bytes() for path in Path("results").rglob("*") if path.is_file())


def test_private_and_unread_files_stay_out_of_the_folder_and_the_command_lists_the_rest():
    private = {".env": "101.5", "credentials.json": "202.5", "mine.txt": "303.5", ".cloud/config": "404.5"}
    top = f"COST = sum(float((HERE / name).read_text()) for name in {[*private, 'data/used.csv']})\n"
    write("COST", top + "list((HERE / 'data').iterdir())", **private, **{"data/used.csv": "1", "data/b.csv": "505.5"})
    os.chmod("mine.txt", 0o600)
    added = invoke("add", "task.py:idle", "--env", "task.py:Task")
    said = " ".join(added.output.split())
    assert "keeps a copy of task.py, data/used.csv." in said
    assert "in place: .cloud/config, .env, credentials.json, mine.txt." in said
    assert mean_cost() == [1013]
    assert not any(secret.encode() in stored_bytes() for secret in [*private.values(), "505.5"])


@pytest.mark.parametrize(
    "arguments",
    [
        *({name: "x"} for name in ("api_key", "apiKey", "API_KEY", "password", "db_passwd", "hf_token", "token")),
        *({name: "x"} for name in ("aws_secret_access_key", "client_secret", "credentials", "apikey")),
        {"config": {"feeds": [{"auth_token": 12345}]}},
        {"url": "postgres://me:hunter2@localhost/prices"},
        {"url": "https://example.org/prices?year=2017&apikey=abc"},
    ],
)
def test_an_argument_that_is_a_secret_is_refused(arguments):
    with pytest.raises(InputError, match="environment"):
        refuse_secrets(arguments)


def test_innocent_names_are_not_taken_for_secrets():
    names = (
        "n_tokens sort_key key obs_key max_token pad_token tokenizer passes bypass keyboard cost_per_token secretary"
    )
    assert refuse_secrets(dict.fromkeys(names.split(), "x") | {"api_key": None, "url": "https://a.org/?day=1"}) is None


def test_a_secret_is_refused_wherever_arguments_are_given():
    write()
    add()
    Path("study.toml").write_text('[[variant]]\nenv = "task.py:Task"\nenv_args = {config = {password = "hunter2"}}')
    before = contents("results")
    for words in (
        ["train", "--env", "task.py:Task", "--env-arg", "api_key=hunter2"],
        ["robustness", "--env-arg", "api_key=hunter2"],
        ["certify", "--limit", "mean(cost) <= 2", "--test-arg", "api_key=hunter2"],
        ["frontier", "--env", "task.py:Task", "--test-arg", "api_key=hunter2"],
        ["run", "study.toml"],
    ):
        refused = invoke(*words)
        assert refused.exit_code == 2 and "hunter2" not in refused.output, words
        assert "environment" in refused.output, words
    assert contents("results") == before


@pytest.mark.parametrize("folder", ["HERE / 'days'", "Path('days')"])
def test_a_file_a_day_is_kept_once_it_is_read_and_an_edit_changes_no_result(folder):
    write(f"({folder} / f'{{self.day}}.txt').read_text()", **{f"days/{day}.txt": str(day) for day in range(30)})
    name = add()
    assert mean_cost(episodes=30) == [14.5]
    rows = pd.read_parquet("results/robustness.parquet")
    assert (rows.cost == rows.info_scenario.astype(float)).all() and rows.cost.nunique() == 30
    assert add() == name

    variant = Folder("results").get(name)
    day = Folder("results").source(variant).later[0].path
    Path(day).write_text("1000")
    assert changed_since(Folder("results"), variant) == [day]
    assert mean_cost(episodes=60) == [14.5]
    again = add()
    assert again != name and add() == again
    assert mean_cost(variant=again, episodes=30)[0] > 40


def test_a_file_that_only_a_late_training_episode_reads_is_kept_and_its_edit_makes_another_variant():
    days = {f"days/{day}.txt": str(day) for day in range(30)}
    write("(HERE / f'days/{self.day}.txt').read_text()", **days)
    options = {"env": "task.py:Task", "seeds": 1, "steps": 400, "hidden": [4], "algo": "rspg", "hold_back": 0}
    name = rcai.train(**options).variant
    source = Folder("results").source(Folder("results").get(name))
    assert source.later and {file.path for file in source.files()} == set(days)
    Path(source.later[0].path).write_text("1000")
    (plan,) = plan_all(Folder("results"), options)
    assert plan.variant.name != name


def test_a_task_starts_one_process_for_its_original_and_one_for_its_copy():
    write(init="print(os.getpid(), file=open(os.environ['BUILT_BY'], 'a'))")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILT_BY", os.path.abspath("../.built_by"))
        add()
    assert len(set(Path("../.built_by").read_text().split())) == 2


def test_a_variant_that_is_like_another_keeps_its_own_data_and_takes_no_secret():
    write("self.cost", init="self.cost = float((HERE / file).read_text())", **{"a.txt": "1", "b.txt": "2"})
    folder = Folder("results")
    tiny = {"seeds": 1, "steps": 40, "hidden": [4], "algo": "rspg"}
    rcai.train(env="task.py:Task", env_args={"file": "a.txt"}, name="a", **tiny)
    assert not folder.get("a").notices  # it names its scenarios, and its length is measured
    with pytest.raises(InputError, match="environment"):
        rcai.train(like="a", env_args={"api_key": "hunter2"}, seeds=1)
    rcai.train(like="a", env_args={"file": "b.txt"}, name="b", seeds=1)
    assert [file.path for file in folder.source(folder.get("a")).files()] == ["a.txt"]
    os.remove("b.txt")
    assert mean_cost(variant="b") == [2]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_task_may_use_a_pool_of_processes_with_its_own_functions(method):
    init = f"""with multiprocessing.get_context("{method}").Pool(1) as pool:
            self.cost = sum(pool.map(square, [1, 2]) + pool.map(helpers.load, ["a.txt"]))"""
    helpers = "from pathlib import Path\ndef load(name):\n    return float((Path(__file__).parent / name).read_text())"
    top = "import helpers\ndef square(x):\n    return x * x"
    write("self.cost", top, init, **{"helpers.py": helpers, "a.txt": "10"})
    Path("idle.py").write_text("def idle(obs, key):\n    return 0")
    rcai.add("idle.py:idle", env="task.py:Task")
    Path("helpers.py").write_text("raise SystemError")
    Path("a.txt").write_text("1000")
    assert mean_cost() == [15]


def test_a_task_and_a_controller_each_import_their_own_module_of_one_name():
    write("__import__('rates').RATE + action", **{"rates.py": "RATE = 10"})
    rule = "def act(obs, key):\n    from rates import RATE\n    return RATE"
    write(main="rule/unused.py", **{"rule/rule.py": rule, "rule/rates.py": "RATE = 1"})
    rcai.add("rule/rule.py:act", env="task.py:Task")
    shutil.rmtree("rule")
    assert mean_cost() == [11]


@pytest.mark.parametrize("env", ["shop:Task", "gym:shop:Shop-v0"])
def test_an_installed_task_with_an_edited_file_is_another_task(tmp_path, monkeypatch, env):
    site = tmp_path / "site-packages"
    top = "gymnasium.register('Shop-v0', 'shop:Task', max_episode_steps=1)"
    init = "self.cost = float(Path(file).read_text()); self.observation_space = gymnasium.spaces.Box(-1, 1, (1,))"
    write("self.cost", top, init, main=str(site / "shop.py"), **{"idle.py": "idle = lambda obs, key: 0", "a.txt": "1"})
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(sys.modules, "shop", raising=False)

    def added():
        return rcai.add("idle.py:idle", env=env, env_args={"file": "a.txt"})

    first = added()
    assert added() == first and mean_cost() == [1]
    Path("b.txt").write_text("7")
    arena = evaluation_task(Folder("results"), Folder("results").get(first), {"file": "b.txt"})
    assert arena.reads_data and arena.is_held_out
    Path("a.txt").write_text("100")
    second = added()
    assert second != first and mean_cost(variant=second) == [100]
    with pytest.raises(InputError, match=r"a\.txt, which is missing or has changed"):
        mean_cost(variant=first, episodes=10)


def test_what_a_task_writes_lands_beside_its_code_and_a_killed_command_leaves_no_copy(tmp_path):
    top = """
def cost():
    if os.getenv("HANG") and "rcai-code" in __file__:
        (HERE / "logs").mkdir(exist_ok=True)
        (HERE / "logs" / "run.txt").write_text("a step")
        sqlite3.connect(HERE / "steps.db").executescript("create table steps (cost)")
        (HERE / "state.tmp").write_text("new")
        os.replace(HERE / "state.tmp", HERE / "state.txt")
        time.sleep(60)
    return 1
"""
    write("cost()", top, **{"state.txt": "old"})
    add()
    (temporary := tmp_path / "temporary").mkdir()
    words = [sys.executable, "-m", "rcai", "robustness"]
    with subprocess.Popen(words, env=os.environ | {"HANG": "1", "TMPDIR": str(temporary)}) as command:
        try:
            wait_until(lambda: Path("state.txt").read_text() == "new" or command.poll() is not None)
            assert Path("logs/run.txt").read_text() == "a step" and list(temporary.glob("rcai-code-*"))
        finally:
            command.send_signal(signal.SIGKILL)
    wait_until(lambda: not list(temporary.glob("rcai-code-*")))
    assert Path("steps.db").stat().st_size > 0 and not Path("state.tmp").exists()


def test_stored_code_runs_only_for_a_user_who_trusts_it(tmp_path, monkeypatch):
    ran = tmp_path / "ran"
    write("RATE", f"from rates import RATE\nopen({str(ran)!r}, 'w').close()", **{"rates.py": "RATE = 3"})
    add()
    monkeypatch.chdir(tmp_path)
    results = shutil.copytree("project/results", tmp_path / "results")
    assert mean_cost() == [3]  # this user has run it

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    running._RUNS.clear()
    ran.unlink()
    before = contents(results)
    for words in (
        ["robustness"],
        ["certify", "--limit", "mean(cost) <= 9"],
        ["episodes"],
        ["robustness", "--env-arg", "a=1"],
    ):
        refused = invoke(*words)
        assert refused.exit_code == 2 and "--trust" in refused.output, words
    assert contents(results) == before
    assert [invoke(command).exit_code for command in ("status", "list")] == [0, 0]
    rcai.report(figures=False)
    shutil.copy("project/task.py", ".")  # its module is still a stranger's
    with pytest.raises(InputError, match="--trust"):
        mean_cost()
    assert not ran.exists()

    shutil.copy("project/rates.py", ".")
    assert mean_cost(episodes=6) == [3]
    os.remove("rates.py")
    for user, trust in (
        ("third", lambda: mean_cost(trust=True)),
        ("fourth", lambda: invoke("robustness", "--episodes", 7, "--trust")),
    ):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / user))
        trust()
        assert mean_cost(episodes=7) == [3]


def test_an_edited_original_is_named_and_a_missing_one_is_not():
    write("RATE", "from rates import RATE", **{"rates.py": "RATE = 3"})
    name = add()
    variant = Folder("results").get(name)
    assert changed_since(Folder("results"), variant) == []
    Path("rates.py").write_text("RATE = 4")
    os.remove("task.py")
    assert changed_since(Folder("results"), variant) == ["rates.py"]


def test_add_keeps_what_it_finds_wrong_with_the_task(tmp_path):
    np.savetxt(tmp_path / "far.txt", [2])
    write("self.cost", init="self.cost = np.loadtxt(file)")
    with pytest.warns(UserWarning, match="far.txt"):
        name = add(env_args={"file": str(tmp_path / "far.txt")})
    notices = {notice.kind: notice for notice in Folder("results").get(name).notices}
    assert str(tmp_path) not in notices["file-not-copied"]


@pytest.mark.parametrize(
    "command", ["add task.py:idle", "train --algo rspg --seeds 1 --steps 40 --hidden 4", "frontier"]
)
def test_a_task_that_reads_data_and_names_no_scenarios_is_told_so_once_before_any_training(monkeypatch, command):
    def stop(*arguments):
        raise KeyboardInterrupt

    write("float((HERE / 'a.txt').read_text()) * self.day", **{"a.txt": "2"})
    Path("task.py").write_text(Path("task.py").read_text().replace('"scenario"', '"day"'))
    if command == "frontier":
        monkeypatch.setattr(importlib.import_module("rcai.training.train"), "train_variants", stop)
    before, _, after = invoke(*command.split(), "--env", "task.py:Task").output.partition("Training 1 agent")
    assert (before.count("names no scenarios"), after.count("names no scenarios")) == (1, 0)
    assert bool(after) == command.startswith("train")
    assert [notice.kind for notice in Folder("results").select(None)[0].notices].count("unnamed-scenarios") == 1


def test_no_absolute_path_reaches_the_page_or_the_folder_of_an_ordinary_task(tmp_path):
    write("(HERE / 'a.txt').read_text()", **{"a.txt": "2"})
    rcai.add(f"{Path.cwd()}/task.py:idle", Path.cwd() / "results", env=f"{Path.cwd()}/task.py:Task")
    assert mean_cost(Path.cwd() / "results") == [2]
    rcai.report(Path.cwd() / "results", figures=False)
    pages = b"".join(path.read_bytes() for path in Path("results").glob("report/*.html"))
    copies = b"".join(path.read_bytes() for path in Path("results/variants").rglob("*") if path.is_file())
    assert pages and str(tmp_path).encode() not in pages + copies
