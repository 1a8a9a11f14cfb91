"""Sampling, searching and grouping point clouds."""
