"""The stand-in for spconv, without the real one. `contract/test_peers.py` compares the two."""

import copy
import importlib
import pickle

import pytest

torch = pytest.importorskip("torch")

import opsc.compat  # noqa: E402


@pytest.fixture
def spconv():
    opsc.compat.install()
    torch.manual_seed(0)
    return importlib.import_module("spconv.pytorch")


def row_of(spconv, xs, features=None):
    features = 2.0 ** torch.arange(len(xs))[:, None] if features is None else features
    return spconv.SparseConvTensor(features, torch.tensor([[0, x] for x in xs]).int(), [6], 1)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_weight_is_a_dense_layers_with_its_channels_last(spconv, axes):
    dense = torch.randn(2, *[5] * axes, 3) * (torch.rand(2, *[5] * axes, 1) < 0.5)
    sparse = spconv.SparseConvTensor.from_dense(dense)
    convolve = getattr(torch.nn.functional, f"conv{axes}d")
    layer = getattr(spconv, f"SparseConv{axes}d")(3, 4, 3, 2, 1, bias=False)
    expected = convolve(dense.movedim(-1, 1), layer.weight.movedim(-1, 1), None, 2, 1)
    assert layer.weight.shape == (4, *[3] * axes, 3)
    torch.testing.assert_close(layer(sparse).dense(), expected)
    point = getattr(spconv, f"SubMConv{axes}d")(3, 4, 1, bias=False)
    torch.testing.assert_close(point(sparse).features, sparse.features @ point.weight.view(3, 4))


@pytest.mark.parametrize(
    ("kind", "stride", "xs", "expected"),
    [
        ("SubMConv1d", 1, [1, 2, 2, 3], {1: 20100, 2: 80400, 3: 806}),
        ("SparseConv1d", 2, [1, 2, 2, 3], {0: 10000, 1: 80601, 2: 8}),
        ("SparseConv1d", 1, [5, 6, 7], {4: 10000, 5: 20100}),
        ("SparseConv1d", 2, [-1, 0, -2], {0: 201}),
    ],
)
def test_repeated_sites_and_those_off_the_grid(spconv, kind, stride, xs, expected):
    layer = getattr(spconv, kind)(1, 1, 3, stride, 1, bias=False)
    layer.weight.data[:] = torch.tensor([[1.0], [100], [10000]])
    output = layer(row_of(spconv, xs))
    assert dict(zip(output.indices[:, 1].tolist(), output.features[:, 0].tolist())) == expected


@pytest.mark.parametrize("xs", [[4, 0, 1, 3], [1, 2, 2, 6, -1]])
def test_a_network_trains(spconv, xs):
    network = spconv.SparseSequential(
        spconv.SubMConv1d(2, 3, 3),
        down=spconv.SparseConv1d(3, 3, 3, 2, 1, indice_key="down"),
        up=spconv.SparseInverseConv1d(3, 2, 3, "down"),
    ).double()
    features = torch.randn(len(xs), 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda f: network(row_of(spconv, xs, f)).features, features)
    output = pickle.loads(pickle.dumps(copy.deepcopy(network)))(row_of(spconv, xs, features))
    assert output.indices[:, 1].tolist() == xs and b"opsc" not in pickle.dumps(network)


def test_inputs_stay_as_they_are_and_branches_may_reuse_a_key(spconv):
    x = row_of(spconv, [0, 1, 4], -torch.ones(3, 1))
    y = spconv.SparseSequential(torch.nn.ReLU(), spconv.SubMConv1d(1, 1, 3, indice_key="a"))(x)
    z = spconv.SparseMaxPool1d(2, indice_key="a")(x)
    assert (x.features == -1).all() and not x.indice_dict and set(y.indice_dict) == {"a"}
    assert z.spatial_shape == [3] and z.features.tolist() == [[0], [0]]
    assert torch.equal((x + y).features, y.features - 1)
    assert isinstance(spconv.SubMConv2d(1, 1, 3), spconv.conv.SparseConvolution)
    for refused, message in [
        (lambda: setattr(x, "features", y.features), "read-only"),
        (lambda: spconv.SubMConv1d(1, 1, 5, indice_key="a")(y), "another kernel"),
        (lambda: spconv.SubMConv1d(1, 1, 2)(x), "odd"),
        (lambda: spconv.SparseInverseConv1d(1, 1, 3, "b")(y), "earlier layer"),
    ]:
        with pytest.raises(ValueError, match=message):
            refused()


def test_a_full_voxel_still_names_its_points(spconv):
    generator = spconv.utils.PointToVoxel([1, 1, 1], [0, 0, 0, 3, 1, 1], 3, 2, 1)
    points = torch.tensor([[x, 0.5, 0.5] for x in (2.5, 0.5, 2.25, 1.5, 7)])
    voxels, coors, counts, ids = generator.generate_voxel_with_id(points)
    assert voxels[:, 0, 0].tolist() == [2.5, 0.5] and coors.tolist() == [[0, 0, 2], [0, 0, 0]]
    assert counts.tolist() == [1, 1] and ids.tolist() == [0, 1, 0, -1, -1]
    assert spconv.utils.PointToVoxel([0.1] * 3, [0, 0, 0, 1, 2, 0.35], 3, 2, 1).grid_size == [
        4,
        20,
        10,
    ]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("indices", torch.tensor([[0, 1], [0, 4]]).int()),
        ("indices", torch.tensor([[0, 3], [0, 1]]).int()),
        ("spatial_shape", [7]),
        ("batch_size", 2),
    ],
)
def test_only_the_same_sites_are_combined(spconv, field, value):
    x, y, layer = row_of(spconv, [1, 3]), row_of(spconv, [1, 3]), spconv.SubMConv1d(1, 1, 3)
    assert spconv.AddTable()([x, y, x]).features.tolist() == [[3], [6]]
    assert spconv.JoinTable()([x, y]).features.tolist() == [[1, 1], [2, 2]]
    setattr(y, field, value)
    for refused in [
        lambda: spconv.AddTable()([x, x, y]),
        lambda: spconv.JoinTable()([x, x, y]),
        lambda: x + y,
        lambda: layer(x, y),
    ]:
        with pytest.raises(ValueError, match="sparse tensors must have"):
            refused()


def test_a_sum_does_not_broadcast_channels(spconv):
    with pytest.raises(ValueError, match="channels"):
        spconv.AddTable()([row_of(spconv, [1]), row_of(spconv, [1], torch.ones(1, 2))])


def test_an_inverse_layer_needs_its_keys_grid(spconv):
    x = spconv.SparseConv1d(1, 1, 2, 2, indice_key="down")(row_of(spconv, [1, 3]))
    x.spatial_shape = [6]
    with pytest.raises(ValueError, match="other sites"):
        spconv.SparseInverseConv1d(1, 1, 2, "down")(x)


def test_add_input_is_added_except_with_a_kernel_of_1(spconv):
    x = row_of(spconv, [1, 2])
    wide, point = spconv.SubMConv1d(1, 1, 3), spconv.SubMConv1d(1, 1, 1)
    assert torch.equal(wide(x, add_input=x).features, wide(x).features + x.features)
    assert torch.equal(point(x, add_input=x).features, point(x).features)


def test_the_fields_that_callers_copy_are_passed_on(spconv):
    x, layer = row_of(spconv, [1, 2]), spconv.SparseConv1d(1, 1, 3)
    assert x.benchmark_record == {}
    for name in ("benchmark_record", "thrust_allocator", "_timer", "force_algo", "int8_scale"):
        assert not getattr(x, name)
        setattr(x, name, name)
        assert getattr(layer(x), name) == name


def test_the_voxel_count_is_recorded_and_may_be_missing_from_a_checkpoint(spconv):
    def network(**options):
        layers = spconv.SparseConv1d(1, 1, 3, 1, 1, **options), spconv.SparseMaxPool1d(2, **options)
        return spconv.SparseSequential(*layers)

    counting, loaded = network(record_voxel_count=True), network(record_voxel_count=True)
    counting.load_state_dict(network().state_dict())
    counting(row_of(spconv, [1, 2]))
    counting(row_of(spconv, [0]))
    loaded.load_state_dict(counting.state_dict())
    assert [loaded[i].get_max_num_voxels().item() for i in (0, 1)] == [4, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_voxels_are_float32(spconv, dtype):
    options, points = ([1, 1, 1], [0, 0, 0, 3, 1, 1], 3, 2, 1), torch.full((1, 3), 0.5, dtype=dtype)
    generator = spconv.utils.PointToVoxel(*options)
    assert generator(points)[0].dtype == torch.float32
    assert generator.generate_voxel_with_id(points)[0].dtype == torch.float32
    on_arrays = importlib.import_module("spconv.utils").Point2VoxelCPU3d(*options)
    view = importlib.import_module("cumm.tensorview").from_numpy(points.numpy())
    assert on_arrays.point_to_voxel(view)[0].numpy().dtype == "float32"
