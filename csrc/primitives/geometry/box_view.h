#pragma once

#include <stdbool.h>

// How a row of fields is taken.
typedef enum {
    VIEW_AS_GIVEN,
    VIEW_MIRRORED,   // with its angle negated
    VIEW_FROM_ABOVE, // a 3D box as a 2D one
    VIEW_UNTURNED,   // the same, with an angle of 0
} box_view;

static inline bool is_flat(box_view view) {
    return view >= VIEW_FROM_ABOVE;
}
