import itertools
import shutil

import matplotlib
import numpy as np
import pandas as pd
import pytest
from invented import costs, full_disk, invent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from scipy import stats
from support import ROOT, contents

import rcai
from rcai.errors import InputError, RunError
from rcai.reporting.figures import style
from rcai.store.batches import BatchStore
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder
from rcai.store.steps import save_worst_steps

COSTS = np.random.default_rng(0).gamma(2, 50, (4, 30))
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("format", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_one_eta_and_one_seed_in_each_format(tmp_path, format, start):
    invent(tmp_path, "v", {0.01: COSTS[:1]})
    paths = rcai.plot(tmp_path, format=format)
    assert [path.stem for path in paths] == ["pendulum-cost-vs-eta", "pendulum-cost-distribution", "pendulum-training"]
    assert all(path.read_bytes().startswith(start) for path in paths)


def test_several_variants_with_other_settings_and_an_eta_that_wholly_diverged(tmp_path):
    invent(tmp_path, "a", {0: COSTS, 1: COSTS * np.nan})
    invent(tmp_path, "b", {-1: COSTS * np.nan}, setting={"length": 2.0})
    invent(tmp_path, "optimum", {0: COSTS[:1]}, algo="exact")
    for path in rcai.plot(tmp_path, format="svg"):
        assert "diverged" in path.read_text()


def test_every_seed_is_a_dot_at_its_mean_cost(tmp_path, drawn):
    invent(tmp_path, "v", {0: COSTS})
    (ax,) = drawn(tmp_path)["cost-vs-eta"].axes
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], COSTS.mean(1))
    assert "η" in ax.get_xlabel() and "cost" in ax.get_ylabel()


def test_the_palette_diverges_around_zero():
    warmth = {eta: to_rgb(colour)[0] - to_rgb(colour)[2] for eta, colour in style.palette([-2, -1, 0, 1, 2]).items()}
    assert np.sign(list(warmth.values())).tolist() == [-1, -1, 0, 1, 1]


@pytest.fixture
def drawn(monkeypatch):
    """`plot`, returning the figures by name. They are not rendered, which is most of its time."""
    figures = []
    monkeypatch.setattr(style, "encode", lambda figure, _: figures.append(figure) or str(len(figures)).encode())

    def plot(folder, **options):
        figures.clear()
        paths = rcai.plot(folder, **options)
        return {path.stem.removeprefix("pendulum-"): figure for path, figure in zip(paths, figures, strict=True)}

    return plot


def texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


def line(ax, label):
    (found,) = [own for own in ax.lines if own.get_label() == label]
    return found


def bands(ax):
    return np.concatenate(
        [own.get_paths()[0].vertices[:, 1] for own in ax.collections if isinstance(own, PolyCollection)]
    )


def worst(episodes, count):
    return np.sort(episodes)[:, -count:].mean()


def test_mean_against_cvar_has_every_policy_with_its_interval(tmp_path, drawn):
    given = {0: costs(100), 0.5: costs(104, seed=1)}
    invent(tmp_path, "sac", given)
    invent(tmp_path, "optimum", {0: costs(90), 0.5: costs(95)}, algo="exact")
    invent(tmp_path, "mine", {0: costs(102)}, algo="cvar", tail=0.2)
    invent(tmp_path, "pid", {0: costs(120)}, algo="controller")
    figure = drawn(tmp_path, tail=0.1)["mean-vs-cvar"]
    (ax,) = figure.axes
    np.testing.assert_allclose(line(ax, "sac").get_xydata(), [(own.mean(), worst(own, 20)) for own in given.values()])
    assert line(ax, "optimum").get_color() == style.EXACT["color"] and len(line(ax, "pid").get_xdata()) == 1
    spans = [segment[:, 0] for bars in ax.collections for segment in bars.get_segments()]
    assert any(np.allclose(span, stats.ttest_1samp(given[0].mean(1), 0).confidence_interval()) for span in spans)
    assert {"mine at tail 0.2", "CVaR of the worst 10%"} <= texts(figure)


@pytest.mark.parametrize("overlay", [False, True])
def test_a_policy_without_eta_is_never_drawn_as_risk_neutral(tmp_path, drawn, overlay):
    invent(tmp_path, "mine", {0: costs(102)}, algo="dsac", tail=0.2, log={"q": np.ones((12, 2))})
    invent(tmp_path, "pid", {0: costs(120)}, algo="controller")
    for name, figure in drawn(tmp_path, overlay=overlay).items():
        words = " ".join(texts(figure))
        assert "mine at tail 0.2" in words and "η" not in words, name


def test_metric_chooses_the_figure_of_cost_and_overlay_shares_axes(tmp_path, drawn):
    given = {"a": costs(100), "b": costs(80, seed=1), "pid": costs(120, seed=2)}
    for name, own in given.items():
        invent(tmp_path, name, {0: own}, algo="controller" if name == "pid" else "rsac")
    apart = drawn(tmp_path, metric="cvar")["cvar-vs-eta"].axes
    (together,) = drawn(tmp_path, metric="cvar", overlay=True)["cvar-vs-eta-overlay"].axes
    for ax, bars, name in zip(apart, together.containers, "ab", strict=True):
        assert ax.collections[0].get_offsets()[:, 1].mean() == pytest.approx(worst(given[name], 10))
        assert bars.lines[0].get_ydata() == pytest.approx([worst(given[name], 10)])
    for ax in (*apart, together):
        np.testing.assert_allclose(line(ax, "pid").get_ydata(), worst(given["pid"], 10))
    with pytest.raises(InputError, match="cvar"):
        rcai.plot(tmp_path, metric="cvra")


@pytest.mark.parametrize(
    ("other", "fits"),
    [
        ({}, True),
        ({"gamma": 0.5}, False),
        ({"epsilon": 1.0}, False),
        ({"tail": 0.1}, False),
        ({"episodic": True}, False),
    ],
)
def test_an_exact_policy_is_the_optimum_of_its_own_problem_alone(tmp_path, drawn, other, fits):
    problem = {"gamma": 0.98, "epsilon": 0.1}
    invent(tmp_path, "v", {0: COSTS}, **problem)
    invent(tmp_path, "optimum", {0: COSTS / 2}, algo="exact", **problem | other)
    figures = drawn(tmp_path)
    assert any(own.get_label() == "exact" for own in figures["cost-vs-eta"].axes[0].lines) == fits
    assert ("optimum of the problem of v" in figures["mean-vs-cvar"].get_label()) == fits


def test_unlike_tasks_and_parameters_never_share_axes(tmp_path, drawn):
    invent(tmp_path, "a", {0: COSTS})
    invent(tmp_path, "heavy", {0: COSTS}, parameters={"m": 2.0})
    invent(tmp_path, "edited", {0: COSTS}, env_hash="other")
    figures = drawn(tmp_path, overlay=True)
    panels = [ax for name, figure in figures.items() if name.endswith("vs-eta-overlay") for ax in figure.axes]
    assert sorted([bars.get_label() for bars in ax.containers] for ax in panels) == [["a"], ["edited"], ["heavy"]]


def test_a_sweep_is_drawn_against_each_setting_with_the_other_held(tmp_path, drawn):
    for lr, epsilon in itertools.product((0.01, 0.001, 0.1), (1, 2)):
        level = np.full((2, 3), 1000 * lr + epsilon)
        invent(tmp_path, f"v{lr}{epsilon}", {0: level}, lr=lr, epsilon=epsilon, swept=["lr", "epsilon"])
    figures = drawn(tmp_path)
    for ax, epsilon in zip(figures["cost-vs-lr"].axes, (1, 2), strict=True):
        assert [label.get_text() for label in ax.get_xticklabels()] == ["0.001", "0.01", "0.1"]
        assert ax.containers[0].lines[0].get_ydata() == pytest.approx(np.array([1, 10, 100]) + epsilon)
        assert f"epsilon = {epsilon}" in ax.get_title()
    assert len(figures["cost-vs-epsilon"].axes) == 3


def test_two_varied_parameters_give_curves_and_a_heat_map(tmp_path, drawn):
    for length, m in itertools.product((1.0, 2.0, 3.0), (1.0, 5.0)):
        invent(tmp_path, "v", {0: np.full((2, 3), 10 * length + m)}, {"length": length, "m": m})
    figures = drawn(tmp_path)
    assert figures["heatmap-length-m"].axes[0].images[0].get_array().tolist() == [[11, 21, 31], [15, 25, 35]]
    assert figures["sweep-length"].axes[0].lines[0].get_xydata().tolist() == [[1, 11], [2, 21], [3, 31]]


def test_diagnostics_show_what_was_logged_and_bands_stay_within_what_is_possible(tmp_path, drawn):
    wide = np.array([[0.02, 0.03], [0.9, 0.99], [0.03, 0.9]])  # Student's interval runs from below 0 to above 1
    names = ["cost_std", "critic_loss", "q", "entropy", "at_bound", "epsilon", "new_metric"]
    invent(tmp_path, "v", {0: wide}, log=dict.fromkeys([*names, "episodes"], wide))
    figures = drawn(tmp_path)
    panels = dict(zip(names, figures["diagnostics"].axes, strict=True))
    for name, ax in panels.items():
        np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[[50, 100], wide.mean(0)])
        assert (bands(ax).min() >= 0) == (name not in ("q", "entropy"))
    assert bands(panels["at_bound"]).max() == 1 and panels["new_metric"].get_ylabel() == "new_metric"
    shares = bands(figures["cost-distribution"].axes[0])
    assert (shares.min(), shares.max(), bands(figures["training"].axes[0]).min()) == (0, 1, 0)


def test_the_labels_of_25_etas_do_not_overlap(tmp_path, drawn):
    invent(tmp_path, "v", dict.fromkeys(np.linspace(-0.012, 0.012, 25).round(3), COSTS))
    figure = drawn(tmp_path)["cost-vs-eta"]
    with matplotlib.rc_context(style.RC):
        figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) == 25 and not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


def test_a_file_is_named_after_its_task_and_its_caption_stands_beside_it(tmp_path, drawn):
    invent(tmp_path, "v", {0: COSTS}, env="my tasks/shop.py:Store")
    figure = drawn(tmp_path)["shop-store-cost-vs-eta"]
    assert "4 seeds of 30 episodes" in (tmp_path / "figures" / "shop-store-cost-vs-eta.txt").read_text()
    assert not any("interval" in text for text in texts(figure))


def test_a_smaller_plot_leaves_nothing_of_a_larger_one_but_the_users_own_files(tmp_path, drawn):
    def stems(suffix):
        return {path.stem.removeprefix("pendulum-") for path in (tmp_path / "figures").glob(f"*.{suffix}")}

    for length in (1.0, 2.0):
        invent(tmp_path, "a", {0: COSTS, 1: COSTS}, {"length": length})
    invent(tmp_path, "b", {0: COSTS})
    larger = drawn(tmp_path).keys()
    drawn(tmp_path, format="pdf")
    assert stems("png") == stems("pdf") == larger
    (tmp_path / "figures" / "mine.png").touch()
    smaller = drawn(tmp_path, variant="b").keys()
    assert smaller < larger and stems("png") == smaller | {"mine"} and stems("txt") == smaller and not stems("pdf")


def test_a_plot_that_cannot_be_written_changes_nothing(tmp_path, drawn):
    invent(tmp_path, "a", {0: COSTS})
    drawn(tmp_path)
    before = contents(tmp_path / "figures")
    invent(tmp_path, "b", {0: COSTS})
    with full_disk(after=3), pytest.raises(RunError, match="Cannot write"):
        drawn(tmp_path)
    assert contents(tmp_path / "figures") == before


def test_a_label_covers_no_point_and_a_line_leads_to_its_own(tmp_path, drawn):
    """Two settings ran away, which crowds the others into a corner."""
    invent(tmp_path, "v", {0: COSTS, 0.1: COSTS + 10, 0.2: COSTS + 5000, 0.4: COSTS + 9000})
    invent(tmp_path, "winner", {0: COSTS + 500}, algo="cvar", tail=0.05)
    figure = drawn(tmp_path)["mean-vs-cvar"]
    FigureCanvasAgg(figure).draw()
    (ax,) = figure.axes
    points = ax.transData.transform(np.vstack([line(ax, name).get_xydata() for name in ("v", "winner")]))
    assert not any(Text.get_window_extent(label).count_contains(points) for label in ax.texts)
    (neutral,) = [label for label in ax.texts if label.get_text() == "η = 0"]
    assert neutral.arrow_patch is not None and neutral.xy[0] == pytest.approx(COSTS.mean())


@pytest.mark.parametrize("seed", range(3))
def test_every_label_is_nearest_to_its_own_point(tmp_path, drawn, seed):
    rng = np.random.default_rng(seed)
    invent(tmp_path, "v", {eta: rng.uniform(1, 2) * COSTS + rng.uniform(0, 100) for eta in range(8)})
    figure = drawn(tmp_path)["mean-vs-cvar"]
    figure.draw_without_rendering()
    (ax,) = figure.axes
    points = ax.transData.transform(line(ax, "v").get_xydata())
    assert len(ax.texts) >= 5
    for label in ax.texts:
        box = Text.get_window_extent(label)
        gaps = np.linalg.norm((points - np.clip(points, box.min, box.max)) / ax.bbox.size, axis=1)
        assert gaps[int(label.get_text()[4:])] <= gaps.min() + 0.02 or gaps.min() > 0.1


@pytest.mark.parametrize("rewards", [False, True])
def test_the_distribution_is_weighted_and_a_few_huge_episodes_leave_room_for_the_rest(tmp_path, drawn, rewards):
    given, weights = costs(50, seeds=2), np.tile([0.5, 1.5], (2, 100))
    given[:, :2] *= 100
    invent(tmp_path, "v", {0: given}, recorded={"scenario_weight": weights})
    (ax,) = drawn(tmp_path, rewards=rewards)["cost-distribution"].axes
    sign = -1 if rewards else 1
    x, share = ax.lines[0].get_data()
    np.testing.assert_allclose(share, (weights[..., None] * (given[..., None] > sign * x)).mean((0, 1)), atol=1e-12)
    usual = (ax.transScale + ax.transLimits).transform([(sign * cost, 1) for cost in np.quantile(given, [0, 0.95])])
    assert np.ptp(usual[:, 0]) > 0.05 and "log scale" in ax.get_xlabel()  # a linear axis would give them 0.003


def test_the_worst_scenarios_are_drawn_by_name_under_the_tasks_own_names(tmp_path, drawn):
    days = np.array([["_calm", "$storm$"]], object)
    invent(tmp_path, "rule", {0: np.array([[3.0, 30.0]])}, algo="controller", recorded={"info.scenario": days})
    folder = Folder(tmp_path)
    (evaluation,) = list_evaluations(folder, folder.select(None))
    rows = pd.DataFrame(
        {"variant": "rule", "eta": 0.0, "seed": 0, "episode": [0, 0, 0, 1, 1, 1], "step": [0, 1, 2] * 2}
    )
    rows = rows.assign(cost=[1.0] * 3 + [10.0] * 3, obs_0=rows.step, obs_1=[5, 7, 6, 50, 9000, 60], action_0=1.0)
    names = {"obs_0": "hour", "obs_1": "price", "action_0": "power"}
    save_worst_steps(
        BatchStore(folder, evaluation.variant), evaluation, rows.assign(info_scenario=days.repeat(3)), names
    )
    figure = drawn(tmp_path, rewards=True)["worst-rule"]
    assert [ax.get_ylabel().split("\n")[0] for ax in figure.axes] == ["price", "power", "reward so far"]
    assert [text.get_text().split()[1] for text in figure.legends[0].texts] == ["$storm$", "_calm"]
    assert figure.axes[0].lines[0].get_ydata().tolist() == [50, 9000, 60] and figure.axes[0].get_yscale() == "symlog"
    assert figure.axes[2].lines[0].get_ydata().tolist() == [-10, -20, -30]


def test_a_controller_that_was_added_on_the_held_out_data_is_drawn_beside_the_backtest(tmp_path, drawn):
    invent(tmp_path, "v", {0: COSTS}, way=(0, False, '{"year": 2017}'))
    invent(tmp_path, "rule", {0: COSTS + 1}, algo="controller", env_args={"year": 2017})
    (ax,) = drawn(tmp_path)["mean-vs-cvar-on-2017"].axes
    assert line(ax, "rule").get_xdata() == pytest.approx([COSTS.mean() + 1])


def test_a_folder_of_the_first_release_gets_the_figures_it_had(tmp_path, drawn):
    old = shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "old")
    (old / "figures").mkdir(exist_ok=True)
    (unrecorded := old / "figures" / "pendulum-cost-vs-eta-7.png").touch()
    assert {"cost-vs-eta", "cost-distribution", "training"} <= drawn(old).keys()
    assert unrecorded.exists()  # rcai deletes only what it has recorded as its own
