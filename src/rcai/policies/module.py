"""The kind `module`: an actor of a user's own architecture. Its arrays act only with their learner's code."""

import flax.linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from rcai.errors import InputError
from rcai.policies.actor import Actor
from rcai.policies.networks import InputMap, Weights, action_from, network_inputs, outputs_of
from rcai.simulation.player import View

KIND = "module"


def arrays_of(weights: Weights, input_map: InputMap) -> dict[str, Array]:
    """`shift`, `gain`, and each of the module's parameters as `params/PATH`."""
    return flatten_dict({"params": weights} | input_map._asdict(), sep="/")


def act(network: nn.Module, actor: Actor, arrays: dict[str, Array], view: View, key: Array | None) -> Array:
    inputs = InputMap(arrays["shift"], arrays["gain"])(network_inputs(view, actor.needs))
    return action_from(actor, outputs_of(network, unflatten_dict(arrays, sep="/")["params"], inputs), view, key)


def refuse(actor: Actor, arrays: dict[str, Array], view: View, key: Array | None) -> Array:
    raise InputError(
        "This policy's actor is its learner's own Flax module, and load_policy runs no stored code. "
        "`rcai robustness` evaluates it, and `rcai export` writes its arrays."
    )
