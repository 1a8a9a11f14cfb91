"""What many docstrings have in common. docstrings.py puts it into each."""

# The sentence of each argument that a docstring lists without one.
ARGUMENTS = {
    "input": "The images or feature maps.",
    "out": "A C-contiguous array for the result.",
    # Boxes
    "scores": "The higher is the better. A NaN is a ValueError.",
    "iou_threshold": "At least 0. A box is suppressed by an IoU strictly above it.",
    "labels": "Only boxes with equal labels affect each other, as in mmcv's ``batched_nms``.",
    "offset": "Added to each side's length. 1 suits inclusive pixel indices.",
    "clockwise": "True if the angle turns +x towards +y, which is clockwise in an image.",
    "z_origin": "Where ``z`` sits in a 3D box. As in mmcv, overlaps default to the centre, which\n"
    "OpenPCDet uses, and the operators on points to the bottom, which mmdet3d uses.",
    "polygons": "Quadrilaterals, as ``(x, y)`` of each corner in turn, either way round.",
    "pointsets": "Sets of P points ``(x, y)``, in any order.",
    # Regions
    "output_size": "The bins' rows and columns.",
    "spatial_scale": "Turns the regions' coordinates into the input's, such as 1/16.",
    "sampling_ratio": "A bin has this many samples along each axis. 0 means its size in pixels,\n"
    "rounded up.",
    "aligned": "True puts the first pixel's centre at 0.5. False puts it at 0, and widens each\n"
    "region to at least one pixel, as early detectors did.",
    # Convolutions
    "in_channels": "The channels of the input.",
    "out_channels": "The channels of the output.",
    "kernel_size": "The taps along each axis.",
    "stride": "The step between the windows of neighbouring outputs.",
    "padding": "How far the windows reach beyond each edge.",
    "dilation": "The step between taps.",
    "groups": "Splits the input and output channels into separate convolutions.",
    "deform_groups": "Splits the input channels into groups with their own offsets.",
    "weight": "The O filters. They are not flipped.",
    "bias": "Added to each output channel.",
    "spatial_shape": "The size of the grid, of 1 to 4 axes.",
    # Points
    "points": "The cloud, a point in each row.",
    "centers": "The places to search around.",
    "radius": "How far to search.",
    "min_radius": "Nearer points do not count, unless their distance is 0.",
    "sample_num": "The most points that are kept for a centre.",
    "num_points": "How many to pick.",
    "out_size": "The voxels along a box's own x, y and z.",
    "max_pts_per_voxel": "A voxel keeps its first ``max_pts_per_voxel - 1`` points, as in mmcv.\n"
    "None keeps all.",
    # Losses
    "alpha": "The weight of the target's class.",
    "reduction": 'Keep each term, or add them up. "mean" divides the sum by N, the number of rows.',
}

# Each function's See Also names the others of its groups.
RELATED = """
bbox_overlaps box_iou_rotated boxes_iou3d boxes_overlap_bev box_iou_quadri convex_iou
nms soft_nms nms_match nms_rotated nms3d nms3d_normal nms_quadri
diff_iou_rotated_2d diff_iou_rotated_3d rotated_iou_loss box_iou_rotated
diff_iou_rotated_2d sort_vertices
convex_iou convex_giou min_area_polygons
boxes_to_corners corners_to_boxes min_area_polygons
corners_to_boxes roi_align_rotated
sigmoid_focal_loss softmax_focal_loss
roi_align roi_pool deform_roi_pool prroi_pool border_align bezier_align roi_align_rotated
roi_align_rotated riroi_align_rotated rotated_feature_align active_rotated_filter
contour_expand pixel_group
deform_conv2d modulated_deform_conv2d masked_conv2d carafe tin_shift
psa_mask multi_scale_deformable_attn
correlation correlation_lookup sample_bilinear flow_warp
points_in_boxes_part points_in_boxes_all points_in_polygons
roiaware_pool3d roiaware_pool3d_sparse roipoint_pool3d
voxelization dynamic_scatter
furthest_point_sample furthest_point_sample_with_dist gather_points
knn three_nn ball_query stack_ball_query voxel_query chamfer_distance
knn ball_query PointTree
gather_points grouping_operation stack_group_points three_interpolate assign_score_withk
submanifold_neighbours sparse_neighbours inverse_neighbours sparse_conv sparse_max_pool
sparse_conv sparse_to_dense
"""
