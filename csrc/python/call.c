#include "python/call.h"

#include "python/device.h"
#include "python/results.h"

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

static array_layout layout_of(PyArrayObject *array) {
    array_layout layout = {.view.data = PyArray_DATA(array),
                           .axes = PyArray_NDIM(array),
                           .type = PyArray_TYPE(array),
                           .is_readable = PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array),
                           .is_writable = PyArray_ISWRITEABLE(array)};
    for (int axis = 0; axis < imin(layout.axes, TENSOR_MAX_AXES); axis++) {
        layout.view.shape[axis] = PyArray_DIM(array, axis);
        layout.view.stride[axis] = PyArray_STRIDE(array, axis) / imax(PyArray_ITEMSIZE(array), 1);
    }
    return layout;
}

bool was_of_type(call *call, element_type type) {
    static const int numbers[] = {NPY_FLOAT32, NPY_FLOAT64, NPY_FLOAT16, NPY_BFLOAT16};
    const int actual = call->last_type;
    if (type != REAL && type != STORED)
        return PyTypeNum_ISNUMBER(actual) && PyArray_EquivTypenums(actual, type);
    const real_type last = type == STORED && call->device ? REAL_BFLOAT16 : REAL_FLOAT64;
    for (real_type real = REAL_FLOAT32; real <= last && !call->has_real; real++)
        if (actual == numbers[real])
            call->real = real, call->has_real = true;
    return call->real <= last && actual == numbers[call->real];
}

static bool has_shape(call *call, const array_layout *array, const char *axes) {
    if (array->axes != (int)strlen(axes))
        return false;
    double elements = 1;
    for (int axis = 0; axes[axis]; axis++) {
        const isize size = array->view.shape[axis];
        elements *= fmax((double)size, 1);
        if (size < 0 || elements > ELEMENT_LIMIT)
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

static bool is_empty(const array_layout *array) {
    for (int axis = 0; axis < array->axes; axis++)
        if (array->view.shape[axis] == 0)
            return true;
    return false;
}

// Strides are arbitrary where no step is ever taken. Those become C-contiguous ones. Returns
// whether all are.
static bool settle_strides(array_layout *array) {
    const bool empty = is_empty(array);
    bool is_dense = true;
    isize dense_stride = 1;
    for (int axis = array->axes - 1; axis >= 0; axis--) {
        if (empty || array->view.shape[axis] == 1)
            array->view.stride[axis] = dense_stride;
        is_dense &= array->view.stride[axis] == dense_stride;
        dense_stride *= array->view.shape[axis];
    }
    return is_dense;
}

static tensor take_array(call *call, const char *name, element_type type, const char *axes,
                         bool is_output) {
    PyObject *object = take_object(call, name);
    if (!object)
        return (tensor){0};
    const bool on_host = PyArray_Check(object);
    array_layout array =
        on_host ? layout_of((PyArrayObject *)object) : layout_on_device(call, object);
    call->has_host_array |= on_host;
    call->last_type = array.type;
    if (type == ANY_TYPE ? array.type == NPY_NOTYPE : !was_of_type(call, type))
        fail(call, PyExc_TypeError, name, "must be an array of the kernel's dtype");
    else if (array.is_elsewhere || (call->has_host_array && call->device))
        fail(call, PyExc_ValueError, name, "must be on the device of the arrays before it");
    else if (!array.is_readable)
        fail(call, PyExc_ValueError, name, "must be aligned and in native byte order");
    else if (!has_shape(call, &array, axes))
        fail(call, PyExc_ValueError, name, "has the wrong shape, or more than 2**48 elements");
    else if (!(settle_strides(&array) && array.is_writable) && is_output)
        fail(call, PyExc_ValueError, name, "must be C-contiguous and writable");
    if (call->failed)
        return (tensor){0};
    call->has_output |= is_output;
    call->has_work |= is_output && !is_empty(&array);
    return array.view;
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

const void *take_capsule(call *call, const char *name, const char *kind) {
    PyObject *object = take_object(call, name);
    if (object && PyCapsule_IsValid(object, kind))
        return PyCapsule_GetPointer(object, kind);
    fail(call, PyExc_TypeError, name, "must be a capsule of its kind");
    return NULL;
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

void check_even_if_empty(call *call) {
    call->has_work |= call->device != NULL;
}

static bool has_work(call *call, bool on_gpu) {
    if (on_gpu != (call->device != NULL))
        fail(call, PyExc_TypeError, "the kernel", on_gpu ? "needs a GPU" : "needs NumPy's arrays");
    return all_taken(call) && (call->has_work || !call->has_output);
}

bool enter_kernel(call *call) {
    if (!has_work(call, false))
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
    else if (result == STATUS_BAD_COUNT)
        fail(call, PyExc_ValueError, "a count", "is wrong");
    else if (result == STATUS_NAN)
        fail(call, PyExc_ValueError, "scores", "must not hold NaN");
}

bool enter_launcher(call *call) {
    if (!has_work(call, true) || !prepare_device(call))
        return false;
    call->suspended = PyEval_SaveThread();
    gpu_enter(&call->on_gpu);
    if (!call->on_gpu.failure)
        return true;
    leave_launcher(call, STATUS_OK);
    return false;
}

void leave_launcher(call *call, status result) {
    gpu_leave(&call->on_gpu);
    leave_kernel(call, result);
    raise_any_failure(call, &call->on_gpu);
}

void return_array(call *call, element_type type, const void *data, isize count) {
    if (call->failed)
        return;
    if (!call->result)
        call->result = PyList_New(0);
    const PyArray_Dims shape = {&(npy_intp){count}, 1};
    PyObject *array = call->result ? new_result(shape, PyArray_DescrFromType(type), false) : NULL;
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

void return_integers(call *call, isize first, isize second) {
    if (call->failed)
        return;
    call->result = Py_BuildValue("nn", first, second);
    call->failed = !call->result;
}

PyObject *end_call(call *call) {
    scratch_release(&call->memory);
    Py_XDECREF(call->borrowed);
    Py_XDECREF(call->device);
    if (!all_taken(call)) {
        Py_XDECREF(call->result);
        return NULL;
    }
    return call->result ? call->result : Py_NewRef(Py_None);
}
