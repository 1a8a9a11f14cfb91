"""detectron2 takes any ``_C`` to have its COCO evaluation. That of pycocotools is the same."""

from pycocotools.cocoeval import COCOeval as COCOeval_opt

__all__ = ["COCOeval_opt"]
