"""DINOv2, the default image model, as an ONNX graph that is built from its weights without PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np

BUILT_WITH = ("onnx", "safetensors")

_LINEAR = "{y}_product = MatMul({x}, {name}_weight) {y} = Add({y}_product, {name}_bias)"
_NORM = "{y} = LayerNormalization <epsilon = {epsilon:e}> ({x}, {name}_weight, {name}_bias)"

# The position embeddings were learned on one grid of patches, and are resized to that of the image.
_EMBEDDING = """
    grid = Conv <strides = [{patch}, {patch}]> (pixel_values, {conv}_weight, {conv}_bias)
    grid_shape = Shape(grid)
    positions = Resize <mode = "cubic"> (patch_positions, "", "", grid_shape)
    placed = Add(grid, positions)
    row = Reshape(placed, flat)
    patches = Transpose <perm = [0, 2, 1]> (row)
    x0 = Concat <axis = 1> (first_token, patches)
"""
_ATTENTION = """
    q{n} = Reshape(query{n}, split) queries{n} = Transpose <perm = [0, 2, 1, 3]> (q{n})
    k{n} = Reshape(key{n}, split) keys{n} = Transpose <perm = [0, 2, 3, 1]> (k{n})
    v{n} = Reshape(value{n}, split) values{n} = Transpose <perm = [0, 2, 1, 3]> (v{n})
    products{n} = MatMul(queries{n}, keys{n}) scores{n} = Mul(products{n}, scale)
    shares{n} = Softmax(scores{n}) heads{n} = MatMul(shares{n}, values{n})
    by_token{n} = Transpose <perm = [0, 2, 1, 3]> (heads{n}) attended{n} = Reshape(by_token{n}, flat)
"""


def is_dinov2(config: dict[str, Any]) -> bool:
    """Whether `dinov2_graph` can build this model. The giant one has another kind of layer."""
    plain = config.get("hidden_act") == "gelu" and config.get("qkv_bias") and not config.get("use_swiglu_ffn")
    return bool(config.get("architectures") == ["Dinov2Model"] and plain)


def dinov2_graph(config: dict[str, Any], weights_file: Path) -> bytes:
    """The graph, which takes one image of any size and gives the state of each token."""
    from onnx import numpy_helper, parser
    from safetensors.numpy import load_file

    weights = {name.replace(".", "_"): w.astype(np.float32) for name, w in load_file(weights_file).items()}
    width, heads, count = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
    positions, epsilon = weights.pop("embeddings_position_embeddings"), config["layer_norm_eps"]
    side = round((positions.shape[1] - 1) ** 0.5)
    weights.pop("embeddings_mask_token", None)
    constants = {name: w.T if w.ndim == 2 else w for name, w in weights.items()} | {
        "first_token": weights["embeddings_cls_token"] + positions[:, :1],
        "patch_positions": positions[0, 1:].T.reshape(1, width, side, side),
        "flat": np.array([0, 0, -1]),
        "split": np.array([0, 0, heads, -1]),
        "scale": np.array((width / heads) ** -0.5, dtype=np.float32),
    }
    del constants["embeddings_cls_token"]
    lines = [_EMBEDDING.format(patch=config["patch_size"], conv="embeddings_patch_embeddings_projection")]
    for n in range(count):
        layer = f"encoder_layer_{n}"
        lines += [
            _NORM.format(y=f"normed{n}", x=f"x{n}", name=f"{layer}_norm1", epsilon=epsilon),
            *(
                _LINEAR.format(y=f"{part}{n}", x=f"normed{n}", name=f"{layer}_attention_attention_{part}")
                for part in ("query", "key", "value")
            ),
            _ATTENTION.format(n=n),
            _LINEAR.format(y=f"mixed{n}", x=f"attended{n}", name=f"{layer}_attention_output_dense"),
            f"step{n} = Mul(mixed{n}, {layer}_layer_scale1_lambda1) middle{n} = Add(x{n}, step{n})",
            _NORM.format(y=f"renormed{n}", x=f"middle{n}", name=f"{layer}_norm2", epsilon=epsilon),
            _LINEAR.format(y=f"wide{n}", x=f"renormed{n}", name=f"{layer}_mlp_fc1"),
            f"active{n} = Gelu(wide{n})",
            _LINEAR.format(y=f"narrow{n}", x=f"active{n}", name=f"{layer}_mlp_fc2"),
            f"next{n} = Mul(narrow{n}, {layer}_layer_scale2_lambda1) x{n + 1} = Add(middle{n}, next{n})",
        ]
    lines.append(_NORM.format(y="last_hidden_state", x=f"x{count}", name="layernorm", epsilon=epsilon))
    signature = f"(float[1, 3, height, width] pixel_values) => (float[1, tokens, {width}] last_hidden_state)"
    body = "\n".join(lines)
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> dinov2 {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return bytes(model.SerializeToString())
