#pragma once

typedef enum { OVERLAP_IOU, OVERLAP_OVER_FIRST, OVERLAP_AREA } overlap_kind;
