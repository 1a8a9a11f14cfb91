# Written by tools/write_stubs.py. Do not edit.
# mypy: disable-error-code="overload-overlap"
from typing import Literal

from torch import Tensor

from opsc._core.checks import (
    Int,
    Ints,
    Real,
    ZOrigin,
)
from opsc._ops.points.roiaware import Mode
from opsc.torch._functions.boxes import bbox_overlaps as bbox_overlaps
from opsc.torch._functions.boxes import box_iou_rotated as box_iou_rotated
from opsc.torch._functions.boxes import boxes_iou3d as boxes_iou3d
from opsc.torch._functions.boxes import boxes_overlap_bev as boxes_overlap_bev
from opsc.torch._functions.boxes import diff_iou_rotated_3d as diff_iou_rotated_3d
from opsc.torch._functions.growth import contour_expand as contour_expand
from opsc.torch._functions.growth import pixel_group as pixel_group
from opsc.torch._functions.layers import carafe_naive as carafe_naive
from opsc.torch._functions.layers import deform_conv2d as deform_conv2d
from opsc.torch._functions.layers import masked_conv2d as masked_conv2d
from opsc.torch._functions.layers import multi_scale_deformable_attn as multi_scale_deformable_attn
from opsc.torch._functions.layers import sigmoid_focal_loss as sigmoid_focal_loss
from opsc.torch._functions.layers import softmax_focal_loss as softmax_focal_loss
from opsc.torch._functions.neighbours import ball_query as ball_query
from opsc.torch._functions.neighbours import dynamic_scatter as dynamic_scatter
from opsc.torch._functions.neighbours import grouping_operation as grouping_operation
from opsc.torch._functions.neighbours import knn as knn
from opsc.torch._functions.points import points_in_boxes_all as points_in_boxes_all
from opsc.torch._functions.points import points_in_boxes_cpu as points_in_boxes_cpu
from opsc.torch._functions.points import voxelization as voxelization
from opsc.torch._functions.polygons import box_iou_quadri as box_iou_quadri
from opsc.torch._functions.polygons import points_in_polygons as points_in_polygons
from opsc.torch._functions.regions import riroi_align_rotated as riroi_align_rotated
from opsc.torch._functions.regions import rotated_feature_align as rotated_feature_align
from opsc.torch._functions.suppression import batched_nms as batched_nms
from opsc.torch._functions.suppression import nms as nms
from opsc.torch._functions.suppression import nms_match as nms_match
from opsc.torch._functions.suppression import nms_quadri as nms_quadri
from opsc.torch._functions.suppression import nms_rotated as nms_rotated
from opsc.torch._functions.suppression import soft_nms as soft_nms

def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Make R turned copies of each filter, by moving its elements."""

def assign_score_withk(
    scores: Tensor,
    point_features: Tensor,
    center_features: Tensor,
    knn_idx: Tensor,
    aggregate: Literal["sum", "avg", "mean", "max"] = "sum",
) -> Tensor:
    """Combine M versions of each neighbour's features by its scores, as PAConv does."""

def bezier_align(
    input: Tensor,
    beziers: Tensor,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
) -> Tensor:
    """Run the average `roi_align` on regions between two cubic Bezier curves."""

def border_align(input: Tensor, boxes: Tensor, pool_size: Int) -> Tensor:
    """Take the largest of evenly spaced samples along each side of each box."""

def boxes_to_corners(boxes: Tensor) -> Tensor:
    """Return the four corners of each rotated rectangle."""

def carafe(
    features: Tensor, masks: Tensor, kernel_size: Int, group_size: Int = 1, scale_factor: Int = 2
) -> Tensor:
    """Upsample features, blending a window of them with other weights at each output pixel."""

def chamfer_distance(points1: Tensor, points2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Find each point's squared distance to the nearest point of the other cloud."""

def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """Return the GIoU of each set's convex hull with its own quadrilateral, and its gradient."""

def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """Return the IoU of the convex hull of each set of points with every quadrilateral."""

def corners_to_boxes(
    corners: Tensor, convention: Literal["le90", "le135", "oc", "oc_negative"] = "le90"
) -> Tensor:
    """Return the rectangle of least area around each set of points."""

def correlation(
    input1: Tensor,
    input2: Tensor,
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
) -> Tensor:
    """Compare each position of one feature map with displaced positions of another."""

def correlation_lookup(input1: Tensor, input2: Tensor, coords: Tensor, radius: Int) -> Tensor:
    """Compare each position of one feature map with a window of another, at given coordinates."""

def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    gamma: Real = 0.1,
) -> Tensor:
    """Run the aligned, average `roi_align` with each bin moved by its own offset."""

def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Return the intersection over union of each pair of rotated rectangles."""

def flow_warp(input: Tensor, flow: Tensor) -> Tensor:
    """Sample an image at each pixel's position plus its flow."""

def furthest_point_sample(points: Tensor, num_points: Int) -> Tensor:
    """Pick the first point of a cloud, and then always the one furthest from the picks."""

def furthest_point_sample_with_dist(distances: Tensor, num_points: Int) -> Tensor:
    """Run `furthest_point_sample` on distances of any kind, given as a matrix."""

def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """Take the features of chosen points. A point that is chosen twice sums its gradients."""

def inverse_neighbours(neighbours: Tensor, num_inputs: Int) -> Tensor:
    """Run a table backwards, for an inverse layer, which restores the sites of an earlier one."""

def min_area_polygons(pointsets: Tensor) -> Tensor:
    """Return the corners of the rectangle of least area around each set of points."""

def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
    deform_groups: Int = 1,
) -> Tensor:
    """Run `deform_conv2d` with each sample scaled by a mask, and add a bias. This is DCNv2."""

def nms3d(
    boxes: Tensor, scores: Tensor, iou_threshold: Real, labels: Tensor | None = None
) -> Tensor:
    """Run `nms_rotated` on 3D boxes as seen from above."""

def nms3d_normal(
    boxes: Tensor, scores: Tensor, iou_threshold: Real, labels: Tensor | None = None
) -> Tensor:
    """Run `nms3d` with every yaw taken as 0."""

def points_in_boxes_part(points: Tensor, boxes: Tensor, *, z_origin: ZOrigin = "bottom") -> Tensor:
    """Return the first 3D box that holds each point, or -1."""

def prroi_pool(
    features: Tensor, rois: Tensor, output_size: Ints, spatial_scale: Real = 1.0
) -> Tensor:
    """Pool each region of interest to a fixed grid, by the exact mean over each bin."""

def psa_mask(
    input: Tensor, psa_type: Literal["collect", "distribute"] | Int, mask_size: Ints
) -> Tensor:
    """Turn a mask centred on each position into an attention map over all positions."""

def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    pool_mode: Literal["avg", "mean", "max"] = "avg",
    aligned: bool = True,
) -> Tensor:
    """Pool each region of interest to a fixed grid, from bilinear samples."""

def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Run the average `roi_align` on rotated regions."""

def roi_pool(input: Tensor, rois: Tensor, output_size: Ints, spatial_scale: Real = 1.0) -> Tensor:
    """Pool each region of interest to a fixed grid, by the largest pixel that each bin touches."""

def roiaware_pool3d(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    out_size: Ints,
    max_pts_per_voxel: Int | None = None,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
) -> Tensor:
    """Pool the features of the points in each 3D box onto a grid that turns with the box."""

def roiaware_pool3d_sparse(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    out_size: Ints,
    max_pts_per_voxel: Int | None = None,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
) -> tuple[Tensor, Tensor, Tensor]:
    """Return only the occupied voxels of `roiaware_pool3d`, in row-major order."""

def roipoint_pool3d(
    points: Tensor,
    point_features: Tensor,
    boxes: Tensor,
    num_sampled_points: Int = 512,
    *,
    z_origin: ZOrigin = "bottom",
) -> tuple[Tensor, Tensor]:
    """Gather the first points inside each 3D box, repeating them if there are too few."""

def rotated_iou_loss(
    pred: Tensor,
    target: Tensor,
    mode: Literal["linear", "log", "square", "giou", "diou"] = "linear",
    *,
    z_origin: ZOrigin = "center",
) -> Tensor:
    """Return an IoU loss for each pair of rotated boxes."""

def sample_bilinear(
    input: Tensor, coords: Tensor, padding: Literal["zeros", "border"] = "zeros"
) -> Tensor:
    """Sample an image at any coordinates, by bilinear interpolation."""

def sort_vertices(vertices: Tensor, mask: Tensor, num_valid: Tensor) -> Tensor:
    """Order the vertices of the intersection polygons of pairs of rectangles."""

def sparse_conv(
    features: Tensor, neighbours: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Convolve the features of active sites. The table decides what kind of layer it is."""

def sparse_max_pool(features: Tensor, neighbours: Tensor, *, initial: Real | None = None) -> Tensor:
    """Take the maximum of each site's neighbours. A site without any gives 0."""

def sparse_neighbours(
    coords: Tensor,
    spatial_shape: Ints,
    kernel_size: Ints = 3,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    *,
    transposed: bool = False,
    output_padding: Ints = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the sites that a regular or transposed layer reaches, and their table."""

def sparse_to_dense(
    features: Tensor, coords: Tensor, spatial_shape: Ints, batch_size: Int = 1
) -> Tensor:
    """Put the features of active sites on their grid, with zeros elsewhere."""

def stack_ball_query(
    points: Tensor,
    centers: Tensor,
    point_counts: Tensor,
    center_counts: Tensor,
    radius: Real,
    sample_num: Int | None,
    *,
    min_radius: Real = 0.0,
) -> tuple[Tensor, Tensor]:
    """Run `ball_query` on clouds of different sizes, given one after the other."""

def stack_group_points(
    features: Tensor, indices: Tensor, feature_counts: Tensor, index_counts: Tensor
) -> Tensor:
    """Run `grouping_operation` on clouds of different sizes, given one after the other."""

def submanifold_neighbours(
    coords: Tensor, spatial_shape: Ints, kernel_size: Ints = 3, dilation: Ints = 1
) -> Tensor:
    """Find the table of a submanifold layer, whose output has the sites of its input."""

def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """Give each target a weighted sum of its neighbours' features."""

def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Find the three nearest source points to each target: ``knn(source, target, 3)``."""

def tin_shift(input: Tensor, shift: Tensor) -> Tensor:
    """Move each group of channels along time by its own number of frames, and fill with zeros."""

def voxel_query(
    points: Tensor,
    centers: Tensor,
    center_coords: Tensor,
    point_indices: Tensor,
    radius: Real,
    sample_num: Int,
    max_range: Ints,
) -> tuple[Tensor, Tensor]:
    """Find the first points within `radius` of each centre, in the cells around its own."""
