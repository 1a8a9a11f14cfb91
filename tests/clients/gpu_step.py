"""Compares a stock model's losses and gradients on the CPU and on a GPU, and then takes a step.

A detector also predicts. A MODEL that ends in ", float16" or ", bfloat16" runs under
autocast on the GPU.

usage: python gpu_step.py MODEL [KITTI_FOLDER]
"""

import collections
import copy
import importlib
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[2] / folder) for folder in ("tests", "tools")]
if importlib.import_module("emulated_driver").library():
    importlib.import_module("pretend_cuda")

import batches
import numpy as np
import stock_models
import torch

import opsc.mmcv
from opsc._core.call import Call


def of_mmengine(config, batch):
    model = stock_models.build(config)[0]

    def losses(model, device):
        given = model.data_preprocessor(copy.deepcopy(batch), True)
        return model.parse_losses(model(**given, mode="loss"))[0]

    return model, losses, batch


def psanet():
    from mmengine.structures import PixelData
    from mmseg.structures import SegDataSample
    from skimage.data import astronaut

    image = torch.tensor(astronaut()[::2, ::2]).permute(2, 0, 1)
    sample = SegDataSample(gt_sem_seg=PixelData(data=image[:1].long() // 16))
    batch = {"inputs": [image, image.flip(1)], "data_samples": [sample, sample.clone()]}
    config = stock_models.stock_config(
        "mmseg", "psanet/psanet_r50-d8_4xb2-40k_cityscapes-512x1024.py"
    )
    config.model.data_preprocessor.size = image.shape[1:]
    return config, batch


def pwc_net():
    from mmcv import Config
    from mmflow.models import build_flow_estimator
    from skimage.data import astronaut

    name = "pwcnet/pwcnet_8x1_slong_flyingchairs_384x448.py"
    model = build_flow_estimator(Config.fromfile(stock_models.configs_of("mmflow") / name).model)
    model.init_weights()
    image = torch.tensor(astronaut()[:384:2, ::2]).permute(2, 0, 1)[None] / 255
    pair = torch.cat([image, image.roll(3, -1)], 1)
    flow = torch.tensor([3.0, 0])[:, None, None].repeat(1, 1, 192, 256)

    def losses(model, device):
        batch = {"imgs": pair.to(device), "flow_gt": flow.to(device), "img_metas": [{}]}
        return model.train_step(batch, None)["loss"]

    return model.train(), losses, None


def built(name, kitti=None):
    if name == "PWC-Net":
        return pwc_net()
    if name == "PSANet":
        return of_mmengine(*psanet())
    if name in stock_models.KITTI_DETECTORS:
        config = stock_models.stock_config("mmdet3d", stock_models.KITTI_DETECTORS[name])
        points = 16_384 if name == "PointRCNN" else None
        return of_mmengine(config, batches.kitti_frame(Path(kitti), batches.KITTI_CLASSES, points))
    if name in stock_models.AERIAL_DETECTORS:
        config = stock_models.stock_config("mmrotate", stock_models.AERIAL_DETECTORS[name])
        return of_mmengine(config, batches.aerial_tile(256))
    config = stock_models.stock_config("mmdet", stock_models.IMAGE_DETECTORS[name])
    return of_mmengine(config, batches.photograph(256, 320, with_masks="Mask" in name))


@torch.no_grad()
def scores_of(model, batch):
    sample = model.eval().test_step(copy.deepcopy(batch))[0]
    if "pred_instances_3d" in sample:
        boxes, scores = (
            sample.pred_instances_3d.bboxes_3d.tensor,
            sample.pred_instances_3d.scores_3d,
        )
    else:
        boxes, scores = sample.pred_instances.bboxes, sample.pred_instances.scores
    assert len(boxes) > 1 and boxes.isfinite().all()
    return scores.float().cpu().sort(descending=True).values


def main(title, *folders):
    opsc.mmcv.install(gpu=True)
    torch.backends.cudnn.allow_tf32 = False
    name, _, narrow = title.partition(", ")
    model, losses, batch = built(name, *folders)
    predicts = name not in ("PSANet", "PWC-Net")
    for module in model.modules():  # a GPU would drop other elements
        if isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.eval()

    calls, run = collections.Counter(), Call.outputs

    def counted(call):
        if call.device is not None:
            calls[f"{call.op.name} in {call.plan.work_dtype.itemsize * 8} bits"] += 1
        return run(call)

    Call.outputs, found = counted, {}
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        np.random.seed(0)  # noqa: NPY002  # mmdet3d's samplers draw from it
        own = copy.deepcopy(model).to(device)
        free = [parameter for parameter in own.parameters() if parameter.requires_grad]
        with torch.autocast(
            "cuda", getattr(torch, narrow or "half"), bool(narrow) and device == "cuda"
        ):
            loss = losses(own, device)
            scores = scores_of(own, batch) if predicts else torch.ones(1)
        loss.backward()
        gradient = torch.cat([p.grad.flatten().cpu() for p in free if p.grad is not None])
        found[device] = loss.item(), gradient.double(), scores
    torch.optim.SGD(free, 1e-6).step()

    (expected, slope, best), (loss, gradient, scores) = found.values()
    apart = float((gradient - slope).norm() / slope.norm())
    print(f"{title}: loss {loss:.7g}, on the CPU {expected:.7g}; gradients {apart:.1e} apart")
    print(f"{len(scores)} detections, on the CPU {len(best)}\n" * predicts, dict(calls))
    assert calls and all(p.is_cuda and p.isfinite().all() for p in free)
    assert abs(loss - expected) < (5e-2 if narrow else 1e-4) * expected
    assert narrow or apart < 1e-2
    torch.testing.assert_close(scores, best, rtol=0.1 if narrow else 1e-3, atol=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
