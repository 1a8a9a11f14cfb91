"""Scores a detector over many scenes on Dask: NMS, then IoU against each scene's objects."""

import argparse

import numpy as np
from distributed import Client, Worker, WorkerPlugin, as_completed
from numpy.typing import NDArray
from tqdm import tqdm

import opsc


class OneThreadPerTask(WorkerPlugin):
    """Dask already runs a task on each core, so opsc should start no threads of its own."""

    def setup(self, worker: Worker) -> None:
        opsc.set_num_threads(1)


def best_overlaps(scene: int) -> NDArray[np.float32]:
    """Each object's best IoU with a kept detection. A real job would load the scene here."""
    random = np.random.default_rng(scene)
    objects = random.uniform([0, 0, 20, 8, -1.5], [1024, 1024, 70, 25, 1.5], (300, 5))
    error = random.standard_normal((3000, 5))
    detections = np.float32(objects.repeat(10, 0) + error * [2, 2, 3, 1.5, 0.1])
    scores = random.standard_normal(3000) - np.linalg.norm(error, axis=1)
    kept = detections[opsc.nms_rotated(detections, scores, 0.1)]
    return opsc.box_iou_rotated(np.float32(objects), kept).max(1)


def run(client: Client, scenes: int) -> NDArray[np.float32]:
    client.register_plugin(OneThreadPerTask())
    futures = client.map(best_overlaps, range(scenes))
    for _ in tqdm(as_completed(futures), total=scenes, unit="scene"):
        pass
    return np.stack(client.gather(futures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="its address; without one, a local cluster")
    parser.add_argument("--scenes", type=int, default=5000)
    parser.add_argument("--save", help="write the overlaps to this .npy file")
    arguments = parser.parse_args()
    local = {} if arguments.scheduler else {"dashboard_address": None}
    with Client(arguments.scheduler, **local) as client:
        overlaps = run(client, arguments.scenes)
    print(f"recall at IoU 0.5: {np.mean(overlaps > 0.5):.1%} of {overlaps.size:,} objects")
    if arguments.save:
        np.save(arguments.save, overlaps)
