"""Tables and layers that reach each tile and chunk of the sparse kernels, against the CPU."""

import numpy as np
import pytest
from cases import assert_same_bits
from on_gpu import agree, every_device, up

import opsc


def distinct_sites(random, count, batches, grid, origin=0):
    cells = random.choice(batches * np.prod(grid), count, replace=False)
    return (np.column_stack(np.unravel_index(cells, (batches, *grid))) + origin).astype(np.int32)


@pytest.mark.parametrize("seed", range(24))
def test_random_tables(seed):
    random = np.random.default_rng(seed)
    axes = 1 + seed % 4
    grid = random.integers(8, [900, 40, 14, 10][axes - 1], axes)
    sites = distinct_sites(random, min(300, grid.prod()), 3, grid)
    kernel, stride, dilation = random.integers(1, 4, (3, axes))
    agree(opsc.submanifold_neighbours, [sites], grid, kernel, dilation)
    window = grid, kernel, stride, random.integers(3, size=axes), dilation
    (_, table, _), _ = agree(opsc.sparse_neighbours, [sites], *window, transposed=seed % 3 == 0)
    agree(opsc.inverse_neighbours, [table], len(sites))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_grid_of_more_than_2_to_the_32_cells(transposed, random):
    """spconv's transposed layers have failed from 1324 cubed."""
    near, far = (distinct_sites(random, 150, 2, (6, 6, 6), [n, n, 0, n]) for n in (0, 2**17))
    sites, grid = np.vstack([far, near]), (2**17 + 6, 6, 2**17 + 6)
    agree(opsc.submanifold_neighbours, [sites], grid)
    agree(opsc.sparse_neighbours, [sites], grid, 3, 2, 1, transposed=transposed)


def test_seconds_tables_on_the_kitti_frame(data):
    points = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)
    cells = opsc.voxelization(points, (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1))[1]
    sites, grid = np.pad(cells, [(0, 0), (1, 0)]), (41, 1600, 1408)
    agree(opsc.submanifold_neighbours, [sites], grid)
    (reached, _, _), _ = agree(opsc.sparse_neighbours, [sites], grid, 3, 2, 1)
    assert len(reached) > 2**14  # and so takes the radix sort


def random_table(random, taps, outputs, inputs, share):
    rows = [random.permutation(max(inputs, outputs))[:outputs] for _ in range(taps)]
    is_used = (np.array(rows) < inputs) & (random.random((taps, outputs)) < share)
    return np.where(is_used, rows, -1).astype(np.int32)


LAYERS = [  # taps, output sites, input sites, channels, outputs, the share of entries used
    (27, 250, 300, 4, 16, 0.3),
    (27, 130, 120, 32, 32, 1),
    (9, 240, 240, 5, 33, 0.6),
    (3, 113, 200, 68, 130, 0.9),
    (2, 2300, 2300, 17, 3, 0.8),
    (19, 120, 9, 1, 1, 0.05),
    (3, 40, 40, 0, 5, 0.5),
]


@every_device
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_convolution(layer, device, dtype, random):
    taps, sites, inputs, channels, outputs, share = layer
    shapes = (inputs, channels), (taps, channels, outputs), (outputs,)
    features, *weights = (random.standard_normal(shape, dtype) for shape in shapes)
    table = random_table(random, taps, sites, inputs, share)
    found, expected = agree(opsc.sparse_conv, [features, table, *weights], device=device)
    if opsc._opsc.get_isa() > 0:  # which fuses its products, as a GPU does
        assert_same_bits(found[:2], expected[:2])


def test_an_infinity_reaches_only_the_sites_that_read_it(random):
    features, weight = np.ones((150, 5)), np.ones((3, 5, 6))
    features[7, 4], weight[2, 0, 5] = np.inf, np.nan
    (output, *_), _ = agree(
        opsc.sparse_conv, [features, random_table(random, 3, 150, 150, 0.5), weight]
    )
    assert 0.5 < np.isfinite(output).mean() < 1


@pytest.mark.parametrize("initial", [None, 0])
def test_pooling_with_ties(initial, dtype, random):
    features = random.integers(-2, 2, (300, 7)).astype(dtype)
    features[::23, 2], features[::29, 3] = np.nan, -np.inf
    table = random_table(random, 8, 200, 300, 0.3)
    assert_same_bits(*agree(opsc.sparse_max_pool, [features, table], initial=initial))


def test_dense(dtype, random):
    arrays = random.standard_normal((600, 9), dtype), distinct_sites(random, 600, 3, (4, 9, 11))
    assert_same_bits(*agree(opsc.sparse_to_dense, arrays, (4, 9, 11), 3))


@pytest.mark.parametrize("function", [opsc.sparse_conv_backward, opsc.sparse_max_pool_backward])
def test_a_tap_that_reads_a_site_twice_has_no_gradient(function):
    weight = [np.ones((1, 1, 1))] * (function is opsc.sparse_conv_backward)
    with pytest.raises(ValueError, match="neighbours must not list one site twice"):
        function(1.0, *map(up, (np.ones((2, 1)), np.int32([[1, 1]]), *weight)))
