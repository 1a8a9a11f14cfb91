"""mmcv's operators for point networks, after install(), and their forms in opsc.torch."""

import importlib

import numpy as np
import pytest
from cases import as_tuple, assert_matches
from records import RECORDS

from opsc.testing import _references as references

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

import opsc.mmcv  # noqa: E402
import opsc.torch  # noqa: E402


def mmcvs_cases(name):
    return [case for case in RECORDS[name].cases if case.mmcvs_options is not None]


@pytest.fixture(scope="module")
def installed():
    opsc.mmcv.install()
    return importlib.import_module("mmcv.ops")


@pytest.fixture(params=["mmcv.ops", "opsc.torch"])
def ops(request, installed):
    return importlib.import_module(request.param)


@pytest.mark.parametrize(
    "name",
    [
        "furthest_point_sample",
        "furthest_point_sample_with_dist",
        "three_nn",
        "chamfer_distance",
        "gather_points",
        "grouping_operation",
        "stack_group_points",
        "three_interpolate",
        "assign_score_withk",
        "dynamic_scatter",
    ],
)
def test_positional_calls_give_the_references_results(ops, name):
    function = getattr(ops, name.replace("stack_group_points", "grouping_operation"))
    for case in mmcvs_cases(name):
        first, *_ = case.arrays.values()
        if name in ("furthest_point_sample", "three_nn") and first.shape[-1] > 3:
            continue  # mmcv reads these otherwise
        wanted = [key for key in case.record.gradients if key not in case.record.constant_in_mmcv]
        tensors = [torch.tensor(a, requires_grad=k in wanted) for k, a in case.arrays.items()]
        results = as_tuple(function(*tensors, *case.mmcvs_options.values()))
        assert len(results) == (2 if name == "dynamic_scatter" else len(case.outputs))
        assert_matches(
            [r.detach().numpy() for r in results], case.outputs[: len(results)], np.float64
        )
        if wanted:
            results[0].backward(torch.tensor(case.grad))
            gradients = [tensor.grad.numpy() for tensor in tensors if tensor.requires_grad]
            assert_matches(gradients, case.expected[len(case.outputs) :][: len(wanted)], np.float64)


def test_knn_puts_the_neighbours_before_the_queries(ops):
    points, queries = torch.randn(2, 150, 3), torch.randn(2, 7, 3)
    expected = references.knn(points.numpy(), queries.numpy(), 120)[1].swapaxes(1, 2)
    for found in (ops.knn(120, points, queries), ops.knn(120, points.mT, queries.mT, True)):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    assert ops.knn(1, points)[0, 0].tolist() == list(range(150))


def test_ball_query_in_both_forms(ops):
    points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [2, 0, 0], [2.5, 0, 0]])
    centers = torch.tensor([[0.1, 0, 0], [9, 0, 0], [2.4, 0, 0]])
    found = ops.ball_query(0.3, 1, 2, points[None], centers[None])
    assert found.dtype == torch.int32 and found.tolist() == [[[1, 1], [0, 0], [2, 2]]]
    counts = torch.tensor([[2, 2], [2, 1]], dtype=torch.int32)
    found = ops.ball_query(0.3, 1, 2, points, centers, *counts)
    assert found.dtype == torch.int32 and found.tolist() == [[0, 1], [-1, 0], [0, 1]]
    assert ops.grouping_operation(points, found, *counts)[:, 0].tolist() == [
        [0, 1],
        [0, 0],
        [2, 2.5],
    ]


@pytest.mark.parametrize("average", [False, True])
def test_the_scatter_module_on_a_batch(ops, average):
    feats, coors = torch.randn(50, 4), torch.randint(-1, 3, (50, 4))
    coors[:, 0] = torch.arange(50) // 20
    found = ops.DynamicScatter([1] * 3, [0] * 6, average)(feats, coors)
    expected = references.dynamic_scatter(
        feats.numpy(), coors.numpy(), "mean" if average else "max"
    )
    assert_matches(
        [x.numpy() for x in found], [expected[0], expected[1].astype(np.int64)], np.float32
    )


@pytest.mark.parametrize("case", mmcvs_cases("dynamic_scatter"), ids=repr)
def test_the_extensions_scatter_as_mmdet3d_calls_it(installed, case):
    extension, kind = importlib.import_module("mmcv._ext"), case.mmcvs_options["reduce_type"]
    feats, coors = map(torch.tensor, case.arrays.values())
    results = extension.dynamic_point_to_voxel_forward(feats, coors, kind)
    grad = torch.zeros_like(feats)
    with torch.no_grad():
        extension.dynamic_point_to_voxel_backward(
            grad, torch.tensor(case.grad), feats, results[0], *results[2:], kind
        )
    assert_matches([x.numpy() for x in (*results, grad)], case.expected, np.float64)


@pytest.mark.parametrize("radius", [None, 0.8])
def test_mmcvs_own_sampler_and_grouper(installed, radius):
    points, features = torch.randn(2, 60, 3), torch.randn(2, 5, 60)
    picks = installed.PointsSampler([6], ["FS"])(points, features)
    np.testing.assert_array_equal(picks[:, 6:], references.furthest_point_sample(points.numpy(), 6))
    grouped, indices = installed.QueryAndGroup(radius, 4, return_grouped_idx=True)(
        points, points[:, :9].contiguous(), features
    )
    np.testing.assert_array_equal(
        grouped[:, 3:], references.grouping_operation(features.numpy(), indices.numpy())
    )
    assert grouped[:, :3].norm(dim=1).max() < (radius or np.inf)
