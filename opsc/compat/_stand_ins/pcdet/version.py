"""What OpenPCDet's setup.py would write."""

__version__ = "0.6.0+opsc"
