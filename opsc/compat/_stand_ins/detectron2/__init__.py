"""What detectron2 lacks if it is not built."""
