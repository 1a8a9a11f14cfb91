#include "python/results.h"

#include "runtime/parallel.h"

#ifdef __linux__
#include <sys/mman.h>

// As NumPy does for its own large arrays, unless it is told not to.
static void ask_for_huge_pages(char *array, size_t bytes) {
    const char *setting = bytes >= 4 << 20 ? getenv("NUMPY_MADVISE_HUGEPAGE") : "0";
    const size_t skipped = -(uintptr_t)array % (size_t)sysconf(_SC_PAGESIZE);
    if (array && !(setting && setting[0] == '0'))
        madvise(array + skipped, bytes - skipped, MADV_HUGEPAGE);
}
#else
#define ask_for_huge_pages(array, bytes)
#endif

static void *allocate(void *unused, size_t bytes) {
    void *array = scratch_lend((isize)bytes);
    ask_for_huge_pages(array, bytes);
    return array;
}

static void *allocate_zeroed(void *unused, size_t count, size_t size) {
    void *array = allocate(NULL, count * size);
    if (array)
        parallel_zero(array, (isize)(count * size));
    return array;
}

static void release(void *unused, void *array, size_t bytes) {
    if (array)
        scratch_take_back(array);
}

static void *resize(void *unused, void *array, size_t bytes) {
    void *moved = allocate(NULL, bytes);
    if (moved && array) {
        memcpy(moved, array, (size_t)imin((isize)bytes, scratch_lent_bytes(array)));
        scratch_take_back(array);
    }
    return moved;
}

static PyDataMem_Handler allocator = {
    "opsc", 1, {NULL, allocate, allocate_zeroed, resize, release}};
static PyObject *handler;

bool results_init(void) {
    handler = PyCapsule_New(&allocator, "mem_handler", NULL);
    return handler;
}

PyObject *new_result(PyArray_Dims shape, PyArray_Descr *dtype, bool is_zeroed) {
    double bytes = (double)PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < shape.len; axis++)
        bytes *= (double)shape.ptr[axis];
    const bool is_kept = bytes >= LEAST_IDLE_BYTES && bytes <= MOST_IDLE_BYTES;
    PyObject *usual = is_kept ? PyDataMem_SetHandler(handler) : NULL;
    if (is_kept && !usual) {
        Py_DECREF(dtype);
        return NULL;
    }
    PyObject *array = (is_zeroed ? PyArray_Zeros : PyArray_Empty)(shape.len, shape.ptr, dtype, 0);
    if (usual) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        Py_XDECREF(PyDataMem_SetHandler(usual));
        Py_DECREF(usual);
        PyErr_Restore(type, error, traceback);
    }
    return array;
}

static PyObject *new_array(PyObject *module, PyObject *arguments) {
    PyObject *sizes, *dtype;
    int is_zeroed;
    if (!PyArg_ParseTuple(arguments, "OO!p", &sizes, &PyArrayDescr_Type, &dtype, &is_zeroed))
        return NULL;
    npy_intp lengths[NPY_MAXDIMS];
    const PyArray_Dims shape = {lengths, PyArray_IntpFromSequence(sizes, lengths, NPY_MAXDIMS)};
    if (shape.len < 0)
        return NULL;
    if (shape.len > NPY_MAXDIMS)
        return PyErr_Format(PyExc_ValueError, "the result would have %d axes", shape.len);
    return new_result(shape, (PyArray_Descr *)Py_NewRef(dtype), is_zeroed);
}

PyMethodDef results_methods[] = {METHOD(new_array), {0}};
