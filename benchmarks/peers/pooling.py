"""RoI-aware pooling in NumPy."""

import numpy as np
from scenes import Floats


class NumpyPooling:
    """Culls with a sweep along x, sorts the hits by voxel, and reduces runs. It has no cap."""

    def __init__(self, rois: Floats, pts: Floats, features: Floats, size: int, mode: str) -> None:
        self.rois, self.pts, self.features, self.size, self.mode = rois, pts, features, size, mode

    def forward(self) -> Floats:
        rois, size = self.rois.astype(np.float64), self.size
        by_x = np.argsort(self.pts[:, 0])
        x, y, z = np.ascontiguousarray(self.pts[by_x].T, np.float64)
        radii = np.hypot(rois[:, 3], rois[:, 4]) / 2
        begins, ends = np.searchsorted(x, [rois[:, 0] - radii, rois[:, 0] + radii])
        near = [
            a + np.flatnonzero(abs(y[a:b] - cy) < r)
            for a, b, cy, r in zip(begins, ends, rois[:, 1], radii)
        ]
        roi, point = np.repeat(np.arange(len(rois)), [len(n) for n in near]), np.concatenate(near)
        cos, sin, box = np.cos(rois[:, 6])[roi], np.sin(rois[:, 6])[roi], rois[roi].T
        dx, dy = x[point] - box[0], y[point] - box[1]
        local = np.stack([dx * cos + dy * sin, dy * cos - dx * sin, z[point] - box[2]]) / box[3:6]
        local[:2] += 0.5
        inside = ((local >= 0) & (local < 1)).all(0)
        cell = np.ravel_multi_index(
            (roi[inside], *(local[:, inside] * size).astype(int)), (len(rois), size, size, size)
        )
        order = np.argsort(cell)
        self.points, self.cells = by_x[point[inside][order]], cell[order]
        starts = np.flatnonzero(np.diff(self.cells, prepend=-1))
        counts = np.diff(starts, append=len(order))
        self.counts = np.repeat(counts, counts)[:, None].astype(np.float32)
        self.output = np.zeros((len(rois) * size**3, self.features.shape[1]), np.float32)
        if self.mode == "max":
            pooled = np.maximum.reduceat(self.features[self.points], starts)
        else:
            pooled = np.add.reduceat(self.features[self.points], starts) / counts[:, None]
        self.output[self.cells[starts]] = pooled
        return self.output.reshape(len(rois), size, size, size, -1)

    def backward(self, grad: Floats) -> Floats:
        shares = grad.reshape(self.output.shape)[self.cells]
        if self.mode == "max":
            shares *= self.features[self.points] == self.output[self.cells]
        else:
            shares /= self.counts
        sums = [np.bincount(self.points, column, len(self.pts)) for column in shares.T]
        return np.stack(sums, 1, dtype=np.float32)
