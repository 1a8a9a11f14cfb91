// Every input site goes into a hash table, and each output site looks for its neighbours there.
//
// A layer with sites of its own first enters all that its inputs reach into a second table. The
// host waits for their count, and their keys are then sorted. So atomics decide no result.
#include "kernels/sparse/checks_gpu.h"

#include "kernels/sparse/key_layout.h"
#include "primitives/sort_gpu.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

enum { THREADS = 256, AXES = MOST_SPARSE_AXES, LAST = AXES - 1 };
#define NO_KEY UINT64_MAX

// ---- From a site, through the taps, to the keys of another grid

typedef struct {
    isize padding;
    int kernel, stride, dilation;
    int size, shift; // on the other grid, and in its keys
} walk_axis;

typedef struct {
    tensor sites;
    walk_axis axes[AXES]; // the last ones are used, and the others are 1 long
    isize batches;
    int batch_shift;
    bool scales_up; // or else only a multiple of the stride has a place on the other grid
} walk;

INLINE isize position_of(const walk *w, isize site, int axis) {
    const isize column = w->sites.shape[1] - AXES + axis;
    return column > 0 ? entry_at(&w->sites, site, column) : 0;
}

INLINE uint64_t extended(const walk *w, uint64_t key, const int axis, isize position, int tap) {
    const walk_axis a = w->axes[axis];
    const isize step = (isize)tap * a.dilation - a.padding;
    isize other = position * a.stride + step;
    if (!w->scales_up)
        other = (position - step) % a.stride ? -1 : (position - step) / a.stride;
    return key != NO_KEY && in_range(other, (range){0, a.size}) ? key | (uint64_t)other << a.shift
                                                                : NO_KEY;
}

// Through all axes but the last, for one row of the kernel.
INLINE uint64_t key_of_row(const walk *w, isize site, unsigned row) {
    const isize batch = entry_at(&w->sites, site, 0);
    uint64_t key =
        in_range(batch, (range){0, w->batches}) ? (uint64_t)batch << w->batch_shift : NO_KEY;
    UNROLL_ALL
    for (int axis = LAST - 1; axis >= 0; axis--) {
        const unsigned kernel = (unsigned)w->axes[axis].kernel;
        key = extended(w, key, axis, position_of(w, site, axis), (int)(row % kernel));
        row /= kernel;
    }
    return key;
}

// ---- Hash tables

typedef struct {
    uint64_t *keys;
    int bits;
} key_table;

// Neighbours along the last axis mostly get neighbouring slots.
INLINE size_t first_slot(key_table table, uint64_t key) {
    return (key / 4 * 0x9e3779b97f4a7c15U >> (64 - table.bits) & ~(size_t)3) + key % 4;
}

// An odd step reaches every slot, and this one leaves the four that neighbours may have filled.
INLINE size_t next_slot(key_table table, size_t slot) {
    return (slot + 5) & (((size_t)1 << table.bits) - 1);
}

// Returns its slot, or -1 if it was there already. Only sites that change meanwhile can fill a
// table.
INLINE isize insert_key(key_table table, uint64_t key) {
    size_t slot = first_slot(table, key);
    for (size_t tries = 0; tries >> table.bits == 0; tries++, slot = next_slot(table, slot)) {
        uint64_t held = NO_KEY;
        if (__atomic_compare_exchange_n(table.keys + slot, &held, key, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            return (isize)slot;
        if (held == key)
            break;
    }
    return -1;
}

// ---- Kernels

typedef struct {
    int32_t result;
    int outputs, last_batch;
} tallies;

typedef struct {
    walk walk;
    key_table inputs, outputs;
    int32_t *input_rows; // for each slot
    tallies *tallies;
    uint64_t *reached; // the outputs' keys, in any order
    int room;          // for those
    int32_t *table;
} table_job;

// A block has some sites, and one row of the kernel.
INLINE isize site_of_thread(const walk *w, unsigned *row) {
    const unsigned blocks = (unsigned)ceil_div(w->sites.shape[0], THREADS);
    *row = (unsigned)block_x() / blocks;
    return (isize)((unsigned)block_x() % blocks) * THREADS + thread_index();
}

GPU_KERNEL(insert_sites, table_job, THREADS, 4) {
    const walk *w = &job->walk;
    FOR_OWN_ITEMS (site, w->sites.shape[0], THREADS) {
        const uint64_t key =
            extended(w, key_of_row(w, site, 0), LAST, position_of(w, site, LAST), 0);
        const isize slot = key == NO_KEY ? -1 : insert_key(job->inputs, key);
        if (slot < 0)
            job->tallies->result = STATUS_BAD_INDEX;
        else
            job->input_rows[slot] = (int32_t)site;
    }
}

GPU_KERNEL(reach_outputs, table_job, THREADS, 4) {
    const walk *w = &job->walk;
    unsigned row = 0;
    const isize site = site_of_thread(w, &row);
    const uint64_t start = site < w->sites.shape[0] ? key_of_row(w, site, row) : NO_KEY;
    if (start == NO_KEY)
        return;
    const int batch = (int)(start >> w->batch_shift);
    if (batch > READ_ONCE(&job->tallies->last_batch))
        atomic_max(&job->tallies->last_batch, batch);
    const isize position = position_of(w, site, LAST);
    for (int tap = 0; tap < w->axes[LAST].kernel; tap++) {
        const uint64_t key = extended(w, start, LAST, position, tap);
        if (key == NO_KEY || insert_key(job->outputs, key) < 0)
            continue;
        const unsigned place =
            (unsigned)__atomic_fetch_add(&job->tallies->outputs, 1, __ATOMIC_RELAXED);
        if (place < (unsigned)job->room)
            job->reached[place] = key;
    }
}

// At most a quarter of the slots are used.
INLINE int32_t find_input(const table_job *job, uint64_t key) {
    if (key == NO_KEY)
        return -1;
    for (size_t slot = first_slot(job->inputs, key);; slot = next_slot(job->inputs, slot)) {
        const uint64_t held = job->inputs.keys[slot];
        if (held == key || held == NO_KEY)
            return held == key ? job->input_rows[slot] : -1;
    }
}

GPU_KERNEL(find_neighbours, table_job, THREADS, 4) {
    const walk *w = &job->walk;
    unsigned row = 0;
    const isize site = site_of_thread(w, &row), sites = w->sites.shape[0],
                taps = w->axes[LAST].kernel;
    if (site >= sites)
        return;
    const uint64_t start = key_of_row(w, site, row);
    const isize position = position_of(w, site, LAST);
    for (int tap = 0; tap < taps; tap++)
        job->table[(row * taps + tap) * sites + site] =
            find_input(job, extended(w, start, LAST, position, tap));
}

typedef struct {
    const uint64_t *keys;
    pair_arrays pairs;
    int count, word;
    key_layout layout;
    int32_t *sites, *grid, sizes[AXES];
} order_job;

// A key of two words takes two stable sorts, of which the low word's is first.
GPU_KERNEL(take_key_words, order_job, THREADS, 4) {
    FOR_OWN_ITEMS (place, job->count, THREADS) {
        const int32_t index = job->word == 0 ? (int32_t)place : job->pairs.values[place];
        job->pairs.values[place] = index;
        job->pairs.keys[place] = (uint32_t)(job->keys[index] >> 32 * job->word);
    }
}

GPU_KERNEL(unpack_sites, order_job, THREADS, 4) {
    const isize axes = job->layout.axes;
    UNROLL_ALL
    for (int axis = 0; axis < AXES; axis++)
        if (axis < axes && block_x() == 0 && thread_index() == 0)
            job->grid[axis] = job->sizes[axis];
    FOR_OWN_ITEMS (place, job->count, THREADS) {
        const uint64_t key = job->keys[job->pairs.values[place]];
        int32_t *site = job->sites + place * (1 + axes);
        site[0] = (int32_t)(key >> job->layout.batch_shift);
        UNROLL_ALL
        for (int axis = 0; axis < AXES; axis++)
            if (axis < axes)
                site[1 + axis] = (int32_t)position_in(key, &job->layout, axis);
    }
}

#ifdef ON_HOST
typedef enum { TO_OWN_KEYS, TO_INPUTS, TO_OUTPUTS } walk_kind;

static walk walk_from(const tensor *sites, const sparse_table_args *args, walk_kind kind,
                      isize batches) {
    const key_layout layout = layout_of(args, kind == TO_OUTPUTS);
    walk w = {*sites, .batches = batches, .batch_shift = layout.batch_shift,
              .scales_up = kind == TO_OWN_KEYS || (kind == TO_OUTPUTS) == args->transposed};
    for (isize axis = 0, i = layout.axes - AXES; axis < AXES; axis++, i++) {
        walk_axis *own = &w.axes[axis];
        *own = (walk_axis){.kernel = 1, .stride = 1, .size = 1};
        if (!in_range(i, (range){0, AXES}))
            continue;
        const sparse_axis given = args->axes[i];
        if (kind != TO_OWN_KEYS)
            *own = (walk_axis){given.padding, (int)given.kernel, (int)given.stride,
                               (int)given.dilation};
        own->size = (int)(kind == TO_OUTPUTS ? given.output_size : given.size);
        own->shift = layout.shifts[i];
    }
    return w;
}

static gpu_grid blocks_of_walk(const walk *w, const sparse_table_args *args) {
    return (gpu_grid){args->taps / w->axes[LAST].kernel * ceil_div(w->sites.shape[0], THREADS)};
}

// As many as leave room for the rest of a key.
static isize most_batches(const sparse_table_args *args, bool of_output) {
    const int spare = KEY_BITS - layout_of(args, of_output).batch_shift;
    return spare < 0 ? 0 : (isize)1 << spare;
}

static key_table reserve_keys(gpu *device, isize least_slots) {
    const int bits = bits_for((uint64_t)imax(least_slots, 16) - 1);
    const key_table table = {GPU_ARRAY(device, uint64_t, (isize)1 << bits), bits};
    gpu_fill(device, table.keys, 0xff, (isize)sizeof(uint64_t) << bits);
    return table;
}

static table_job insert_inputs(gpu *device, const sparse_table_args *args, isize batches) {
    const isize count = args->coordinates.shape[0];
    table_job job = {walk_from(&args->coordinates, args, TO_OWN_KEYS, batches),
                     reserve_keys(device, 4 * count)};
    job.input_rows = GPU_ARRAY(device, int32_t, (isize)1 << job.inputs.bits);
    job.tallies = GPU_ARRAY(device, tallies, 1);
    gpu_zero(device, job.tallies, sizeof *job.tallies);
    LAUNCH(device, insert_sites, blocks_for(count, THREADS), 0, &job);
    return job;
}

const int32_t *check_sites(gpu *device, const sparse_table_args *args, isize batches) {
    return (const int32_t *)insert_inputs(device, args, batches).tallies; // which begin with it
}

static void look_up(gpu *device, table_job *job, const tensor *outputs,
                    const sparse_table_args *args) {
    job->walk = walk_from(outputs, args, TO_INPUTS, job->walk.batches);
    LAUNCH(device, find_neighbours, blocks_of_walk(&job->walk, args), 0, job);
}

// The host goes on while the neighbours are found.
status KERNEL(submanifold_table)(const sparse_table_args *args, gpu *device) {
    const isize batches = most_batches(args, false);
    if (batches == 0)
        return STATUS_BAD_INDEX;
    table_job job = insert_inputs(device, args, batches);
    const status checked = gpu_await_status(device, (const int32_t *)job.tallies);
    job.table = args->table.data;
    if (checked == STATUS_OK)
        look_up(device, &job, &args->coordinates, args);
    return checked;
}

static tensor give_sorted_sites(gpu *device, const sparse_table_args *args, const uint64_t *keys,
                                tallies found) {
    const sorter room = reserve_sorter(device, found.outputs);
    const isize columns = args->coordinates.shape[1];
    order_job job = {keys,
                     room.pairs,
                     found.outputs,
                     .layout = layout_of(args, true),
                     .sites = device->give(device, found.outputs * columns),
                     .grid = args->output_grid.data};
    for (int axis = 0; axis < AXES; axis++)
        job.sizes[axis] = (int32_t)args->axes[axis].output_size;
    uint64_t largest = (((uint64_t)found.last_batch + 1) << job.layout.batch_shift) - 1;
    do {
        LAUNCH(device, take_key_words, blocks_for(job.count, THREADS), 0, &job);
        sort_pairs(device, &room, job.count, largest >> 32 ? UINT32_MAX : (uint32_t)largest);
        job.word++, largest >>= 32;
    } while (largest);
    LAUNCH(device, unpack_sites, blocks_for(imax(job.count, 1), THREADS), 0, &job);
    return (tensor){job.sites, {job.count, columns}, {columns, 1}};
}

status KERNEL(reach_sites)(const sparse_table_args *args, gpu *device) {
    const isize batches = imin(most_batches(args, false), most_batches(args, true));
    if (batches == 0)
        return STATUS_BAD_INDEX;
    table_job job = insert_inputs(device, args, batches);
    job.room = gpu_small_count(device, args->coordinates.shape[0] * most_per_site(args));
    job.outputs = reserve_keys(device, job.room + (isize)job.room / 2);
    job.reached = GPU_ARRAY(device, uint64_t, job.room);
    job.walk = walk_from(&args->coordinates, args, TO_OUTPUTS, batches);
    LAUNCH(device, reach_outputs, blocks_of_walk(&job.walk, args), 0, &job);
    tallies found = {0};
    gpu_fetch(device, &found, job.tallies, sizeof found);
    if (found.result != STATUS_OK || !in_range(found.outputs, (range){0, job.room + 1}))
        return STATUS_BAD_INDEX;
    const tensor outputs = give_sorted_sites(device, args, job.reached, found);
    job.table = device->give(device, args->taps * found.outputs);
    look_up(device, &job, &outputs, args);
    return STATUS_OK;
}
#endif
