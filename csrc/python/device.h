// What a call needs of opsc._core.device: a DeviceArray's layout, and its Device's stream and
// memory.
#pragma once

#include "python/call.h"

enum { NPY_BFLOAT16 = NPY_USERDEF - 1 }; // which NumPy lacks: a DeviceArray has two opaque bytes

bool device_init(void); // once, before any of the others

// An array of either kind, before its checks.
typedef struct {
    tensor view; // of its first axes
    int axes, type;
    bool is_readable, is_writable;
    bool is_elsewhere; // on another GPU than the call's
} array_layout;

// The first such array gives the call its device. Any other object has the type NPY_NOTYPE.
array_layout layout_on_device(call *call, PyObject *object);

// Fills in call->on_gpu, with the stream that is current now, or fails the call.
bool prepare_device(call *call);
void raise_any_failure(call *call, const gpu *device);
