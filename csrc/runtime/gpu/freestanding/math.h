// What the project's headers use of <math.h> and a GPU has instructions for. libm.h has the rest.
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define fabs __builtin_fabs
