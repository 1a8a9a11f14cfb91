# Written by tools/write_stubs.py. Do not edit.
from collections.abc import Sequence
from typing import Literal

from numpy.typing import ArrayLike

from opsc._core.checks import (
    Array,
    Int,
    Ints,
    Real,
    ZOrigin,
)
from opsc._ops.attention.deformable import (
    multi_scale_deformable_attn as multi_scale_deformable_attn,
)
from opsc._ops.attention.psa_mask import psa_mask as psa_mask
from opsc._ops.boxes.corners import boxes_to_corners as boxes_to_corners
from opsc._ops.boxes.corners import corners_to_boxes as corners_to_boxes
from opsc._ops.boxes.iou import diff_iou_rotated_2d as diff_iou_rotated_2d
from opsc._ops.boxes.iou import diff_iou_rotated_3d as diff_iou_rotated_3d
from opsc._ops.boxes.iou import rotated_iou_loss as rotated_iou_loss
from opsc._ops.boxes.nms import nms3d as nms3d
from opsc._ops.boxes.nms import nms3d_normal as nms3d_normal
from opsc._ops.boxes.nms import nms_rotated as nms_rotated
from opsc._ops.boxes.pairwise import box_iou_rotated as box_iou_rotated
from opsc._ops.boxes.pairwise import boxes_iou3d as boxes_iou3d
from opsc._ops.boxes.pairwise import boxes_overlap_bev as boxes_overlap_bev
from opsc._ops.boxes.sort_vertices import sort_vertices as sort_vertices
from opsc._ops.convolution.carafe import carafe as carafe
from opsc._ops.convolution.deform_conv import deform_conv2d as deform_conv2d
from opsc._ops.convolution.deform_conv import modulated_deform_conv2d as modulated_deform_conv2d
from opsc._ops.convolution.masked_conv import masked_conv2d as masked_conv2d
from opsc._ops.convolution.rotated_filter import active_rotated_filter as active_rotated_filter
from opsc._ops.convolution.tin_shift import tin_shift as tin_shift
from opsc._ops.losses.focal import Reduction
from opsc._ops.losses.focal import sigmoid_focal_loss as sigmoid_focal_loss
from opsc._ops.losses.focal import softmax_focal_loss as softmax_focal_loss
from opsc._ops.matching.correlation import correlation as correlation
from opsc._ops.matching.correlation_lookup import correlation_lookup as correlation_lookup
from opsc._ops.matching.flow_warp import flow_warp as flow_warp
from opsc._ops.matching.sample_bilinear import sample_bilinear as sample_bilinear
from opsc._ops.neighbours.assign_score import assign_score_withk as assign_score_withk
from opsc._ops.neighbours.balls import ball_query as ball_query
from opsc._ops.neighbours.balls import stack_ball_query as stack_ball_query
from opsc._ops.neighbours.furthest import furthest_point_sample as furthest_point_sample
from opsc._ops.neighbours.furthest import (
    furthest_point_sample_with_dist as furthest_point_sample_with_dist,
)
from opsc._ops.neighbours.grouping import gather_points as gather_points
from opsc._ops.neighbours.grouping import grouping_operation as grouping_operation
from opsc._ops.neighbours.grouping import stack_group_points as stack_group_points
from opsc._ops.neighbours.grouping import three_interpolate as three_interpolate
from opsc._ops.neighbours.nearest import chamfer_distance as chamfer_distance
from opsc._ops.neighbours.nearest import knn as knn
from opsc._ops.neighbours.nearest import three_nn as three_nn
from opsc._ops.neighbours.voxel_query import voxel_query as voxel_query
from opsc._ops.points.points_in_boxes import points_in_boxes_all as points_in_boxes_all
from opsc._ops.points.points_in_boxes import points_in_boxes_part as points_in_boxes_part
from opsc._ops.points.roiaware import Mode
from opsc._ops.points.roiaware import roiaware_pool3d as roiaware_pool3d
from opsc._ops.points.roiaware import roiaware_pool3d_sparse as roiaware_pool3d_sparse
from opsc._ops.points.roipoint import roipoint_pool3d as roipoint_pool3d
from opsc._ops.points.scatter import dynamic_scatter as dynamic_scatter
from opsc._ops.points.voxelization import voxelization as voxelization
from opsc._ops.polygons.convex import convex_giou as convex_giou
from opsc._ops.polygons.convex import convex_iou as convex_iou
from opsc._ops.polygons.convex import min_area_polygons as min_area_polygons
from opsc._ops.polygons.quadrilaterals import box_iou_quadri as box_iou_quadri
from opsc._ops.polygons.quadrilaterals import nms_quadri as nms_quadri
from opsc._ops.polygons.quadrilaterals import points_in_polygons as points_in_polygons
from opsc._ops.regions.bezier import bezier_align as bezier_align
from opsc._ops.regions.borders import border_align as border_align
from opsc._ops.regions.growth import contour_expand as contour_expand
from opsc._ops.regions.growth import pixel_group as pixel_group
from opsc._ops.regions.precise import prroi_pool as prroi_pool
from opsc._ops.regions.roi_pool import deform_roi_pool as deform_roi_pool
from opsc._ops.regions.roi_pool import roi_align as roi_align
from opsc._ops.regions.roi_pool import roi_pool as roi_pool
from opsc._ops.regions.rotated import riroi_align_rotated as riroi_align_rotated
from opsc._ops.regions.rotated import roi_align_rotated as roi_align_rotated
from opsc._ops.regions.rotated import rotated_feature_align as rotated_feature_align
from opsc._ops.sparse.dense import sparse_to_dense as sparse_to_dense
from opsc._ops.sparse.layers import sparse_conv as sparse_conv
from opsc._ops.sparse.layers import sparse_max_pool as sparse_max_pool
from opsc._ops.sparse.tables import inverse_neighbours as inverse_neighbours
from opsc._ops.sparse.tables import sparse_neighbours as sparse_neighbours
from opsc._ops.sparse.tables import submanifold_neighbours as submanifold_neighbours
from opsc._ops.upright.nms import nms as nms
from opsc._ops.upright.nms import nms_match as nms_match
from opsc._ops.upright.nms import soft_nms as soft_nms
from opsc._ops.upright.overlaps import bbox_overlaps as bbox_overlaps

def active_rotated_filter_backward(
    grad_output: ArrayLike, input: ArrayLike, indices: ArrayLike
) -> Array:
    """Return the gradient of `active_rotated_filter` by `input`."""

def assign_score_withk_backward(
    grad_output: ArrayLike,
    scores: ArrayLike,
    point_features: ArrayLike,
    center_features: ArrayLike,
    knn_idx: ArrayLike,
    aggregate: Literal["sum", "avg", "mean", "max"] = "sum",
) -> tuple[Array, Array, Array]:
    """Return the gradient of `assign_score_withk` by its float arrays."""

def bbox_overlaps_backward(
    grad_output: ArrayLike,
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    offset: Int = 0,
) -> tuple[Array, Array]:
    """Return the gradient of `bbox_overlaps` by `boxes1` and `boxes2`."""

def bezier_align_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    beziers: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
) -> Array:
    """Return the gradient of `bezier_align` by `input`."""

def border_align_backward(
    grad_output: ArrayLike, input: ArrayLike, boxes: ArrayLike, pool_size: Int
) -> Array:
    """Return the gradient of `border_align` by `input`."""

def boxes_to_corners_backward(grad_output: ArrayLike, boxes: ArrayLike) -> Array:
    """Return the gradient of `boxes_to_corners` by `boxes`."""

def carafe_backward(
    grad_output: ArrayLike,
    features: ArrayLike,
    masks: ArrayLike,
    kernel_size: Int,
    group_size: Int = 1,
    scale_factor: Int = 2,
) -> tuple[Array, Array]:
    """Return the gradient of `carafe` by `features` and `masks`."""

def chamfer_distance_backward(
    grad_output: Sequence[ArrayLike | None], points1: ArrayLike, points2: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradient of `chamfer_distance` by `points1` and `points2`."""

def convex_giou_backward(
    grad_output: ArrayLike, pointsets: ArrayLike, polygons: ArrayLike
) -> Array:
    """Return the gradient of `convex_giou` by `pointsets`."""

def correlation_backward(
    grad_output: ArrayLike,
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
) -> tuple[Array, Array]:
    """Return the gradient of `correlation` by `input1` and `input2`."""

def correlation_lookup_backward(
    grad_output: ArrayLike, input1: ArrayLike, input2: ArrayLike, coords: ArrayLike, radius: Int
) -> tuple[Array, Array, Array]:
    """Return the gradient of `correlation_lookup` by its float arrays."""

def deform_conv2d_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
    deform_groups: Int = 1,
) -> tuple[Array, Array, Array]:
    """Return the gradient of `deform_conv2d` by its float arrays."""

def deform_roi_pool_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    rois: ArrayLike,
    offset: ArrayLike | None,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    gamma: Real = 0.1,
) -> tuple[Array, Array | None]:
    """Return the gradient of `deform_roi_pool` by `input` and `offset`."""

def diff_iou_rotated_2d_backward(
    grad_output: ArrayLike, box1: ArrayLike, box2: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradient of `diff_iou_rotated_2d` by `box1` and `box2`."""

def diff_iou_rotated_3d_backward(
    grad_output: ArrayLike, box1: ArrayLike, box2: ArrayLike, *, z_origin: ZOrigin = "center"
) -> tuple[Array, Array]:
    """Return the gradient of `diff_iou_rotated_3d` by `box1` and `box2`."""

def dynamic_scatter_backward(
    grad_output: ArrayLike,
    feats: ArrayLike,
    coors: ArrayLike,
    reduce_type: Literal["max", "mean", "avg", "sum"] = "max",
    *,
    keep_negative: bool | None = None,
) -> Array:
    """Return the gradient of `dynamic_scatter` by `feats`."""

def flow_warp_backward(
    grad_output: ArrayLike, input: ArrayLike, flow: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradient of `flow_warp` by `input` and `flow`."""

def gather_points_backward(
    grad_output: ArrayLike, features: ArrayLike, indices: ArrayLike
) -> Array:
    """Return the gradient of `gather_points` by `features`."""

def grouping_operation_backward(
    grad_output: ArrayLike, features: ArrayLike, indices: ArrayLike
) -> Array:
    """Return the gradient of `grouping_operation` by `features`."""

def knn_backward(
    grad_output: ArrayLike, points: ArrayLike, queries: ArrayLike, k: Int
) -> tuple[Array, Array]:
    """Return the gradient of `knn` by `points` and `queries`."""

def masked_conv2d_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    mask: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
) -> tuple[Array, Array, Array | None]:
    """Return the gradient of `masked_conv2d` by its float arrays."""

def modulated_deform_conv2d_backward(
    grad_output: ArrayLike,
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
) -> tuple[Array, Array, Array | None, Array, Array | None]:
    """Return the gradient of `modulated_deform_conv2d` by its float arrays."""

def multi_scale_deformable_attn_backward(
    grad_output: ArrayLike,
    value: ArrayLike,
    spatial_shapes: ArrayLike,
    level_start_index: ArrayLike | None,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
    *,
    points_per_level: Sequence[Int] | None = None,
) -> tuple[Array, Array, Array]:
    """Return the gradient of `multi_scale_deformable_attn` by its float arrays."""

def prroi_pool_backward(
    grad_output: ArrayLike,
    features: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
) -> tuple[Array, Array]:
    """Return the gradient of `prroi_pool` by `features` and `rois`."""

def psa_mask_backward(
    grad_output: ArrayLike, psa_type: Literal["collect", "distribute"] | Int, mask_size: Ints
) -> Array:
    """Return the gradient of `psa_mask` by `input`."""

def riroi_align_rotated_backward(
    grad_output: ArrayLike,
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
    """Return the gradient of `riroi_align_rotated` by `features`."""

def roi_align_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    pool_mode: Literal["avg", "mean", "max"] = "avg",
    aligned: bool = True,
) -> Array:
    """Return the gradient of `roi_align` by `input`."""

def roi_align_rotated_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Array:
    """Return the gradient of `roi_align_rotated` by `input`."""

def roi_pool_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
) -> Array:
    """Return the gradient of `roi_pool` by `input`."""

def roiaware_pool3d_backward(
    grad_output: ArrayLike,
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = None,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
) -> Array:
    """Return the gradient of `roiaware_pool3d` by `pts_feature`."""

def roiaware_pool3d_sparse_backward(
    grad_output: ArrayLike,
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = None,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
) -> Array:
    """Return the gradient of `roiaware_pool3d_sparse` by `pts_feature`."""

def roipoint_pool3d_backward(
    grad_output: ArrayLike,
    points: ArrayLike,
    point_features: ArrayLike,
    boxes: ArrayLike,
    num_sampled_points: Int = 512,
    *,
    z_origin: ZOrigin = "bottom",
) -> Array:
    """Return the gradient of `roipoint_pool3d` by `point_features`."""

def rotated_feature_align_backward(
    grad_output: ArrayLike,
    features: ArrayLike,
    best_rbboxes: ArrayLike,
    spatial_scale: Real = 0.125,
    points: Int = 1,
    *,
    like_mmcv: bool = False,
) -> Array:
    """Return the gradient of `rotated_feature_align` by `features`."""

def rotated_iou_loss_backward(
    grad_output: ArrayLike,
    pred: ArrayLike,
    target: ArrayLike,
    mode: Literal["linear", "log", "square", "giou", "diou"] = "linear",
    *,
    z_origin: ZOrigin = "center",
) -> tuple[Array, Array]:
    """Return the gradient of `rotated_iou_loss` by `pred` and `target`."""

def sample_bilinear_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    coords: ArrayLike,
    padding: Literal["zeros", "border"] = "zeros",
) -> tuple[Array, Array]:
    """Return the gradient of `sample_bilinear` by `input` and `coords`."""

def sigmoid_focal_loss_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    reduction: Reduction = "mean",
) -> tuple[Array, Array | None]:
    """Return the gradient of `sigmoid_focal_loss` by `input` and `weight`."""

def softmax_focal_loss_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    reduction: Reduction = "mean",
) -> tuple[Array, Array | None]:
    """Return the gradient of `softmax_focal_loss` by `input` and `weight`."""

def sparse_conv_backward(
    grad_output: ArrayLike,
    features: ArrayLike,
    neighbours: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
) -> tuple[Array, Array, Array | None]:
    """Return the gradient of `sparse_conv` by its float arrays."""

def sparse_max_pool_backward(
    grad_output: ArrayLike,
    features: ArrayLike,
    neighbours: ArrayLike,
    *,
    initial: Real | None = None,
) -> Array:
    """Return the gradient of `sparse_max_pool` by `features`."""

def sparse_to_dense_backward(
    grad_output: ArrayLike,
    features: ArrayLike,
    coords: ArrayLike,
    spatial_shape: Ints,
    batch_size: Int = 1,
) -> Array:
    """Return the gradient of `sparse_to_dense` by `features`."""

def stack_group_points_backward(
    grad_output: ArrayLike,
    features: ArrayLike,
    indices: ArrayLike,
    feature_counts: ArrayLike,
    index_counts: ArrayLike,
) -> Array:
    """Return the gradient of `stack_group_points` by `features`."""

def three_interpolate_backward(
    grad_output: ArrayLike, features: ArrayLike, indices: ArrayLike, weight: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradient of `three_interpolate` by `features` and `weight`."""

def three_nn_backward(
    grad_output: ArrayLike, target: ArrayLike, source: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradient of `three_nn` by `target` and `source`."""

def tin_shift_backward(grad_output: ArrayLike, input: ArrayLike, shift: ArrayLike) -> Array:
    """Return the gradient of `tin_shift` by `input`."""
