#pragma once

#include "kernels/matching/correlation.h"

// Float32 with any options. Returns false if the tiles do not suit them, with the work still to do.
bool correlate_in_tiles(const correlation_args *args, bool backward, gpu *device);
