"""`frontier`: its decisions on invented costs, and one whole search on a task that is not built in."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from invented import invent
from support import PROBES, TINY, TINY_FLAGS, contents, invoke, leave_figures_blank, stand_in_for_slurm, table, weights

import rcai
from rcai.limits import SCENARIO
from rcai.notices import Notice, kinds
from rcai.stats.comparisons import Pair
from rcai.stats.formatting import PLAIN, Words
from rcai.stats.metrics import Measures
from rcai.stats.summary import cells_of
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder
from rcai.studies.answer import Evidence, conclude, confirm
from rcai.studies.race import RUNGS, Race, ladder, rank
from rcai.studies.search import Search
from rcai.training import cluster
from rcai.training.worker import train_agents

REQUEST = {"env": f"{PROBES}:Lottery", "algo": "rsac", "seeds": 4, "episodes": 200, **TINY, "steps": 150}


@given(st.floats(1e-3, 1e6), st.floats(-5e6, 5e6))
def test_the_ladder_is_in_the_task_s_units(scale, shift):
    signs = np.tile([-1.0, 1.0], (3, 50)) * [[1], [1], [30]]  # one wild seed does not move it
    even = np.ones_like(signs)
    assert ladder(scale * (signs + shift), even) == pytest.approx(np.array(RUNGS) / scale, rel=0.05)
    assert ladder(np.full((3, 100), scale * shift), even) == ()


AT_RANDOM = {"random_cost": 2000, "random_cost_std": 100, "random_episodes": 100}


def decide(path, costs, faults=None, shift=0, at_random=AT_RANDOM, seeds=8, words=PLAIN, days=0):
    """The η that is chosen, and the conclusion, which ends in the options to change if it cannot tell."""
    at_random = at_random | {"random_cost": at_random["random_cost"] + shift}
    costs = {eta: rows + shift for eta, rows in costs.items()}
    shape = np.concatenate(list(costs.values())).shape
    recorded = {SCENARIO: np.broadcast_to(np.arange(shape[1]) % days, shape)} if days else None
    invent(path, "a", costs, chosen=at_random, recorded=recorded, auto=True, lr=0.003)
    cells = cells_of(list_evaluations(Folder(path), Folder(path).select(None)), Measures(words=words))
    choosing, fresh = range(seeds), range(seeds, 2 * seeds)
    best = min(cells, key=lambda cell: rank(cell.on(choosing), "cvar"))
    pair = None if best is cells[0] else Pair(best.on(fresh), cells[0].on(fresh))
    evidence = Evidence([cell.on(choosing) for cell in cells], pair, "cvar", seeds, faults or {}, horizon=50)
    return best.eta, conclude(evidence, pair and confirm(pair, "cvar"), str)


def normal(mean, spread):
    return mean + spread * np.random.default_rng(int(spread)).normal(size=(16, 2000))


def test_the_ladder_keeps_the_task_s_own_mix_of_scenarios():
    """A cost of 10 at a chance of 0.1 has a deviation of 3, though every other episode meets it."""
    costs, weights = np.tile([0.0, 10.0], (2, 5)), np.tile([1.8, 0.2], (2, 5))
    assert ladder(costs, weights) == pytest.approx(np.array(RUNGS) / 3, rel=0.03)


def test_a_real_benefit_is_named_with_its_size_and_its_price(tmp_path):
    """The CVaR at 5% of a normal cost is its mean plus 2.063 deviations: 1206 against 1112, at a price of 50."""
    eta, sentence = decide(tmp_path, {0: normal(1000, 100), 0.01: normal(1050, 30), 0.02: normal(1200, 10)})
    assert eta == 0.01 and sentence.startswith("Use rsac at η = 0.01: on 8 fresh seeds it lowers the CVaR")
    saved, price = (float(part.split()[0]) for part in sentence.split(" by ")[1:])
    assert (saved, price) == pytest.approx((94.4, 50), abs=4) and "raises the mean cost" in sentence
    assert "up to 31% of seeds" in sentence  # 0.69 ** 8 = 0.05


def test_as_rewards_a_benefit_has_the_other_sign_and_its_unit(tmp_path):
    _, sentence = decide(tmp_path, {0: normal(1000, 100), 0.01: normal(1050, 30)}, words=Words(True, "$"))
    assert re.search(r"raises the CVaR .* by \$9\d from -\$120\d \(.*: \+\$9\d to \+\$10\d\)", sentence), sentence
    assert re.search(r"lowers the mean reward by \$[45]\d", sentence)


@pytest.mark.parametrize("other", [(1050, 30), (1001, 100)], ids=["a benefit", "none"])
def test_a_constant_in_every_cost_changes_only_the_level(tmp_path, other):
    costs = {0: normal(1000, 100), 0.01: normal(*other)}
    plain, shifted = (decide(tmp_path / str(shift), costs, shift=shift)[1] for shift in (0, 5e8))
    numbers = [np.array(re.findall(r"\d+\.?\d*(?:e\+\d+)?", each), float) % 5e8 for each in (plain, shifted)]
    assert plain[:20] == shifted[:20] and numbers[1] == pytest.approx(numbers[0], abs=0.5)


def uneven(mean, spread):
    """Every other seed is far better, and the rest far worse."""
    return normal(mean, spread) + np.resize([[-200], [190]], (16, 1))


@pytest.mark.parametrize(
    ("costs", "options", "reason", "cure"),
    [
        ({0.01: normal(1000, 100)}, {"faults": {("a", 0): "untrained"}}, "η = 0 are untrained", "'steps': 20000"),
        ({0.01: normal(1001, 100)}, {"faults": {("a", 0.01): "still improving"}}, "0.01 are still", "'steps'"),
        ({0.01: normal(1001, 100), 0.02: normal(1500, 101)}, {}, "η = 0.02 failed to learn", "'steps'"),
        ({0: normal(2000, 100), 0.01: normal(2001, 100)}, {}, "no better than a random policy", "'steps'"),
        ({0: normal(1000, 100)[:, :3], 0.01: normal(1000, 300)[:, :3]}, {}, "3 episodes", "'episodes': 2000"),
        ({0: np.ones((16, 200))}, {}, "200 episodes", "'episodes': 2000"),
        ({0.01: uneven(1000, 100)}, {}, "neither show nor rule out", "'seeds': 16"),
        ({0.01: normal(1000, 30)}, {"seeds": 3}, "needs 4 seeds", "'seeds': 8"),
        ({0: np.full((16, 2000), 2000.0)}, {"at_random": AT_RANDOM | {"random_cost_std": 0}}, "float32", "'steps'"),
    ],
)
def test_where_it_cannot_tell_it_says_why_and_what_to_change(tmp_path, costs, options, reason, cure):
    _, sentence = decide(tmp_path, {0: normal(1000, 100)} | costs, **options)
    assert sentence.startswith("Cannot tell") and reason in sentence and cure in sentence.split("Next: ")[1]


def test_a_rung_that_had_lost_is_no_reason_to_doubt_the_winner(tmp_path):
    ran_away = normal(9000, 500)
    costs = {0: normal(1000, 100), 0.01: uneven(1000, 100), 0.02: ran_away}
    eta, sentence = decide(tmp_path, costs, faults={("a", 0.02): "no better than a random policy"})
    assert eta == 0.01 and "0.02" not in sentence and sentence.endswith("Next: {'seeds': 16}")


@pytest.mark.parametrize("winner", [normal(1000, 30), normal(1100, 101)], ids=["a rung leads", "η = 0 leads"])
def test_too_few_scenarios_are_the_one_doubt_and_the_one_cure_whatever_else_was_lost(tmp_path, winner):
    diverged = normal(1000, 99)
    diverged[1] = np.nan
    costs = {0: normal(1000, 100), 0.01: winner, 0.02: normal(9000, 500), 0.04: diverged}
    _, sentence = decide(tmp_path, costs, faults={("a", 0.02): "no better than a random policy"}, days=30)
    assert sentence.startswith(
        "Cannot tell whether risk aversion helps here: of 30 scenarios, too few lie in the tail."
    )
    assert sentence.endswith("Next: give the task more scenarios.") and not re.search(r"0\.0[24]", sentence)


def test_a_rung_that_ran_away_on_a_few_episodes_is_blamed_and_not_the_episodes(tmp_path):
    ran_away = normal(1500, 101)
    ran_away[0, :2] = 1e9
    _, sentence = decide(tmp_path, {0: normal(1000, 100), 0.01: ran_away})
    assert "no setting showed a gain, but rsac at η = 0.01 failed to learn" in sentence and "'episodes'" not in sentence


def test_a_rung_that_gives_up_the_tail_for_a_safer_worst_case_has_not_failed(tmp_path):
    risky = normal(1000, 100)
    risky[:, :4] += 2000
    _, sentence = decide(tmp_path, {0: risky, 0.01: normal(1200, 100)})
    assert sentence.startswith("Risk aversion buys nothing here")


def test_agents_that_learned_a_certain_cost_have_no_tail_to_cut(tmp_path):
    _, sentence = decide(tmp_path, {0: np.full((16, 2000), 1000.0)})
    assert sentence.startswith("Risk aversion buys nothing here") and "too rare to be met in 16,000" in sentence


def test_a_winner_that_was_only_lucky_is_not_confirmed(tmp_path):
    lucky = normal(1000, 101)
    lucky[:8] -= 100
    eta, sentence = decide(tmp_path, {0: normal(1000, 100), 0.01: lucky})
    assert eta == 0.01 and sentence.startswith("Risk aversion buys nothing here") and "keep η = 0" in sentence


def test_a_setting_with_a_diverged_seed_loses_and_leaves_the_question_open(tmp_path):
    fragile = normal(0, 1)
    fragile[3] = np.nan
    eta, sentence = decide(tmp_path, {0: normal(1000, 100), 0.01: fragile})
    assert eta == 0 and sentence.startswith("Cannot tell") and "0.01 diverged. Next: {'lr': 0.001}" in sentence


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A search that was interrupted in its second stage and then repeated."""
    folder = tmp_path_factory.mktemp("searched") / "results"

    def interrupt(progress):
        if progress.title.startswith("Training 4 agents") and progress.done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rcai.frontier(folder, progress=interrupt, **REQUEST)
    with pytest.MonkeyPatch.context() as patch:
        leave_figures_blank(patch)
        return folder, rcai.frontier(folder, **REQUEST)


@pytest.fixture
def plotted(monkeypatch):
    """The variants that a search would have drawn. Drawing them is slow."""
    names = []
    monkeypatch.setattr("rcai.studies.frontier.plot", lambda _, variant, **__: names.extend(variant) or [])
    monkeypatch.setattr("rcai.reporting.figures.steps.figures", lambda recording, words: [])
    monkeypatch.setattr("rcai.reporting.figures.selection.page_pictures", lambda *_: {})
    return names


@pytest.fixture
def unrecorded(monkeypatch):
    """A search records no steps, which would compile one more program."""
    monkeypatch.setattr("rcai.studies.frontier.episodes", lambda *_, **__: SimpleNamespace(notes=[]))


def test_on_a_lottery_risk_aversion_buys_nothing(searched):
    """No action changes the cost, whose deviation is 3 and whose worst twentieth costs 10."""
    folder, found = searched
    rows = pd.read_parquet(folder / "report" / "frontier.parquet")
    assert rows.iloc[-1][["variant", "cvar", "chosen"]].tolist() == ["Lottery-constant", 10, False]
    rows = rows[:-1]
    assert rows.eta.tolist() == pytest.approx([0, 1 / 3, 2 / 3, 4 / 3, 8 / 3], rel=0.15)
    assert rows.cvar.tolist() == [10] * 5 and (rows.mean_low < 1).all() and (rows.mean_high > 1).all()
    assert rows.chosen.tolist() == [True, False, False, False, False] and not rows.confirmed.any()
    assert found.conclusion.startswith("Risk aversion buys nothing here")
    page = (folder / "report" / "report.html").read_text(encoding="utf-8")
    assert "Risk aversion buys nothing here" in page and "What the policy does" in page
    assert "-eta0.0-seed" in rcai.export(folder, best=True).name


def test_a_search_on_slurm_gives_the_same_agents_and_confirms_on_fresh_seeds(
    searched, plotted, unrecorded, tmp_path, monkeypatch
):
    stand_in_for_slurm(tmp_path, monkeypatch)
    folder, submitted = Folder(tmp_path / "results"), []

    def run_at_once(folder, slurm, calls):
        submitted.append(sum(len(agents) for _, _, agents, _ in calls))
        for _, name, agents, request in calls:
            train_agents(cluster.BatchStore(folder, folder.variants()[name]), agents, request, lambda _: None)
        return [f"{len(submitted)}_{i}" for i in range(len(calls))]

    monkeypatch.setattr(cluster, "_sbatch", run_at_once)
    carry_out = Race.carry_out
    monkeypatch.setattr(Race, "carry_out", lambda race, *plan: carry_out(race, *plan) and race.candidates[2])
    found = rcai.frontier(folder.path, slurm=rcai.Slurm(), **REQUEST)
    assert submitted == [2, 4, 2, 6, 6, 8] and found.table.chosen.tolist() == [False, False, True, False, False, False]
    assert found.conclusion.startswith("Risk aversion buys nothing here") and "4 fresh seeds" in found.conclusion
    here, there = (weights(each, found.table.variant[0]) for each in (searched[0], folder.path))
    np.testing.assert_equal({agent: there[agent] for agent in here}, here)
    assert there.keys() - here.keys() == {(eta, seed) for eta in found.table.eta[[0, 2]] for seed in range(4, 8)}

    (study := tmp_path / "plan.toml").write_text(found.study, encoding="utf-8")
    assert rcai.run(study, folder.path, dry_run=True).work.to_do.tolist() == [0] * len(submitted)
    assert rcai.run(study, tmp_path / "new", dry_run=True).work.to_do.tolist() == submitted


def test_a_search_keeps_its_variants_from_being_removed_between_its_stages(searched, tmp_path, monkeypatch):
    folder = shutil.copytree(searched[0], tmp_path / "results")
    evaluated = []

    def remove_after_the_first_stage(search, names, *_, **__):
        evaluated.append(names)
        return rcai.remove(folder, searched[1].table.variant[0]) if len(evaluated) > 2 else []

    monkeypatch.setattr("rcai.studies.frontier._evaluate", remove_after_the_first_stage)
    with pytest.raises(rcai.InputError, match="Another process is searching with"):
        rcai.frontier(folder, **REQUEST)


def test_a_study_s_frontier_section_continues_the_same_search(searched, plotted, unrecorded, tmp_path):
    folder = shutil.copytree(searched[0], tmp_path / "results")
    shutil.copy(PROBES, tmp_path)
    top = "".join(f"{key} = {value}\n" for key, value in (TINY | {"steps": 150}).items())
    section = '[frontier]\nseeds = 4\nepisodes = 200\nalgo = "rsac"'
    (tmp_path / "study.toml").write_text(f'env = "probes.py:Lottery"\n{top}{section}')
    study = rcai.run(tmp_path / "study.toml", folder)
    assert not study.work.to_do.any() and study.report.conclusion[0] == searched[1].conclusion
    pd.testing.assert_frame_equal(table(folder, "agents"), table(searched[0], "agents"))


def test_a_search_ends_on_its_copy_of_an_edited_task_with_the_controllers_of_that_task(plotted, unrecorded, tmp_path):
    """Its agents are untrained, so it cannot tell."""
    task, folder = Path(shutil.copy(PROBES, tmp_path)), tmp_path / "results"
    (tmp_path / "rule.py").write_text("def act(obs, key):\n    return 0 * obs\n")
    request = REQUEST | {"env": f"{task}:Lottery", "steps": 50}
    rcai.add(f"{tmp_path}/rule.py:act", folder, env=request["env"], name="idle")
    rcai.add(f"{tmp_path}/rule.py:act", folder, env=request["env"], name="elsewhere", env_params={"loss": 3})
    found = rcai.frontier(folder, progress=lambda _: task.write_text("half an edit ("), **request)
    assert len(found.table) == 7 and found.table.iloc[-2][["variant", "cvar", "seeds"]].tolist() == ["idle", 10, 4]
    assert "idle" in plotted and "Cost of idle" in (folder / "report" / "report.html").read_text(encoding="utf-8")
    assert any("elsewhere is left out" in note for note in found.notes)

    assert found.conclusion.startswith("Cannot tell") and "untrained" in found.conclusion
    shutil.copy(PROBES, task)
    planned = invoke(*shlex.split(found.conclusion.split("Next: rcai ")[1]), "--dry-run").stdout
    longer = rcai.frontier(folder, dry_run=True, **request | {"steps": 20_000}).study
    assert tomllib.loads(planned) == tomllib.loads(longer)


BET = """
import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces


class Bet(environment.Environment):
    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=1)

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        return jnp.zeros(1), state.replace(time=1), action[0] * (1 + 2 * jax.random.normal(key)), True, {}

    def action_space(self, params):
        return spaces.Box(0.0, 1.0, (1,))


def half(obs, key):
    return jnp.array([0.5])
"""


def test_it_leaves_its_best_policy_beside_the_rule_and_the_limit_that_the_rule_keeps(
    plotted, unrecorded, tmp_path, monkeypatch
):
    """A stake u has the mean cost −u and the CVaR (2 × 2.063 − 1) u, so the best constant stakes nothing."""
    monkeypatch.chdir(tmp_path)
    Path("bet.py").write_text(BET)
    rcai.add("bet.py:half", env="bet.py:Bet", name="half")
    found = rcai.frontier(**REQUEST | {"env": "bet.py:Bet", "steps": 3000, "episodes": 2000})
    cvars = found.table.set_index("variant").cvar
    assert cvars["Bet-constant"] == pytest.approx(0, abs=1e-6) and cvars["half"] == pytest.approx(1.563, rel=0.05)

    figures, rule, constant, export, limit = found.advice
    assert invoke(*shlex.split(export.split(": rcai ")[1])).exit_code == 0
    assert figures.startswith("The best policy that it learned is seed")
    assert re.match(r"Beside half it lowers the CVaR .* and raises the mean cost", rule) and "uncertain" not in rule
    assert constant.startswith("Beside the best constant action")
    (bound,) = re.findall(r"rcai train --env bet.py:Bet --limit 'cvar\(cost, 0.05\) <= ([\d.]+)'$", limit)
    assert float(bound) == pytest.approx(1.563, abs=0.11)  # two standard errors of one seed's episodes
    assert rule in found.report.conclusion


def test_a_dry_run_prints_a_study_with_every_learner_and_the_exact_policies(tmp_path):
    result = invoke("frontier", "--env", "put", "--algo", "dsac", "cvar", "--dry-run", "--dir", tmp_path / "r")
    assert result.exit_code == 0 and contents(tmp_path) == {}
    (tmp_path / "plan.toml").write_text(result.stdout, encoding="utf-8")
    work = rcai.run(tmp_path / "plan.toml", tmp_path / "r", dry_run=True).work
    assert [name.split("-")[1] for name in work.variant] == ["rsac", "dsac", "cvar", "exact", "exact"]
    assert work.to_do.tolist() == [2, 2, 2, 1, 1]
    assert re.search(
        r"^# This search will train about 30 agents, and take about \d+ (second|minute)s", result.stdout, re.M
    )


def test_by_default_it_tries_every_learner_that_can_take_the_settings(tmp_path):
    def learners(search):
        return [learner.name for learner in search.learners]

    assert learners(Search(Folder(tmp_path), env="hedge")) == ["rsac", "cvar", "pathwise", "ppo"]
    assert learners(Search(Folder(tmp_path), env="maze")) == ["rsac", "cvar", "ppo"]
    rounded = Search(Folder(tmp_path), env="inventory")  # its orders are whole numbers
    assert learners(rounded) == ["rsac", "cvar", "ppo"] and "Its gradient misses 100%" in rounded.notes[0]
    discounted = Search(Folder(tmp_path), env="put", gamma=0.9)
    assert learners(discounted) == ["rsac", "ppo"]
    assert "The learner cvar is skipped. cvar minimises the risk of the whole episode" in discounted.notes[0]


def test_a_renamed_variant_keeps_its_search(searched, plotted, unrecorded, tmp_path):
    folder = shutil.copytree(searched[0], tmp_path / "results")
    rcai.rename(folder, searched[1].table.variant[0], "mine")
    assert rcai.report(folder, figures=False).page.findings[-1].endswith(searched[1].conclusion)
    expected = searched[1].table.assign(variant=["mine"] * 5 + ["Lottery-constant"])
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "report" / "frontier.parquet"), expected)
    pd.testing.assert_frame_equal(rcai.frontier(folder, rewards=True, **REQUEST).table, expected)


def test_with_rewards_no_line_of_a_search_or_a_study_gives_a_cost(plotted, unrecorded, undrawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--algo", "rsac", "--seeds", 2, "--episodes", 200, *TINY_FLAGS, "--steps", 150]
    search = ["frontier", "--env", REQUEST["env"], *flags, "--rewards"]
    Path("study.toml").write_text(invoke(*search, "--dry-run").stdout, encoding="utf-8")
    for words in (["run", "study.toml"], search):
        result = invoke(*words)
        assert result.exit_code == 0, result.output
        assert "100%, reward " in result.stderr and "Training reward: -" in result.output
        assert not re.findall(r".*\b[Cc]osts?\b.*", result.output)


def test_a_search_by_a_chance_counts_the_episodes_that_pass_the_threshold(searched, plotted, unrecorded, tmp_path):
    folder = shutil.copytree(searched[0], tmp_path / "results")
    found = rcai.frontier(folder, metric="chance", threshold=5, **REQUEST)
    assert found.table.chance.tolist() == pytest.approx(found.table["mean"] / 10)
    assert "keep η = 0, where the chance of cost > 5 is 0." in found.conclusion


DAYS = """
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces


class Days(environment.Environment):
    def __init__(self, prices="first.csv"):
        self.prices = np.loadtxt(prices, dtype="f4")

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=1)

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        day = jax.random.randint(key, (), 0, len(self.prices))
        return jnp.zeros(1), state.replace(time=1), -jnp.asarray(self.prices)[day], True, {"scenario": day}

    def action_space(self, params):
        return spaces.Box(0.0, 1.0, (1,))
"""


def test_held_out_data_confirms_in_whole_passes_but_does_not_choose(plotted, tmp_path, monkeypatch):
    """The winner is made the first rung, and the fresh seeds are made to confirm it."""
    monkeypatch.chdir(tmp_path)
    Path("days.py").write_text(DAYS)
    np.savetxt("first.csv", np.arange(30))
    np.savetxt("second.csv", 1000 + np.arange(45))
    carry_out = Race.carry_out
    monkeypatch.setattr(Race, "carry_out", lambda race, *plan: carry_out(race, *plan) and race.candidates[1])
    for module in ("answer", "frontier"):
        monkeypatch.setattr(f"rcai.studies.{module}.is_benefit", lambda confirmation: True)
    request = REQUEST | {"env": "days.py:Days", "seeds": 2, "episodes": None, "test_args": {"prices": "second.csv"}}
    request["tail"] = 0.2
    found = rcai.frontier(**request)
    assert found.table["mean"].tolist() == pytest.approx([14.5] * 6) and found.table.eta[1] == 0.12  # 1 / 8.66
    assert set(zip(found.table.episodes, found.table.scenarios, strict=True)) == {(2010, 30)}
    assert found.confirmation.loc["mean", ["baseline_value", "episodes"]].tolist() == pytest.approx([1022, 2025])
    steps = pd.read_parquet("results/steps.parquet")
    assert set(steps.seed) == {2, 3} and set(steps.eta) == set(found.table.eta[:2]) and steps.cost.min() >= 1000
    assert "2 fresh seeds and 45 scenarios" in found.conclusion and "agents trained on" not in found.conclusion
    assert "not-held-out" not in kinds(found.notes)
    # No action changes a day's cost, so no setting beats random actions. Only two settings bear on the answer.
    warned = {note.subject.rpartition(" ")[2] for note in found.notes if note.kind == "no-better-than-random"}
    assert warned == {"0", "0.12"} and all(found.table.fault[:-1])

    planned = invoke(*shlex.split(Search(Folder("results"), **request).command({}))[1:], "--dry-run").stdout
    assert planned == found.study and tomllib.loads(planned)["robustness"][1]["env_args"] == request["test_args"]
    Path("plan.toml").write_text(found.study, encoding="utf-8")
    assert set(rcai.run("plan.toml", dry_run=True).work.to_do) == {0}

    # Only other data can free a benefit of the caveat that it rests on the training days.
    shutil.copy("first.csv", "copy.csv")
    monkeypatch.setattr("rcai.studies.frontier.episodes", lambda *_, **__: SimpleNamespace(notes=[]))
    again = rcai.frontier(**request | {"test_args": {"prices": "copy.csv"}})
    assert "that the agents trained on" in again.conclusion and "not-held-out" in kinds(again.notes)


@pytest.mark.parametrize(("spike", "is_told"), [(0, False), (1e6, True)])
def test_a_tail_that_one_test_day_decides_is_told_before_any_training(tmp_path, monkeypatch, recwarn, spike, is_told):
    def stop_at_training(step):
        if step.title.startswith("Training"):
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    Path("days.py").write_text(DAYS)
    np.savetxt("first.csv", np.arange(200))
    np.savetxt("second.csv", [*range(199), 200 + spike])
    request = REQUEST | {"env": "days.py:Days", "tail": 0.2, "episodes": None, "test_args": {"prices": "second.csv"}}
    with pytest.raises(KeyboardInterrupt):
        rcai.frontier(progress=stop_at_training, **request)
    assert any("A few of the test's 200 scenarios decide" in str(each.message) for each in recwarn) == is_told


def test_too_little_data_is_told_before_any_training_and_ends_the_search_early(
    plotted, unrecorded, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("days.py").write_text(DAYS)
    np.savetxt("first.csv", np.arange(30))
    titles = []
    with pytest.warns(match="has 30 scenarios, and a verdict on the CVaR needs 100") as caught:
        found = rcai.frontier(
            progress=lambda step: titles.append((step.title.split()[0], len(caught))),
            **REQUEST | {"env": "days.py:Days"},
        )
    steps = [word for word, warned in titles if warned]
    assert (
        titles[0][0] == "This" and steps.index("Measured") < steps.index("Training") and ("Training", 0) not in titles
    )
    assert table(Path("results"), "agents").seed.max() == 1 and found.conclusion.endswith(
        "give the task more scenarios."
    )
    assert found.advice[0].startswith("The best policy that it learned is seed")


@pytest.mark.parametrize("kind", ["ignores-seed", "one-episode"])
def test_a_task_without_independent_episodes_is_refused_before_any_training(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("rcai.training.plan.task_notes", lambda *_: [Notice(kind, "It was found so.")])
    with pytest.raises(rcai.InputError, match="It was found so"):
        rcai.frontier(tmp_path / "r", **REQUEST)
    assert not (tmp_path / "r").exists()


@pytest.mark.parametrize(
    ("options", "episodic"),
    [
        ({"env": "cliff"}, True),
        ({"env": "cliff", "episodic": False}, False),
        ({"env": "cliff", "gamma": 0.9}, False),
        ({"env": "inventory", "env_params": {"max_steps_in_episode": 101}}, False),
    ],
)
def test_it_is_episodic_up_to_100_steps(tmp_path, options, episodic):
    assert Search(Folder(tmp_path), **options).neutral.plan.variant.settings.get("episodic", False) == episodic


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tail": 1}, "less than 1"),
        ({"seeds": True}, "seeds"),
        ({"algo": ["sac"]}, "algorithm for frontier"),
        ({"algo": "cvar", "preset": "fast"}, "cvar has no preset"),
        ({"metric": "mean"}, "metric for frontier"),
        ({"metric": "chance"}, "needs --threshold"),
        ({"threshold": 5}, "for the metric chance"),
        ({"test_args": {"year": 2024}}, "--test-arg"),
        ({"eta": 0.1}, "sets eta itself"),
        ({"episodes": 0}, "episodes"),
        ({"stepz": 5}, "Did you mean 'steps'"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, words):
    with pytest.raises(rcai.InputError, match=words):
        rcai.frontier(tmp_path / "r", env="put", **options)
    assert not (tmp_path / "r").exists()
