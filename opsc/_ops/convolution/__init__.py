"""Convolutions whose taps or weights vary with the position."""
