"""The little of cumm that spconv's callers use."""

from . import tensorview as tensorview
