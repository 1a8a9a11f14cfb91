// Turns a Python call into a kernel call. A wrapper takes its arguments in order, then runs the
// kernel. The first failed check sets the exception, and every later step does nothing.
//
// The Python layer gives users their error messages. The checks here are what makes the module
// safe on its own: whatever passes them, a kernel stays within its buffers.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION // which 1.26 has
#define PY_ARRAY_UNIQUE_SYMBOL opsc_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "runtime/gpu/launch.h"

// Every REAL array of a call has the same dtype, float32 or float64. So have the STORED ones, which
// on a GPU may also be float16 or bfloat16. For ANY_TYPE, the wrapper checks `last_type` itself.
typedef enum {
    REAL = -1,
    STORED = -2,
    ANY_TYPE = -3,
    BOOL = NPY_BOOL,
    INT32 = NPY_INT32,
    INT64 = NPY_INT64,
    UINT64 = NPY_UINT64,
    FLOAT32 = NPY_FLOAT32,
    FLOAT64 = NPY_FLOAT64,
} element_type;

typedef struct {
    PyObject *arguments;
    isize taken;
    bool failed;
    bool has_real;
    real_type real;
    int last_type; // NumPy's number for that of the last array
    bool has_output, has_work, has_host_array;
    isize sizes['z' - 'a' + 1]; // for each axis letter: its size plus 1, or 0 if unseen
    scratch memory;
    gpu on_gpu;
    PyObject *device;   // an owned reference to that of the arrays, or NULL if they are NumPy's
    PyObject *borrowed; // an owned list of the scratch arrays that the device has given, or NULL
    char *spare;        // what is left of the last of those
    isize spare_bytes;
    PyThreadState *suspended;
    PyObject *result; // an owned reference to return, or NULL for None
} call;

// An array is NumPy's or a DeviceArray, and those of one call are all in one place.
// `axes` has one character for each axis. A digit is its size, and a letter stands for the same
// size throughout the call: "n5" and "n" describe some boxes and their scores.
tensor take_input(call *call, const char *name, element_type type, const char *axes);
tensor take_output(call *call, const char *name, element_type type, const char *axes);
// Takes the next argument only if it is None, and says whether it was.
bool take_none(call *call);
// None gives a tensor without data.
tensor take_optional_input(call *call, const char *name, element_type type, const char *axes);
tensor take_optional_output(call *call, const char *name, element_type type, const char *axes);

bool was_of_type(call *call, element_type type); // the last array

isize take_integer(call *call, const char *name, isize low, isize high);
bool take_flag(call *call, const char *name);
double take_double(call *call, const char *name);
const void *take_capsule(call *call, const char *name, const char *kind); // or NULL, on failure

// Raises ValueError unless the condition holds.
void require(call *call, bool condition, const char *message);
void require_sampled_size(call *call, const tensor *image);
void require_int32_count(call *call, isize count);
bool is_product(isize product, isize a, isize b);

// Whether every argument has been taken and has passed its checks.
bool all_taken(call *call);

// For a launcher that checks values, and so must run even if its outputs are empty.
void check_even_if_empty(call *call);

// Releases the GIL and returns true if there is a kernel to run.
bool enter_kernel(call *call);
void leave_kernel(call *call, status result);

#define RUN_KERNEL(call, name, args)                                                               \
    if (enter_kernel(call))                                                                        \
    leave_kernel(call, name##_variant((call)->real)(args, &(call)->memory))

// The same for arrays on a GPU, whose context is current in between.
bool enter_launcher(call *call);
void leave_launcher(call *call, status result);

#define RUN_LAUNCHER(call, name, args)                                                             \
    if (enter_launcher(call))                                                                      \
    leave_launcher(call, name##_gpu_variant((call)->real)(args, &(call)->on_gpu))

#define RUN_ON_EITHER(call, name, args)                                                            \
    if ((call)->device) {                                                                          \
        RUN_LAUNCHER(call, name, args);                                                            \
    } else                                                                                         \
        RUN_KERNEL(call, name, args)

// Appends a copy of `data`, which is INT32 or INT64, to the list that the call returns.
void return_array(call *call, element_type type, const void *data, isize count);
void return_integer(call *call, isize value);
void return_integers(call *call, isize first, isize second);

// Releases the scratch memory. Returns the result, or NULL if the call has failed.
PyObject *end_call(call *call);

// Defines the module function `name`, whose body follows and has `call` in scope.
#define WRAPPER(name)                                                                              \
    static void name##_body(call *call);                                                           \
    static PyObject *name(PyObject *module, PyObject *arguments) {                                 \
        call call = {.arguments = arguments};                                                      \
        name##_body(&call);                                                                        \
        return end_call(&call);                                                                    \
    }                                                                                              \
    static void name##_body(call *call)

#define METHOD(name) {#name, name, METH_VARARGS, NULL}

extern PyMethodDef runtime_methods[], attention_methods[], matching_methods[], boxes_methods[],
    regions_methods[], convolution_methods[], losses_methods[], points_methods[], voxels_methods[],
    neighbours_methods[], trees_methods[], sparse_methods[], polygons_methods[], upright_methods[];
