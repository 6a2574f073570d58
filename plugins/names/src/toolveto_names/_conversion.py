"""From DistilBERT's published weights to an ONNX network whose matrices are 8-bit integers.

The usual exporter needs PyTorch, which is many times the size of all the rest.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper, save_model
from safetensors.numpy import load_file

_OPERATORS = 20
_NORM_EPSILON = 1e-12
# On processors without VNNI, a sum of full 8-bit products can overflow.
_LARGEST_WEIGHT = 63


def write_network(weights: Path, config: Path, target: Path) -> None:
    """Write the network from one text's `input_ids` to each token's `logits`."""
    shape = json.loads(config.read_text("utf-8"))
    network = _Network(load_file(weights))
    hidden = network.embeddings("input_ids")
    for number in range(shape["n_layers"]):
        hidden = network.layer(hidden, f"distilbert.transformer.layer.{number}", shape)
    network.nodes.append(
        helper.make_node("Identity", [network.linear(hidden, "classifier")], ["logits"])
    )
    graph = helper.make_graph(
        network.nodes,
        "distilbert",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, "tokens", None])],
        network.constants,
    )
    operators = [helper.make_opsetid("", _OPERATORS)]
    save_model(helper.make_model_gen_version(graph, opset_imports=operators), target)


class _Network:
    """An ONNX graph that is being built. Each method adds nodes, and returns its output's name."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self._weights = weights
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def embeddings(self, ids: str) -> str:
        name = "distilbert.embeddings"
        words = self._add("Gather", self._weight(f"{name}.word_embeddings.weight"), ids)
        table = self._weight(f"{name}.position_embeddings.weight")
        places = self._add("Slice", table, self._constant([0]), self._add("Shape", ids, start=1))
        return self._normalised_sum(words, places, f"{name}.LayerNorm")

    def layer(self, hidden: str, name: str, shape: dict[str, Any]) -> str:
        attended = self._attention(hidden, f"{name}.attention", shape["n_heads"], shape["dim"])
        hidden = self._normalised_sum(hidden, attended, f"{name}.sa_layer_norm")
        widened = self._add("Gelu", self.linear(hidden, f"{name}.ffn.lin1"))
        fed = self.linear(widened, f"{name}.ffn.lin2")
        return self._normalised_sum(hidden, fed, f"{name}.output_layer_norm")

    def linear(self, given: str, name: str) -> str:
        """A dense layer, with a scale for each column of its integer matrix."""
        matrix = self._weights[f"{name}.weight"].T
        scales = np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT
        integers = self._constant(np.round(matrix / scales).astype(np.int8))
        rounded, scale, zero = (f"{name}.{part}" for part in ("input", "scale", "zero"))
        self.nodes.append(
            helper.make_node("DynamicQuantizeLinear", [given], [rounded, scale, zero])
        )
        product = self._add("MatMulInteger", rounded, integers, zero)
        factor = self._add("Mul", scale, self._constant(scales))
        scaled = self._add("Mul", self._add("Cast", product, to=TensorProto.FLOAT), factor)
        return self._add("Add", scaled, self._weight(f"{name}.bias"))

    def _attention(self, hidden: str, name: str, heads: int, width: int) -> str:
        split = self._constant([1, -1, heads, width // heads])

        def by_head(part: str, order: list[int]) -> str:
            projected = self.linear(hidden, f"{name}.{part}_lin")
            return self._add("Transpose", self._add("Reshape", projected, split), perm=order)

        scores = self._add("MatMul", by_head("q", [0, 2, 1, 3]), by_head("k", [0, 2, 3, 1]))
        damped = self._add("Mul", scores, self._constant(np.float32((width // heads) ** -0.5)))
        mixed = self._add("MatMul", self._add("Softmax", damped), by_head("v", [0, 2, 1, 3]))
        by_token = self._add("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = self._add("Reshape", by_token, self._constant([1, -1, width]))
        return self.linear(joined, f"{name}.out_lin")

    def _normalised_sum(self, one: str, other: str, name: str) -> str:
        terms = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        total = self._add("Add", one, other)
        return self._add("LayerNormalization", total, *terms, epsilon=_NORM_EPSILON)

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _weight(self, name: str) -> str:
        return self._constant(self._weights[name])

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
