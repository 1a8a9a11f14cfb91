// With kernel size 1 and stride 1, correlation is a banded matrix product, and runs in register
// tiles.
//
// A thread owns a strip: 8 pixels of one row, a patch dilation apart. The 12 next cells of a patch
// row then meet only 19 pixels of the other input. Forward holds a strip by 12 cells and walks
// along the channels. Backward holds a strip by 8 channels and walks along the cells; the two
// gradients differ only in a view. The copies into block memory undo dilations, offsets and
// strides, so the inner loops know none of them. Four neighbouring lanes, a quad, read two
// addresses between them, which halves the cost of a read.
#pragma once

#include "kernels/matching/correlation_gpu.h"
#include "runtime/gpu/copies.h"
#include "runtime/gpu/together.h"

_Static_assert(REAL_BITS == 32, "tiles of doubles would fit neither registers nor block memory");

// Both take kernel size 1 and stride 1, and return false if that takes too many blocks. Where the
// tiles give NaN, the gradient follows `definition`, of which `args` may be a step.
bool tiled_forward(const correlation_args *args, gpu *device);
bool tiled_backward(const correlation_args *args, const correlation_args *definition, gpu *device);

enum { STRIP = 8, QUAD = 4, WARP_STRIPS = WARP / QUAD };
// A chunk is the cells of a patch row that a thread takes at once. A short one reads a vector less.
enum { CHUNK = 12, SHORT_CHUNK = 9 };

INLINE bool inside(int index, int size) {
    return (unsigned)index < (unsigned)size;
}
// Bits 0 to count - 1, for any count.
INLINE unsigned first_bits(int count) {
    return count > 0 ? ~0U >> (32 - least(count, 32)) : 0;
}

// With a plain `if`, the compiler moves the value's load behind a branch, and the loads no longer
// overlap.
INLINE void store_if(bool wanted, real *to, real value) {
#ifdef __NVPTX__
    __asm__ volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2; }"
                     :
                     : "r"((int)wanted), "l"(to), "f"(value)
                     : "memory");
#else
    if (wanted)
        *to = value;
#endif
}

// Divides an int that is not negative, by a multiplication.
typedef struct {
    int value, shift;
    unsigned factor;
} divisor;

static inline divisor make_divisor(isize value) {
    int shift = 31;
    while ((isize)1 << (shift - 31) < value)
        shift++;
    return (divisor){(int)value, shift, (unsigned)ceil_div((isize)1 << shift, value)};
}

INLINE int divide(int number, divisor by) {
    return (int)((uint64_t)(unsigned)number * by.factor >> by.shift);
}

// How many of 0, step, 2 * step and so on lie below `limit`.
INLINE int steps_below(int limit, divisor step) {
    return limit > 0 ? divide(limit - 1, step) + 1 : 0;
}

INLINE int take_quick_digit(int *index, divisor base) {
    const int whole = *index;
    *index = divide(whole, base);
    return whole - *index * base.value;
}

// Cell k of the patch is displaced by first + k * step. The pixels of a tile are `gap` apart, so
// the axis falls into `lattices`, of `tiles` each.
typedef struct {
    int size, patch, first;
    divisor step, gap, lattices, tiles;
} tiled_axis;

// The first pixel of a tile, from two digits of a block's index.
INLINE int take_origin(int *index, const tiled_axis *axis, int extent) {
    const int lattice = take_quick_digit(index, axis->lattices);
    return lattice + take_quick_digit(index, axis->tiles) * extent * axis->gap.value;
}

// Whether the coordinates of the tiled kernels fit an int.
static inline bool fits_tiles(const correlation_args *args) {
    const isize limit = 1 << 30;
    bool can = args->input1.shape[1] < limit;
    for (int axis = 0; axis < 2; axis++) {
        const correlation_axis o = args->axes[axis];
        const isize reach = (args->output.shape[1 + axis] + 256) * o.patch_dilation + OPTION_LIMIT;
        can &= args->input1.shape[2 + axis] + reach < limit;
    }
    return can;
}

// With an even dilation, a tile takes two interleaved phases of each row, and so whole memory
// sectors.
static inline int count_phases(const correlation_args *args) {
    return args->output.shape[2] > 1 && args->axes[1].patch_dilation % 2 == 0 ? 2 : 1;
}

static inline tiled_axis tile_axis(const correlation_args *args, int axis, int extent) {
    const isize size = args->input1.shape[2 + axis], patch = args->output.shape[1 + axis];
    const isize step = patch > 1 ? args->axes[axis].patch_dilation : 1;
    const isize gap = axis == 1 ? step / count_phases(args) : step;
    return (tiled_axis){(int)size,
                        (int)patch,
                        (int)displacement(args, axis, 0),
                        make_divisor(step),
                        make_divisor(gap),
                        make_divisor(imin(gap, size)),
                        make_divisor(ceil_div(size, gap * extent))};
}

static inline isize count_tiles(const tiled_axis *axis) {
    return (isize)axis->lattices.value * axis->tiles.value;
}

// The output without the border of zeros that padding gives it.
static inline tensor unpadded_output(const correlation_args *args) {
    tensor output = args->output;
    real *row = tensor_at(&output, 0, 0, 0, args->axes[0].padding);
    output.data = row + args->axes[1].padding * output.stride[4];
    return output;
}

// Block memory holds lines: the pixels of one phase, `depth` layers deep. A line is stored as
// [pixel / 4][layer][pixel % 4], so a thread finds all it reads at constant offsets. The padding
// here and in line_size spreads both the copies and the reads over all banks.
INLINE int place_in_line(int depth, int pixel, int layer) {
    return (int)((unsigned)pixel / 4 * (4 * depth + 4) + (unsigned)pixel % 4) + 4 * layer;
}

static inline int line_size(int depth, int pixels, bool single_strip) {
    return (int)round_up(place_in_line(depth, (int)round_up(pixels, 4), 0), 32) +
           (single_strip ? 8 : 16);
}

// Where a tile's column goes. `phases` is 1 or 2.
INLINE int place_of_column(int depth, int column, int layer, int phases, int line) {
    return (column & (phases - 1)) * line + place_in_line(depth, column >> (phases - 1), layer);
}

// Starts to copy `count` values, `stride` apart, to every `spacing`-th layer. A clear bit of
// `present` is 0.
INLINE void copy_layers(real *to, int spacing, const real *from, isize stride, int count,
                        unsigned present) {
#if GPU_ARCH < 80
    real values[WARP]; // all the loads come first, so that they overlap
    UNROLL_ALL
    for (int k = 0; k < count; k++, from += stride)
        values[k] = present >> k & 1 ? *from : 0;
    UNROLL_ALL
    for (int k = 0; k < count; k++)
        to[4 * k * spacing] = values[k];
#else
    UNROLL_ALL
    for (int k = 0; k < count; k++, from += stride)
        copy_async(to + 4 * k * spacing, from, 4, present >> k & 1);
#endif
}

// The same for four pixels at once, if has_vectors allows it.
INLINE void copy_vectors(real *to, int spacing, const real *from, isize stride, int count,
                         bool present) {
    UNROLL_ALL
    for (int k = 0; k < count; k++, from += stride)
        copy_async(to + 4 * k * spacing, from, 16, present);
}

// Whether tiles that are displaced by `shift` consist of aligned vectors.
static inline bool has_vectors(const tensor *t, const tiled_axis *x, int shift) {
    const isize multiples = t->stride[0] | t->stride[1] | t->stride[2] | x->size | shift;
    return x->step.value == 1 && t->stride[3] == 1 && multiples % 4 == 0 &&
           (uintptr_t)t->data % 16 == 0;
}

// For the last channels, of which only the first `present` exist.
INLINE void copy_last_layers(real *to, int spacing, const real *from, isize stride, int count,
                             int present, bool vectors) {
    UNROLL_NONE
    for (int k = 0; k < count; k++, to += 4 * spacing, from += stride) {
        if (vectors)
            copy_vectors(to, 0, from, 0, 1, k < present);
        else
            copy_layers(to, 0, from, 0, 1, k < present);
    }
}

// Results leave through block memory, where a warp trades its strips for neighbouring pixels.
enum { TRADE_SIZE = QUAD * (WARP_STRIPS * STRIP + 8) };

// Gives values[half][member]: column `lane` of the first or the last four strips of that member of
// the quads.
INLINE void trade_strips(real values[2][QUAD], const real strip[STRIP], real scale, int phases) {
    real *trade = (real *)block_memory() + thread_index() / WARP * TRADE_SIZE;
    const int own = lane_index() % QUAD, pitch = WARP_STRIPS * STRIP + 4;
    real4 *to = (real4 *)(trade + own * pitch + own / 2 * 8 + lane_index() / QUAD * STRIP);
    warp_barrier();
    to[0] = (real4){strip[0], strip[1], strip[2], strip[3]} * scale;
    to[1] = (real4){strip[4], strip[5], strip[6], strip[7]} * scale;
    warp_barrier();
    const int pixel = lane_index() >> (phases - 1), phase = lane_index() & (phases - 1);
    const real *from = trade + (pixel / STRIP * phases + phase) * STRIP + pixel % STRIP;
    UNROLL_ALL
    for (int member = 0; member < QUAD; member++) {
        values[0][member] = from[member * pitch + member / 2 * 8];
        values[1][member] = from[member * pitch + member / 2 * 8 + WARP];
    }
}
