// Wrappers for a tree of points that outlives a call. A capsule owns its memory, so that Python can
// change none of the indices that a search follows.
#include "python/call.h"
#include "kernels/neighbours/search.h"

static const char capsule_name[] = "opsc.tree";

typedef struct {
    scratch memory;
    const struct forest *forest;
    isize axes;
    real_type real;
} kept_tree;

static void free_tree(PyObject *capsule) {
    kept_tree *tree = PyCapsule_GetPointer(capsule, capsule_name);
    scratch_release(&tree->memory);
    PyMem_Free(tree);
}

WRAPPER(tree_plant) {
    const tensor points = take_input(call, "points", REAL, "nd");
    require(call, points.shape[1] > 0, "coordinates");
    require_int32_count(call, points.shape[0]);
    if (!all_taken(call))
        return;
    kept_tree *tree = PyMem_Calloc(1, sizeof *tree);
    call->result = tree ? PyCapsule_New(tree, capsule_name, free_tree) : PyErr_NoMemory();
    if (!tree || !call->result) {
        call->failed = true;
        PyMem_Free(tree);
        return;
    }
    tree->axes = points.shape[1];
    tree->real = call->real;
    const plant_args args = {points, &tree->forest};
    if (enter_kernel(call))
        leave_kernel(call, plant_tree_variant(call->real)(&args, &tree->memory));
}

static search_args take_tree_and_queries(call *call) {
    const kept_tree *tree = take_capsule(call, "tree", capsule_name);
    search_args args = {.queries = take_input(call, "queries", REAL, "md"), .query_clouds = {1}};
    require(call, tree && tree->real == call->real && tree->axes == args.queries.shape[1],
            "queries of the tree's dtype and coordinates");
    require_int32_count(call, args.queries.shape[0]);
    args.kept = tree ? tree->forest : NULL;
    return args;
}

WRAPPER(tree_nearest) {
    search_args args = take_tree_and_queries(call);
    args.takes_roots = true;
    args.squares = take_output(call, "distances", REAL, "mk");
    args.indices = take_output(call, "indices", INT32, "mk");
    RUN_KERNEL(call, find_nearest, &args);
}

// Without starts and indices, it only counts.
WRAPPER(tree_within) {
    search_args args = take_tree_and_queries(call);
    args.radius = take_double(call, "radius");
    args.counts = take_output(call, "counts", INT32, "m");
    args.starts = take_optional_input(call, "starts", INT64, "s");
    args.indices = take_optional_output(call, "indices", INT32, "i");
    args.was_counted = args.indices.data;
    require(call, args.starts.shape[0] == (args.was_counted ? args.counts.shape[0] + 1 : 0),
            "indices with a start for each row and an end, or neither");
    require(call, args.was_counted || !args.starts.data, "indices for the starts");
    args.cap = INT32_MAX;
    args.fullest = &(isize){0};
    RUN_KERNEL(call, find_in_balls, &args);
}

PyMethodDef trees_methods[] = {METHOD(tree_plant), METHOD(tree_nearest), METHOD(tree_within), {0}};
