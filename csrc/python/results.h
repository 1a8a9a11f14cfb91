// Large results take their memory from the blocks that are kept between calls, and give it back
// when they are freed. To NumPy and its users they are ordinary arrays, which own their data.
#pragma once

#include "python/call.h"

bool results_init(void);

// C-contiguous. It takes over a reference to the dtype.
PyObject *new_result(PyArray_Dims shape, PyArray_Descr *dtype, bool is_zeroed);

extern PyMethodDef results_methods[];
