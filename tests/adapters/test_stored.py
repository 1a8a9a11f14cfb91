"""What users stored with each format version still opens, and gives the same results.

The files in tests/stored were written by those releases under PyTorch 2.13, less their debugging
information. The graphs call each of a release's operators once. Pickled arrays name their module
as NumPy 1 does.
"""

import importlib
import pickle

import numpy as np
import pytest
from cases import ROOT, Case, as_tuple, assert_matches
from records import DESCRIPTIONS, RECORDS

import opsc
import opsc.compat

STORED = ROOT / "tests/stored"


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    importlib.import_module("opsc.torch")
    return torch


@pytest.fixture
def arrays():
    return dict(np.load(STORED / "version1.npz"))


@pytest.mark.parametrize(
    ("version", "count"), [(1, 36), (2, 117), (3, 121)], ids=["1", "2-with-jax", "3-with-jax"]
)
def test_pickled_functions(version, count):
    for framework in ["autograd", "jax", "torch"] * (version > 1):
        pytest.importorskip(framework)
    stored = pickle.loads((STORED / f"version{version}_functions.pkl").read_bytes())
    assert len(stored["opsc"]) == count
    for module, functions in stored.items():
        for name, function in functions.items():
            assert function is getattr(importlib.import_module(module), name)


def test_pickled_modules_of_version_1(torch, arrays):
    image, boxes, points = (arrays[name] for name in ("image", "solid", "points"))
    modules = torch.load(STORED / "version1_modules.pt", weights_only=False)
    calls = [
        (opsc.psa_mask, [image], ("distribute", 2)),
        (opsc.correlation, [image, image], (1, 2)),
        (opsc.roiaware_pool3d, [boxes, points, points], (2, 5, "avg")),
        (opsc.roipoint_pool3d, [points[None], points[None], boxes[None]], (3,)),
        (opsc.voxelization, [points], (1, (-2, -2, -2, 2, 2, 2), 2, 9)),
    ]
    for module, (function, inputs, options) in zip(modules, calls, strict=True):
        results = [tensor.numpy() for tensor in as_tuple(module(*map(torch.tensor, inputs)))]
        assert_matches(results, as_tuple(function(*inputs, *options)), np.float32)


@pytest.mark.parametrize(
    ("version", "kind", "count"), [(2, "modules", 25), (3, "modules", 26), (3, "stand_ins", 13)]
)
def test_pickled_modules_give_their_stored_results(version, kind, count, torch):
    """Each is stored with its inputs. Since version 3, some of those carry an `indice_dict`.

    The stand-ins are spconv's networks and voxel generators.
    """
    if kind == "stand_ins":
        opsc.compat.install()
    stored = torch.load(STORED / f"version{version}_{kind}.pt", weights_only=False)
    assert len(stored) == count
    for module, inputs, expected in stored:
        output = module(*inputs) if inputs else ()
        results = as_tuple(output.dense() if hasattr(output, "dense") else output)
        assert_matches(as_arrays(results), as_arrays(expected), np.float32)


def as_arrays(tensors):
    """Of PyTorch's tensors, or cumm's."""
    return [(t.detach() if hasattr(t, "detach") else t).numpy() for t in tensors]


@pytest.mark.parametrize("kind", ["traced.pt", "exported.pt2"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_graphs_run_forward_and_backward(version, kind, torch, arrays, request):
    file = STORED / f"version{version}_{kind}"
    if kind == "traced.pt":
        request.getfixturevalue("torchscript")
        graph = torch.jit.load(file)
    elif torch.__version__ < "2.13":
        pytest.skip("an older PyTorch cannot read this file")
    else:
        graph = torch.export.load(file).module()
    if version == 1:
        names = "image", "flat", "solid", "points", "vertices"
        inputs = [torch.tensor(arrays.pop(n), requires_grad=n != "vertices") for n in names]
        expected = list(arrays.values())
    else:
        inputs, stored = torch.load(STORED / f"version{version}_calls.pt")
        expected = as_arrays(stored)
    outputs = graph(*inputs)
    loss = sum(output.square().sum() for output in outputs if output.requires_grad)
    gradients = torch.autograd.grad(loss, [tensor for tensor in inputs if tensor.requires_grad])
    if version >= 3 and kind == "exported.pt2":
        # It also returns these gradients, from the backward operators, which a trace cannot record.
        expected += expected[-len(gradients) :]
    assert_matches(as_arrays([*outputs, *gradients]), expected, np.float32)


def test_the_backward_operators_of_a_stored_training_graph(torch, arrays):
    boxes, points = arrays["solid"], arrays["points"]
    (_, pooled, _), pullback = opsc.vjp(opsc.roiaware_pool3d_sparse, boxes, points, points, 2)
    tensors = map(torch.tensor, (pooled, boxes, points, points))
    found = [torch.ops.opsc.RoiawarePool3dSparseBackward(*tensors, [2] * 3, 127, False, False)]
    pair = boxes, boxes[::-1].copy()
    found += torch.ops.opsc.RotatedIouLossBackward(torch.ones(4), *map(torch.tensor, pair), 5)
    expected = [pullback(pooled)[2], *opsc.rotated_iou_loss_backward(1.0, *pair, "giou")]
    assert_matches([tensor.numpy() for tensor in found], expected, np.float32)


def test_library_schemas_are_pinned(torch):
    """Graphs store these. A release may add lines to the file, and change none."""
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("opsc::")]
    schemas = {str(getattr(torch.ops.opsc, name[6:]).default._schema) for name in names}
    own = {schema for schema in schemas if not schema.startswith("opsc::test_")}
    assert own == set((STORED / "schemas.txt").read_text().splitlines())


@pytest.mark.parametrize("name", ["sigmoid_focal_loss", "softmax_focal_loss", "three_interpolate"])
def test_backward_operators_that_had_one_result(name, torch):
    case = RECORDS[name].case("distinct sizes")
    options = vars(DESCRIPTIONS[name].bind([], case.arrays | case.options)[0]).values()
    grad, *inputs = map(torch.tensor, [case.grad, *case.arrays.values()])
    backward = getattr(torch.ops.opsc, f"{name}_backward")
    found = backward(grad, None, [True, False, False], *inputs, *options)
    assert_matches([found.numpy()], case.expected[1:2], np.float64)


@pytest.mark.parametrize(
    ("old_name", "name", "options", "added"),
    [
        ("dynamic_scatter", "dynamic_scatter", {"keep_negative": False}, 2),
        ("dynamic_scatter_signed", "dynamic_scatter", {"keep_negative": True}, 2),
        ("riroi_align_rotated", "riroi_align_rotated", {"like_mmcv": True}, 1),
        ("rotated_feature_align", "rotated_feature_align", {"like_mmcv": True}, 1),
        ("sparse_max_pool", "sparse_max_pool", {"initial": 0}, 2),
        ("sparse_max_pool_from", "sparse_max_pool", {"initial": -1.5}, 1),
    ],
)
def test_operators_whose_defaults_changed_keep_their_results(old_name, name, options, added, torch):
    sample = RECORDS[name].cases[-1]
    case = Case(sample.record, sample.arrays, sample.options | options)
    stored = list(vars(DESCRIPTIONS[name].bind([], case.arrays | case.options)[0]).values())
    arguments = [*map(torch.tensor, case.arrays.values()), *stored[:-added]]
    output = as_tuple(getattr(torch.ops.opsc, old_name)(*arguments))[0]
    backward = getattr(torch.ops.opsc, f"{old_name}_backward")
    gradient = backward(torch.tensor(case.grad), None, [True, False], *arguments)
    expected = case.expected[0], case.expected[-1]
    assert_matches([output.numpy(), gradient.numpy()], expected, np.float64)
