#include "python/device.h"

// An empty array's address is null, which would mean that it is absent. No one reads this one.
static _Alignas(CACHE_LINE) char nowhere;

// Interned, so that looking them up is quick.
static PyObject *layout_name, *ordinal_name, *scratch_name, *stream_name;

bool device_init(void) {
    gpu_init();
    layout_name = PyUnicode_InternFromString("layout");
    ordinal_name = PyUnicode_InternFromString("ordinal");
    scratch_name = PyUnicode_InternFromString("scratch");
    stream_name = PyUnicode_InternFromString("stream");
    return layout_name && ordinal_name && scratch_name && stream_name;
}

// Returns how many there are, or -1.
static int read_sizes(PyObject *sizes, isize to[TENSOR_MAX_AXES]) {
    const isize count = PyTuple_Size(sizes);
    for (isize axis = 0; axis < imin(count, TENSOR_MAX_AXES); axis++)
        to[axis] = PyLong_AsSsize_t(PyTuple_GetItem(sizes, axis));
    return (int)count;
}

array_layout layout_on_device(call *call, PyObject *object) {
    array_layout array = {.type = NPY_NOTYPE, .is_writable = true};
    PyObject *fields = PyObject_GetAttr(object, layout_name);
    PyObject *address, *shape, *strides, *dtype, *device;
    if (fields &&
        PyArg_ParseTuple(fields, "O!O!O!O!O", &PyLong_Type, &address, &PyTuple_Type, &shape,
                         &PyTuple_Type, &strides, &PyArrayDescr_Type, &dtype, &device)) {
        void *data = PyLong_AsVoidPtr(address);
        array.view.data = data ? data : &nowhere;
        array.axes = read_sizes(shape, array.view.shape);
        const bool is_whole = read_sizes(strides, array.view.stride) == array.axes;
        const PyArray_Descr *description = (PyArray_Descr *)dtype;
        array.type = is_whole && !PyErr_Occurred() ? description->type_num : NPY_NOTYPE;
        array.is_readable = PyDataType_ISNOTSWAPPED(description) &&
                            (uintptr_t)data % imax(PyDataType_ELSIZE(description), 1) == 0;
        if (!call->device)
            call->device = Py_NewRef(device);
        array.is_elsewhere = device != call->device;
    }
    Py_XDECREF(fields);
    PyErr_Clear();
    return array;
}

// The allocator's own exception stands, as PyTorch's users catch its OutOfMemoryError.
static void *take_from_device(gpu *device, isize bytes) {
    call *owner = (call *)((char *)device - offsetof(call, on_gpu));
    if (device->exhausted)
        return NULL;
    PyEval_RestoreThread(owner->suspended);
    if (!owner->borrowed)
        owner->borrowed = PyList_New(0);
    PyObject *size = owner->borrowed ? PyLong_FromSsize_t(bytes) : NULL;
    PyObject *array =
        size ? PyObject_CallMethodObjArgs(owner->device, scratch_name, size, NULL) : NULL;
    owner->failed = device->exhausted = !array || PyList_Append(owner->borrowed, array) < 0;
    void *data = device->exhausted ? NULL : layout_on_device(owner, array).view.data;
    Py_XDECREF(array);
    Py_XDECREF(size);
    owner->suspended = PyEval_SaveThread();
    return data;
}

bool prepare_device(call *call) {
    PyObject *ordinal = PyObject_GetAttr(call->device, ordinal_name);
    PyObject *stream = ordinal ? PyObject_CallMethodObjArgs(call->device, stream_name, NULL) : NULL;
    const isize number = stream ? PyLong_AsSsize_t(ordinal) : -1;
    if (number >= 0 && number < MOST_GPUS)
        call->on_gpu = (gpu){(int)number, PyLong_AsVoidPtr(stream), take_from_device};
    Py_XDECREF(stream);
    Py_XDECREF(ordinal);
    call->failed = PyErr_Occurred() != NULL;
    require(call, call->on_gpu.take != NULL, "one of the first 64 GPUs");
    return !call->failed;
}

void raise_any_failure(call *call, const gpu *device) {
    if (call->failed || !device->failure)
        return;
    call->failed = true;
    if (!device->error) {
        PyErr_SetString(PyExc_RuntimeError, device->failure);
        return;
    }
    const char *name = NULL, *meaning = NULL;
    gpu_name_error(device->error, &name, &meaning);
    PyErr_Format(PyExc_RuntimeError, "the CUDA driver's %s failed with %s (%d): %s",
                 device->failure, name, device->error, meaning);
}
