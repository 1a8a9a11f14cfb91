// Bilinear warping. The taps of a run of pixels are found once, a vector at a time, and serve
// every channel. The flow's whole and fractional parts are split before the pixel's position is
// added, so the weights lose no precision far from the origin.
//
// The output and the flow's gradient are gathers, split by rows. The input's gradient is a
// scatter, so it is split by planes: each has one owner, and a fixed order of sums.
#include "kernels/matching/flow_warp.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

enum { RUN_STRIPS = 32, RUN = RUN_STRIPS * LANES, TAPS = 4 };

// For LANES pixels: the taps at top left, top right, bottom left and bottom right.
typedef struct {
    vec right, down; // the weights of the second column and row; NaN where the flow is
    vec_mask inside[TAPS];
    isize offset[TAPS][LANES]; // within a plane, and valid even where the tap is outside
} taps;

typedef struct {
    isize n, y, x, count;
} run;

// Returns the fraction, and the two neighbouring positions.
INLINE vec split_flow(vec flow, vec_int32 position, vec_int32 neighbours[2]) {
    const vec limit = vec_splat(2 * (real)OPTION_LIMIT); // beyond any image
    const vec bounded = vec_clamp(flow, -limit, limit), whole = vec_floor(bounded);
    neighbours[0] = position + __builtin_convertvector(whole, vec_int32);
    neighbours[1] = neighbours[0] + 1;
    return vec_select(flow == flow, bounded - whole, flow);
}

static void find_taps(const tensor *flow, run r, const isize plane_stride[2], taps *strips) {
    const int32_t height = (int32_t)flow->shape[2], width = (int32_t)flow->shape[3];
    for (isize i = 0; i < r.count; i += LANES, strips++) {
        const real *dx = tensor_at(flow, r.n, 0, r.y, r.x + i), *dy = dx + flow->stride[1];
        vec_int32 x[2], y[2];
        strips->right =
            split_flow(vec_load_first(dx, flow->stride[3], r.count - i),
                       __builtin_convertvector(vec_iota(), vec_int32) + (int32_t)(r.x + i), x);
        strips->down = split_flow(vec_load_first(dy, flow->stride[3], r.count - i),
                                  (vec_int32){0} + (int32_t)r.y, y);
        for (int tap = 0; tap < TAPS; tap++) {
            const vec_int32 row = y[tap / 2], column = x[tap % 2];
            const vec_int32 inside = (row >= 0) & (row < height) & (column >= 0) & (column < width);
            strips->inside[tap] = __builtin_convertvector(inside, vec_mask);
            for (int lane = 0; lane < LANES; lane++)
                strips->offset[tap][lane] = (row & inside)[lane] * plane_stride[0] +
                                            (column & inside)[lane] * plane_stride[1];
        }
    }
}

INLINE void read_taps(const real *plane, const taps *t, vec value[TAPS]) {
    UNROLL
    for (int tap = 0; tap < TAPS; tap++) {
        vec read = {0};
        UNROLL
        for (int lane = 0; lane < LANES; lane++)
            read[lane] = plane[t->offset[tap][lane]];
        value[tap] = vec_keep(t->inside[tap], read);
    }
}

INLINE vec blend(vec first, vec second, vec weight) {
    return vec_fma(second, weight, first * (1 - weight));
}

static isize runs_per_image(const flow_warp_args *args) {
    return args->flow.shape[2] * ceil_div(args->flow.shape[3], RUN);
}

static run run_at(const flow_warp_args *args, isize index) {
    const isize height = args->flow.shape[2], width = args->flow.shape[3];
    const isize per_row = ceil_div(width, RUN), row = index / per_row, x = index % per_row * RUN;
    return (run){row / height, row % height, x, imin(RUN, width - x)};
}

static void warp_runs(const void *context, range runs, int worker) {
    const flow_warp_args *args = context;
    taps strips[RUN_STRIPS];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(args, index);
        find_taps(&args->flow, r, &args->input.stride[2], strips);
        for (isize c = 0; c < args->input.shape[1]; c++) {
            const real *plane = tensor_at(&args->input, r.n, c, 0, 0);
            real *to = tensor_at(&args->output, r.n, c, r.y, r.x);
            for (isize i = 0; i < r.count; i += LANES) {
                const taps *t = &strips[i / LANES];
                vec v[TAPS];
                read_taps(plane, t, v);
                vec_store_first(
                    to + i, 1, r.count - i,
                    blend(blend(v[0], v[1], t->right), blend(v[2], v[3], t->right), t->down));
            }
        }
    }
}

static void flow_gradient_runs(const void *context, range runs, int worker) {
    const flow_warp_args *args = context;
    const isize stride = args->output.stride[3];
    taps strips[RUN_STRIPS];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(args, index);
        find_taps(&args->flow, r, &args->input.stride[2], strips);
        vec dx[RUN_STRIPS] = {0}, dy[RUN_STRIPS] = {0};
        for (isize c = 0; c < args->input.shape[1]; c++) {
            const real *plane = tensor_at(&args->input, r.n, c, 0, 0);
            const real *upstream = tensor_at(&args->output, r.n, c, r.y, r.x);
            for (isize i = 0, s = 0; i < r.count; i += LANES, s++) {
                const vec grad = vec_load_first(upstream + i * stride, stride, r.count - i);
                vec v[TAPS];
                read_taps(plane, &strips[s], v);
                dx[s] = vec_fma(grad, blend(v[1] - v[0], v[3] - v[2], strips[s].down), dx[s]);
                dy[s] = vec_fma(grad, blend(v[2] - v[0], v[3] - v[1], strips[s].right), dy[s]);
            }
        }
        for (isize i = 0, s = 0; i < r.count; i += LANES, s++) {
            const vec nan_if_flow_is = 0 * (strips[s].right + strips[s].down);
            real *to = tensor_at(&args->grad_flow, r.n, 0, r.y, r.x + i);
            vec_store_first(to, 1, r.count - i, dx[s] + nan_if_flow_is);
            vec_store_first(to + args->grad_flow.stride[1], 1, r.count - i, dy[s] + nan_if_flow_is);
        }
    }
}

INLINE void scatter_taps(real *plane, const taps *t, vec grad, isize count) {
    const vec rows[2] = {grad * (1 - t->down), grad * t->down},
              columns[2] = {1 - t->right, t->right};
    UNROLL
    for (int tap = 0; tap < TAPS; tap++) {
        const vec share = vec_keep(t->inside[tap], rows[tap / 2] * columns[tap % 2]);
        for (isize lane = 0; lane < imin(count, LANES); lane++)
            plane[t->offset[tap][lane]] += share[lane];
    }
}

static void input_gradient_planes(const void *context, range planes, int worker) {
    const flow_warp_args *args = context;
    const tensor *grad = &args->grad_input;
    const isize channels = grad->shape[1], runs = runs_per_image(args),
                stride = args->output.stride[3];
    taps strips[RUN_STRIPS];
    zero_row(tensor_at(grad, 0, planes.begin, 0, 0), range_size(planes) * grad->stride[1]);
    for (isize n = planes.begin / channels; n * channels < planes.end; n++) {
        const range owned =
            clip_range(planes.begin - n * channels, planes.end - n * channels, channels);
        for (isize index = n * runs; index < (n + 1) * runs; index++) {
            const run r = run_at(args, index);
            find_taps(&args->flow, r, &grad->stride[2], strips);
            for (isize c = owned.begin; c < owned.end; c++) {
                const real *upstream = tensor_at(&args->output, n, c, r.y, r.x);
                for (isize i = 0; i < r.count; i += LANES)
                    scatter_taps(tensor_at(grad, n, c, 0, 0), &strips[i / LANES],
                                 vec_load_first(upstream + i * stride, stride, r.count - i),
                                 r.count - i);
            }
        }
    }
}

static int count_workers(const flow_warp_args *args) {
    const isize *shape = args->input.shape;
    return parallel_workers(2 * (double)(shape[0] * (shape[1] + 2) * shape[2] * shape[3]));
}

status KERNEL(flow_warp_forward)(const flow_warp_args *args, scratch *memory) {
    parallel_for(count_workers(args), args->flow.shape[0] * runs_per_image(args), warp_runs, args);
    return STATUS_OK;
}

status KERNEL(flow_warp_backward)(const flow_warp_args *args, scratch *memory) {
    const int workers = count_workers(args);
    const isize *shape = args->input.shape;
    if (args->grad_flow.data)
        parallel_for(workers, shape[0] * runs_per_image(args), flow_gradient_runs, args);
    if (args->grad_input.data)
        parallel_for(workers, shape[0] * shape[1], input_gradient_planes, args);
    return STATUS_OK;
}
