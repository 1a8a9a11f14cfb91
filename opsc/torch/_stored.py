"""The operators that graphs stored with older format versions name. Each forwards to today's.

Never remove or change a line: users' traced and exported models depend on it.
"""

from collections.abc import Callable
from typing import Any

from opsc._core.description import Operator
from opsc.torch import _library
from opsc.torch._functions.derived import constant

_PAIR = "Tensor box1, Tensor box2, int measure"
_NMS = "float threshold, bool clockwise"
_POOL = (
    "Tensor rois, Tensor pts, Tensor pts_feature, "
    "int[] grid, int cap, bool average, bool z_at_centre"
)
_INSIDE = "Tensor points, Tensor boxes, bool z_at_centre"
_GRID = "Tensor points, float[] size, float[] limits"

# The old name: today's name, the old arguments, and which of today's outputs it returns.
_VERSION_1 = {
    "BoxIouRotated": (
        "box_iou_rotated",
        "Tensor boxes1, Tensor boxes2, int measure, bool aligned, bool clockwise",
        [0],
    ),
    "BoxesIou3d": ("boxes_iou3d", "Tensor boxes1, Tensor boxes2", [0]),
    "BoxesOverlapBev": ("boxes_overlap_bev", "Tensor boxes1, Tensor boxes2", [0]),
    "BoxesToCorners": ("boxes_to_corners", "Tensor boxes", [0]),
    "CornersToBoxes": ("corners_to_boxes", "Tensor corners, float start, bool long_edge", [0]),
    "Correlation": (
        "correlation",
        "Tensor input1, Tensor input2, int[] patch_size, int[] kernel_size, int[] stride, "
        "int[] padding, int[] dilation, int[] dilation_patch, int[] offset, float scale",
        [0],
    ),
    "DiffIouRotated2d": ("diff_iou_rotated_2d", _PAIR, [0]),
    "DiffIouRotated3d": ("diff_iou_rotated_3d", _PAIR, [0]),
    "DynamicVoxelization": ("dynamic_voxelization", _GRID, [0]),
    "FlowWarp": ("flow_warp", "Tensor input, Tensor flow", [0]),
    "HardVoxelization": (
        "hard_voxelization",
        f"{_GRID}, int max_points, int max_voxels",
        [0, 1, 2],
    ),
    "Nms3d": ("nms3d", f"Tensor boxes, Tensor scores, {_NMS}", [0]),
    "Nms3dNormal": ("nms3d_normal", f"Tensor boxes, Tensor scores, {_NMS}", [0]),
    "NmsRotated": ("nms_rotated", f"Tensor boxes, Tensor scores, Tensor? labels, {_NMS}", [0]),
    "PointsInBoxesAll": ("points_in_boxes_all", _INSIDE, [0]),
    "PointsInBoxesPart": ("points_in_boxes_part", _INSIDE, [0]),
    "PsaMask": ("psa_mask", "Tensor input, bool distribute, int[] mask_size, int[] centre", [0]),
    "RoiawarePool3d": ("roiaware_pool3d", _POOL, [0]),
    "RoiawarePool3dSparse": ("roiaware_pool3d_sparse", _POOL, [1, 2, 0]),
    "RoipointPool3d": (
        "roipoint_pool3d",
        "Tensor points, Tensor point_features, Tensor boxes, int samples, bool z_at_centre",
        [0, 1],
    ),
    "RotatedIouLoss": ("rotated_iou_loss", "Tensor pred, Tensor target, int measure", [0]),
    "SortVertices": ("sort_vertices", "Tensor vertices, Tensor mask, Tensor num_valid", [0]),
}

# The backward operators that version 2 had with one result, and their arguments after the state.
_FOCAL = "Tensor input, Tensor target, Tensor? weight, float gamma, float alpha, int reduction"
_VERSION_2 = {
    "sigmoid_focal_loss": ("loss", _FOCAL),
    "softmax_focal_loss": ("loss", _FOCAL),
    "three_interpolate": ("output", "Tensor features, Tensor indices, Tensor weight"),
}

_SCATTER = "Tensor feats, Tensor coors, int reduction"
_SPARSE_POOL = "Tensor features, Tensor neighbours"
# The old name: today's name, the old arguments, and the values of the options that follow them.
_VERSION_3 = {
    "contour_expand": (
        "contour_expand",
        "Tensor kernel_mask, Tensor internal_kernel_label, int min_kernel_area",
        (True,),
    ),
    "dynamic_scatter": ("dynamic_scatter", _SCATTER, (False, False)),
    "dynamic_scatter_signed": ("dynamic_scatter", _SCATTER, (True, False)),
    "riroi_align_rotated": (
        "riroi_align_rotated",
        "Tensor features, Tensor rois, int[] output_size, float spatial_scale, int sampling_ratio, "
        "bool aligned, bool clockwise, int orientations",
        (True,),
    ),
    "rotated_feature_align": (
        "rotated_feature_align",
        "Tensor features, Tensor best_rbboxes, float spatial_scale, int points",
        (True,),
    ),
    "sparse_max_pool": ("sparse_max_pool", _SPARSE_POOL, (0.0, True)),
    "sparse_max_pool_from": ("sparse_max_pool", f"{_SPARSE_POOL}, float initial", (True,)),
}
# Until version 3 it had no gradient.
_MASKED_CONV = (
    "masked_conv2d(Tensor input, Tensor mask, Tensor weight, Tensor? bias, int[] stride, "
    "int[] padding, int[] dilation, int groups, int deform_groups) -> Tensor"
)


def _serve(schema: str, kernel: Callable[..., Any]) -> None:
    _library.LIBRARY.define(schema)
    _library.LIBRARY.impl(schema.partition("(")[0], kernel, "CompositeImplicitAutograd")


def _tensors(count: int) -> str:
    return f"({', '.join(['Tensor'] * count)})"


def _masked_conv_without_gradient(*args: Any) -> Any:
    return _library.REGISTRATIONS["masked_conv2d"].forward_op(*map(constant, args))


def _define_with_fewer_options(
    old_name: str, name: str, arguments: str, options: tuple[Any, ...]
) -> None:
    today = _library.REGISTRATIONS[name]
    outputs = today.operator.outputs
    results = _tensors(len(outputs) + bool(today.operator.saved))
    _serve(f"{old_name}({arguments}) -> {results}", lambda *a: today.forward_op(*a, *options))
    if today.operator.differentiable_inputs:
        leading = f"Tensor? grad_{next(iter(outputs))}, Tensor? state, bool[] needed"
        schema = f"{old_name}_backward({leading}, {arguments}) -> Tensor"
        _serve(schema, lambda *a: today.backward_op(*a, *options))


def _define_first_gradient(name: str, output: str, arguments: str) -> None:
    def backward(grad: Any, state: Any, needed: list[bool], *args: Any) -> Any:
        return _library.REGISTRATIONS[name].backward_op(
            grad, state, [needed[0], False, False], *args
        )[0]

    leading = f"Tensor? grad_{output}, Tensor? state, bool[] needed"
    _serve(f"{name}_backward({leading}, {arguments}) -> Tensor", backward)


def _define(old_name: str, name: str, arguments: str, order: list[int]) -> None:
    operator = _library.REGISTRATIONS[name].operator
    names = [argument.split()[1] for argument in arguments.split(",")]

    def split(args: tuple[Any, ...]) -> tuple[Operator, list[Any]]:
        given = {key: tuple(a) if isinstance(a, list) else a for key, a in zip(names, args)}
        inputs = [given.pop(key, None) for key in operator.inputs]
        return operator(**given), inputs

    def forward(*args: Any) -> Any:
        outputs = _library.outputs(*split(args))
        return _library.unless_single([outputs[position] for position in order])

    def backward(grad: Any, *args: Any) -> Any:
        op, inputs = split(args)
        gradients = _library.gradients(
            op, [grad], None, [s.grad for s in op.inputs.values()], inputs
        )
        return _library.unless_single([gradients[i] for i in op.differentiable_inputs])

    for suffix, first, results, kernel in [
        ("", "", len(order), forward),
        ("Backward", "Tensor grad, ", len(operator.differentiable_inputs), backward),
    ]:
        if results:
            _serve(f"{old_name}{suffix}({first}{arguments}) -> {_tensors(results)}", kernel)


def define_old_operators() -> None:
    for old_name, entry in _VERSION_1.items():
        _define(old_name, *entry)
    for name, (output, arguments) in _VERSION_2.items():
        _define_first_gradient(name, output, arguments)
    for old_name, (name, arguments, options) in _VERSION_3.items():
        _define_with_fewer_options(old_name, name, arguments, options)
    _serve(_MASKED_CONV, _masked_conv_without_gradient)
