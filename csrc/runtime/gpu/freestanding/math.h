// What the project's headers use of <math.h> and a GPU has instructions for. libm.h has the rest.
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define ceil __builtin_ceil
#define ceilf __builtin_ceilf
#define fabs __builtin_fabs
#define floor __builtin_floor
#define fmax __builtin_fmax
#define fmaxf __builtin_fmaxf
#define fmin __builtin_fmin
