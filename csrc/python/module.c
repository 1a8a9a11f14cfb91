// The compiled module, opsc._opsc. opsc/_opsc.pyi describes its functions.
#define IMPORTS_NUMPY
#include "python/call.h"
#include "python/device.h"
#include "python/results.h"
#include "kernels/boxes/aligned_iou.h"
#include "kernels/boxes/nms.h"
#include "kernels/boxes/pairwise_iou.h"
#include "kernels/points/pool.h"
#include "kernels/points/sort_by_voxel.h"
#include "kernels/points/voxelize.h"
#include "kernels/regions/roi_pool.h"
#include "runtime/parallel.h"

#define CONSTANT(name) {#name, name}

// The enums and limits that Python shares. Users' stored graphs hold these numbers, so an enum may
// only grow at its end.
static const struct {
    const char *name;
    int value; // so that the compiler objects to one that Windows' long cannot hold
} constants[] = {
    CONSTANT(OPTION_LIMIT),     CONSTANT(MOST_SAMPLING_RATIO), CONSTANT(MAX_GRID_CELLS),
    CONSTANT(POOL_SAMPLE_MEAN), CONSTANT(POOL_SAMPLE_MAX),     CONSTANT(POOL_PIXEL_MAX),
    CONSTANT(POOL_INTEGRAL),    CONSTANT(POOL_LINE_MAX),       CONSTANT(REDUCE_MAXIMUM),
    CONSTANT(REDUCE_MEAN),      CONSTANT(REDUCE_SUM),          CONSTANT(DECAY_TO_ZERO),
    CONSTANT(DECAY_LINEAR),     CONSTANT(DECAY_GAUSSIAN),      CONSTANT(OVERLAP_AREA),
    CONSTANT(MEASURE_IOU),      CONSTANT(MEASURE_IOF),         CONSTANT(LOSS_LINEAR),
    CONSTANT(LOSS_LOG),         CONSTANT(LOSS_SQUARE),         CONSTANT(LOSS_GIOU),
    CONSTANT(LOSS_DIOU),        CONSTANT(VIEW_AS_GIVEN),       CONSTANT(VIEW_MIRRORED),
    CONSTANT(VIEW_FROM_ABOVE),  CONSTANT(VIEW_UNTURNED),       CONSTANT(KEEP_NEGATIVE),
    CONSTANT(DROP_NEGATIVE),    CONSTANT(DROP_MARKED),
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "opsc._opsc", .m_size = -1};

PyMODINIT_FUNC PyInit__opsc(void) {
    import_array();
    if (!parallel_init())
        return PyErr_Format(PyExc_ImportError, "opsc could not set up its thread pool");
    if (!device_init() || !results_init())
        return NULL;
    PyMethodDef *families[] = {
        runtime_methods, attention_methods,   matching_methods, boxes_methods,
        regions_methods, convolution_methods, losses_methods,   points_methods,
        voxels_methods,  neighbours_methods,  sparse_methods,   polygons_methods,
        upright_methods, trees_methods,       results_methods,  NULL};
    PyObject *module = PyModule_Create(&definition);
    for (PyMethodDef **family = families; module && *family; family++)
        if (PyModule_AddFunctions(module, *family) < 0)
            Py_CLEAR(module);
    for (size_t i = 0; module && i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            Py_CLEAR(module);
#ifdef Py_GIL_DISABLED // kernels run without it anyway, and wrappers share nothing
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
