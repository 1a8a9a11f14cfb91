"""The sparse layers of opsc.torch, and mmcv's after install(), against PyTorch's dense ones."""

import importlib
import pickle

import numpy as np
import pytest
from records.sparse import random_sites

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import opsc.mmcv  # noqa: E402
import opsc.torch  # noqa: E402


@pytest.fixture(scope="module")
def installed():
    opsc.mmcv.install()
    return importlib.import_module("mmcv.ops")


@pytest.fixture(params=["mmcv.ops", "opsc.torch"])
def ops(request, installed):
    torch.manual_seed(0)
    return importlib.import_module(request.param)


def sparse(ops, axes=3, count=50):
    grid = [7, 8, 9][:axes]
    sites = torch.tensor(random_sites(np.random.default_rng(0), count, grid))
    return ops.SparseConvTensor(
        torch.randn(count, 3, dtype=torch.float64, requires_grad=True), sites, grid, 2
    )


def active(tensor):
    ones = torch.ones(len(tensor.indices), 1)
    return opsc.torch.sparse_to_dense(ones, tensor.indices, tensor.spatial_shape, 2)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("kind", ["SparseConv", "SubMConv", "SparseConvTranspose"])
@pytest.mark.parametrize(
    "options", [(3, 2, 1, 1), (3, 1, 0, 2), (1, 1, 0, 1), (1, 2, 0, 1)], ids=str
)
def test_convolutions_and_their_gradients(ops, kind, axes, options):
    layer, input = getattr(ops, f"{kind}{axes}d")(3, 4, *options).double(), sparse(ops, axes)
    output, (size, stride, padding, dilation) = layer(input), options
    weight = layer.weight.movedim((-1, -2), (0, 1))
    if kind == "SubMConv":
        stride, padding = 1, size // 2 * dilation
    if kind == "SparseConvTranspose":
        dense = getattr(functional, f"conv_transpose{axes}d")
        expected = dense(
            input.dense(), weight.transpose(0, 1), layer.bias, stride, padding, dilation=dilation
        )
    else:
        expected = getattr(functional, f"conv{axes}d")(
            input.dense(), weight, layer.bias, stride, padding, dilation
        )
    grad, leaves = torch.randn_like(expected), [input.features, *layer.parameters()]
    assert_close(
        *[
            (x, torch.autograd.grad(x, leaves, grad))
            for x in (output.dense(), expected * active(output))
        ]
    )
    keeps_order = kind == "SubMConv" or options == (1, 1, 0, 1)
    rows = output.indices.tolist()
    assert rows == (input.indices.tolist() if keeps_order else sorted(rows))


@pytest.mark.parametrize("axes", [2, 3])
def test_max_pooling(ops, axes):
    input = sparse(ops, axes)
    expected = getattr(functional, f"max_pool{axes}d")(input.dense().relu(), 3, 2, 1)
    output = getattr(ops, f"SparseMaxPool{axes}d")(3, 2, 1)(input)
    assert_close(output.dense(channels_first=False), expected.movedim(1, -1))


def u_net(ops):
    return ops.SparseSequential(
        ops.SubMConv3d(3, 4, 3, indice_key="fine"),
        torch.nn.BatchNorm1d(4),
        ops.SparseConv3d(4, 5, 3, 2, 1, bias=False, indice_key="down"),
        torch.nn.BatchNorm1d(5),
        torch.nn.ReLU(),
        ops.SparseInverseConv3d(5, 4, 3, "down"),
        ops.SubMConv3d(4, 4, 1, indice_key="fine"),
        last=ops.SubMConv3d(4, 2, 3, indice_key="fine"),
    ).double()


def test_an_inverse_layer_restores_the_sites_and_a_key_saves_a_search(ops, monkeypatch):
    searches, search = [], opsc._opsc.submanifold_table
    monkeypatch.setattr(opsc._opsc, "submanifold_table", lambda *a: searches.append(search(*a)))
    input = sparse(ops)
    output = u_net(ops)(input)
    assert torch.equal(output.indices, input.indices) and output.spatial_shape == [7, 8, 9]
    assert len(searches) == 1
    assert u_net(ops)(sparse(ops, count=0)).dense().count_nonzero() == 0


def test_checkpoints_seeds_and_pickles_agree_with_mmcv(installed):
    models, outputs = [], []
    for ops in (installed, opsc.torch):
        torch.manual_seed(0)
        models.append(pickle.loads(pickle.dumps(u_net(ops))))
        outputs.append(models[-1](sparse(ops)).features)
    assert_close(*[model.state_dict() for model in models], rtol=0, atol=0)
    assert torch.equal(*outputs)


def test_fusing_keeps_the_result(ops):
    model = u_net(ops)
    model(sparse(ops))
    torch.nn.init.normal_(model[1].weight)
    input, fused = sparse(ops), model.eval().fused()
    assert len(fused) == len(model) - 2
    assert_close(fused(input).features, model(input).features)


def test_unlike_kernels_share_a_key_only_as_cylinder3d_needs(installed):
    def layers(ops):
        return [ops.SubMConv3d(3, 3, size, indice_key="a").double() for size in [(1, 3, 3), 3]]

    flat, cube = layers(installed)
    middle = flat(sparse(installed))
    flat.load_state_dict({"weight": cube.weight[:1], "bias": cube.bias})
    assert_close(cube(middle).features, flat(middle).features)
    with pytest.raises(ValueError, match="indice_key 'a' is taken by a layer with another kernel"):
        opsc.torch.SparseSequential(*layers(opsc.torch))(sparse(opsc.torch))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda t: [t.SparseInverseConv3d(3, 3, 3, "none")], "must name an earlier layer"),
        (lambda t: [t.SparseConv3d(3, 3, 3, indice_key="a")] * 2, "on other sites"),
        (lambda t: [t.SubMConv2d(3, 3, 3)], "2 spatial axes"),
        (lambda t: [t.SparseConv3d(3, 3, 8)], "output sizes"),
        (lambda t: [torch.nn.Flatten(0), t.SubMConv3d(3, 3, 3)], "a row for each of 50"),
    ],
)
def test_refused_layers(layers, message):
    with pytest.raises(ValueError, match=message):
        opsc.torch.SparseSequential(*layers(opsc.torch)).double()(sparse(opsc.torch))
