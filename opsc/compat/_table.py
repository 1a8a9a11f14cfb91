"""The modules that opsc stands in for, and when an installed one is used instead.

The launcher runs this file as Python starts, so it imports nothing of opsc.
"""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

STAND_INS = Path(__file__).with_name("_stand_ins")

# These are built for the machine that they are on, so an installed one is there to be used.
_EXTENSIONS = {
    "DCNv3": "dcnv3.py",
    "MultiScaleDeformableAttention": "deformable_attention.py",
    "alt_cuda_corr": "raft_correlation.py",
    "correlation_cuda": "flownet_correlation.py",
    "detectron2._C": "detectron2/extension.py",
    "groundingdino._C": "deformable_attention.py",
    "pcdet.ops.bev_pool.bev_pool_ext": "pcdet/bev_pool.py",
    "pcdet.ops.ingroup_inds.ingroup_inds_cuda": "pcdet/ingroup_inds.py",
    "pcdet.ops.iou3d_nms.iou3d_nms_cuda": "pcdet/iou3d_nms.py",
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda": "pcdet/pointnet2_batch.py",
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda": "pcdet/pointnet2_stack.py",
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda": "pcdet/roiaware_pool3d.py",
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda": "pcdet/roipoint_pool3d.py",
    "pointnet2_ops._ext": "pointnet2_ops.py",
    "sort_vertices": "sort_vertices.py",
    "spatial_correlation_sampler": "correlation_sampler/__init__.py",
    "spatial_correlation_sampler_backend": "correlation_sampler_backend.py",
}
# These install anywhere. Without a GPU, spconv is slow and wrong, and the metric fails on import.
_NEED_A_GPU = {
    "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou": "rotate_iou.py",
    "spconv": "spconv/__init__.py",
}
# These are the real ones if their companions are.
_COMPANIONS = {
    "cumm": ("cumm/__init__.py", "spconv"),
    "detectron2.evaluation.fast_eval_api": ("detectron2/fast_eval_api.py", "detectron2._C"),
}
# Functions and classes that compute deformable attention in plain PyTorch.
_PLAIN_ATTENTIONS = {
    "groundingdino.models.GroundingDINO.ms_deform_attn": ["multi_scale_deformable_attn_pytorch"],
    "transformers.models.*": [
        "MultiScaleDeformableAttention",
        "multi_scale_deformable_attention",
        "multi_scale_deformable_attention_v2",
    ],
}
_DCNV3_VERSION = "1.1"


def _has_gpu() -> bool:
    return importlib.import_module("torch").cuda.is_available()


def _is_real(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and not str(spec.origin).startswith(str(STAND_INS))


def _replace_attentions(names: list[str], module: ModuleType) -> None:
    for name in vars(module).keys() & names:
        importlib.import_module("opsc.compat._plain_attention").replace(module, name)


def _serve_detectron2s_cpu_tensors(layers: ModuleType) -> None:
    if not _is_real("detectron2._C"):
        importlib.import_module("detectron2._C").serve_cpu_tensors(layers)


class _Distributions:
    """InternImage asks for DCNv3's version. Only a question by that name gets this answer."""

    is_opscs = True

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any) -> Iterator[Any]:
        from importlib.metadata import Distribution

        class InMemory(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: DCNv3\nVersion: {_DCNV3_VERSION}" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return STAND_INS / path

        if (context.name or "").lower() == "dcnv3":
            yield InMemory()


def _tell(resources: Any) -> None:
    """It does nothing if the real distribution is installed."""
    own = resources.Distribution(str(STAND_INS), project_name="DCNv3", version=_DCNV3_VERSION)
    resources.working_set.add(own, insert=False)


def register(
    provide: Callable[..., None], when_imported: Callable[..., None], cuda_as_cpu: bool
) -> None:
    """Takes the functions of `opsc._imports`."""
    for name, file in _EXTENSIONS.items():
        provide(name, str(STAND_INS / file), lambda: not cuda_as_cpu)
    for name, file in _NEED_A_GPU.items():
        provide(name, str(STAND_INS / file), lambda: not cuda_as_cpu and _has_gpu())
    for name, (file, companion) in _COMPANIONS.items():
        provide(name, str(STAND_INS / file), partial(_is_real, companion))
    for name, attentions in _PLAIN_ATTENTIONS.items():
        when_imported(name, partial(_replace_attentions, attentions))
    when_imported("detectron2.layers.deform_conv", _serve_detectron2s_cpu_tensors)
    provide("pcdet.version", str(STAND_INS / "pcdet/version.py"), lambda: True)
    sys.meta_path.append(_Distributions())
    when_imported("pkg_resources", _tell)
    if cuda_as_cpu:
        when_imported("torch", lambda _: importlib.import_module("opsc.compat._cuda"))
