"""The calling convention of mmcv's compiled extension, on NumPy arrays or CuPy's.

The caller allocates the outputs, which may have any strides. They are overwritten whole, and only
after every size, dtype and stored index has been checked.
"""

from __future__ import annotations

import numpy as _np
from numpy.typing import ArrayLike as _ArrayLike

from opsc._core import checks as _checks
from opsc._core.arrays import fill as _fill
from opsc._core.call import Call as _Call
from opsc._core.checks import Array as _Array
from opsc._ops.attention import psa_mask as _psa
from opsc._ops.boxes.sort_vertices import sort_vertices as _sort_vertices
from opsc._ops.matching.correlation import Correlation as _Correlation
from opsc._ops.points import roiaware as _roiaware
from opsc._ops.points import voxel_tables as _tables

__all__ = [
    "correlation_backward",
    "correlation_forward",
    "diff_iou_rotated_sort_vertices_forward",
    "psamask_backward",
    "psamask_forward",
    "roiaware_pool3d_backward",
    "roiaware_pool3d_forward",
]

_INT32 = _np.dtype(_np.int32)


def _typed(name: str, value: object, dtype: type) -> _Array:
    array = _checks.as_operand(name, value)
    if array.dtype != dtype:
        raise TypeError(f"{name} must have dtype {_np.dtype(dtype)}, got {array.dtype}")
    return array


def _psa_operator(
    psa_type: int, h_mask: int, w_mask: int, half_h: int, half_w: int
) -> _psa.PsaMask:
    low = -_checks.OPTION_LIMIT
    return _psa.PsaMask(
        _checks.choice("psa_type", psa_type, _psa.DISTRIBUTES),
        (_checks.integer("h_mask", h_mask, 1), _checks.integer("w_mask", w_mask, 1)),
        (_checks.integer("half_h_mask", half_h, low), _checks.integer("half_w_mask", half_w, low)),
    )


def _feature_map(name: str, value: _ArrayLike, num_: int, height: int, width: int) -> _Array:
    sizes = {"num_": num_, "h_feature": height, "w_feature": width}
    n, h, w = (_checks.integer(key, size, 0, _checks.COUNT_LIMIT) for key, size in sizes.items())
    array = _checks.as_operand(name, value)
    _checks.check_shape(f"by num_, h_feature and w_feature, {name}", array.shape, n, "C", h, w)
    return array


def psamask_forward(
    input: _ArrayLike,
    output: _Array,
    psa_type: int,
    num_: int,
    h_feature: int,
    w_feature: int,
    h_mask: int,
    w_mask: int,
    half_h_mask: int,
    half_w_mask: int,
) -> None:
    """Fill `output` with `opsc.psa_mask` of `input`.

    Parameters
    ----------
    input : array_like, shape ``(num_, h_mask * w_mask, h_feature, w_feature)``
        Each position's mask.
    output : ndarray, shape ``(num_, h_feature * w_feature, h_feature, w_feature)``
        Receives the attention maps.
    psa_type : int
        0 to collect, 1 to distribute.
    num_, h_feature, w_feature : int
        The number of maps, and their height and width.
    h_mask, w_mask : int
        The height and width of a mask.
    half_h_mask, half_w_mask : int
        The mask cell that points at a position itself.

    See Also
    --------
    opsc.psa_mask, opsc.ext.psamask_backward

    Examples
    --------
    >>> output = np.empty((1, 2, 1, 2))
    >>> opsc.ext.psamask_forward(np.ones((1, 1, 1, 2)), output, 0, 1, 1, 2, 1, 1, 0, 0)
    >>> output.ravel()
    array([1., 0., 0., 1.])
    """
    op = _psa_operator(psa_type, h_mask, w_mask, half_h_mask, half_w_mask)
    masks = _feature_map("input", input, num_, h_feature, w_feature)
    _fill(output=(output, _Call(op, masks).outputs()[0]))


def psamask_backward(
    grad_output: _ArrayLike,
    grad_input: _Array,
    psa_type: int,
    num_: int,
    h_feature: int,
    w_feature: int,
    h_mask: int,
    w_mask: int,
    half_h_mask: int,
    half_w_mask: int,
) -> None:
    """Fill `grad_input` with the gradient of `psamask_forward`, whose shapes and options apply.

    Parameters
    ----------
    grad_output : array_like
        The gradient of the forward pass's `output`.
    grad_input : ndarray
        Receives that of its `input`.
    psa_type, num_, h_feature, w_feature, h_mask, w_mask, half_h_mask, half_w_mask : int
        As in the forward pass.

    See Also
    --------
    opsc.psa_mask_backward, opsc.ext.psamask_forward

    Examples
    --------
    >>> grad_input = np.empty((1, 1, 1, 2))
    >>> opsc.ext.psamask_backward(np.ones((1, 2, 1, 2)), grad_input, 0, 1, 1, 2, 1, 1, 0, 0)
    >>> grad_input.ravel()
    array([1., 1.])
    """
    op = _psa_operator(psa_type, h_mask, w_mask, half_h_mask, half_w_mask)
    grad = _feature_map("grad_output", grad_output, num_, h_feature, w_feature)
    _fill(grad_input=(grad_input, _Call(op, *op.stand_ins(grad)).gradients([grad])[0]))


def _correlation_operator(*options: int) -> _Correlation:
    names = [
        s + axis for s in ("k", "patch", "pad", "dilation", "dilation_patch", "d") for axis in "HW"
    ]
    if len(options) != len(names):
        raise TypeError(f"the options must be {', '.join(names)}, got {len(options)} values")
    values = [
        _checks.integer(name, value, 0 if "pad" in name else 1)
        for name, value in zip(names, options)
    ]
    kernel, patch, padding, dilation, dilation_patch, stride = zip(values[::2], values[1::2])
    return _Correlation(patch, kernel, stride, padding, dilation, dilation_patch, (0, 0), 1.0)


def correlation_forward(
    input1: _ArrayLike,
    input2: _ArrayLike,
    output: _Array,
    kH: int,
    kW: int,
    patchH: int,
    patchW: int,
    padH: int,
    padW: int,
    dilationH: int,
    dilationW: int,
    dilation_patchH: int,
    dilation_patchW: int,
    dH: int,
    dW: int,
) -> None:
    """Fill `output` with `opsc.correlation` of the inputs.

    Parameters
    ----------
    input1, input2 : array_like, shape (N, C, H, W)
        The feature maps. The second is the one that is displaced.
    output : ndarray, shape (N, patchH, patchW, oH, oW)
        Receives the cost volume.
    kH, kW : int
        The size of the kernel, which is the window that is summed.
    patchH, patchW : int
        The number of displacements along each axis.
    padH, padW, dilationH, dilationW : int
        The kernel's padding and dilation.
    dilation_patchH, dilation_patchW : int
        The step between displacements.
    dH, dW : int
        The kernel's stride.

    See Also
    --------
    opsc.correlation, opsc.ext.correlation_backward

    Examples
    --------
    >>> image, output = np.ones((1, 4, 1, 2)), np.empty((1, 1, 3, 1, 2))
    >>> opsc.ext.correlation_forward(image, image, output, 1, 1, 1, 3, 0, 0, 1, 1, 1, 1, 1, 1)
    >>> output.ravel()
    array([0., 4., 4., 4., 4., 0.])
    """
    op = _correlation_operator(
        kH, kW, patchH, patchW, padH, padW, dilationH, dilationW,
        dilation_patchH, dilation_patchW, dH, dW,
    )  # fmt: skip
    _fill(output=(output, _Call(op, input1, input2).outputs()[0]))


def correlation_backward(
    grad_output: _ArrayLike,
    input1: _ArrayLike,
    input2: _ArrayLike,
    grad_input1: _Array,
    grad_input2: _Array,
    kH: int,
    kW: int,
    patchH: int,
    patchW: int,
    padH: int,
    padW: int,
    dilationH: int,
    dilationW: int,
    dilation_patchH: int,
    dilation_patchW: int,
    dH: int,
    dW: int,
) -> None:
    """Fill both gradients of `correlation_forward`, whose shapes and options apply.

    Parameters
    ----------
    grad_output : array_like
        The gradient of the forward pass's `output`.
    input1, input2 : array_like
        Its inputs.
    grad_input1, grad_input2 : ndarray
        They receive the inputs' gradients.
    kH, kW, patchH, patchW, padH, padW, dilationH, dilationW : int
        As in the forward pass.
    dilation_patchH, dilation_patchW, dH, dW : int
        As in the forward pass.

    See Also
    --------
    opsc.correlation_backward, opsc.ext.correlation_forward

    Examples
    --------
    >>> image, grad = np.ones((1, 1, 1, 2)), np.ones((1, 1, 3, 1, 2))
    >>> grads = np.empty((2, 1, 1, 1, 2))
    >>> options = 1, 1, 1, 3, 0, 0, 1, 1, 1, 1, 1, 1
    >>> opsc.ext.correlation_backward(grad, image, image, *grads, *options)
    >>> grads.ravel()
    array([2., 2., 2., 2.])
    """
    op = _correlation_operator(
        kH, kW, patchH, patchW, padH, padW, dilationH, dilationW,
        dilation_patchH, dilation_patchW, dH, dW,
    )  # fmt: skip
    grad = _checks.as_operand("grad_output", grad_output)
    _checks.check_shape("grad_output", grad.shape, "N", patchH, patchW, "oH", "oW")
    grad1, grad2 = _Call(op, input1, input2).gradients([grad_output])
    _fill(grad_input1=(grad_input1, grad1), grad_input2=(grad_input2, grad2))


def _voxel_table(pts_idx_of_voxels: object) -> _Array:
    table = _typed("pts_idx_of_voxels", pts_idx_of_voxels, _np.int32)
    _checks.check_shape("pts_idx_of_voxels", table.shape, "R", "ox", "oy", "oz", "slots")
    if 0 in table.shape[1:]:
        raise ValueError(f"pts_idx_of_voxels must have voxels and slots, got shape {table.shape}")
    return table


def _pool_into(
    kind: type[_roiaware.RoiawarePool3d],
    z_at_centre: bool,
    inputs: tuple[_ArrayLike, ...],
    argmax: _Array,
    pts_idx_of_voxels: _Array,
    pooled_features: _Array,
    pool_method: int,
) -> None:
    table = _voxel_table(pts_idx_of_voxels)
    average = _checks.choice("pool_method", pool_method, _roiaware.AVERAGES)
    op = kind(table.shape[1:4], table.shape[4] - 1, average, z_at_centre)
    _tables.pool_into(op, _Call(op, *inputs), argmax, pts_idx_of_voxels, pooled_features)


def roiaware_pool3d_forward(
    rois: _ArrayLike,
    pts: _ArrayLike,
    pts_feature: _ArrayLike,
    argmax: _Array,
    pts_idx_of_voxels: _Array,
    pooled_features: _Array,
    pool_method: int,
) -> None:
    """Fill `pooled_features` with `opsc.roiaware_pool3d`, and two tables for its backward.

    Parameters
    ----------
    rois, pts, pts_feature : array_like, shapes (R, 7), (P, 3) and (P, C)
        The boxes, with ``z`` at the bottom, then the points and their features.
    argmax : ndarray of int32, shape (R, ox, oy, oz, C)
        Receives the point with the first maximum, or -1 for an empty voxel, in either mode.
    pts_idx_of_voxels : ndarray of int32, shape (R, ox, oy, oz, max_pts_per_voxel)
        Receives each voxel's count, then its points, then zeros.
    pooled_features : ndarray, shape (R, ox, oy, oz, C)
        Receives the result. Its shape sets the grid.
    pool_method : int
        0 for the maximum, 1 for the mean.

    See Also
    --------
    opsc.roiaware_pool3d, opsc.ext.roiaware_pool3d_backward

    Examples
    --------
    >>> argmax, table = np.empty((1, 1, 1, 1, 1), np.int32), np.empty((1, 1, 1, 1, 4), np.int32)
    >>> roi, pts, pooled = [[0, 0, 0, 4, 2, 2, 0]], [[1, 0, 1], [-1, 0, 1]], np.empty(argmax.shape)
    >>> opsc.ext.roiaware_pool3d_forward(roi, pts, [[5], [7]], argmax, table, pooled, 0)
    >>> print(pooled.ravel(), argmax.ravel(), table.ravel())
    [7.] [1] [2 0 1 0]
    """
    buffers = argmax, pts_idx_of_voxels, pooled_features
    _pool_into(_roiaware.RoiawarePool3d, False, (rois, pts, pts_feature), *buffers, pool_method)


def roiaware_pool3d_backward(
    pts_idx_of_voxels: _ArrayLike,
    argmax: _ArrayLike,
    grad_out: _ArrayLike,
    grad_in: _Array,
    pool_method: int,
) -> None:
    """Fill `grad_in`, shaped (P, C), with the gradient of `roiaware_pool3d_forward`'s features.

    Parameters
    ----------
    pts_idx_of_voxels, argmax : array_like of int32
        The forward pass's tables. The mean reads the first, and the maximum the second.
    grad_out : array_like, shape (R, ox, oy, oz, C)
        The gradient of the pooled features.
    grad_in : ndarray, shape (P, C)
        Receives that of the points' features.
    pool_method : int
        0 for the maximum, 1 for the mean.

    See Also
    --------
    opsc.roiaware_pool3d_backward, opsc.ext.roiaware_pool3d_forward

    Examples
    --------
    >>> argmax, table = np.int32([[[[[1]]]]]), np.int32([[[[[2, 0, 1, 0]]]]])
    >>> grad_in = np.empty((2, 1))
    >>> opsc.ext.roiaware_pool3d_backward(table, argmax, np.ones(argmax.shape), grad_in, 1)
    >>> grad_in.ravel()
    array([0.5, 0.5])
    """
    table, winners = _voxel_table(pts_idx_of_voxels), _typed("argmax", argmax, _np.int32)
    grad = _checks.as_operand("grad_out", grad_out)
    _checks.check_shape("grad_out", grad.shape, *table.shape[:4], "C")
    _checks.check_shape("argmax", winners.shape, *grad.shape)
    shape = _checks.as_operand("grad_in", grad_in).shape
    _checks.check_shape("grad_in", shape, "P", grad.shape[4])
    _checks.common_device({"pts_idx_of_voxels": table, "argmax": winners, "grad_out": grad})
    average = _checks.choice("pool_method", pool_method, _roiaware.AVERAGES)
    _fill(grad_in=(grad_in, _tables.listed_gradient(table, winners, grad, average, shape[0])))


def diff_iou_rotated_sort_vertices_forward(
    vertices: _ArrayLike, mask: _ArrayLike, num_valid: _ArrayLike
) -> _Array:
    """Return `opsc.sort_vertices` of a float32, a bool and an int32 array.

    Parameters
    ----------
    vertices : array_like of float32, shape (B, N, 24, 2)
        8 corners, then 16 edge crossings, centred on the mean of the valid ones.
    mask : array_like of bool, shape (B, N, 24)
        Which vertices are valid.
    num_valid : array_like of int32, shape (B, N)
        Must equal ``mask.sum(2)``.

    See Also
    --------
    opsc.sort_vertices

    Examples
    --------
    >>> nothing = np.zeros((1, 1, 24, 2), np.float32), np.zeros((1, 1, 24), bool), np.int32([[0]])
    >>> opsc.ext.diff_iou_rotated_sort_vertices_forward(*nothing).ravel()
    array([8, 8, 8, 8, 8, 8, 8, 8, 8], dtype=int32)
    """
    return _sort_vertices(
        _typed("vertices", vertices, _np.float32),
        _typed("mask", mask, _np.bool_),
        _typed("num_valid", num_valid, _np.int32),
    )
