"""Networks on whichever spconv is imported.

usage: python spconv_networks.py FILE

The first run saves its weights and results. A later one loads the weights, and compares.
"""

import sys
from collections import OrderedDict
from pathlib import Path

import cumm.tensorview
import spconv.pytorch as spconv
import torch
from spconv.pytorch.utils import PointToVoxel
from spconv.utils import Point2VoxelCPU3d

GRID = [7, 9, 11]


def u_net():
    layers = OrderedDict(
        first=spconv.SubMConv3d(4, 6, 3, bias=False, indice_key="fine"),
        norm=torch.nn.BatchNorm1d(6),
        relu=torch.nn.ReLU(),
        again=spconv.SubMConv3d(6, 6, 3, padding=9, indice_key="fine"),
        point=spconv.SubMConv3d(6, 5, 1, indice_key="fine"),
        down=spconv.SparseConv3d(5, 8, (3, 2, 3), 2, 1, indice_key="down"),
        dilated=spconv.SubMConv3d(8, 8, (1, 3, 3), dilation=2),
        pool=spconv.SparseMaxPool3d(2, indice_key="pool"),
        plain_point=spconv.SparseConv3d(8, 7, 1),
        unpool=spconv.SparseInverseConv3d(7, 6, 2, "pool"),
        up=spconv.SparseInverseConv3d(6, 3, (3, 2, 3), "down"),
    )
    return spconv.SparseSequential(layers)


def networks():
    return {
        "u_net": u_net(),
        "submanifold": spconv.SubMConv3d(4, 3, (3, 1, 5)),
        "strided": spconv.SparseConv3d(4, 3, 3, (1, 2, 3), (1, 2, 0)),
        "strided point": spconv.SparseConv3d(4, 3, 1, 2),
        "transposed": spconv.SparseConvTranspose3d(4, 3, 3, 2, 1),
        "dilated transposed": spconv.SparseConvTranspose3d(4, 3, 3, 2, 1, (1, 2, 3)),
        "pooling": spconv.SparseMaxPool3d(3, 2, 1),
    }


def inputs():
    def sites():
        return torch.stack([torch.randint(size, (300,)) for size in (2, *GRID)], 1).int()

    # Beyond the first axis, a site's number in spconv's hash table would be another site's.
    off_grid = sites()
    off_grid[:20, :2] = torch.tensor([[0, -1], [1, GRID[0]]]).repeat(10, 1)
    distinct = sites().unique(dim=0)
    chosen = {"distinct": distinct[torch.randperm(len(distinct))], "repeated": sites()}
    return {name: (torch.randn(len(s), 4), s) for name, s in (chosen | {"off": off_grid}).items()}


def in_order(output):
    """spconv does not sort a strided layer's sites."""
    order = torch.tensor(
        sorted(range(len(output.indices)), key=output.indices.tolist().__getitem__)
    )
    return output.indices[order], output.features[order], torch.tensor(output.spatial_shape)


def voxels():
    points, options = torch.randn(500, 4), ([0.5, 0.4, 1], [-2, -2, -1, 2, 2, 2], 4, 60, 3)
    arrays = Point2VoxelCPU3d(*options).point_to_voxel(cumm.tensorview.from_numpy(points.numpy()))
    results = [torch.from_numpy(array.numpy()) for array in arrays]
    return results + [
        tensor.clone() for tensor in PointToVoxel(*options).generate_voxel_with_id(points)
    ]


@torch.no_grad()
def main(file):
    torch.set_num_threads(1)  # on more, spconv's CPU build gives wrong rows
    torch.manual_seed(0)
    results, given, models = {"voxels": voxels()}, inputs(), networks()
    saved = torch.load(file) if Path(file).exists() else None
    for name, model in models.items():
        results[name] = {
            key: value.clone() for key, value in model.state_dict().items()
        }  # as seeded
        if saved:
            model.load_state_dict(saved[name])
        for kind, arrays in given.items():
            results[f"{name} on {kind}"] = in_order(
                model(spconv.SparseConvTensor(*arrays, GRID, 2))
            )
    if saved:
        torch.testing.assert_close(results, saved, atol=1e-5, rtol=1e-5)
    else:
        torch.save(results, file)
    print(len(results), "opsc" if "_stand_ins" in spconv.__file__ else "spconv")


if __name__ == "__main__":
    main(sys.argv[1])
