// The table of a layer that has sites of its own. It lists the output key of every pair of an input
// site and a tap, sorts those, and numbers the distinct ones. Each step goes chunk by chunk: a
// chunk first counts what it will write, and so learns where.
//
// A pair's key is its output site. Its index is the input's place among the sorted sites, above
// TAP_BITS of the tap.
#include "kernels/sparse/tables.h"

#include "kernels/sparse/site_keys.h"
#include "runtime/parallel.h"

#include <string.h>

typedef struct {
    const sparse_table_args *args;
    sorted_sites sites;
    key_layout layout; // of the output
    isize most_per_site, chunks, pair_count;
    isize *starts; // (chunks + 1,): each chunk's count, and then the sum of those before it
    keyed *pairs, *spare;
} reach_job;

// Extends each pair by one axis, with every tap that reaches the output. `to` has one spare place.
//
// Unless transposed, position + padding - tap * dilation = output * stride + rest, and a tap counts
// if its rest is 0. That takes no division from tap to tap. For position + padding = 7, stride 3
// and dilation 2, (output, rest) goes from (2, 1) to (1, 2), which borrows, and on to (1, 0).
static isize extend_pairs(const reach_job *job, isize axis_index, const keyed *from, isize count,
                          keyed *to) {
    const sparse_axis axis = job->args->axes[axis_index];
    const sorted_sites sites = job->sites;
    const int width = job->layout.widths[axis_index];
    const bool transposed = job->args->transposed;
    const isize whole_step = transposed ? axis.dilation : -(axis.dilation / axis.stride);
    const isize rest_step = transposed ? 0 : axis.dilation % axis.stride;
    isize written = 0;
    for (isize i = 0; i < count; i++) {
        const isize site = from[i].index >> TAP_BITS, tap = from[i].index - (site << TAP_BITS);
        const isize position = position_in(sites.items[site].key, &sites.layout, axis_index);
        isize output = transposed ? position * axis.stride - axis.padding
                                  : (position + axis.padding) / axis.stride;
        isize rest = transposed ? 0 : position + axis.padding - output * axis.stride;
        for (isize t = 0; t < axis.kernel; t++) {
            to[written] = (keyed){from[i].key << width | (uint64_t)output,
                                  (site << TAP_BITS) + tap * axis.kernel + t};
            written += (rest == 0) & ((uint64_t)output < (uint64_t)axis.output_size);
            const isize borrows = rest < rest_step;
            output += whole_step - borrows;
            rest += borrows * axis.stride - rest_step;
        }
    }
    return written;
}

// Where a chunk's pairs lie until they are packed together.
static isize room_of(const reach_job *job, isize chunk) {
    return part_of(job->sites.count, job->chunks, chunk).begin * job->most_per_site + chunk;
}

// The two arrays take turns, so that the last axis writes to the spare one.
static void list_pairs(const void *context, range chunks, int worker) {
    const reach_job *job = context;
    const isize axes = job->layout.axes;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        keyed *const turns[2] = {job->spare + room_of(job, chunk),
                                 job->pairs + room_of(job, chunk)};
        const range own = part_of(job->sites.count, job->chunks, chunk);
        isize count = 0;
        for (isize site = own.begin; site < own.end; site++)
            turns[axes % 2][count++] = (keyed){
                job->sites.items[site].key >> job->sites.layout.batch_shift, site << TAP_BITS};
        for (isize i = 0; i < axes; i++)
            count = extend_pairs(job, i, turns[(axes - i) % 2], count, turns[(axes - i - 1) % 2]);
        job->starts[chunk] = count;
    }
}

static void pack_pairs(const void *context, range chunks, int worker) {
    const reach_job *job = context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++)
        memcpy(job->pairs + job->starts[chunk], job->spare + room_of(job, chunk),
               (size_t)(job->starts[chunk + 1] - job->starts[chunk]) * sizeof(keyed));
}

// A chunk of the sorted pairs has whole output sites.
static range sorted_chunk(const reach_job *job, isize chunk) {
    const range even = part_of(job->pair_count, job->chunks, chunk);
    return (range){next_new_key(job->pairs, job->pair_count, even.begin),
                   next_new_key(job->pairs, job->pair_count, even.end)};
}

static void count_outputs(const void *context, range chunks, int worker) {
    const reach_job *job = context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        const range own = sorted_chunk(job, chunk);
        isize count = range_size(own) > 0;
        for (isize i = own.begin + 1; i < own.end; i++)
            count += job->pairs[i].key != job->pairs[i - 1].key;
        job->starts[chunk] = count;
    }
}

static void write_chunk(const reach_job *job, range own, range outputs) {
    const reached_sites result = *job->args->result;
    const key_layout layout = job->layout;
    const keyed *pairs = job->pairs, *inputs = job->sites.items;
    keyed *distinct = job->spare;
    for (isize tap = 0; tap < job->args->taps; tap++)
        memset(result.table + tap * result.count + outputs.begin, -1,
               (size_t)range_size(outputs) * sizeof *result.table);
    for (isize i = own.begin, output = outputs.begin; i < own.end; i++) {
        output += i > own.begin && pairs[i].key != pairs[i - 1].key;
        distinct[output].key = pairs[i].key;
        const isize site = pairs[i].index >> TAP_BITS, tap = pairs[i].index - (site << TAP_BITS);
        result.table[tap * result.count + output] = (int32_t)inputs[site].index;
    }
    for (isize output = outputs.begin; output < outputs.end; output++) {
        int32_t *row = result.coordinates + output * (1 + layout.axes);
        row[0] = (int32_t)(distinct[output].key >> layout.batch_shift);
        for (isize i = 0; i < layout.axes; i++)
            row[1 + i] = (int32_t)position_in(distinct[output].key, &layout, i);
    }
}

static void write_outputs(const void *context, range chunks, int worker) {
    const reach_job *job = context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++)
        write_chunk(job, sorted_chunk(job, chunk),
                    (range){job->starts[chunk], job->starts[chunk + 1]});
}

status KERNEL(reach_sites)(const sparse_table_args *args, scratch *memory) {
    reach_job job = {
        .args = args, .layout = layout_of(args, true), .most_per_site = most_per_site(args)};
    const status sorted = sort_sites(args, &job.sites, memory);
    if (sorted != STATUS_OK)
        return sorted;
    const isize count = job.sites.count;
    const uint64_t last_key = count ? job.sites.items[count - 1].key : 0;
    const int bits = bits_for(last_key >> job.sites.layout.batch_shift) + job.layout.batch_shift;
    if (bits > KEY_BITS)
        return STATUS_BAD_INDEX;
    for (isize i = 0; i < job.layout.axes; i++)
        ((int32_t *)args->output_grid.data)[i] = (int32_t)args->axes[i].output_size;
    const int workers = parallel_workers(4 * (double)count * (double)args->taps);
    job.chunks = workers == 1 ? 1 : 2 * workers;
    job.starts = SCRATCH_ARRAY(memory, isize, job.chunks + 1);
    job.pairs = SCRATCH_ARRAY(memory, keyed, count * job.most_per_site + job.chunks);
    job.spare = SCRATCH_ARRAY(memory, keyed, count * job.most_per_site + job.chunks);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;

    parallel_for(workers, job.chunks, list_pairs, &job);
    job.pair_count = counts_to_starts(job.starts, job.chunks);
    parallel_for(workers, job.chunks, pack_pairs, &job);
    keyed *const unsorted = job.pairs;
    job.pairs = radix_sort(job.pairs, job.spare, job.pair_count, bits);
    job.spare = job.pairs == unsorted ? job.spare : unsorted;

    parallel_for(workers, job.chunks, count_outputs, &job);
    const isize outputs = counts_to_starts(job.starts, job.chunks);
    *args->result =
        (reached_sites){outputs, SCRATCH_ARRAY(memory, int32_t, outputs * (1 + job.layout.axes)),
                        scratch_take(memory, outputs, args->taps * (isize)sizeof(int32_t))};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, job.chunks, write_outputs, &job);
    return STATUS_OK;
}
