// The compiled module, opsc._opsc. opsc/_opsc.pyi describes its functions.
#define IMPORTS_NUMPY
#include "python/call.h"

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "opsc._opsc", .m_size = -1};

__attribute__((visibility("default"))) PyObject *PyInit__opsc(void) {
    import_array();
    PyMethodDef *families[] = {runtime_methods, attention_methods, matching_methods,
                               boxes_methods,   regions_methods,   convolution_methods,
                               losses_methods,  points_methods,    neighbours_methods,
                               sparse_methods,  polygons_methods,  NULL};
    PyObject *module = PyModule_Create(&definition);
    for (PyMethodDef **family = families; module && *family; family++)
        if (PyModule_AddFunctions(module, *family) < 0)
            Py_CLEAR(module);
#ifdef Py_GIL_DISABLED // kernels run without it anyway, and wrappers share nothing
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
