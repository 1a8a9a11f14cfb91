#include "python/device.h"

enum { SCRATCH_ALIGNMENT = 256 }; // as matrix libraries prefer

// An empty array's address is null, which would mean that it is absent. No one reads this one.
static _Alignas(CACHE_LINE) char nowhere;

// Interned, so that looking them up is quick.
static PyObject *layout_name, *ordinal_name, *scratch_name, *result_name, *stream_name,
    *multiply_name;

bool device_init(void) {
    gpu_init();
    layout_name = PyUnicode_InternFromString("layout");
    ordinal_name = PyUnicode_InternFromString("ordinal");
    scratch_name = PyUnicode_InternFromString("scratch");
    result_name = PyUnicode_InternFromString("result");
    stream_name = PyUnicode_InternFromString("stream");
    multiply_name = PyUnicode_InternFromString("multiply");
    return layout_name && ordinal_name && scratch_name && result_name && stream_name &&
           multiply_name;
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
        const bool is_opaque =
            description->type_num == NPY_VOID && PyDataType_ELSIZE(description) == 2;
        if (is_whole && !PyErr_Occurred())
            array.type = is_opaque ? NPY_BFLOAT16 : description->type_num;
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

static call *call_of(gpu *device) {
    return (call *)((char *)device - offsetof(call, on_gpu));
}

// Appends the array that a method of the device allocates to a list. The allocator's own exception
// stands, as PyTorch's users catch its OutOfMemoryError.
static tensor allocate(call *call, PyObject *method, isize count, PyObject **list) {
    PyEval_RestoreThread(call->suspended);
    if (!*list)
        *list = PyList_New(0);
    PyObject *size = *list ? PyLong_FromSsize_t(count) : NULL;
    PyObject *array = size ? PyObject_CallMethodObjArgs(call->device, method, size, NULL) : NULL;
    call->failed = call->on_gpu.has_raised = !array || PyList_Append(*list, array) < 0;
    const tensor given = call->failed ? (tensor){0} : layout_on_device(call, array).view;
    Py_XDECREF(array);
    Py_XDECREF(size);
    call->suspended = PyEval_SaveThread();
    return given;
}

static int32_t *give_from_device(gpu *device, isize count) {
    call *call = call_of(device);
    return gpu_is_well(device) ? allocate(call, result_name, count, &call->result).data : NULL;
}

// The device gives more than is asked for, so a small call goes back to Python only once.
static void *take_from_device(gpu *device, isize bytes) {
    call *call = call_of(device);
    if (gpu_is_well(device) && imax(bytes, 1) > call->spare_bytes) {
        const tensor given = allocate(call, scratch_name, bytes, &call->borrowed);
        call->spare = given.data, call->spare_bytes = given.shape[0];
    }
    if (!gpu_is_well(device))
        return NULL;
    const isize step = imin(round_up(bytes, SCRATCH_ALIGNMENT), call->spare_bytes);
    call->spare += step, call->spare_bytes -= step;
    return call->spare - step;
}

// (address, shape, strides)
static PyObject *described(const tensor *t) {
    return Py_BuildValue("N(nnn)(nnn)", PyLong_FromVoidPtr(t->data), t->shape[0], t->shape[1],
                         t->shape[2], t->stride[0], t->stride[1], t->stride[2]);
}

static void multiply_on_device(gpu *device, const tensor *left, const tensor *right,
                               const tensor *product) {
    call *call = call_of(device);
    if (!gpu_is_well(device))
        return;
    PyEval_RestoreThread(call->suspended);
    PyObject *stacks = Py_BuildValue("iNNN", (int)call->real, described(left), described(right),
                                     described(product));
    PyObject *result = stacks ? PyObject_CallMethodObjArgs(call->device, multiply_name,
                                                           call->borrowed, stacks, NULL)
                              : NULL;
    call->failed = device->has_raised = !result;
    Py_XDECREF(result);
    Py_XDECREF(stacks);
    call->suspended = PyEval_SaveThread();
}

bool prepare_device(call *call) {
    PyObject *ordinal = PyObject_GetAttr(call->device, ordinal_name);
    PyObject *stream = ordinal ? PyObject_CallMethodObjArgs(call->device, stream_name, NULL) : NULL;
    const isize number = stream ? PyLong_AsSsize_t(ordinal) : -1;
    if (number >= 0 && number < MOST_GPUS)
        call->on_gpu = (gpu){(int)number, PyLong_AsVoidPtr(stream), take_from_device,
                             give_from_device, multiply_on_device};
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
