"""Quantise an ONNX model's encoder to int8."""

from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node
from onnxruntime.quantization import quantize_dynamic


def quantize(file: Path) -> None:
    """Replace the file. The head stays in float32."""
    model = onnx.load(file)
    del model.graph.value_info[:]  # the quantiser infers the shapes again, and would disagree
    for written in file.parent.glob(f"{file.name}*"):
        written.unlink()
    _scale_each_token(model.graph)
    quantize_dynamic(
        model,
        file,
        op_types_to_quantize=["MatMul", "Gather"],
        per_channel=True,
        reduce_range=True,  # to seven bits, since sums of eight overflow on a CPU without VNNI
        # The head's layers are Gemm nodes, which the quantiser renames like this.
        nodes_to_exclude=[f"{n.name}_MatMul" for n in model.graph.node if n.op_type == "Gemm"],
    )


def _scale_each_token(graph: onnx.GraphProto) -> None:
    """Divide each token by its largest value before a linear layer, and multiply afterwards.

    ONNX Runtime has one scale for a whole batch, so a few large tokens would blur all others.
    """
    weights, scaled, nodes = {each.name for each in graph.initializer}, set(), []
    for name, value in (("last_axis", np.array([-1])), ("least_scale", np.array(1e-12, "float32"))):
        graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            nodes.append(node)
            continue
        (x, weight), [y] = node.input, node.output
        if x not in scaled:
            scaled.add(x)
            nodes += [
                make_node("Abs", [x], [f"{x}_size"]),
                make_node("ReduceMax", [f"{x}_size", "last_axis"], [f"{x}_largest"]),
                make_node("Max", [f"{x}_largest", "least_scale"], [f"{x}_token_scale"]),
                make_node("Div", [x, f"{x}_token_scale"], [f"{x}_unit"]),
            ]
        nodes += [
            make_node("MatMul", [f"{x}_unit", weight], [f"{y}_of_unit"], node.name),
            make_node("Mul", [f"{y}_of_unit", f"{x}_token_scale"], [y]),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)
