"""Taking the shape arithmetic out of a graph whose only free axis is the batch.

On CUDA, ONNX Runtime leaves such nodes to the CPU, and BoxMOT refuses a graph that has any there.
They only tell Reshape and Expand the size of the batch, which both can do without.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lreid_plugins._utils import UserError
from lreid_plugins.compute.onnx_engine import runtime

Shapes = dict[str, NDArray[np.int64]]


def drop_shape_arithmetic(model: Any, batches: Sequence[Tensor]) -> None:
    """In place. `batches` are two inputs of different lengths."""
    graph = model.graph
    users = _users_of_shapes(graph)
    if not users:
        return
    names = list({name for node in users for name in (node.input[0], node.output[0])})
    first, second = (_shapes(model, names, batch) for batch in batches)
    user_outputs, nodes = {node.output[0] for node in users}, []
    for node in graph.node:
        if node.output[0] in user_outputs:
            nodes += _with_a_fixed_shape(graph, node, first, second)
        else:
            nodes.append(node)
    _keep_only_needed(graph, deepcopy(nodes))
    if any(node.op_type == "Shape" for node in graph.node):
        raise UserError(
            "This network computes with the size of its batch, which BoxMOT cannot run on CUDA. "
            "Export it --for torch, and give BoxMOT the features."
        )


def _users_of_shapes(graph: Any) -> list[Any]:
    computed: set[str] = set()
    users = []
    for node in graph.node:
        if node.op_type in ("Reshape", "Expand") and node.input[0] not in computed:
            users += [node] if node.input[1] in computed else []
        elif node.op_type == "Shape" or computed.intersection(node.input):
            computed.update(node.output)
    return users


def _shapes(model: Any, names: Sequence[str], batch: Tensor) -> Shapes:
    """Of these values, when the graph is given this batch."""
    from onnx import ValueInfoProto

    probed = deepcopy(model)
    del probed.graph.output[:]
    probed.graph.output.extend(ValueInfoProto(name=name) for name in names)
    session = runtime().InferenceSession(
        probed.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    values = session.run(list(names), {model.graph.input[0].name: batch.numpy()})
    return {
        name: np.array(value.shape, np.int64) for name, value in zip(names, values, strict=True)
    }


def _with_a_fixed_shape(graph: Any, node: Any, first: Shapes, second: Shapes) -> list[Any]:
    """The nodes that take the place of a Reshape or an Expand."""
    from onnx import helper, numpy_helper

    source, result = node.input[0], node.output[0]

    def constant(purpose: str, value: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"{result}_{purpose}"))
        return f"{result}_{purpose}"

    varies = first[result] != second[result]
    # Reshape works out a length of −1 itself, and Expand leaves alone an axis that is given as 1.
    free = -1 if node.op_type == "Reshape" else 1
    shape = constant("shape", np.where(varies, free, first[result]))
    if node.op_type == "Reshape" or not np.array_equal(first[source], second[source]):
        return [helper.make_node(node.op_type, [source, shape], [result])]

    # One row for each image, as of a class token: it is added to a zero from each image.
    images = graph.input[0].name
    corner = [constant("from", [0, 0, 0]), constant("to", [1, 1, 1]), constant("axes", [1, 2, 3])]
    column = constant("column", np.where(varies, -1, 1))
    return [
        helper.make_node("Slice", [images, *corner], [f"{result}_pixels"]),
        helper.make_node("Reshape", [f"{result}_pixels", column], [f"{result}_rows"]),
        helper.make_node("Sub", [f"{result}_rows"] * 2, [f"{result}_zeros"]),
        helper.make_node("Expand", [source, shape], [f"{result}_once"]),
        helper.make_node("Add", [f"{result}_once", f"{result}_zeros"], [result]),
    ]


def _keep_only_needed(graph: Any, nodes: Sequence[Any]) -> None:
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    del graph.node[:]
    graph.node.extend(reversed(kept))
    for values in (graph.initializer, graph.value_info):
        for place in reversed(range(len(values))):
            if values[place].name not in needed:
                del values[place]
