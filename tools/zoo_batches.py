"""A small batch of two samples for any stock config, with the labels that its pipeline loads."""

from typing import Any

import batches
import numpy as np
from stock_models import nodes

Batch = dict[str, Any]
SIZE = 256


def _setting(node: Any, key: str, default: Any = None) -> Any:
    """The last value of this key, at any depth."""
    return [default, *(part[key] for part in nodes(node) if part.get(key) is not None)][-1]


def _joined(first: Batch, second: Batch) -> Batch:
    return {
        key: _joined(part, second[key]) if isinstance(part, dict) else part + second[key]
        for key, part in first.items()
    }


def _mirrored(batch: Batch) -> Batch:
    """Batch normalisation of a pooled feature needs two different images."""
    return batch | {"inputs": [image.flip(-1) for image in batch["inputs"]]}


def _segmentation(config: Any) -> Batch:
    import torch
    from mmengine.structures import PixelData
    from mmseg.structures import SegDataSample

    image = batches.photograph(*config.model.data_preprocessor.size)["inputs"][0]
    size, classes = tuple(image.shape[1:]), (image[:1] > 128).long()
    sample = SegDataSample(metainfo={"img_shape": size, "ori_shape": size})
    sample.gt_sem_seg = PixelData(data=classes)
    sample.gt_edge_map = PixelData(data=(classes != classes.roll(1, -1)).to(torch.uint8))
    return {"inputs": [image], "data_samples": [sample]}


def _detection(config: Any) -> Batch:
    import torch
    from mmengine.structures import InstanceData, PixelData

    size = _setting(config.model, "input_size", SIZE)
    size = size if isinstance(size, int) else SIZE
    batch = batches.photograph(size, size, with_masks="mask" in str(config.model).lower())
    sample = batch["data_samples"][0]
    objects = sample.gt_instances
    objects.labels, objects.instances_ids = torch.zeros(2, dtype=torch.long), torch.arange(2)
    sample.ignored_instances = objects[:0]
    stuff = _setting(config.model, "num_things_classes", 0)
    sample.gt_sem_seg = PixelData(sem_seg=torch.full((1, size, size), stuff))
    if config.model.type == "FastRCNN":
        sample.proposals = InstanceData(bboxes=objects.bboxes + 3, scores=torch.ones(2))
    sample.set_metainfo({"homography_matrix": np.eye(3, dtype=np.float32), "text": "person"})
    sample.set_metainfo({"border": np.float32([0, size, 0, size])})
    return batch


def _aerial(config: Any) -> Batch:
    mapping = _setting(config.train_dataloader, "box_type_mapping", {"gt_bboxes": "qbox"})
    size = 384 if "SASAssigner" in str(config.model) else SIZE  # it takes 9 points from each level
    return batches.aerial_tile(size, mapping["gt_bboxes"] == "qbox")


def _video(config: Any, training: bool) -> Batch:
    import torch
    from mmdet.structures import TrackDataSample

    frames = _joined(_detection(config), _detection(config))
    for number, frame in enumerate(frames["data_samples"]):
        frame.set_metainfo({"frame_id": number, "video_length": 2})
    video = TrackDataSample(video_data_samples=frames["data_samples"])
    if training:
        video.set_metainfo({"key_frames_inds": [0], "ref_frames_inds": [1]})
    return {"inputs": [torch.stack(frames["inputs"])], "data_samples": [video]}


def _semi_supervised(config: Any) -> Batch:
    """Each branch has None for a sample of another branch."""
    sample = {name: _detection(config) for name in ("sup", "unsup_teacher", "unsup_student")}
    return {
        key: {
            name: [batch[key][0], None][:: 1 if name == "sup" else -1]
            for name, batch in sample.items()
        }
        for key in ("inputs", "data_samples")
    }


def _cloud(config: Any) -> Batch:
    """A furnished room. Outdoors, it is stretched to a street with things the size of cars."""
    import torch
    from mmdet3d.structures import DepthInstance3DBoxes

    loading = config.train_dataloader
    indoors = _setting(loading, "coord_type") == "DEPTH"
    points, boxes, owners = batches.furnished_room(_setting(loading, "num_points", 16_384))
    if not indoors:
        points, boxes[:, :3] = (part * [4, 3, 2] + [8, -4, -1.7] for part in (points, boxes[:, :3]))
        boxes[:, 3:6] *= [4, 3, 2]
    loaded = next(part for part in nodes(loading) if part.get("type") == "LoadPointsFromFile")
    fields = loaded.get("use_dim", 3)
    fields = (fields if isinstance(fields, int) else len(fields)) + loaded.get("shift_height", 0)
    sweeps = [part for part in nodes(loading) if part.get("type") == "LoadPointsFromMultiSweeps"]
    fields = len(sweeps[0].get("use_dim", range(4))) if sweeps else fields
    extra = np.random.default_rng(0).random((len(points), fields - 3))
    points = np.hstack([points, extra]).astype(np.float32)
    velocity = 2 * ("NuScenes" in str(loading))
    floor = _setting(config.model.get("roi_head"), "num_classes", 3)  # H3DNet's background
    classes = np.where(owners < 3, owners, floor)
    batch = batches.scan(points, np.pad(boxes, [(0, 0), (0, velocity)]), [0, 0, 0], classes)
    sample = batch["data_samples"][0]
    if indoors:
        rotated = "SUNRGBD" in str(loading)
        sample.gt_instances_3d.bboxes_3d = DepthInstance3DBoxes(
            boxes[:, : 6 + rotated], 6 + rotated, rotated
        )
        sample.gt_pts_seg.pts_instance_mask = torch.tensor(owners)
        sample.set_metainfo({"box_type_3d": DepthInstance3DBoxes})
    return batch


def _block(config: Any, training: bool) -> Batch:
    """Indoor segmentors train on blocks, with their place in the room as three more fields."""
    batch = _cloud(config)
    if training and _setting(config.train_dataloader, "use_normalized_coord"):
        points = batch["inputs"]["points"][0]
        batch["inputs"]["points"] = [points[:, [*range(points.shape[1]), 0, 1, 2]]]
    return batch


CAMERA = np.float32([[200, 0, 128, 0], [0, 200, 128, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
LIDAR_TO_CAMERA = np.float32([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
DEPTH_TO_CAMERA = np.float32([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def _with_camera(batch: Batch, views: int = 0) -> Batch:
    photograph = batches.photograph(SIZE, SIZE)
    sample, image = batch["data_samples"][0], photograph["inputs"][0]
    sample.set_metainfo(photograph["data_samples"][0].metainfo)
    sample.gt_instances = photograph["data_samples"][0].gt_instances
    sample.gt_instances.labels *= 0
    to_image = CAMERA @ LIDAR_TO_CAMERA
    sample.set_metainfo(
        {
            "cam2img": CAMERA,
            "lidar2img": [to_image] * views if views else to_image,
            "lidar2cam": [LIDAR_TO_CAMERA] * views,
            "ori_cam2img": [CAMERA] * views,
            "depth2img": (CAMERA @ DEPTH_TO_CAMERA)[:3, :3],
            "trans_mat": np.eye(3, dtype=np.float32),
            "affine_aug": False,
            "num_views": views,
            "num_ref_frames": 0,
        }
    )
    batch["inputs"]["img"] = [image.expand(views, -1, -1, -1) if views else image]
    return batch


def _monocular(config: Any) -> Batch:
    import torch
    from mmdet3d.structures import CameraInstance3DBoxes, Det3DDataSample
    from mmengine.structures import InstanceData

    sample = Det3DDataSample(metainfo={"box_type_3d": CameraInstance3DBoxes})
    boxes = np.float32([[-1, 1, 6, 4, 1.5, 1.8, 0.3], [3, -1, 10, 4, 1.5, 1.8, -1]])
    boxes = np.pad(boxes, [(0, 0), (0, 2 * ("NuScenes" in str(config.train_dataloader)))])
    boxes = CameraInstance3DBoxes(boxes, boxes.shape[1])
    depths, labels = boxes.gravity_center[:, 2], torch.zeros(2, dtype=torch.long)
    centres = 200 * boxes.gravity_center[:, :2] / depths[:, None] + 128
    sample.gt_instances_3d = InstanceData(
        bboxes_3d=boxes, labels_3d=labels, attr_labels=labels, centers_2d=centres, depths=depths
    )
    return _with_camera({"inputs": {}, "data_samples": [sample]})


def _scene(config: Any, training: bool) -> Batch:
    kind = config.model.type
    if "Mono3D" in kind:
        return _monocular(config)
    if kind == "EncoderDecoder3D":
        return _block(config, training)
    if kind == "ImVoxelNet":
        return _with_camera(batches.room_with_heights() | {"inputs": {}})
    if kind == "MultiViewDfM":
        boxes = np.float32([[10, 0, -1.7, 4, 1.8, 1.5, 0], [20, 4, -1.7, 4, 1.8, 1.5, 1]])
        batch = batches.scan(np.zeros((0, 4)), boxes, [0, 0]) | {"inputs": {}}
        return _with_camera(batch, views=2)
    return _with_camera(_cloud(config)) if "img_backbone" in config.model else _cloud(config)


def batch_for(package: str, config: Any, phase: str) -> Batch:
    """The phase is "train", "test", or "detector" to train a tracker's detector."""
    training, preprocessor = phase != "test", config.model.get("data_preprocessor") or {}
    kind = preprocessor.get("type", "")
    if "Track" in kind and phase != "detector":
        return _video(config, training)
    if "MultiBranch" in kind and training:
        return _semi_supervised(config)
    if package == "mmdet3d" and not config.model.type.endswith("MaskRCNN"):
        scene = _scene(config, training)
        return _joined(scene, _scene(config, training)) if training else scene
    make = {"mmseg": _segmentation, "mmrotate": _aerial}.get(package, _detection)
    return _joined(make(config), _mirrored(make(config))) if training else make(config)
