"""mmdet 2, mmrotate 0.3 and mmflow on mmcv 1, whole and with random weights."""

import importlib

import numpy as np
import pytest
from cases import ROOT
from stock_models import configs_of, for_random_weights

pytestmark = pytest.mark.clients

REGIONS = {"nms", "roi_pool_forward", "roi_pool_backward"}
SIZE = 192, 256
METAS = [
    dict.fromkeys(["img_shape", "ori_shape", "pad_shape"], (*SIZE, 3))
    | {"scale_factor": np.ones(4, np.float32), "flip": False}
]


@pytest.fixture
def image(torch):
    from skimage.data import astronaut

    pixels = torch.tensor(astronaut()[: 2 * SIZE[0] : 2, ::2]).permute(2, 0, 1)
    return (pixels[None] - 115.0) / 58


@pytest.fixture
def trained(torch):
    """Gives a config's model after one step, which must reach its first free layers."""

    def train(package, builder, name, **batch):
        config = importlib.import_module("mmcv").Config.fromfile(configs_of(package) / name)
        for_random_weights(config.model)
        model = getattr(importlib.import_module(f"{package}.models"), builder)(config.model)
        model.init_weights()
        free = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
        loss = model.train_step(batch, None)["loss"]
        loss.backward()
        assert loss.isfinite() and loss > 0 and any(p.grad.any() for p in free[:12])
        torch.optim.SGD(free, 1e-6).step()
        assert all(parameter.isfinite().all() for parameter in free)
        return model.eval().requires_grad_(False)

    return train


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("faster_rcnn/faster_rcnn_r50_fpn_1x_coco.py", REGIONS),
        ("dcn/mask_rcnn_r50_fpn_dconv_c3-c5_1x_coco.py", {*REGIONS, "deform_conv_backward"}),
    ],
)
def test_mmdet(name, kernels, torch, trained, image, kernel_calls):
    from mmdet.core import BitmapMasks

    truth = {"gt_bboxes": [torch.tensor([[9.0, 8, 180, 190]])], "gt_labels": [torch.tensor([0])]}
    if "mask" in name:
        truth["gt_masks"] = [BitmapMasks((image[:, 0] > 0).numpy().astype(np.uint8), *SIZE)]
    model = trained("mmdet", "build_detector", name, img=image, img_metas=METAS, **truth)
    (found,) = model([image], [METAS], return_loss=False)
    boxes = np.concatenate(found[0] if "mask" in name else found)
    assert boxes.shape == (100, 5) and np.isfinite(boxes).all() and set(kernel_calls) >= kernels


def test_oriented_rcnn(torch, trained, image, kernel_calls):
    boxes = torch.tensor([[90, 80, 120, 40, 0.4], [180, 120, 60, 30, -0.7]])
    truth = {"gt_bboxes": [boxes], "gt_labels": [torch.tensor([0, 3])]}
    name = "oriented_rcnn/oriented_rcnn_r50_fpn_1x_dota_le90.py"
    model = trained("mmrotate", "build_detector", name, img=image, img_metas=METAS, **truth)
    found = np.concatenate(model([image], [METAS], return_loss=False)[0])
    assert len(found) > 1 and found.shape[1] == 6 and np.isfinite(found).all()
    assert set(kernel_calls) >= {"nms", "rotated_rois_forward", "rotated_rois_backward"}


@pytest.mark.parametrize("network", ["pwcnet/pwcnet", "flownet/flownetc"])
def test_mmflow(network, torch, trained, image, kernel_calls):
    pair = torch.cat([image, image.roll(3, -1)], 1)
    flow = torch.tensor([3.0, 0])[:, None, None].repeat(1, 1, *SIZE)
    name = f"{network}_8x1_slong_flyingchairs_384x448.py"
    model = trained(
        "mmflow", "build_flow_estimator", name, imgs=pair, flow_gt=flow, img_metas=METAS
    )
    found = model(imgs=pair, test_mode=True)[0]["flow"]
    assert found.shape == (*SIZE, 2) and np.isfinite(found).all()
    assert set(kernel_calls) >= {"correlation_forward", "correlation_backward"}


def test_pwc_net_takes_the_cpus_step_on_gpu_kernels(python):
    assert "correlation" in python(
        ROOT / "tests/clients/gpu_step.py", "PWC-Net", OPSC_HOST_FALLBACK="0"
    )
