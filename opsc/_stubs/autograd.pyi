# Written by tools/write_stubs.py. Do not edit.
# mypy: disable-error-code="overload-overlap"

from typing import Literal

from numpy.typing import ArrayLike

from opsc._core.checks import (
    Array,
    Int,
    Ints,
    Real,
    ZOrigin,
)
from opsc._ops.losses.focal import Reduction
from opsc._ops.points.roiaware import Mode

def active_rotated_filter(input: ArrayLike, indices: ArrayLike) -> Array:
    """Make R turned copies of each filter, by moving its elements."""

def assign_score_withk(
    scores: ArrayLike,
    point_features: ArrayLike,
    center_features: ArrayLike,
    knn_idx: ArrayLike,
    aggregate: Literal["sum", "avg", "mean", "max"] = "sum",
) -> Array:
    """Combine M versions of each neighbour's features by its scores, as PAConv does."""

def bezier_align(
    input: ArrayLike,
    beziers: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
) -> Array:
    """Run the average `roi_align` on regions between two cubic Bezier curves."""

def border_align(input: ArrayLike, boxes: ArrayLike, pool_size: Int) -> Array:
    """Take the largest of evenly spaced samples along each side of each box."""

def boxes_to_corners(boxes: ArrayLike) -> Array:
    """Return the four corners of each rotated rectangle."""

def carafe(
    features: ArrayLike,
    masks: ArrayLike,
    kernel_size: Int,
    group_size: Int = 1,
    scale_factor: Int = 2,
) -> Array:
    """Upsample features, blending a window of them with other weights at each output pixel."""

def chamfer_distance(points1: ArrayLike, points2: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """Find each point's squared distance to the nearest point of the other cloud."""

def convex_giou(pointsets: ArrayLike, polygons: ArrayLike) -> tuple[Array, Array]:
    """Return the GIoU of each set's convex hull with its own quadrilateral, and its gradient."""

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

def deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
    deform_groups: Int = 1,
) -> Array:
    """Convolve an image, with each tap at each position moved by its own offset."""

def deform_roi_pool(
    input: ArrayLike,
    rois: ArrayLike,
    offset: ArrayLike | None,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    gamma: Real = 0.1,
) -> Array:
    """Run the aligned, average `roi_align` with each bin moved by its own offset."""

def diff_iou_rotated_2d(box1: ArrayLike, box2: ArrayLike) -> Array:
    """Return the intersection over union of each pair of rotated rectangles."""

def diff_iou_rotated_3d(box1: ArrayLike, box2: ArrayLike, *, z_origin: ZOrigin = "center") -> Array:
    """Return the intersection over union of each pair of upright 3D boxes."""

def dynamic_scatter(
    feats: ArrayLike,
    coors: ArrayLike,
    reduce_type: Literal["max", "mean", "avg", "sum"] = "max",
    *,
    keep_negative: bool = False,
) -> tuple[Array, Array, Array, Array]:
    """Reduce the features of the points in each occupied voxel."""

def flow_warp(input: ArrayLike, flow: ArrayLike) -> Array:
    """Sample an image at each pixel's position plus its flow."""

def gather_points(features: ArrayLike, indices: ArrayLike) -> Array:
    """Take the features of chosen points. A point that is chosen twice sums its gradients."""

def grouping_operation(features: ArrayLike, indices: ArrayLike) -> Array:
    """Take the features of each group of points that `ball_query` or `knn` found."""

def modulated_deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    mask: ArrayLike | None,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
    deform_groups: Int = 1,
) -> Array:
    """Run `deform_conv2d` with each sample scaled by a mask, and add a bias. This is DCNv2."""

def multi_scale_deformable_attn(
    value: ArrayLike,
    spatial_shapes: ArrayLike,
    level_start_index: ArrayLike | None,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
) -> Array:
    """Give each query a weighted sum of bilinear samples from several feature maps."""

def prroi_pool(
    features: ArrayLike, rois: ArrayLike, output_size: Ints, spatial_scale: Real = 1.0
) -> Array:
    """Pool each region of interest to a fixed grid, by the exact mean over each bin."""

def psa_mask(
    input: ArrayLike, psa_type: Literal["collect", "distribute"] | Int, mask_size: Ints
) -> Array:
    """Turn a mask centred on each position into an attention map over all positions."""

def riroi_align_rotated(
    features: ArrayLike,
    rois: ArrayLike,
    out_size: Ints,
    spatial_scale: Real = 1.0,
    num_samples: Int = 0,
    num_orientations: Int = 8,
    clockwise: bool = False,
) -> Array:
    """Run the unaligned `roi_align_rotated`, and turn the orientation channels with each RoI."""

def roi_align(
    input: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    pool_mode: Literal["avg", "mean", "max"] = "avg",
    aligned: bool = True,
) -> Array:
    """Pool each region of interest to a fixed grid, from bilinear samples."""

def roi_align_rotated(
    input: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Array:
    """Run the average `roi_align` on rotated regions."""

def roi_pool(
    input: ArrayLike, rois: ArrayLike, output_size: Ints, spatial_scale: Real = 1.0
) -> Array:
    """Pool each region of interest to a fixed grid, by the largest pixel that each bin touches."""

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

def rotated_feature_align(
    features: ArrayLike, best_rbboxes: ArrayLike, spatial_scale: Real = 0.125, points: Int = 1
) -> Array:
    """Add to each pixel the features at its own box, as R3Det does."""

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

def sigmoid_focal_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    reduction: Reduction = "mean",
) -> Array:
    """Return RetinaNet's focal loss, in which each class is a question of yes or no."""

def softmax_focal_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    reduction: Reduction = "mean",
) -> Array:
    """Return the focal loss of classes that exclude each other."""

def sparse_conv(
    features: ArrayLike, neighbours: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> Array:
    """Convolve the features of active sites. The table decides what kind of layer it is."""

def sparse_max_pool(features: ArrayLike, neighbours: ArrayLike, *, initial: Real = 0.0) -> Array:
    """Take the maximum of each site's neighbours and `initial`."""

def sparse_to_dense(
    features: ArrayLike, coords: ArrayLike, spatial_shape: Ints, batch_size: Int = 1
) -> Array:
    """Put the features of active sites on their grid, with zeros elsewhere."""

def stack_group_points(
    features: ArrayLike, indices: ArrayLike, feature_counts: ArrayLike, index_counts: ArrayLike
) -> Array:
    """Run `grouping_operation` on clouds of different sizes, given one after the other."""

def three_interpolate(features: ArrayLike, indices: ArrayLike, weight: ArrayLike) -> Array:
    """Give each target a weighted sum of its neighbours' features."""

def tin_shift(input: ArrayLike, shift: ArrayLike) -> Array:
    """Move each group of channels along time by its own number of frames, and fill with zeros."""
