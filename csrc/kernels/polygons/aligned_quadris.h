#pragma once

#include "kernels/polygons/polygons.h"

DECLARE_KERNEL(aligned_quadri_iou, polygon_args, UP_TO_256_BITS);
