"""Quadrilaterals, and the convex hulls of sets of points."""
