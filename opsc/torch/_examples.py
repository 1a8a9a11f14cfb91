"""An example for each function whose docstring is derived from that of the NumPy function."""

EXAMPLES = """
>>> values, indices = torch.tensor([[[[[5.0, 7]]]]]), torch.tensor([[[[1, 2], [2, 1]]]])
>>> opsc.torch.active_rotated_filter(values, indices).tolist()
[[[[5.0, 7.0]]], [[[7.0, 5.0]]]]

>>> scores, point_features = torch.tensor([[[1.0], [10]]]), torch.tensor([[[5.0]], [[7]]])
>>> center_features, knn_idx = torch.tensor([[[1.0]], [[2]]]), torch.tensor([[0, 1]])
>>> opsc.torch.assign_score_withk(scores, point_features, center_features, knn_idx)
tensor([[[ 4., 60.]]])

>>> image = torch.tensor([[[[0.0, 1, 2, 3, 4]]]])
>>> beziers = torch.tensor([[0.0, 1, 0, 2, 0, 3, 0, 4, 0, 4, 1, 3, 1, 2, 1, 1, 1]])
>>> opsc.torch.bezier_align(image, beziers, (1, 3), aligned=False)
tensor([[[[1., 2., 3.]]]])

>>> image = torch.tensor([[1.0, 2], [4, 3]]).repeat(1, 4, 1, 1)
>>> opsc.torch.border_align(image, torch.tensor([[[0.0, 0, 1, 1]]]), 2)
tensor([[[[2., 4., 4., 3.]]]])

>>> boxes = torch.tensor([10.0, 20, 4, 2, 0])
>>> opsc.torch.boxes_to_corners(boxes).tolist()
[[12.0, 21.0], [8.0, 21.0], [8.0, 19.0], [12.0, 19.0]]

>>> features, masks = torch.tensor([[[[10.0]]]]), torch.tensor([[[[1.0, 2], [3, 4]]]])
>>> opsc.torch.carafe(features, masks, 1).tolist()
[[[[10.0, 20.0], [30.0, 40.0]]]]

>>> points1, points2 = torch.tensor([[0.0, 0]]), torch.tensor([[3.0, 4], [1, 0]])
>>> opsc.torch.chamfer_distance(points1, points2)[0]
tensor([1.])

>>> pointsets = torch.tensor([[[0.0, 0], [2, 0], [0, 1]]])
>>> polygons = torch.tensor([[-1.0, -1, 3, -1, 3, 3, -1, 3]])
>>> opsc.torch.convex_giou(pointsets, polygons)[0]
tensor([0.0625])

>>> pointsets = torch.tensor([[[0, 0], [2, 0], [0, 2], [1, 0.5]]])
>>> polygons = torch.tensor([[0.0, 0, 2, 0, 2, 2, 0, 2]])
>>> opsc.torch.convex_iou(pointsets, polygons)
tensor([[0.5000]])

>>> corners = torch.tensor([[12.0, 21], [8, 21], [8, 19], [12, 19]])
>>> opsc.torch.corners_to_boxes(corners)
tensor([10., 20.,  4.,  2.,  0.])

>>> input1, input2 = torch.tensor([[[[1.0, 2, 3]]]]), torch.tensor([[[[1.0, 2, 3]]]])
>>> opsc.torch.correlation(input1, input2, max_displacement=(0, 1)).tolist()
[[[[[0.0, 2.0, 6.0]], [[1.0, 4.0, 9.0]], [[2.0, 6.0, 0.0]]]]]

>>> input1, input2 = torch.tensor([[[[10.0]]]]), torch.tensor([[[[2.0, 4, 8]]]])
>>> coords = torch.tensor([[[[0.5]], [[0]]]])
>>> opsc.torch.correlation_lookup(input1, input2, coords, 1).tolist()
[[[[[0.0]], [[0.0]], [[0.0]]], [[[10.0]], [[30.0]], [[60.0]]], [[[0.0]], [[0.0]], [[0.0]]]]]

>>> image, rois = torch.tensor([[[[1.0, 2, 3, 4]]]]), torch.tensor([[0.0, 0, 0, 2, 1]])
>>> offset = torch.tensor([[[[2.5]], [[0]]]])
>>> opsc.torch.deform_roi_pool(image, rois, offset, 1)
tensor([[[[2.]]]])

>>> box1 = torch.tensor([0.0, 0, 2, 2, 0])
>>> box2 = torch.tensor([[0, 0, 2, 1, 0], [0, 0, 2, 2, 0.7854]])
>>> opsc.torch.diff_iou_rotated_2d(box1, box2)
tensor([0.5000, 0.7071])

>>> image = torch.tensor([[[[2.0, 4, 8]]]])
>>> flow = torch.tensor([[[[0.5, 0.5, 0.5]], [[0, 0, 0]]]])
>>> opsc.torch.flow_warp(image, flow)
tensor([[[[3., 6., 4.]]]])

>>> points = torch.tensor([[0.0, 0], [1, 0], [4, 0], [9, 0]])
>>> opsc.torch.furthest_point_sample(points, 3).tolist()
[0, 3, 2]

>>> distances = torch.tensor([[0.0, 1, 5], [1, 0, 4], [5, 4, 0]])
>>> opsc.torch.furthest_point_sample_with_dist(distances, 3).tolist()
[0, 2, 1]

>>> features, indices = torch.tensor([[5.0, 6, 7]]), torch.tensor([2, 0, 2])
>>> opsc.torch.gather_points(features, indices)
tensor([[7., 5., 7.]])

>>> neighbours = torch.tensor([[1, -1], [0, 2]])
>>> opsc.torch.inverse_neighbours(neighbours, 3).tolist()
[[-1, 0, -1], [0, -1, 1]]

>>> pointsets = torch.tensor([[0.0, 0, 4, 0, 4, 2, 0, 2, 1, 1]])
>>> opsc.torch.min_area_polygons(pointsets)
tensor([[4., 0., 0., 0., 0., 2., 4., 2.]])

>>> image, offset = torch.tensor([[[[2.0, 4]]]]), torch.tensor([[[[0, 0]], [[0.5, 0]]]])
>>> mask, weight = torch.tensor([[[[1, 0.5]]]]), torch.tensor([[[[10.0]]]])
>>> bias = torch.tensor([1.0])
>>> opsc.torch.modulated_deform_conv2d(image, offset, mask, weight, bias)
tensor([[[[31., 21.]]]])

>>> boxes = torch.tensor([[0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 1, 1, 1.5]])
>>> scores = torch.tensor([0.9, 0.8])
>>> opsc.torch.nms3d(boxes, scores, 0.5).tolist()
[0, 1]

>>> boxes = torch.tensor([[0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 1, 1, 1.5]])
>>> scores = torch.tensor([0.9, 0.8])
>>> opsc.torch.nms3d_normal(boxes, scores, 0.5).tolist()
[0]

>>> points = torch.tensor([[1.0, 0, 1], [9, 0, 1]])
>>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]])
>>> opsc.torch.points_in_boxes_part(points, boxes).tolist()
[0, -1]

>>> features = torch.tensor([[[[0.0, 2, 4], [0, 2, 4]]]])
>>> rois = torch.tensor([[0.0, 0, 0, 2, 1]])
>>> opsc.torch.prroi_pool(features, rois, 1)
tensor([[[[2.]]]])

>>> masks = torch.arange(1.0, 7).reshape(1, 3, 1, 2)
>>> opsc.torch.psa_mask(masks, "collect", (1, 3))[0, :, 0].tolist()
[[3.0, 2.0], [5.0, 4.0]]

>>> image, rois = torch.tensor([[[[1.0, 2, 3, 4]]]]), torch.tensor([[0.0, 0, 0, 4, 1]])
>>> opsc.torch.roi_align(image, rois, (1, 2))
tensor([[[[1.5000, 3.5000]]]])

>>> image = torch.tensor([[[[1.0], [2], [3], [4]]]])
>>> rois = torch.tensor([[0, 0.5, 2, 4, 1, 1.5708]])
>>> opsc.torch.roi_align_rotated(image, rois, (1, 2), clockwise=True)
tensor([[[[1.5000, 3.5000]]]])

>>> image, rois = torch.tensor([[[[1.0, 2, 4, 3]]]]), torch.tensor([[0.0, 0, 0, 3, 0]])
>>> opsc.torch.roi_pool(image, rois, (1, 2))
tensor([[[[2., 4.]]]])

>>> rois = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]])
>>> pts = torch.tensor([[-1, 0, 1], [1, 0, 1], [1.5, 0, 1]])
>>> pts_feature = torch.tensor([[3.0], [5], [7]])
>>> opsc.torch.roiaware_pool3d(rois, pts, pts_feature, (2, 1, 1), mode="avg").tolist()
[[[[[3.0]]], [[[6.0]]]]]

>>> rois, pts = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[1, 0, 1], [1.5, 0, 1]])
>>> pts_feature = torch.tensor([[5.0], [7]])
>>> opsc.torch.roiaware_pool3d_sparse(rois, pts, pts_feature, (2, 1, 1))[0].tolist()
[[0, 1, 0, 0]]

>>> points = torch.tensor([[[1.0, 0, 1], [9, 0, 1], [-1, 0, 1]]])
>>> point_features = torch.tensor([[[5.0], [6], [7]]])
>>> boxes = torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]])
>>> opsc.torch.roipoint_pool3d(points, point_features, boxes, 3)[0].tolist()
[[[[1.0, 0.0, 1.0, 5.0], [-1.0, 0.0, 1.0, 7.0], [1.0, 0.0, 1.0, 5.0]]]]

>>> pred, target = torch.tensor([[0.0, 0, 1, 1, 0]]), torch.tensor([[3.0, 0, 1, 1, 0]])
>>> opsc.torch.rotated_iou_loss(pred, target, "giou")
tensor([1.5000])

>>> image, coords = torch.tensor([[[[2.0, 4, 8]]]]), torch.tensor([[[0.5, 2.5], [0, 0]]])
>>> opsc.torch.sample_bilinear(image, coords)
tensor([[[3., 4.]]])

>>> vertices, mask = torch.zeros(1, 1, 24, 2), torch.arange(24).reshape(1, 1, 24) < 3
>>> vertices[0, 0, :3] = torch.tensor([[-1.0, -1], [2, 0], [-1, 1]])
>>> opsc.torch.sort_vertices(vertices, mask, torch.tensor([[3]])).tolist()
[[[1, 2, 0, 1, 8, 8, 8, 8, 8]]]

>>> features = torch.tensor([[1.0], [2], [3]])
>>> neighbours = torch.tensor([[-1, 0, -1], [0, 1, 2], [1, -1, -1]])
>>> weight = torch.tensor([[[100.0]], [[10]], [[1]]])
>>> opsc.torch.sparse_conv(features, neighbours, weight).tolist()
[[12.0], [120.0], [30.0]]

>>> features, neighbours = torch.tensor([[1.0], [2], [-3]]), torch.tensor([[1, -1], [0, 2]])
>>> opsc.torch.sparse_max_pool(features, neighbours).tolist()
[[2.0], [-3.0]]

>>> coords = torch.tensor([[0, 5], [0, 4], [0, 9]])
>>> opsc.torch.sparse_neighbours(coords, [10], 2, 2)[0].tolist()
[[0, 2], [0, 4]]

>>> features, coords = torch.tensor([[5.0], [7]]), torch.tensor([[0, 2], [0, 0]])
>>> opsc.torch.sparse_to_dense(features, coords, [4])
tensor([[[7., 0., 5., 0.]]])

>>> points = torch.tensor([[0.0, 0], [5, 0], [0, 0]])
>>> centers, point_counts = torch.tensor([[0.0, 0], [0, 0]]), torch.tensor([1, 2])
>>> center_counts = torch.tensor([1, 1])
>>> opsc.torch.stack_ball_query(points, centers, point_counts, center_counts, 1, 2)[0].tolist()
[[0, 0], [1, 1]]

>>> features, indices = torch.tensor([[5.0], [6], [7]]), torch.tensor([[0, -1], [1, 0]])
>>> feature_counts, index_counts = torch.tensor([1, 2]), torch.tensor([1, 1])
>>> opsc.torch.stack_group_points(features, indices, feature_counts, index_counts).tolist()
[[[5.0, 0.0]], [[7.0, 6.0]]]

>>> coords = torch.tensor([[0, 5], [0, 4], [0, 9]])
>>> opsc.torch.submanifold_neighbours(coords, [10]).tolist()
[[1, -1, -1], [0, 1, 2], [-1, 0, -1]]

>>> features, indices = torch.tensor([[4.0, 8, 16]]), torch.tensor([[0, 1, 2]])
>>> weight = torch.tensor([[0.5, 0.25, 0.25]])
>>> opsc.torch.three_interpolate(features, indices, weight)
tensor([[8.]])

>>> target, source = torch.tensor([[0.0, 0]]), torch.tensor([[3.0, 4], [0, 1]])
>>> opsc.torch.three_nn(target, source)[0]
tensor([[1., 5., inf]])

>>> values, shift = torch.tensor([[[1.0, 2], [3, 4]]]), torch.tensor([[1, -1]])
>>> opsc.torch.tin_shift(values, shift).tolist()
[[[0.0, 4.0], [1.0, 0.0]]]

>>> points = torch.tensor([[0.0, 0, 0], [2, 0, 0], [3, 0, 0]])
>>> centers, center_coords = torch.tensor([[2.2, 0, 0]]), torch.tensor([[0, 0, 0, 2]])
>>> point_indices = torch.tensor([[[[0, -1, 1, 2]]]])
>>> opsc.torch.voxel_query(points, centers, center_coords, point_indices, 1.0, 3, 2)[0].tolist()
[[1, 2, 1]]
""".strip().split("\n\n")
