"""The controls of the driver that tools/build_emulated_driver.py writes, for tests and stand-ins.

A stream is any integer, and 0 is a device's default one. Work on the stream that `use_stream` last
named in this thread runs at once. Work on any other has not happened yet, until it is waited for.
"""

import collections
import contextlib
import ctypes
import functools

DEVICES = 2  # the first is an Ampere, and the second a Turing


@functools.cache
def library():
    """None if the driver on the library path is NVIDIA's, or there is none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        driver.emulated_read_log.restype = ctypes.c_char_p
    except (OSError, AttributeError):
        return None
    driver.emulated_end_capture.restype = ctypes.c_void_p
    return driver


def use_stream(device, stream):
    library().emulated_use_stream(device, ctypes.c_void_p(stream))


def begin_capture(device, stream):
    library().emulated_begin_capture(device, ctypes.c_void_p(stream))


def capture_call(work):
    """Adds a stand-in's own work to the graph. Keep the result for as long as that."""
    callback = ctypes.CFUNCTYPE(None)(work)
    library().emulated_capture_call(callback)
    return callback


def end_capture():
    """Returns a function that replays the captured launches."""
    graph = ctypes.c_void_p(library().emulated_end_capture())
    return lambda: library().emulated_replay(graph)


def note(event):
    """For a stand-in's own "upload", "download" or "wait". A capture allows none of them."""
    if library().emulated_note(event.encode()):
        raise RuntimeError(f"{event} is not permitted when a stream is capturing")


@contextlib.contextmanager
def events():
    """Gives a Counter, which is filled at the end.

    It counts "upload", "download", "wait", "fill" and "launch", then "launch on 0" and each
    kernel's name.
    """
    counts = collections.Counter()
    library().emulated_read_log()
    yield counts
    counts.update(library().emulated_read_log().decode().splitlines())
