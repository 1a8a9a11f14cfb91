"""Sparse convolution: tables of neighbours, and the layers that use them."""
