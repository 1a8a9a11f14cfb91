#include "python/call.h"

#include "runtime/parallel.h"

#include <math.h>
#include <string.h>

// A broadcast view can claim any shape. This bound leaves kernels room to pad and multiply sizes.
#define ELEMENT_LIMIT 0x1p48

static void fail(call *call, PyObject *type, const char *name, const char *problem) {
    if (!call->failed)
        PyErr_Format(type, "%s %s", name, problem);
    call->failed = true;
}

static PyObject *take_object(call *call, const char *name) {
    if (call->taken == PyTuple_Size(call->arguments))
        fail(call, PyExc_TypeError, name, "is missing");
    return call->failed ? NULL : PyTuple_GetItem(call->arguments, call->taken++);
}

static bool has_type(call *call, PyArrayObject *array, element_type type) {
    const int actual = PyArray_TYPE(array);
    if (type != REAL)
        return PyTypeNum_ISNUMBER(actual) && PyArray_EquivTypenums(actual, type);
    if (!call->has_real)
        call->is_double = actual == NPY_FLOAT64;
    call->has_real = true;
    return actual == (call->is_double ? NPY_FLOAT64 : NPY_FLOAT32);
}

static bool has_shape(call *call, PyArrayObject *array, const char *axes) {
    if (PyArray_NDIM(array) != (int)strlen(axes))
        return false;
    double elements = 1;
    for (int axis = 0; axes[axis]; axis++) {
        const isize size = PyArray_DIM(array, axis);
        elements *= fmax((double)size, 1);
        if (elements > ELEMENT_LIMIT)
            return false;
        isize expected = axes[axis] - '0';
        if (axes[axis] >= 'a') {
            isize *known = &call->sizes[axes[axis] - 'a'];
            if (!*known)
                *known = size + 1;
            expected = *known - 1;
        }
        if (size != expected)
            return false;
    }
    return true;
}

// NumPy leaves strides arbitrary where no step is ever taken. Those become C-contiguous ones.
static tensor view_of(PyArrayObject *array) {
    tensor view = {.data = PyArray_DATA(array)};
    const bool empty = PyArray_SIZE(array) == 0;
    isize dense_stride = 1;
    for (int axis = PyArray_NDIM(array) - 1; axis >= 0; axis--) {
        view.shape[axis] = PyArray_DIM(array, axis);
        view.stride[axis] = empty || view.shape[axis] == 1
                                ? dense_stride
                                : PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array);
        dense_stride *= view.shape[axis];
    }
    return view;
}

static tensor take_array(call *call, const char *name, element_type type, const char *axes,
                         bool is_output) {
    PyObject *object = take_object(call, name);
    if (!object)
        return (tensor){0};
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !has_type(call, array, type))
        fail(call, PyExc_TypeError, name, "must be an array of the kernel's dtype");
    else if (!PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array))
        fail(call, PyExc_ValueError, name, "must be aligned and in native byte order");
    else if (!has_shape(call, array, axes))
        fail(call, PyExc_ValueError, name, "has the wrong shape, or more than 2**48 elements");
    else if (is_output && !(PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISWRITEABLE(array)))
        fail(call, PyExc_ValueError, name, "must be C-contiguous and writable");
    if (call->failed)
        return (tensor){0};
    call->has_output |= is_output;
    call->has_work |= is_output && PyArray_SIZE(array) > 0;
    return view_of(array);
}

tensor take_input(call *call, const char *name, element_type type, const char *axes) {
    return take_array(call, name, type, axes, false);
}

tensor take_output(call *call, const char *name, element_type type, const char *axes) {
    return take_array(call, name, type, axes, true);
}

bool take_none(call *call) {
    const bool is_none = call->taken < PyTuple_Size(call->arguments) &&
                         PyTuple_GetItem(call->arguments, call->taken) == Py_None;
    call->taken += is_none;
    return is_none;
}

tensor take_optional_input(call *call, const char *name, element_type type, const char *axes) {
    return take_none(call) ? (tensor){0} : take_input(call, name, type, axes);
}

tensor take_optional_output(call *call, const char *name, element_type type, const char *axes) {
    call->has_output = true;
    return take_none(call) ? (tensor){0} : take_output(call, name, type, axes);
}

// Only exact ints and floats are converted: anything else could run Python code, which might
// resize an array that has already been checked.
isize take_integer(call *call, const char *name, isize low, isize high) {
    PyObject *object = take_object(call, name);
    if (!object || !PyLong_Check(object)) {
        fail(call, PyExc_TypeError, name, "must be an int");
        return low;
    }
    int overflow = 0;
    const long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow || value < low || value > high) {
        fail(call, PyExc_ValueError, name, "is out of range");
        return low;
    }
    return (isize)value;
}

bool take_flag(call *call, const char *name) {
    return take_integer(call, name, 0, 1);
}

double take_double(call *call, const char *name) {
    PyObject *object = take_object(call, name);
    if (object && PyFloat_Check(object))
        return PyFloat_AsDouble(object);
    fail(call, PyExc_TypeError, name, "must be a float");
    return 0;
}

void require(call *call, bool condition, const char *message) {
    if (!condition)
        fail(call, PyExc_ValueError, "expected", message);
}

void require_sampled_size(call *call, const tensor *image) {
    require(call, imax(image->shape[2], image->shape[3]) <= OPTION_LIMIT,
            "the sampled input to be at most 2**20 pixels high and wide");
}

void require_int32_count(call *call, isize count) {
    require(call, count <= INT32_MAX, "fewer than 2**31 points and boxes");
}

bool is_product(isize product, isize a, isize b) {
    isize actual = 0;
    return !__builtin_mul_overflow(a, b, &actual) && actual == product;
}

bool all_taken(call *call) {
    if (call->taken < PyTuple_Size(call->arguments))
        fail(call, PyExc_TypeError, "the call", "has too many arguments");
    return !call->failed;
}

bool enter_kernel(call *call) {
    if (!all_taken(call) || (call->has_output && !call->has_work))
        return false;
    call->suspended = PyEval_SaveThread();
    return true;
}

void leave_kernel(call *call, status result) {
    PyEval_RestoreThread(call->suspended);
    if (result == STATUS_NO_MEMORY)
        fail(call, PyExc_MemoryError, "scratch memory", "could not be allocated");
    else if (result == STATUS_BAD_INDEX)
        fail(call, PyExc_ValueError, "an index", "is out of range");
}

void return_array(call *call, element_type type, const void *data, isize count) {
    if (call->failed)
        return;
    if (!call->result)
        call->result = PyList_New(0);
    const npy_intp size = count;
    PyObject *array = call->result ? PyArray_SimpleNew(1, &size, type) : NULL;
    call->failed = !array || PyList_Append(call->result, array) < 0;
    if (!call->failed)
        parallel_copy(PyArray_DATA((PyArrayObject *)array), data, count * (type == INT64 ? 8 : 4));
    Py_XDECREF(array);
}

void return_integer(call *call, isize value) {
    if (call->failed)
        return;
    call->result = PyLong_FromSsize_t(value);
    call->failed = !call->result;
}

PyObject *end_call(call *call) {
    scratch_release(&call->memory);
    if (!all_taken(call)) {
        Py_XDECREF(call->result);
        return NULL;
    }
    return call->result ? call->result : Py_NewRef(Py_None);
}
