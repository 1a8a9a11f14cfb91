"""`opsc.ext` fills CuPy's arrays as it does NumPy's."""

import numpy as np
import pytest
from cases import assert_matches
from draw import random_boxes, random_vertices
from layouts import sliced
from on_gpu import down, up

from opsc import ext

WINDOWS = 1, 1, 3, 3, 0, 0, 1, 1, 1, 1, 1, 1


def calls():
    """The arguments of each function, and the positions of its buffers."""
    random = np.random.default_rng(0)
    images, masks = random.standard_normal((2, 1, 3, 4, 5)), random.standard_normal((1, 9, 4, 5))
    volume, maps = random.standard_normal((1, 3, 3, 4, 5)), random.standard_normal((1, 20, 4, 5))
    cloud = random_boxes(random, 3, 7, 1), *random.standard_normal((2, 90, 3))
    tables = [np.zeros((3, 2, 2, 2, n), kind) for n, kind in [(3, "i4"), (5, "i4"), (3, "f8")]]
    ext.roiaware_pool3d_forward(*cloud, *tables, 0)
    vertices, *rest = random_vertices(random, 2, 9).values()
    return {
        "correlation_forward": ([*images, volume, *WINDOWS], [2]),
        "correlation_backward": ([volume, *images, *images, *WINDOWS], [3, 4]),
        "psamask_forward": ([masks, maps, 1, 1, 4, 5, 3, 3, 1, 1], [1]),
        "psamask_backward": ([maps, masks, 0, 1, 4, 5, 3, 3, 1, 1], [1]),
        "roiaware_pool3d_forward": ([*cloud, *tables, 0], [3, 4, 5]),
        "roiaware_pool3d_backward": ([tables[1], tables[0], tables[2], cloud[2], 0], [3]),
        "diff_iou_rotated_sort_vertices_forward": ([vertices.astype("f4"), *rest], []),
    }


@pytest.mark.parametrize("name", ext.__all__)
def test_buffers_of_any_strides_are_filled(name, monkeypatch):
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0")
    function, (arguments, buffers) = getattr(ext, name), calls()[name]
    given = [sliced(np.full_like(a, 7)) if i in buffers else a for i, a in enumerate(arguments)]
    moved = [*map(up, given)]
    result, expected = function(*moved), function(*given)
    found = down([moved[i] for i in buffers] or [result])
    assert_matches(found, [given[i] for i in buffers] or [expected], np.float64)
    with pytest.raises(ValueError, match="must be on one device"):
        function(given[0], *moved[1:])


def test_a_buffer_on_the_host_is_refused_and_untouched():
    (first, second, volume, *options), _ = calls()["correlation_forward"]
    before = volume.copy()
    with pytest.raises(ValueError, match="output and the inputs must be on one device"):
        ext.correlation_forward(up(first), up(second), volume, *options)
    np.testing.assert_array_equal(volume, before)
