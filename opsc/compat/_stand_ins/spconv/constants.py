"""Callers set switches here, which choose among spconv's own kernels."""

SPCONV_USE_DIRECT_TABLE = True
