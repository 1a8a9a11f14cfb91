"""Sparse layers against a dense convolution, and on grids too large for one."""

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from records import case_of
from records.sparse import random_sites

import opsc
from opsc.testing import _references as references


def dense_convolution(image, weight, stride, padding, dilation):
    kernel = weight.shape[:-2]
    image = np.pad(image, [(0, 0), (0, 0)] + [(padding, padding)] * len(kernel))
    spans = [dilation * (size - 1) + 1 for size in kernel]
    windows = np.lib.stride_tricks.sliding_window_view(image, spans, range(2, image.ndim))
    steps = [slice(None, None, step) for step in (stride, dilation) for _ in kernel]
    axes = [1, *range(image.ndim, windows.ndim)], [len(kernel), *range(len(kernel))]
    return np.moveaxis(np.tensordot(windows[(..., *steps)], weight, axes), -1, 1)


@pytest.mark.parametrize("grid", [(9, 12), (7, 8, 9)])
@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation"),
    [(3, 2, 1, 1), (1, 2, 1, 1), (2, 1, 0, 2), (3, 2, 2, 2)],
)
def test_layers_equal_dense_ones(grid, size, stride, padding, dilation, isa, random):
    coords, options = random_sites(random, 60, grid), (stride, padding, dilation)
    features, weight = (
        random.standard_normal((60, 3)),
        random.standard_normal((size,) * len(grid) + (3, 4)),
    )
    image = references.sparse_to_dense(features, coords, grid, 2)
    sites, table, shape = opsc.sparse_neighbours(coords, grid, size, *options)
    output = opsc.sparse_conv(features, table, weight)
    expected = dense_convolution(image, weight, *options)
    assert_matches([opsc.sparse_to_dense(output, sites, shape, 2)], [expected], np.float64)
    assert len(sites) == expected.any(1).sum()

    if size % 2:
        own = opsc.sparse_conv(
            features, opsc.submanifold_neighbours(coords, grid, size, dilation), weight
        )
        whole = dense_convolution(image, weight, 1, size // 2 * dilation, dilation) * (
            image[:, :1] != 0
        )
        assert_matches([opsc.sparse_to_dense(own, coords, grid, 2)], [whole], np.float64)

    # Transposed and inverse layers are the adjoint: <conv(x), y> = <x, adjoint(y)>.
    back, adjoint = random.standard_normal(output.shape), weight.swapaxes(-1, -2)
    restored = opsc.sparse_conv(back, opsc.inverse_neighbours(table, 60), adjoint)
    np.testing.assert_allclose(np.vdot(features, restored), np.vdot(output, back))
    extra = (np.add(grid, 2 * padding) - dilation * (size - 1) - 1) % stride
    sites, table, shape = opsc.sparse_neighbours(
        sites, shape, size, *options, transposed=True, output_padding=extra
    )
    spread = opsc.sparse_to_dense(opsc.sparse_conv(back, table, adjoint), sites, shape, 2)
    np.testing.assert_allclose(np.vdot(image, spread), np.vdot(output, back))


@pytest.mark.parametrize(("batch", "grid"), [(16, (41, 1600, 1408)), (3, (2**19, 2**19, 2**19))])
def test_memory_follows_the_sites_and_not_the_grid(batch, grid, random):
    near = random_sites(random, 300, (5, 5, 5), batch)
    coords = np.vstack([near, near + np.subtract([0, *grid], [0, 5, 5, 5])])
    opsc._opsc.read_scratch_peak()
    found = (
        opsc.submanifold_neighbours(coords, grid),
        *opsc.sparse_neighbours(coords, grid, 3, 2, 1),
    )
    assert opsc._opsc.read_scratch_peak() < 1000 * len(coords)
    expected = (
        references.submanifold_neighbours(coords, grid),
        *references.sparse_neighbours(coords, grid, 3, 2, 1),
    )
    assert_same_bits(found, expected)


def test_a_grid_beyond_62_bits_is_refused():
    with pytest.raises(ValueError, match="62 bits"):
        opsc.submanifold_neighbours([[0, 1, 1, 1, 1]], [2**20] * 4)


def test_a_table_of_floats_is_refused():
    with pytest.raises(TypeError, match="neighbours must hold integers"):
        opsc.sparse_max_pool([[1]], [[0.0]])


def test_tables_of_a_real_scan(data):
    points = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)
    voxels = opsc.voxelization(points, (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 1, None)[1]
    arguments = np.pad(voxels, [(0, 0), (1, 0)]), (41, 1600, 1408), 3
    assert_same_bits(
        [opsc.submanifold_neighbours(*arguments)], [references.submanifold_neighbours(*arguments)]
    )
    assert_same_bits(
        opsc.sparse_neighbours(*arguments, 2, 1), references.sparse_neighbours(*arguments, 2, 1)
    )


def test_a_kernel_as_large_as_the_grid_takes_scratch_for_one_output():
    coords = np.argwhere(np.ones((1, 60, 60)))
    opsc._opsc.read_scratch_peak()
    sites, table, _ = opsc.sparse_neighbours(coords, (60, 60), 60)
    assert opsc._opsc.read_scratch_peak() < 1000 * len(coords)
    assert sites.tolist() == [[0, 0, 0]] and table.ravel().tolist() == list(range(3600))


@pytest.mark.filterwarnings("error")
def test_the_gradient_of_the_bias_overflows_quietly():
    ones, grad = np.ones((2, 1), np.float32), np.full((2, 1), 3e38, np.float32)
    assert opsc.sparse_conv_backward(grad, ones, [[0, 1]], ones[None, :1], ones[0])[-1] == np.inf


def test_max_pooling_can_start_from_minus_infinity(dtype, isa):
    arrays = dtype([[-3], [-1]]), [[0, -1], [1, -1]]
    assert opsc.sparse_max_pool(*arrays, initial=0).tolist() == [[0], [0]]
    output, pullback = opsc.vjp(opsc.sparse_max_pool, *arrays, initial=-np.inf)
    assert output.tolist() == [[-1], [-np.inf]] and pullback(1.0)[0].tolist() == [[0], [1]]


@pytest.mark.parametrize("initial", [None, 0.5])
@pytest.mark.parametrize(("channels", "order"), [(16, "C"), (16, "F"), (19, "C")])
def test_max_pooling_of_plain_rows_and_others(initial, channels, order, dtype, isa, random):
    arrays = {
        "features": random.integers(-3, 4, (50, channels)).astype(float),
        "neighbours": np.stack([random.permutation(70) for _ in range(3)]).clip(19) - 20,
    }
    case = case_of("sparse_max_pool", arrays, initial=initial)
    inputs = {name: np.asarray(a, order=order) for name, a in case.inputs(dtype).items()}
    assert_matches(case.run(inputs), case.expected, dtype)


def test_a_wide_dilation_on_a_full_grid():
    y, x = np.indices((5, 2000)).reshape(2, -1)
    table = opsc.submanifold_neighbours(np.stack([0 * y, y, x], 1), (5, 2000), 3, (1, 1024))
    for row, (dy, dx) in zip(table, np.ndindex(3, 3)):
        rows, columns = y + dy - 1, x + 1024 * (dx - 1)
        inside = (rows >= 0) & (rows < 5) & (columns >= 0) & (columns < 2000)
        np.testing.assert_array_equal(row, np.where(inside, 2000 * rows + columns, -1))


@pytest.mark.parametrize(
    "channels", [(6, 16), (7, 33), (24, 16), (25, 49), (3, 64), (330, 113)], ids=str
)
def test_layers_at_the_edges_of_the_products_tiles(channels, dtype, isa, random):
    arrays = {
        "features": random.standard_normal((50, channels[0])),
        "neighbours": np.stack([random.permutation(70) for _ in range(3)]).clip(19) - 20,
        "weight": random.standard_normal((3, *channels)),
    }
    case = case_of("sparse_conv", arrays)
    assert_matches(case.run(case.inputs(dtype)), case.expected, dtype)
