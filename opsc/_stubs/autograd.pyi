# Written by tools/write_stubs.py. Do not edit.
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
