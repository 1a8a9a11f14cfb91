"""Rotated boxes."""
