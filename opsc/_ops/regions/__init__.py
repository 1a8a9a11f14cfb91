"""Operators that pool regions of an image."""
