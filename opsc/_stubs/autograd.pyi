# Written by tools/write_stubs.py. Do not edit.
# mypy: disable-error-code="overload-overlap"

from typing import Literal

from numpy.typing import ArrayLike

from opsc._core.checks import Array, Int, Ints, Real, ZOrigin
from opsc._ops.points.roiaware import Mode

def boxes_to_corners(boxes: ArrayLike) -> Array:
    """Return the four corners of each rotated rectangle."""

def correlation(
    input1: ArrayLike,
    input2: ArrayLike,
    kernel_size: Ints = 1,
    max_displacement: Ints | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    dilation_patch: Ints = 1,
    *,
    patch_size: Ints | None = None,
    offset: Ints = 0,
    scale: Real = 1.0,
) -> Array:
    """Compare each position of one feature map with displaced positions of another."""

def correlation_lookup(
    input1: ArrayLike, input2: ArrayLike, coords: ArrayLike, radius: Int
) -> Array:
    """Compare each position of one feature map with a window of another, at given coordinates."""

def diff_iou_rotated_2d(box1: ArrayLike, box2: ArrayLike) -> Array:
    """Return the intersection over union of each pair of rotated rectangles."""

def diff_iou_rotated_3d(box1: ArrayLike, box2: ArrayLike, *, z_origin: ZOrigin = "center") -> Array:
    """Return the intersection over union of each pair of upright 3D boxes."""

def flow_warp(input: ArrayLike, flow: ArrayLike) -> Array:
    """Sample an image at each pixel's position plus its flow."""

def psa_mask(
    input: ArrayLike, psa_type: Literal["collect", "distribute"] | Int, mask_size: Ints
) -> Array:
    """Turn a mask centred on each position into an attention map over all positions."""

def roiaware_pool3d(
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = 128,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
) -> Array:
    """Pool the features of the points in each 3D box onto a grid that turns with the box."""

def roiaware_pool3d_sparse(
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = 128,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
) -> tuple[Array, Array, Array]:
    """Return only the occupied voxels of `roiaware_pool3d`, in row-major order."""

def roipoint_pool3d(
    points: ArrayLike,
    point_features: ArrayLike,
    boxes: ArrayLike,
    num_sampled_points: Int = 512,
    *,
    z_origin: ZOrigin = "bottom",
) -> tuple[Array, Array]:
    """Gather the first points inside each 3D box, repeating them if there are too few."""

def rotated_iou_loss(
    pred: ArrayLike,
    target: ArrayLike,
    mode: Literal["linear", "log", "square", "giou", "diou"] = "linear",
    *,
    z_origin: ZOrigin = "center",
) -> Array:
    """Return an IoU loss for each pair of rotated boxes."""

def sample_bilinear(
    input: ArrayLike, coords: ArrayLike, padding: Literal["zeros", "border"] = "zeros"
) -> Array:
    """Sample an image at any coordinates, by bilinear interpolation."""
