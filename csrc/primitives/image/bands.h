// The one way to add to an image's gradient. A task owns a band of rows in one block of channels,
// and sums it channels-last in the cache. It visits the items that meet the band in their order, so
// each pixel gets the same terms in the same order at any band height, and on any number of
// threads.
#pragma once

#include "primitives/image/block.h"
#include "primitives/long_sum.h"
#include "runtime/dispatch.h"

BUILT_FOR(UP_TO_512_BITS);

typedef struct {
    image_block sums; // its row 0 is the band's first
    real *sink;       // a spare pixel, for taps that lie in other bands
    isize n, block;
    range channels, rows;
    bool is_crowded; // the item may add over LONG_SUM terms to one pixel, so must carry as it goes
    long_sums all;
} band;

typedef void band_body(const void *context, band *to, isize item, int worker);

typedef struct {
    const tensor *grad; // (N, C, H, W)
    blocking cut;
    image_items items;
    band_body *body;
    const void *context;
    int workers;
    range units;      // to fill, which are numbered by image and then by block. {0} is all.
    bool whole_image; // for a body that cannot be repeated: one band for each unit
} band_job;

status KERNEL(spread_bands)(const band_job *job, scratch *memory);

// For a crowded item: carries the sums of the pixels that it has just added to.
void KERNEL(carry_pixels)(band *b, range rows, range columns);

// Says for each item of these images whether the sums around it are carried before it, and returns
// whether any are. That depends on the items alone, and not on the bands.
bool KERNEL(plan_sums)(const image_items *items, const tensor *grad, range images, bool *starts_sum,
                       scratch *memory);
