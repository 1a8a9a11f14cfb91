"""What `install` replaces.

The extension alone would not be enough: mmcv builds its IoU in Python, and some of its wrappers
call CUDA whatever the device. Nor would the wrappers: downstream code calls the extension itself.
A row that the installed version of mmcv lacks is passed over.
"""

import opsc.torch
from opsc import ext
from opsc.mmcv import (
    _attention,
    _batch_norm,
    _boxes,
    _layers,
    _points,
    _regions,
    _sparse,
    _voxelization,
)
from opsc.mmcv._rows import Applied, Around, Faster, Function, Plain, Replacement
from opsc.torch._attention import attend, ms_deform_attn_forward
from opsc.torch._buffers import on_tensors


def _of_ext(function: Function, *fills: str) -> Function:
    return on_tensors(*fills)(function)


REPLACEMENTS: dict[str, dict[str, Replacement]] = {
    "mmcv._ext": {
        "bbox_overlaps": Around(_boxes.bbox_overlaps),
        "correlation_backward": _of_ext(ext.correlation_backward, "grad_input1", "grad_input2"),
        "correlation_forward": _of_ext(ext.correlation_forward, "output"),
        "diff_iou_rotated_sort_vertices_forward": _of_ext(
            ext.diff_iou_rotated_sort_vertices_forward
        ),
        "dynamic_point_to_voxel_backward": _voxelization.dynamic_point_to_voxel_backward,
        "dynamic_point_to_voxel_forward": _voxelization.dynamic_point_to_voxel_forward,
        "dynamic_voxelize_forward": _voxelization.dynamic_voxelize_forward,
        "hard_voxelize_forward": _voxelization.hard_voxelize_forward,
        "iou3d_boxes_overlap_bev_forward": _boxes.iou3d_boxes_overlap_bev_forward,
        "iou3d_nms3d_forward": _boxes.on_ranked_boxes(opsc.torch.nms3d),
        "iou3d_nms3d_normal_forward": _boxes.on_ranked_boxes(opsc.torch.nms3d_normal),
        "ms_deform_attn_backward": _attention.ms_deform_attn_backward,
        "ms_deform_attn_forward": ms_deform_attn_forward,
        "nms": _boxes.nms,
        "nms_match": _boxes.nms_match,
        "psamask_backward": _of_ext(ext.psamask_backward, "grad_input"),
        "psamask_forward": _of_ext(ext.psamask_forward, "output"),
        "roiaware_pool3d_backward": _of_ext(ext.roiaware_pool3d_backward, "grad_in"),
        "roiaware_pool3d_forward": _of_ext(
            ext.roiaware_pool3d_forward, "argmax", "pts_idx_of_voxels", "pooled_features"
        ),
        "softnms": _boxes.softnms,
    },
    "mmcv.ops.active_rotated_filter": {
        "active_rotated_filter": Applied(opsc.torch.active_rotated_filter)
    },
    "mmcv.ops.assign_score_withk": {"assign_score_withk": Applied(opsc.torch.assign_score_withk)},
    "mmcv.ops.ball_query": {"ball_query": Applied(_points.ball_query)},
    "mmcv.ops.bbox": {
        "_bbox_overlaps_cpu": Around(_boxes.overlaps_on_cpu),
        "bbox_overlaps": Around(_boxes.overlaps_in_floats),
    },
    "mmcv.ops.bezier_align": {"bezier_align": Applied(_regions.bezier_align)},
    "mmcv.ops.bias_act": {"bias_act": Plain(_layers.without_custom_op)},
    "mmcv.ops.border_align": {"border_align": Applied(opsc.torch.border_align)},
    "mmcv.ops.box_iou_quadri": {"box_iou_quadri": _boxes.box_iou_quadri},
    "mmcv.ops.box_iou_rotated": {"box_iou_rotated": _boxes.box_iou_rotated},
    "mmcv.ops.carafe": {
        "carafe": Applied(opsc.torch.carafe),
        "carafe_naive": Applied(opsc.torch.carafe),
        "CARAFEPack.kernel_normalizer": Around(_layers.normalize_kernels),
    },
    "mmcv.ops.chamfer_distance": {"chamfer_distance": Applied(opsc.torch.chamfer_distance)},
    "mmcv.ops.contour_expand": {"contour_expand": opsc.torch.contour_expand},
    "mmcv.ops.convex_iou": {
        "convex_giou": _layers.convex_giou,
        "convex_iou": opsc.torch.convex_iou,
    },
    "mmcv.ops.correlation": {"Correlation.forward": opsc.torch.Correlation.forward},
    "mmcv.ops.deform_conv": {"deform_conv2d": Applied(_layers.deform_conv2d)},
    "mmcv.ops.deform_roi_pool": {
        "deform_roi_pool": Applied(_regions.deform_roi_pool),
        "DeformRoIPoolPack.forward": Around(_regions.pack_forward),
        "ModulatedDeformRoIPoolPack.forward": Around(_regions.pack_forward),
    },
    "mmcv.ops.diff_iou_rotated": {
        "diff_iou_rotated_2d": opsc.torch.diff_iou_rotated_2d,
        "diff_iou_rotated_3d": opsc.torch.diff_iou_rotated_3d,
        "oriented_box_intersection_2d": Around(_boxes.oriented_box_intersection_2d),
    },
    "mmcv.ops.filtered_lrelu": {"filtered_lrelu": Plain(_layers.without_custom_op)},
    "mmcv.ops.focal_loss": {
        "sigmoid_focal_loss": Applied(_layers.with_constant(opsc.torch.sigmoid_focal_loss, 4)),
        "softmax_focal_loss": Applied(_layers.with_constant(opsc.torch.softmax_focal_loss, 4)),
    },
    "mmcv.ops.furthest_point_sample": {
        "furthest_point_sample": Applied(_points.furthest_point_sample),
        "furthest_point_sample_with_dist": Applied(opsc.torch.furthest_point_sample_with_dist),
    },
    "mmcv.ops.fused_bias_leakyrelu": {"fused_bias_leakyrelu": Plain(_layers.fused_bias_leakyrelu)},
    "mmcv.ops.gather_points": {"gather_points": Applied(opsc.torch.gather_points)},
    "mmcv.ops.group_points": {"grouping_operation": Applied(_points.grouping_operation)},
    "mmcv.ops.iou3d": {
        "boxes_iou3d": opsc.torch.boxes_iou3d,
        "boxes_overlap_bev": opsc.torch.boxes_overlap_bev,
        "nms3d": opsc.torch.nms3d,
        "nms3d_normal": opsc.torch.nms3d_normal,
    },
    "mmcv.ops.knn": {"knn": Applied(_points.knn)},
    "mmcv.ops.masked_conv": {
        "masked_conv2d": Applied(_layers.masked_conv2d),
        "MaskedConv2d.forward": Around(_layers.masked_conv2d_forward),
    },
    "mmcv.ops.min_area_polygons": {"min_area_polygons": opsc.torch.min_area_polygons},
    "mmcv.ops.modulated_deform_conv": {
        "modulated_deform_conv2d": Applied(_layers.modulated_deform_conv2d)
    },
    "mmcv.ops.multi_scale_deform_attn": {
        "multi_scale_deformable_attn_pytorch": Faster(_attention.deformable_attention, on_gpu=True),
        "MultiScaleDeformableAttnFunction.apply": Applied(attend),
    },
    "mmcv.ops.nms": {
        "NMSop.apply": _boxes.nms_op,
        "SoftNMSop.apply": Applied(_boxes.soft_nms_op),
        "batched_nms": Around(_boxes.batched_nms),
        "nms_quadri": _boxes.nms_quadri,
        "nms_rotated": _boxes.nms_rotated,
    },
    "mmcv.ops.pixel_group": {"pixel_group": opsc.torch.pixel_group},
    "mmcv.ops.points_in_boxes": {
        "points_in_boxes_all": opsc.torch.points_in_boxes_all,
        "points_in_boxes_cpu": opsc.torch.points_in_boxes_cpu,
        "points_in_boxes_part": opsc.torch.points_in_boxes_part,
    },
    "mmcv.ops.points_in_polygons": {"points_in_polygons": opsc.torch.points_in_polygons},
    "mmcv.ops.prroi_pool": {"prroi_pool": Applied(_regions.prroi_pool)},
    "mmcv.ops.psa_mask": {"psa_mask": Applied(opsc.torch.psa_mask)},
    "mmcv.ops.riroi_align_rotated": {
        "riroi_align_rotated": Applied(_regions.riroi_align_rotated),
        "RiRoIAlignRotated.forward": _regions.riroi_align_rotated_forward,
    },
    "mmcv.ops.roi_align": {"roi_align": Applied(_regions.roi_align)},
    "mmcv.ops.roi_align_rotated": {
        "roi_align_rotated": Applied(_regions.roi_align_rotated),
        "RoIAlignRotated.forward": _regions.roi_align_rotated_forward,
    },
    "mmcv.ops.roi_pool": {"roi_pool": Applied(opsc.torch.roi_pool)},
    "mmcv.ops.roiaware_pool3d": {"RoIAwarePool3d.forward": opsc.torch.RoIAwarePool3d.forward},
    "mmcv.ops.roipoint_pool3d": {"RoIPointPool3d.forward": _points.roipoint_pool3d_forward},
    "mmcv.ops.rotated_feature_align": {
        "RotatedFeatureAlignFunction.apply": Applied(opsc.torch.rotated_feature_align),
        "rotated_feature_align": Around(_regions.rotated_feature_align),
    },
    "mmcv.ops.scatter_points": {"dynamic_scatter": Applied(opsc.torch.dynamic_scatter)},
    "mmcv.ops.sparse_conv": {"SparseConvolution.forward": Around(_sparse.convolve)},
    "mmcv.ops.sparse_modules": {"SparseSequential.fused": Around(_sparse.fused)},
    "mmcv.ops.sparse_pool": {"SparseMaxPool.forward": Around(_sparse.max_pool)},
    "mmcv.ops.sparse_structure": {"SparseConvTensor.dense": Faster(_sparse.dense, in_graphs=False)},
    "mmcv.ops.sync_bn": {"SyncBatchNormFunction.apply": Applied(_batch_norm.sync_batch_norm)},
    "mmcv.ops.three_interpolate": {
        "three_interpolate": Applied(_layers.with_constant(opsc.torch.three_interpolate, 2))
    },
    "mmcv.ops.three_nn": {"three_nn": Applied(_points.three_nn)},
    "mmcv.ops.tin_shift": {"tin_shift": Applied(opsc.torch.tin_shift)},
    "mmcv.ops.upfirdn2d": {
        "upfirdn2d": Plain(_layers.without_custom_op),
        "UpFirDn2d.apply": Plain(_layers.upfirdn2d_of_mmcv_1),
    },
    "mmcv.ops.voxelize": {"voxelization": _voxelization.voxelization},
}

# In packages that need not be installed: replaced when something imports the module.
DOWNSTREAM: dict[str, dict[str, Replacement]] = {
    "mmdet.models.losses.focal_loss": {"FocalLoss.forward": Faster(_layers.mmdet_focal_loss)},
}

# mmdet3d's own module cannot be imported without CUDA.
KITTI_OVERLAPS = "mmdet3d.evaluation.functional.kitti_utils.rotate_iou"
