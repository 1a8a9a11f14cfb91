"""Each file is imported under another package's name, by `opsc/compat/_table.py`."""
