"""The signatures of the functions that are made at run time. tools/write_stubs.py writes these."""
