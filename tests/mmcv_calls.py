"""A small call of every name in mmcv.ops: each entry gives a function and its arguments."""

import numpy as np
import torch


class Inputs:
    """Tensors whose values are the same in every dtype. Those made by a call want a gradient."""

    def __init__(self, ops, dtype, device="cpu"):
        torch.manual_seed(0)
        self.ops, self.dtype, self.device, self.leaves = ops, dtype, device, []
        self.image, self.cloud, self.fields = self(1, 8, 6, 6), self(1, 9, 3), self(1, 4, 9)
        self.rois = self.of([[0, 0.5, 1, 4, 5]])
        self.turned_rois = self.of([[0, 3, 3, 4, 2, 0.5]])
        self.curves = self.of([[0, 1, 1, 2, 0, 3, 0, 4, 2, 4, 4, 3, 3, 2, 3, 1, 4]])
        self.boxes = self.of([[0, 0, 4, 4], [0, 1, 4, 4], [5, 5, 6, 6]])
        self.turned = self.of([[2, 2, 4, 3, 0.5], [2, 2.5, 4, 3, 0.25], [9, 9, 1, 1, 0]])
        self.solid = self.of([[0, 0, -1, 2, 1.5, 2, 0.25], [0, 0.25, -0.5, 2, 1.5, 2, 0.5]])
        self.quads = self.of([[0, 0, 4, 0, 5, 3, 1, 3], [1, 0, 4, 1, 5, 3, 0, 4]])
        self.scores, self.classes = self.of([0.5, 0.75, 0.25]), torch.tensor([0, 2, 1])
        self.indices = torch.randint(9, (1, 5, 3), dtype=torch.int32)
        self.seeds = torch.eye(6, dtype=torch.int32) * torch.tensor([1, 0, 0, 0, 0, 2]).int()
        self.grid = [1, 1, 1], [-1, -1, -1, 1, 1, 1]

    def of(self, values):
        return torch.tensor(values, dtype=self.dtype)

    def leaf(self, tensor):
        self.leaves.append(tensor.detach().to(self.dtype).requires_grad_())
        return self.leaves[-1]

    def __call__(self, *shape):
        return self.leaf(torch.randint(-255, 256, shape) / 256)

    def ready(self, module):
        return module.half().to(self.device, self.dtype)

    def on_sites(self, axes, function):
        sites = torch.tensor([[0, 1, 2, 1], [0, 2, 2, 1], [0, 0, 3, 2]], dtype=torch.int32)

        def run(features, sites):
            return function(self.ops.SparseConvTensor(features, sites, [5] * axes, 1))

        return run, [self(3, 2), sites[:, : 1 + axes]]


def function(arguments):
    return lambda f, x: (f, arguments(x))


def module(*options, on=lambda x: [x.image]):
    return lambda f, x: (x.ready(f(*options)), on(x))


def sparse(axes, *options):
    def call(f, x):
        layer = x.ready(f(*options))
        return x.on_sites(axes, lambda sites: layer(sites).features)

    return call


def inverse(axes):
    def call(f, x):
        down = x.ready(getattr(x.ops, f"SparseConv{axes}d")(2, 3, 2, indice_key="down"))
        up = x.ready(f(3, 2, 2, "down"))
        return x.on_sites(axes, lambda sites: up(down(sites)).features)

    return call


def sparse_module(f, x):
    doubling = type("Doubling", (f,), {"forward": lambda self, sites: 2 * sites.dense()})
    return x.on_sites(2, x.ops.SparseSequential(doubling()))


def attention(f, x):
    levels = {"spatial_shapes": torch.tensor([[2, 3]]), "level_start_index": torch.tensor([0])}
    levels = {name: tensor.to(x.device) for name, tensor in levels.items()}
    layer = x.ready(f(8, 2, 1, 2, dropout=0)).requires_grad_(False)
    arguments = [x(6, 1, 8), x(1, 6, 1, 2).abs()]
    return lambda query, points: layer(query, reference_points=points, **levels), arguments


def with_rois(x):
    return x.image, x.rois


WITH_GRADIENTS = {
    "active_rotated_filter": function(lambda x: [x(2, 2, 1, 1, 1), torch.ones(1, 1, 1, 2).int()]),
    "assign_score_withk": function(
        lambda x: [x(1, 5, 3, 2), x(1, 9, 2, 4), x(1, 9, 2, 4), x.indices.long()]
    ),
    "BezierAlign": module((2, 3), 1.0, 2, on=lambda x: [x.image, x.curves]),
    "bezier_align": function(lambda x: [x.image, x.curves, (2, 3)]),
    "bias_act": function(lambda x: [x.image, x(8), 1, "lrelu"]),
    "BorderAlign": module(2, on=lambda x: [x.image, x.boxes[None]]),
    "border_align": function(lambda x: [x.image, x.boxes[None], 2]),
    "CARAFE CARAFENaive": module(3, 1, 2, on=lambda x: [x.image, x(1, 9, 12, 12)]),
    "carafe carafe_naive": function(lambda x: [x.image, x(1, 9, 12, 12), 3, 1, 2]),
    "CARAFEPack": module(8, 2),
    "chamfer_distance": function(lambda x: [x(1, 5, 2), x(1, 5, 2)]),
    "Conv2d ConvTranspose2d SAConv2d": module(8, 2, 1),
    "conv2d conv_transpose2d": function(lambda x: [x.image, x(8, 8, 1, 1)]),
    "CornerPool": module("top"),
    "Correlation": module(on=lambda x: [x.image, x(1, 8, 6, 6)]),
    "CrissCrossAttention FusedBiasLeakyReLU SyncBatchNorm": module(8),
    "DeformConv2d": module(8, 2, 3, on=lambda x: [x.image, x(1, 18, 4, 4)]),
    "deform_conv2d": function(lambda x: [x.image, x(1, 18, 4, 4), x(2, 8, 3, 3)]),
    "DeformConv2dPack ModulatedDeformConv2dPack": module(8, 2, 3),
    "DeformRoIPool PrRoIPool RoIAlign RoIPool": module(2, on=with_rois),
    "deform_roi_pool": function(lambda x: [x.image, x.rois, x(1, 2, 2, 2), 2]),
    "DeformRoIPoolPack ModulatedDeformRoIPoolPack": module(2, 8, 4, on=with_rois),
    "diff_iou_rotated_2d": function(lambda x: [x.leaf(x.turned[None, :1]), x.turned[None, 1:2]]),
    "diff_iou_rotated_3d": function(lambda x: [x.leaf(x.solid[None, :1]), x.solid[None, 1:]]),
    "DynamicScatter": module([1] * 3, [0] * 6, True, on=lambda x: [x(5, 2), x.indices[0] // 5]),
    "dynamic_scatter": function(lambda x: [x(5, 2), x.indices[0] // 5]),
    "filter2d upfirdn2d upsample2d": function(lambda x: [x.image, torch.ones(2, 2)]),
    "filtered_lrelu": function(lambda x: [x.image, torch.ones(2), torch.ones(2), x(8), 2, 2]),
    "fused_bias_leakyrelu": function(lambda x: [x.image, x(8)]),
    "gather_points": function(lambda x: [x.fields, x.indices[:, 0]]),
    "GroupAll": module(on=lambda x: [x.cloud, None, x.fields]),
    "grouping_operation": function(lambda x: [x.fields, x.indices]),
    "Linear": module(6, 2),
    "MaxPool2d": module(2),
    "ModulatedDeformConv2d": module(8, 2, 3, on=lambda x: [x.image, x(1, 18, 4, 4), x(1, 9, 4, 4)]),
    "modulated_deform_conv2d": function(
        lambda x: [x.image, x(1, 18, 4, 4), x(1, 9, 4, 4), x(2, 8, 3, 3), x(2)]
    ),
    "multi_scale_deform_attn": lambda f, x: (
        f.multi_scale_deformable_attn_pytorch,
        [x(1, 8, 2, 4), [(2, 3), (1, 2)], x(1, 3, 2, 2, 2, 2) + 1 / 3, x(1, 3, 2, 2, 2)],
    ),
    "MultiScaleDeformableAttention": attention,
    "point_sample": function(lambda x: [x.image, x(1, 5, 2).abs()]),
    "prroi_pool roi_align roi_pool": function(lambda x: [x.image, x.rois, 2]),
    "PSAMask": module("collect", (2, 4)),
    "QueryAndGroup": module(1.0, 3, on=lambda x: [x.cloud, x.cloud[:, :2], x.fields]),
    "RiRoIAlignRotated RoIAlignRotated": module(2, 1.0, on=lambda x: [x.image, x.turned_rois]),
    "riroi_align_rotated roi_align_rotated": function(lambda x: [x.image, x.turned_rois, 2, 1.0]),
    "RoIAwarePool3d": module(2, on=lambda x: [x.solid, x.cloud[0], x(9, 2)]),
    "RoIPointPool3d": module(4, on=lambda x: [x.cloud, x(1, 9, 2), x.solid[None]]),
    "rotated_feature_align": function(lambda x: [x.image, x.turned[0].repeat(1, 6, 6, 1), 1.0]),
    "scatter_nd": function(lambda x: [x.classes[:, None], x(3, 2), [4, 2]]),
    "SigmoidFocalLoss SoftmaxFocalLoss": module(2.0, 0.25, on=lambda x: [x(3, 4), x.classes]),
    "sigmoid_focal_loss softmax_focal_loss": function(lambda x: [x(3, 4), x.classes]),
    "SimpleRoIAlign": module(2, 1.0, on=with_rois),
    "SparseConv2d SparseConvTranspose2d SubMConv2d": sparse(2, 2, 3, 3),
    "SparseConv3d SparseConvTranspose3d SubMConv3d": sparse(3, 2, 3, 3),
    "SparseConvTensor": lambda f, x: x.on_sites(3, lambda sites: sites.dense()),
    "SparseInverseConv2d": inverse(2),
    "SparseInverseConv3d": inverse(3),
    "SparseMaxPool2d": sparse(2, 2),
    "SparseMaxPool3d": sparse(3, 2),
    "SparseModule": sparse_module,
    "SparseSequential": sparse(3, torch.nn.Identity()),
    "three_interpolate": function(lambda x: [x.fields, x.indices, x(1, 5, 3).detach()]),
    "TINShift": module(on=lambda x: [x.image, x.indices[:, 0] - 4]),
    "tin_shift": function(lambda x: [x.image, x.indices[:, 0] - 4]),
}
WITHOUT_GRADIENTS = {
    "ball_query": function(lambda x: [0.0, 1.0, 3, x.cloud, x.cloud[:, :2]]),
    "batched_nms": function(lambda x: [x.boxes, x.scores, x.classes // 3, {"iou_threshold": 0.5}]),
    "bbox_overlaps": function(lambda x: [x.boxes, x.boxes]),
    "box_iou_quadri": function(lambda x: [x.quads, x.quads]),
    "box_iou_rotated boxes_iou_bev": function(lambda x: [x.turned, x.turned]),
    "boxes_iou3d boxes_overlap_bev": function(lambda x: [x.solid, x.solid]),
    "contour_expand": function(lambda x: [np.ones((2, 6, 6), np.uint8), x.seeds.numpy(), 0, 3]),
    "convex_giou convex_iou": function(lambda x: [x(2, 18).detach() + 1, x.quads]),
    "furthest_point_sample": function(lambda x: [x.cloud, 4]),
    "furthest_point_sample_with_dist": function(lambda x: [x(1, 9, 9).abs(), 4]),
    "get_compiler_version get_compiling_cuda_version": lambda f, x: (lambda: len(f()), []),
    "knn": function(lambda x: [2, x.cloud]),
    "MaskedConv2d": module(8, 2, 3, 1, 1, on=lambda x: [x.image, x.image[:, 0].detach()]),
    "masked_conv2d": function(lambda x: [x.image, x.image[:, 0].detach(), x(2, 8, 3, 3), x(2), 1]),
    "min_area_polygons": function(lambda x: [x(2, 18).detach()]),
    "nms soft_nms": function(lambda x: [x.boxes, x.scores, 0.5]),
    "nms3d nms3d_normal": function(lambda x: [x.solid, x.scores[:2], 0.5]),
    "nms_bev nms_normal_bev nms_rotated": function(lambda x: [x.turned, x.scores, 0.5]),
    "nms_match": function(lambda x: [torch.column_stack([x.boxes, x.scores]), 0.5]),
    "nms_quadri": function(lambda x: [x.quads, x.scores[:2], 0.5]),
    "pixel_group": function(
        lambda x: [x.image[0, 0], x.seeds >= 0, x(6, 6, 2), x.seeds, x.seeds.byte(), 3, 1.0]
    ),
    "points_in_boxes_all points_in_boxes_cpu points_in_boxes_part": function(
        lambda x: [x.cloud, x.solid[None]]
    ),
    "points_in_polygons": function(lambda x: [x.boxes[:, 2:] / 2, x.quads]),
    "PointsSampler": module([4], ["FS"], on=lambda x: [x.cloud, x.fields]),
    "rel_roi_point_to_rel_img_point": function(lambda x: [x.rois, x(1, 5, 2), x.image]),
    "three_nn": function(lambda x: [x(1, 5, 3), x.cloud]),
    "Voxelization": module([1] * 3, [-1] * 3 + [1] * 3, 3, on=lambda x: [x.cloud[0]]),
    "voxelization": function(lambda x: [x.cloud[0], *x.grid, 3]),
}
WITHOUT_FLOAT16 = {"CrissCrossAttention", "SimpleRoIAlign"}  # mmcv's Python mixes in float32
CALLS = {
    name: (call, table is WITH_GRADIENTS)
    for table in (WITH_GRADIENTS, WITHOUT_GRADIENTS)
    for names, call in table.items()
    for name in names.split()
}


def results_of(ops, name, dtype, device="cpu"):
    """The results and the gradients, on the CPU and in float64."""
    (call, has_gradient), inputs = CALLS[name], Inputs(ops, dtype, device)
    function, arguments = call(getattr(ops, name), inputs)
    results = function(*[a.to(device) if torch.is_tensor(a) else a for a in arguments])
    results = list(results) if isinstance(results, tuple | list) else [results]
    if has_gradient:
        assert results[0].dtype == dtype and results[0].device.type == device
        results[0].backward((torch.randint(1, 5, results[0].shape) / 4).to(results[0]))
        gradients = [leaf.grad for leaf in inputs.leaves if leaf.grad is not None]
        assert any(gradient.any() for gradient in gradients)
        results += gradients
    return [torch.as_tensor(result).detach().cpu().double() for result in results]
