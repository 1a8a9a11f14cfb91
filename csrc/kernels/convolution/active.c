// Chunks of the mask are counted, and then listed where their counts say.
#include "kernels/convolution/active.h"

#include "runtime/parallel.h"

enum { FLAGS_IN_A_CHUNK = 1 << 14 };

typedef struct {
    const tensor *mask;
    isize chunks; // of each image
    isize *starts, *positions;
} list_job;

static const unsigned char *flags_of(const list_job *job, isize chunk, range *own) {
    *own = part_of(job->mask->shape[1], job->chunks, chunk % job->chunks);
    return (const unsigned char *)job->mask->data + chunk / job->chunks * job->mask->stride[0];
}

static void count_flags(const void *context, range chunks, int worker) {
    const list_job *job = context;
    const isize stride = job->mask->stride[1];
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        range own;
        const unsigned char *flags = flags_of(job, chunk, &own);
        uint16_t count = 0;
        for (isize i = own.begin; i < own.end; i++)
            count += flags[i * stride] != 0;
        job->starts[chunk] = count;
    }
}

// If the mask has changed, the list still has as many valid positions as were counted.
static void list_flags(const void *context, range chunks, int worker) {
    const list_job *job = context;
    const isize stride = job->mask->stride[1];
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        range own;
        const unsigned char *flags = flags_of(job, chunk, &own);
        const isize end = job->starts[chunk + 1];
        for (isize i = own.begin, next = job->starts[chunk]; next < end; i++) {
            job->positions[next] = i;
            next += flags[i * stride] != 0 || own.end - i <= end - next;
        }
    }
}

static range pixels_under(const convolution_axis *axis, isize output) {
    const isize first = output * axis->stride - axis->padding;
    return (range){first, first + (axis->kernel - 1) * axis->dilation + 1};
}

static footprint *find_reads(const deform_conv_args *args, const active_positions *active,
                             scratch *memory) {
    const isize *shape = args->input.shape, columns = args->axes[1].outputs;
    const isize rows_under = range_size(pixels_under(&args->axes[0], 0));
    if ((double)active->count * (double)(rows_under * PIXEL_TILE) >=
        (double)(shape[0] * shape[2] * shape[3]))
        return NULL;
    footprint *reads = SCRATCH_ARRAY(memory, footprint, active->count);
    for (isize n = 0; n < shape[0] && reads; n++)
        for (isize i = active->starts[n]; i < active->starts[n + 1]; i++)
            reads[i] = (footprint){n, pixels_under(&args->axes[0], active->positions[i] / columns),
                                   pixels_under(&args->axes[1], active->positions[i] % columns)};
    return reads;
}

active_positions KERNEL(list_active)(const deform_conv_args *args, scratch *memory) {
    const isize images = args->active.shape[0], size = args->active.shape[1];
    list_job job = {&args->active, ceil_div(size, FLAGS_IN_A_CHUNK)};
    job.starts = SCRATCH_ARRAY(memory, isize, images * job.chunks + 1);
    active_positions active = {SCRATCH_ARRAY(memory, isize, images + 1)};
    if (memory->exhausted)
        return active;
    const int workers = parallel_workers(0.3 * (double)(images * size));
    parallel_for(workers, images * job.chunks, count_flags, &job);
    active.count = counts_to_starts(job.starts, images * job.chunks);
    active.positions = job.positions = SCRATCH_ARRAY(memory, isize, active.count);
    if (memory->exhausted)
        return active;
    parallel_for(workers, images * job.chunks, list_flags, &job);
    active.starts[0] = 0;
    for (isize n = 1; n <= images; n++) {
        active.starts[n] = job.starts[n * job.chunks];
        active.most = imax(active.most, active.starts[n] - active.starts[n - 1]);
    }
    active.reads = find_reads(args, &active, memory);
    return active;
}
