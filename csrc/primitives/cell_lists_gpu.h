// Lists items by the cell that each falls in, so that a gradient can be gathered in a fixed order.
//
// Items are numbered plane by plane. The sort's key is the cell alone, which saves a pass: it is
// stable, so a cell's items stay in order of plane.
#pragma once

#include "primitives/sort_gpu.h"
#include "runtime/gpu/divisor.h"

typedef struct {
    _Alignas(8) int32_t begin;
    int32_t end;
} item_list;

typedef struct {
    sorter room;      // its pairs are the cells and the items
    item_list *lists; // [cell][plane], among the sorted items
    unsigned cells, planes, count;
    divisor plane_items;
} cell_lists;

static inline cell_lists reserve_lists(gpu *device, isize cells, isize most_planes,
                                       isize most_items) {
    return (cell_lists){reserve_sorter(device, gpu_small_count(device, most_items)),
                        GPU_ARRAY(device, item_list, cells * most_planes),
                        (unsigned)gpu_small_count(device, cells)};
}

static inline void begin_lists(cell_lists *all, isize planes, isize plane_items) {
    all->planes = (unsigned)planes, all->count = (unsigned)(planes * plane_items);
    all->plane_items = divisor_of(plane_items);
}

// A cell of -1 is none.
INLINE void put_in_cell(const cell_lists *all, unsigned item, int cell) {
    all->room.pairs.keys[item] = cell < 0 ? all->cells : (unsigned)cell;
    all->room.pairs.values[item] = (int32_t)item;
}

static inline void sort_by_cell(gpu *device, const cell_lists *all) {
    sort_pairs(device, &all->room, all->count, all->cells);
    gpu_zero(device, all->lists, (isize)all->cells * all->planes * (isize)sizeof *all->lists);
}

// NULL for an item without a cell, and beyond either end.
INLINE item_list *list_holding(const cell_lists *all, unsigned place) {
    if (place >= all->count)
        return NULL;
    unsigned cell = all->room.pairs.keys[place], plane = (unsigned)all->room.pairs.values[place];
    take_remainder(&plane, all->plane_items);
    return cell < all->cells ? all->lists + (size_t)cell * all->planes + plane : NULL;
}

// After the sort, for each place from 0 to the count, inclusive.
INLINE void mark_list_ends(const cell_lists *all, unsigned place) {
    item_list *before = list_holding(all, place - 1), *own = list_holding(all, place);
    if (before && before != own)
        before->end = (int32_t)place;
    if (own && before != own)
        own->begin = (int32_t)place;
}

INLINE item_list list_of(const cell_lists *all, unsigned cell, unsigned plane) {
    return all->lists[(size_t)cell * all->planes + plane];
}
