# Written by tools/write_stubs.py. Do not edit.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Sequence
from typing import Literal, overload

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
from opsc._ops.points.voxelization import Range, VoxelSize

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

def ball_query(
    points: ArrayLike,
    centers: ArrayLike,
    radius: Real,
    sample_num: Int | None,
    *,
    min_radius: Real = 0.0,
) -> tuple[Array, Array]:
    """Find the first points, by index, within a radius of each centre."""

def bbox_overlaps(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    offset: Int = 0,
) -> Array:
    """Return the IoU of every pair of upright boxes from two sets."""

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

def box_iou_quadri(
    polygons1: ArrayLike,
    polygons2: ArrayLike,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
) -> Array:
    """Return the IoU of every pair of quadrilaterals from two sets."""

def box_iou_rotated(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Array:
    """Return the IoU of every pair of rotated rectangles from two sets."""

def boxes_iou3d(boxes1: ArrayLike, boxes2: ArrayLike, *, z_origin: ZOrigin = "center") -> Array:
    """Return the IoU of every pair of upright 3D boxes from two sets."""

def boxes_overlap_bev(boxes1: ArrayLike, boxes2: ArrayLike) -> Array:
    """Return the area that every pair of 3D boxes from two sets shares, seen from above."""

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

def contour_expand(
    kernel_mask: ArrayLike,
    internal_kernel_label: ArrayLike,
    min_kernel_area: Int = 0,
    *,
    like_mmcv: bool = False,
) -> Array:
    """Grow labelled seeds over ever wider masks, as PSENet does."""

def convex_giou(pointsets: ArrayLike, polygons: ArrayLike) -> tuple[Array, Array]:
    """Return the GIoU of each set's convex hull with its own quadrilateral, and its gradient."""

def convex_iou(pointsets: ArrayLike, polygons: ArrayLike) -> Array:
    """Return the IoU of the convex hull of each set of points with every quadrilateral."""

def corners_to_boxes(
    corners: ArrayLike, convention: Literal["le90", "le135", "oc", "oc_negative"] = "le90"
) -> Array:
    """Return the rectangle of least area around each set of points."""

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
    keep_negative: bool | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Reduce the features of the points in each occupied voxel."""

def flow_warp(input: ArrayLike, flow: ArrayLike) -> Array:
    """Sample an image at each pixel's position plus its flow."""

def furthest_point_sample(points: ArrayLike, num_points: Int) -> Array:
    """Pick the first point of a cloud, and then always the one furthest from the picks."""

def furthest_point_sample_with_dist(distances: ArrayLike, num_points: Int) -> Array:
    """Run `furthest_point_sample` on distances of any kind, given as a matrix."""

def gather_points(features: ArrayLike, indices: ArrayLike) -> Array:
    """Take the features of chosen points. A point that is chosen twice sums its gradients."""

def grouping_operation(features: ArrayLike, indices: ArrayLike) -> Array:
    """Take the features of each group of points that `ball_query` or `knn` found."""

def inverse_neighbours(neighbours: ArrayLike, num_inputs: Int) -> Array:
    """Run a table backwards, for an inverse layer, which restores the sites of an earlier one."""

def knn(points: ArrayLike, queries: ArrayLike, k: Int) -> tuple[Array, Array]:
    """Find the `k` nearest points to each query."""

def masked_conv2d(
    input: ArrayLike,
    mask: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
) -> Array:
    """Convolve an image at chosen positions only."""

def min_area_polygons(pointsets: ArrayLike) -> Array:
    """Return the corners of the rectangle of least area around each set of points."""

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
    *,
    points_per_level: Sequence[Int] | None = None,
) -> Array:
    """Give each query a weighted sum of bilinear samples from several feature maps."""

def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real,
    labels: ArrayLike | None = None,
    *,
    offset: Int = 0,
) -> Array:
    """Keep each upright box that no kept, better one overlaps too much."""

def nms3d(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: Real, labels: ArrayLike | None = None
) -> Array:
    """Run `nms_rotated` on 3D boxes as seen from above."""

def nms3d_normal(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: Real, labels: ArrayLike | None = None
) -> Array:
    """Run `nms3d` with every yaw taken as 0."""

def nms_match(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real,
    labels: ArrayLike | None = None,
    *,
    offset: Int = 0,
) -> Array:
    """Run `nms`, and say which kept box accounts for each box."""

def nms_quadri(
    polygons: ArrayLike, scores: ArrayLike, iou_threshold: Real, labels: ArrayLike | None = None
) -> Array:
    """Keep each quadrilateral that no kept, better one overlaps too much."""

def nms_rotated(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real,
    labels: ArrayLike | None = None,
    clockwise: bool = True,
) -> Array:
    """Keep each rotated rectangle that no kept, better one overlaps too much."""

def pixel_group(
    score: ArrayLike,
    mask: ArrayLike,
    embedding: ArrayLike,
    kernel_label: ArrayLike,
    kernel_contour: ArrayLike,
    kernel_region_num: Int,
    distance_threshold: Real,
) -> tuple[Array, Array]:
    """Grow labelled seeds over the pixels of a mask that resemble them, as PAN does."""

def points_in_boxes_all(
    points: ArrayLike, boxes: ArrayLike, *, z_origin: ZOrigin = "bottom"
) -> Array:
    """Return whether each 3D box holds each point."""

def points_in_boxes_part(
    points: ArrayLike, boxes: ArrayLike, *, z_origin: ZOrigin = "bottom"
) -> Array:
    """Return the first 3D box that holds each point, or -1."""

def points_in_polygons(points: ArrayLike, polygons: ArrayLike) -> Array:
    """Say which quadrilaterals hold each point. The boundary is inside."""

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
    *,
    like_mmcv: bool = False,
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
    max_pts_per_voxel: Int | None = None,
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
    max_pts_per_voxel: Int | None = None,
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
    features: ArrayLike,
    best_rbboxes: ArrayLike,
    spatial_scale: Real = 0.125,
    points: Int = 1,
    *,
    like_mmcv: bool = False,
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

def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real = 0.3,
    sigma: Real = 0.5,
    min_score: Real = 0.001,
    method: Literal["naive", "linear", "gaussian"] = "linear",
    labels: ArrayLike | None = None,
    *,
    offset: Int = 0,
) -> tuple[Array, Array]:
    """Lower the scores of upright boxes that better ones overlap, in place of dropping them."""

def softmax_focal_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    reduction: Reduction = "mean",
) -> Array:
    """Return the focal loss of classes that exclude each other."""

def sort_vertices(vertices: ArrayLike, mask: ArrayLike, num_valid: ArrayLike) -> Array:
    """Order the vertices of the intersection polygons of pairs of rectangles."""

def sparse_conv(
    features: ArrayLike, neighbours: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> Array:
    """Convolve the features of active sites. The table decides what kind of layer it is."""

def sparse_max_pool(
    features: ArrayLike, neighbours: ArrayLike, *, initial: Real | None = None
) -> Array:
    """Take the maximum of each site's neighbours. A site without any gives 0."""

def sparse_neighbours(
    coords: ArrayLike,
    spatial_shape: Ints,
    kernel_size: Ints = 3,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    *,
    transposed: bool = False,
    output_padding: Ints = 0,
) -> tuple[Array, Array, Array]:
    """Find the sites that a regular or transposed layer reaches, and their table."""

def sparse_to_dense(
    features: ArrayLike, coords: ArrayLike, spatial_shape: Ints, batch_size: Int = 1
) -> Array:
    """Put the features of active sites on their grid, with zeros elsewhere."""

def stack_ball_query(
    points: ArrayLike,
    centers: ArrayLike,
    point_counts: ArrayLike,
    center_counts: ArrayLike,
    radius: Real,
    sample_num: Int | None,
    *,
    min_radius: Real = 0.0,
) -> tuple[Array, Array]:
    """Run `ball_query` on clouds of different sizes, given one after the other."""

def stack_group_points(
    features: ArrayLike, indices: ArrayLike, feature_counts: ArrayLike, index_counts: ArrayLike
) -> Array:
    """Run `grouping_operation` on clouds of different sizes, given one after the other."""

def submanifold_neighbours(
    coords: ArrayLike, spatial_shape: Ints, kernel_size: Ints = 3, dilation: Ints = 1
) -> Array:
    """Find the table of a submanifold layer, whose output has the sites of its input."""

def three_interpolate(features: ArrayLike, indices: ArrayLike, weight: ArrayLike) -> Array:
    """Give each target a weighted sum of its neighbours' features."""

def three_nn(target: ArrayLike, source: ArrayLike) -> tuple[Array, Array]:
    """Find the three nearest source points to each target: ``knn(source, target, 3)``."""

def tin_shift(input: ArrayLike, shift: ArrayLike) -> Array:
    """Move each group of channels along time by its own number of frames, and fill with zeros."""

def voxel_query(
    points: ArrayLike,
    centers: ArrayLike,
    center_coords: ArrayLike,
    point_indices: ArrayLike,
    radius: Real,
    sample_num: Int,
    max_range: Ints,
) -> tuple[Array, Array]:
    """Find the first points within `radius` of each centre, in the cells around its own."""

@overload
def voxelization(
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Literal[-1],
    max_voxels: Int | None = None,
) -> Array:
    """Group points by voxel. Memory follows the number of points, not the size of the grid."""

@overload
def voxelization(
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Int | None = None,
    *,
    max_voxels: Literal[-1],
) -> Array:
    """Group points by voxel. Memory follows the number of points, not the size of the grid."""

@overload
def voxelization(
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Int | None,
    max_voxels: Literal[-1],
) -> Array:
    """Group points by voxel. Memory follows the number of points, not the size of the grid."""

@overload
def voxelization(
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Int | None = None,
    max_voxels: Int | None = None,
) -> tuple[Array, Array, Array]:
    """Group points by voxel. Memory follows the number of points, not the size of the grid."""
