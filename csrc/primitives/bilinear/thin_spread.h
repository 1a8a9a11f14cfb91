// The gradient of bilinear samples by an image of few channels, such as a photograph or a flow.
#pragma once

#include "primitives/bilinear/taps.h"
#include "runtime/dispatch.h"

BUILT_FOR(UP_TO_512_BITS);

enum { THIN_CHANNELS = 4 };

// `grad` is (N, C, H, W), and `upstream` (N, C, rows, columns), with C at most THIN_CHANNELS.
status KERNEL(spread_thin)(const tensor *grad, const sampling *points, const tensor *upstream,
                           int workers, scratch *memory);
