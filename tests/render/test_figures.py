import numpy as np
import pytest
from invented import invent
from matplotlib.colors import to_rgb

import rcai
from rcai.analysis.summary import cells_of
from rcai.render import paper, style
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder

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


def test_every_seed_is_a_dot_at_its_mean_cost(tmp_path):
    invent(tmp_path, "v", {0: COSTS})
    folder = Folder(tmp_path)
    (ax,) = paper.cost_against_eta(cells_of(list_evaluations(folder, folder.select(None))), [], style.palette([0])).axes
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], COSTS.mean(1))
    assert "η" in ax.get_xlabel() and "cost" in ax.get_ylabel()


def test_the_palette_diverges_around_zero():
    warmth = {eta: to_rgb(colour)[0] - to_rgb(colour)[2] for eta, colour in style.palette([-2, -1, 0, 1, 2]).items()}
    assert np.sign(list(warmth.values())).tolist() == [-1, -1, 0, 1, 1]
