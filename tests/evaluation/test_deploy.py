"""ONNX and C give the actions of `load_policy`, for every kind of learned policy."""

import ctypes
import dataclasses
import itertools
import json
import re
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from support import invoke

import rcai
from rcai.evaluation.export.c_file import c_file
from rcai.evaluation.export.legend import legend
from rcai.evaluation.export.network import Network
from rcai.evaluation.export.onnx_file import onnx_file
from rcai.evaluation.saved import SavedPolicy
from rcai.notices import Notice
from rcai.policies import networks
from rcai.policies.actor import Actor
from rcai.simulation.observations import Category, Encoding
from rcai.simulation.spaces import Box, Discrete, MultiDiscrete, WholeBox
from rcai.store.folder import Folder

SPACES = [
    Box.between([[-2.0, 0.0], [5.0, 1.0]], [[2.0, 900.0], [5.5, 1.0]], (2, 2)),
    WholeBox.between(-7, 30, (2,)),
    Discrete(4),
    MultiDiscrete.of(np.array([2, 3]), np.array([-1, 5])),
]
CATEGORIES = (Category(0, 0, 5), Category(2, -3, 4))
ORDER = ("obs", "time", "spent", "mask", "history", "signals")


def compiled(source, *more):
    """With no library, not even C's own."""
    flags = "-std=c99 -Wall -Wextra -Werror -pedantic -shared -fPIC -nostdlib -fno-stack-protector -Wl,--no-undefined"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["cc", *flags.split(), *more, "-x", "c", "-", "-o", f"{folder}/policy.so"], input=source, check=True
        )
        return ctypes.CDLL(f"{folder}/policy.so")


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def actions_in_c(library, inputs, size):
    actions = np.zeros((len(inputs["obs"]), size), np.float32)
    for i, action in enumerate(actions):
        rows = {name: inputs[name][i] for name in ORDER if name in inputs}
        arguments = [
            ctypes.c_float(row[0]) if name in ("time", "spent") else pointer(row) for name, row in rows.items()
        ]
        library.rcai_act(*arguments, pointer(action))
    return actions


def origin_in_c(library):
    lines = ctypes.cast(library.rcai_origin, ctypes.POINTER(ctypes.c_char_p))
    return [line.decode() for line in itertools.takewhile(bool, (lines[i] for i in itertools.count()))]


def actions_of(policy, inputs):
    others = {name: inputs[name][:, 0] if name in ("time", "spent") else inputs[name] for name in policy.needs}
    if policy.history:
        others["history"] = others["history"].reshape(len(inputs["obs"]), policy.history.steps, -1)
    return np.array(jax.jit(policy)(inputs["obs"], **others)).reshape(len(inputs["obs"]), -1)


def invented(actions, hidden, activation, categories, masked, remembers, others, random):
    """A policy with random weights, and inputs for it."""
    masked = masked and isinstance(actions, Discrete)
    obs_size, encoding = 3, Encoding(categories)
    needs = ("history",) * bool(remembers) + others
    actor = Actor(
        "network", networks.act, obs_size, (obs_size,), actions, hidden, activation, "float32", needs, encoding,
        masked, remembers,
    )  # fmt: skip
    seen = actor.encoded_size
    sizes = {"history": remembers * (seen + actions.size), "time": 1, "spent": 1, "signals": 2}
    outputs = actions.size * (2 if isinstance(actions, Box) else 1)
    weights = {}
    for i, shape in enumerate(itertools.pairwise((seen + sum(sizes[name] for name in needs), *hidden, outputs))):
        weights[f"w{i}"] = (random.normal(size=shape) / shape[0] ** 0.5).astype(np.float32)
        weights[f"b{i}"] = random.normal(size=shape[1]).astype(np.float32) / 3
    inputs = {name: random.normal(size=(40, sizes[name])) for name in needs}
    # Discrete observations come with ties, and from outside their range.
    inputs["obs"] = random.normal(0, 3, (40, 3))
    for column, first, values in categories:
        inputs["obs"][:, column] = first + random.integers(-2, 2 * values + 2, 40) / 2
    if masked:
        inputs["mask"] = random.integers(0, 2, (40, actions.size))
        inputs["mask"][np.arange(40), random.integers(actions.size, size=40)] = 1
    return SavedPolicy(actor, weights, "none"), {name: values.astype(np.float32) for name, values in inputs.items()}


@settings(max_examples=6)
@given(
    st.sampled_from(SPACES),
    st.lists(st.integers(1, 40), min_size=1, max_size=3).map(tuple),
    st.sampled_from(["relu", "tanh"]),
    st.sampled_from([(), CATEGORIES[:1], CATEGORIES]),
    st.booleans(),
    st.integers(0, 3),
    st.sampled_from([(), ("time",), ("time", "spent"), ("time", "spent", "signals"), ("signals",)]),
    st.integers(0, 999),
)
@example(SPACES[0], (256, 256), "tanh", (), False, 2, ("time", "spent", "signals"), 0)
@example(SPACES[1], (8,), "relu", CATEGORIES[1:], False, 1, ("time",), 0)
@example(SPACES[2], (8,), "relu", (), True, 0, (), 0)
@example(SPACES[3], (8, 8), "tanh", CATEGORIES, True, 3, ("time", "spent", "signals"), 0)
def test_both_act_as_the_loaded_policy(actions, hidden, activation, categories, masked, remembers, others, seed):
    random = np.random.default_rng(seed)
    policy, inputs = invented(actions, hidden, activation, categories, masked, remembers, others, random)
    network = Network.of(policy.actor, policy.weights)
    vectors = network.vectors
    inputs = {name: np.vstack([values, vectors.inputs[name]]) for name, values in inputs.items()}
    expected = actions_of(policy, inputs)
    allowed = 1e-5 * np.subtract(actions.high, actions.low) if isinstance(actions, Box) else 0

    model = onnx_file(network, [], [])
    onnx.checker.check_model(model, full_check=True)
    library = compiled(c_file(network, [], []))
    assert (abs(onnxruntime.InferenceSession(model).run(["action"], inputs)[0] - expected) <= allowed).all()
    assert (abs(actions_in_c(library, inputs, expected.shape[1]) - expected) <= allowed).all()
    assert (abs(vectors.actions - expected[40:]) <= allowed).all() and library.rcai_check() == 0

    if policy.history:
        history, theirs = np.ones_like(inputs["history"][0]), jax.jit(policy.history.start)(inputs["obs"][0])
        after = jax.jit(policy.history.after)
        library.rcai_history_start(pointer(history), pointer(inputs["obs"][0]))
        for obs, action in zip(inputs["obs"][:4], expected.astype(np.float32), strict=False):
            library.rcai_history_after(pointer(history), pointer(obs), pointer(action))
            theirs = after(theirs, obs, action)
            np.testing.assert_array_equal(history, np.ravel(theirs))


@pytest.mark.parametrize(("actions", "option"), [(SPACES[1], "-O0"), (SPACES[3], "-ffinite-math-only")])
def test_an_input_that_is_no_number_or_a_mask_that_allows_nothing_gives_nan(actions, option):
    others = ("time", "spent", "signals")
    policy, inputs = invented(actions, (4,), "relu", CATEGORIES, True, 1, others, np.random.default_rng(0))
    faults = [(name, -1, np.nan) for name in inputs] + [("obs", 1, np.nan), ("obs", 0, np.inf), ("spent", 0, -np.inf)]
    faults += [("mask", slice(None), 0)] if "mask" in inputs else []
    for row, (name, column, value) in enumerate(faults):
        inputs[name][row, column] = value

    network = Network.of(policy.actor, policy.weights)
    in_onnx = onnxruntime.InferenceSession(onnx_file(network, [], [])).run(["action"], inputs)[0]
    in_c = actions_in_c(compiled(c_file(network, [], []), "-O1", option), inputs, 2)
    for found in (in_onnx, in_c):
        assert np.isnan(found[: len(faults)]).all() and np.isfinite(found[len(faults) :]).all()


@pytest.mark.parametrize("suffix", [".c", ".onnx", ".npz", ".gif"])
def test_an_output_replaces_only_a_file_that_rcai_wrote(trained, tmp_path, suffix):
    path = tmp_path / f"controller{suffix}"

    def write(seed):
        if suffix == ".gif":
            return rcai.animate(trained, eta=0, seed=seed, env_params={"max_steps_in_episode": 2}, output=path)
        return rcai.export(trained, eta=0, seed=seed, output=path)

    first = write(0).read_bytes()
    assert write(1).read_bytes() != first

    if suffix == ".onnx":
        onnx.save(onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch"), path)
    elif suffix == ".npz":
        np.savez(path, w0=np.ones(3), kind=np.arange(3))
    else:
        path.write_text("/* Mine. It calls rcai_act. */")
    before = path.read_bytes()
    with pytest.raises(rcai.InputError, match="delete it first"):
        write(0)
    assert path.read_bytes() == before


def test_every_export_has_the_variants_notices_and_no_absolute_path(trained, tmp_path):
    folder = Folder(trained)
    variant = folder.get("tiny")
    folder.write_record(dataclasses.replace(variant, notices=(Notice("odd", "It read /home/ann/data/x.csv twice."),)))
    for suffix in (".c", ".onnx", ".npz"):
        with pytest.warns(UserWarning, match="read x.csv twice"):
            path = rcai.export(trained, eta=0, seed=0, output=tmp_path / f"policy{suffix}")
        text = " ".join(np.load(path)["origin"]).encode() if suffix == ".npz" else path.read_bytes()
        assert b"warning: It read x.csv twice." in text and b"/home" not in text


def legends(folder, path, **agent):
    """The legend of each form of export, as lines without their indentation."""
    c, model, arrays = (rcai.export(folder, output=path.with_suffix(each), **agent) for each in (".c", ".onnx", ".npz"))
    assert compiled(c.read_bytes(), "-trigraphs").rcai_check() == 0
    in_c = re.findall(r"^ \*   (.*)", c.read_text(encoding="utf-8").partition("*/")[0], re.MULTILINE)
    in_onnx = {each.key: each.value for each in onnx.load(model).metadata_props}["legend"].splitlines()
    return [[line.strip() for line in lines] for lines in (in_c, in_onnx, np.load(arrays)["legend"])]


def test_every_export_names_its_numbers_and_their_training_ranges(trained, tmp_path):
    in_c, in_onnx, in_npz = legends(trained, tmp_path / "policy", eta=0, seed=1)
    assert in_c == in_onnx == in_npz and "action[0]: torque; from -2 to 2" in in_c
    arrays = np.load(tmp_path / "policy.npz")
    low, high = arrays["obs_low"], arrays["obs_high"]
    assert (low < high).all() and (np.abs([low, high]) <= [1, 1, 8]).all()
    assert f"obs[0]: cos θ; in training from {low[0]:.6g} to {high[0]:.6g}" in in_c

    folder = Folder(trained)
    variant = folder.get("tiny")
    names = {"obs_0": "price ($/MWh)", "obs_1": "*/ #error /*/ ???/", "action_0": "a\\"}
    folder.write_record(dataclasses.replace(variant, policy=variant.policy | {"names": names}))
    in_c, in_onnx, _ = legends(trained, tmp_path / "policy", eta=0, seed=1)
    assert [line.replace(" ", "") for line in in_c] == [line.replace(" ", "") for line in in_onnx]
    assert all(name in " ".join(in_onnx) for name in names.values()) and "price ($/MWh)" in " ".join(in_c)


def test_the_legend_gives_the_sign_of_spent_and_says_what_an_old_variant_lacks():
    policy, _ = invented(SPACES[3], (4,), "relu", CATEGORIES, True, 0, ("time", "spent"), np.random.default_rng(0))
    text = "\n".join(legend(policy.actor, {}, {"spent_low": np.float32(-5), "spent_high": np.float32(2.5)}))
    assert re.search("spent: .* minus its reward .* from -5 to 2.5", text) and "unknown" not in text
    assert "obs[2]: obs_2; a category from -3 to 0" in text and "action_1; a whole number from 5 to 7" in text
    assert ["unknown" in line for line in legend(policy.actor, None, {})[-2:]] == [True, True]


def test_a_policy_that_trained_in_tensorfloat32_acts_in_float32_on_a_gpu():
    policy, inputs = invented(SPACES[0], (4, 4), "relu", (), False, 0, (), np.random.default_rng(0))
    policy = dataclasses.replace(policy, actor=dataclasses.replace(policy.actor, precision="tensorfloat32"))
    program = jax.jit(lambda obs: policy(obs)).trace(inputs["obs"][0]).lower(lowering_platforms=("cuda",)).as_text()
    assert program.count("dot_general") == program.count("[HIGHEST, HIGHEST]") == 3


def test_the_test_vectors_notice_one_wrong_weight():
    policy, _ = invented(SPACES[0], (8,), "tanh", (), False, 0, (), np.random.default_rng(0))
    network = Network.of(policy.actor, policy.weights)
    assert len(network.vectors.actions) == 8
    network.first["obs"][1, 2] += 0.01
    assert compiled(c_file(network, [], [])).rcai_check() > 0


def test_the_files_carry_their_origin_as_text_and_every_attempt_at_a_certificate(trained, tmp_path):
    name = '*/ "; #error ??/ \\ η %s {{ 1 }}'
    rcai.rename(trained, "tiny", name)
    passed = rcai.certify(trained, "chance(cost > 1e6) <= 0.1", episodes=50)
    failed = rcai.certify(trained, "chance(cost > 1e6) <= 0.001", episodes=50)
    assert passed.holds and not failed.holds and (passed.eta, passed.seed) == (failed.eta, failed.seed)
    for file in ("policy.c", "policy.onnx"):
        result = invoke("export", "--best", "--output", tmp_path / file, "--dir", trained)
        assert result.exit_code == 0 and "failed an attempt" in " ".join(result.output.split())

    library, session = compiled((tmp_path / "policy.c").read_bytes()), onnxruntime.InferenceSession(tmp_path / file)
    lines, metadata = origin_in_c(library), session.get_modelmeta().custom_metadata_map
    assert metadata["origin"].splitlines() == lines
    assert {f"variant: {name}", f"seed: {passed.seed}", f"eta: {passed.eta:g}", "task: pendulum"} < set(lines)
    assert [line.endswith(passed.conclusion) for line in lines if line.startswith("certificate")] == [True]
    assert [line.endswith(failed.conclusion) for line in lines if line.startswith("warning")] == [True]

    vectors = {key: np.float32(values) for key, values in json.loads(metadata["test_vectors"]).items()}
    expected = rcai.load_policy(trained, passed.eta, passed.seed)(vectors["obs"])
    for actions in (
        vectors["action"],
        session.run(None, {"obs": vectors["obs"]})[0],
        actions_in_c(library, vectors, 1),
    ):
        np.testing.assert_allclose(actions, expected, atol=4e-5, rtol=0)


def test_best_is_the_seed_with_the_least_of_its_own_risk(trained):
    with pytest.raises(rcai.InputError, match="needs one variant and η"):
        rcai.export(trained, best=True)
    rcai.robustness(trained, lengths=[1.5], episodes=50, deterministic=True)
    rcai.robustness(trained, lengths=[1.0], episodes=60)  # sampled actions say nothing of how an export acts
    with pytest.raises(rcai.InputError, match="rcai robustness"):
        rcai.export(trained, eta=0.01, best=True)
    rcai.robustness(trained, lengths=[1.0], episodes=50, deterministic=True)
    rows = pd.read_parquet(trained / "robustness.parquet").query("length == 1 and deterministic")
    for eta, risk in ((0.0, "mean"), (0.01, lambda costs: logsumexp(0.01 * costs))):
        seed = rows[rows.eta == eta].groupby("seed").cost.agg(risk).idxmin()
        assert rcai.export(trained, eta=eta, best=True).name == f"tiny-eta{eta}-seed{seed}.npz"


def test_what_cannot_be_exported_is_refused(trained, tmp_path):
    exact = rcai.solve(trained, env="lqg", eta=0).variant
    for options, cause in (
        ({"variant": exact, "output": tmp_path / "out" / "a.c"}, "exact policy"),
        ({"seed": 0, "best": True}, "chooses the seed"),
        ({"seed": 0, "eta": 0, "variant": "tiny", "output": tmp_path / "out" / "a.h"}, r"\.onnx or \.c"),
    ):
        with pytest.raises(rcai.InputError, match=cause):
            rcai.export(trained, **options)
    assert not Path(tmp_path / "out").exists()
