"""A policy as an ONNX model. Its inputs and its output `action` are all float32 [batch, size]."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from rcai import __version__
from rcai.evaluation.export.network import Network

OPSET = 13
"""An old set of operators, which embedded runtimes have too."""


class _Graph:
    """The nodes and constants of a model, which grow with each call."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name. An input is such a name, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def onnx_file(network: Network, legend: Sequence[str], origin: Sequence[str]) -> bytes:
    """The ONNX model of `network`, with its legend, its origin and its test vectors as metadata."""
    node = _Graph()
    outputs = _outputs(node, network)
    node("Where", _is_sound(node, network, outputs), _action(node, network, outputs), np.nan, output="action")

    def described(name: str, size: int) -> ValueInfoProto:
        lines = [line for line in legend if line.lstrip().startswith(name)]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size], "\n".join(lines))

    inputs = [described(name, size) for name, size in network.inputs.items()]
    model = helper.make_model_gen_version(
        helper.make_graph(node.nodes, "policy", inputs, [described("action", network.action_size)], node.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="rcai",
        producer_version=__version__,
        doc_string="The action is NaN if an input is NaN or infinite, or if a mask allows nothing.",
    )
    vectors = network.vectors
    tests = vectors.inputs | {"action": vectors.actions, "tolerance": vectors.tolerance}
    text = json.dumps({name: values.tolist() for name, values in tests.items()})
    helper.set_model_props(model, {"legend": "\n".join(legend), "origin": "\n".join(origin), "test_vectors": text})
    return bytes(model.SerializeToString())


def _encoded(node: _Graph, network: Network) -> str:
    """The observation with a one-hot vector for each category, as `Encoding.encoder` computes it."""
    actor = network.actor
    if not actor.encoding.categories:
        return "obs"
    columns = actor.encoding.columns(actor.obs_size)
    spread = node("Gather", "obs", columns.source, axis=1)
    nearest = node("Min", node("Max", node("Round", spread), columns.least), columns.greatest)
    flags = node("Cast", node("Equal", nearest, columns.value), to=TensorProto.FLOAT)
    return node("Where", node("Cast", columns.is_flag, to=TensorProto.BOOL), flags, spread)


def _outputs(node: _Graph, network: Network) -> str:
    """The last layer: the logits of discrete actions, or the means of a box before they are squashed."""
    x: Any = network.bias
    for name, rows in network.first.items():
        values = _encoded(node, network) if name == "obs" else name
        x = node("Add", node("MatMul", values, rows), x)
    for weight, bias in network.later:
        x = node("Tanh" if network.actor.activation == "tanh" else "Relu", x)
        x = node("Add", node("MatMul", x, weight), bias)
    return str(x)


def _action(node: _Graph, network: Network, outputs: str) -> str:
    """The deterministic action for the network's outputs, in the task's units."""
    if network.table is not None:
        if network.actor.masked:
            outputs = node("Where", node("Greater", "mask", 0.5), outputs, np.finfo(np.float32).min)
        return node("Gather", network.table, node("ArgMax", outputs, axis=1, keepdims=0))
    centre, half = network.box
    action = node("Add", node("Mul", node("Tanh", outputs), half), centre)
    return node("Round", action) if network.is_rounded else action


def _is_sound(node: _Graph, network: Network, outputs: str) -> str:
    """[batch, 1]: whether every input and output is finite, and any mask allows an action.

    This is checked apart from the network, since runtimes differ in what Relu and ArgMax make of NaN.
    """
    numbers = node("Concat", *network.inputs, outputs, axis=1)
    is_finite = node("LessOrEqual", node("Abs", numbers), np.finfo(np.float32).max)
    is_sound = node("Greater", node("ReduceMin", node("Cast", is_finite, to=TensorProto.FLOAT), axes=[1]), 0.5)
    if network.actor.masked:
        return node("And", is_sound, node("Greater", node("ReduceMax", "mask", axes=[1]), 0.5))
    return is_sound
