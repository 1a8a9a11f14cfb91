// Compiled once for each variant: inlined, it is several kilobytes at each use.
#include "primitives/copy.h"

void copy_matrix(matrix to, matrix from, isize rows, isize columns) {
    copy_matrix_inline(to, from, rows, columns);
}
