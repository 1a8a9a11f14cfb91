// Brings kernels above 1 and strides to the tiles, as box_sum.c does on a CPU. Forward fills the
// cost volume of kernel size 1 and stride 1, and a thread sums each window of it. Backward spreads
// the output's gradient over such a volume, with a thread for each element, and the tiles take
// that.
#include "kernels/matching/windows_gpu.h"

#include "kernels/matching/tiles_gpu.h"

enum { THREADS = 256 };

typedef struct {
    correlation_args args;
    tensor volume;     // (N, patch height, patch width, H, W), contiguous
    isize count;       // of the elements to write
    divisor digits[4]; // the last four axes of those elements
} window_job;

typedef struct {
    int n, p, q, y, x;
} place;

INLINE place place_of(const window_job *job, int index) {
    const int x = take_quick_digit(&index, job->digits[3]);
    const int y = take_quick_digit(&index, job->digits[2]);
    const int q = take_quick_digit(&index, job->digits[1]);
    const int p = take_quick_digit(&index, job->digits[0]);
    return (place){index, p, q, y, x};
}

INLINE real sum_long_window(const window_job *job, const real *plane, place at) {
    const correlation_axis *down = &job->args.axes[0], *across = &job->args.axes[1];
    const isize height = job->volume.shape[3], width = job->volume.shape[4];
    double sum = 0;
    UNROLL_NONE
    for (isize u = 0; u < down->kernel; u++) {
        const isize y = at.y * down->stride - down->padding + u * down->dilation;
        UNROLL_NONE
        for (isize v = 0; v < across->kernel && within(y, height); v++) {
            const isize x = at.x * across->stride - across->padding + v * across->dilation;
            sum += within(x, width) ? plane[y * width + x] : 0;
        }
    }
    return (real)sum;
}

GPU_KERNEL(sum_windows, window_job, THREADS, 4) {
    const correlation_axis *down = &job->args.axes[0], *across = &job->args.axes[1];
    const isize height = job->volume.shape[3], width = job->volume.shape[4];
    FOR_OWN_ITEMS (index, job->count, THREADS) {
        const place at = place_of(job, (int)index);
        const real *plane = tensor_at(&job->volume, at.n, at.p, at.q, 0);
        if (has_long_windows(&job->args)) {
            ((real *)job->args.output.data)[index] =
                sum_long_window(job, plane, at) * (real)job->args.scale;
            continue;
        }
        real sum = 0;
        for (isize u = 0, y = at.y * down->stride - down->padding; u < down->kernel;
             u++, y += down->dilation) {
            if (!within(y, height))
                continue;
            real of_row = 0;
            for (isize v = 0, x = at.x * across->stride - across->padding; v < across->kernel;
                 v++, x += across->dilation)
                of_row += within(x, width) ? plane[y * width + x] : 0;
            sum += of_row;
        }
        ((real *)job->args.output.data)[index] = sum * (real)job->args.scale;
    }
}

GPU_KERNEL(spread_windows, window_job, THREADS, 4) {
    FOR_OWN_ITEMS (index, job->count, THREADS) {
        const place at = place_of(job, (int)index);
        const range rows = windows_over(&job->args, 0, at.y);
        real sum = 0;
        if (has_long_windows(&job->args))
            add_upstream(&sum, &job->args, at.n, at.p, at.q, rows, at.y, at.x, true);
        else
            add_upstream(&sum, &job->args, at.n, at.p, at.q, rows, at.y, at.x, false);
        ((real *)job->volume.data)[index] = sum;
    }
}

#ifdef ON_HOST
// The tiles make a product several times as fast as the plain kernels, and so can waste some.
enum { MOST_WASTE = 4 };
// The elements of a volume: at most this many, or MOST_WASTE times those of the call's arrays.
enum { SMALL_VOLUME = 1 << 24 };

static void launch_over(window_job *job, const tensor *written, bool backward, gpu *device) {
    job->count = written->shape[0] * written->stride[0];
    for (int axis = 0; axis < 4; axis++)
        job->digits[axis] = make_divisor(written->shape[1 + axis]);
    if (backward)
        LAUNCH(device, spread_windows, blocks_for(job->count, THREADS), 0, job);
    else
        LAUNCH(device, sum_windows, blocks_for(job->count, THREADS), 0, job);
}

static correlation_args of_images(correlation_args args, range images) {
    tensor *arrays[] = {&args.input1, &args.input2, &args.output, &args.grad1, &args.grad2};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        *arrays[i] = sliced(*arrays[i], 0, images.begin, 1, range_size(images));
    return args;
}

static bool through_volume(const correlation_args *args, real *room, bool backward, gpu *device) {
    const isize *input = args->input1.shape, *output = args->output.shape;
    window_job job = {
        *args,
        dense_like((tensor){.shape = {input[0], output[1], output[2], input[2], input[3]}}, room)};
    correlation_args pixels = *args;
    pixels.output = job.volume;
    for (int axis = 0; axis < 2; axis++)
        pixels.axes[axis].kernel = pixels.axes[axis].stride = 1, pixels.axes[axis].padding = 0;
    if (backward) {
        launch_over(&job, &job.volume, true, device);
        return tiled_backward(&pixels, args, device);
    }
    pixels.scale = 1;
    if (!tiled_forward(&pixels, device))
        return false;
    launch_over(&job, &args->output, false, device);
    return true;
}

bool correlate_in_tiles(const correlation_args *args, bool backward, gpu *device) {
    const correlation_axis *y = &args->axes[0], *x = &args->axes[1];
    if (!fits_tiles(args))
        return false;
    if (y->kernel * x->kernel == 1 && y->stride * x->stride == 1)
        return backward ? tiled_backward(args, args, device) : tiled_forward(args, device);

    // For one image. A broadcast view can claim any shape, so these are not integers.
    const isize *input = args->input1.shape, *output = args->output.shape;
    const double cells = (double)(output[1] * output[2]), pixels = (double)(input[2] * input[3]);
    const double windows = (double)(output[3] * output[4]), volume = cells * pixels;
    const double arrays = cells * windows + 2 * (double)input[1] * pixels;
    const double most = greater(SMALL_VOLUME, MOST_WASTE * arrays);
    const double largest = greater(volume, cells * windows);
    if (pixels > MOST_WASTE * windows * (double)(y->kernel * x->kernel) || volume > most ||
        largest > INT32_MAX)
        return false;

    const isize images = imin((isize)lesser(most / volume, INT32_MAX / largest), input[0]);
    real *room = GPU_ARRAY(device, real, images * (isize)volume);
    bool is_done = true;
    for (isize first = 0; first < input[0] && is_done; first += images) {
        const correlation_args some = of_images(*args, clip_range(first, first + images, input[0]));
        is_done = through_volume(&some, room, backward, device);
    }
    return is_done;
}
#endif
