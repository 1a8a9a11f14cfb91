// Sine and cosine of a vector of doubles, and their inverse, within about 2e-16.
#pragma once

#include "runtime/vector.h"

#include <math.h>

typedef struct {
    dvec cos, sin;
} rotation;

INLINE dvec evaluate_polynomial(dvec x, const double *coefficients, const int count) {
    dvec value = dvec_splat(coefficients[count - 1]);
    UNROLL
    for (int i = count - 2; i >= 0; i--)
        value = dvec_fma(value, x, dvec_splat(coefficients[i]));
    return value;
}

INLINE rotation rotation_by(dvec angle) {
    // Taylor series, which on [-pi/4, pi/4] reach full precision with these terms.
    static const double sin_terms[] = {
        -1. / 6,        1. / 120,        -1. / 5040,         1. / 362880,
        -1. / 39916800, 1. / 6227020800, -1. / 1307674368000};
    static const double cos_terms[] = {
        -1. / 2,       1. / 24,        -1. / 720,         1. / 40320,
        -1. / 3628800, 1. / 479001600, -1. / 87178291200, 1. / 20922789888000};
    // pi/2 in two parts. The first is short enough for its multiples to be exact.
    const double half_pi_high = 0x1.921fb544p0, half_pi_low = 0x1.0b4611a626331p-34;
    const double largest_reducible = 1e6;

    // Adding 1.5 * 2^52 rounds to an integer, and leaves it in the low bits.
    const dvec shifted = dvec_fma(angle, dvec_splat(0x1.45f306dc9c883p-1), dvec_splat(0x1.8p52));
    const dvec quarters = shifted - 0x1.8p52;
    const dvec r = dvec_fma(quarters, dvec_splat(-half_pi_low),
                            dvec_fma(quarters, dvec_splat(-half_pi_high), angle));
    const dvec r2 = r * r;
    const dvec sin_r = dvec_fma(r * r2, evaluate_polynomial(r2, sin_terms, 7), r);
    const dvec cos_r = dvec_fma(r2, evaluate_polynomial(r2, cos_terms, 8), dvec_splat(1));

    typedef uint64_t bits __attribute__((vector_size(VECTOR_BYTES)));
    const bits turn = (bits)shifted;
    const dvec_mask odd = (dvec_mask)(-(turn & 1));
    rotation result = {dvec_times_sign(dvec_select(odd, sin_r, cos_r), (dvec)((turn + 1) << 62)),
                       dvec_times_sign(dvec_select(odd, cos_r, sin_r), (dvec)(turn << 62))};

    const dvec_mask huge = dvec_abs(angle) > largest_reducible;
    if (__builtin_expect(dvec_bits(huge), 0)) {
        double cosines[DLANES], sines[DLANES];
        for (int lane = 0; lane < DLANES; lane++) {
            cosines[lane] = cos(angle[lane]);
            sines[lane] = sin(angle[lane]);
        }
        result.cos = dvec_select(huge, dvec_load(cosines), result.cos);
        result.sin = dvec_select(huge, dvec_load(sines), result.sin);
    }
    return result;
}

// The angle of a rotation in the first quadrant.
INLINE dvec acute_angle_of(rotation turn) {
    static const double atan_terms[] = {-1. / 3, 1. / 5,   -1. / 7, 1. / 9,   -1. / 11,
                                        1. / 13, -1. / 15, 1. / 17, -1. / 19, 1. / 21};
    const double eighth_turn = 0x1.921fb54442d18p-1;
    // Mirroring and halving twice leave at most pi/16, where the Taylor series is short.
    const dvec half = dvec_min(turn.cos, turn.sin) / (1 + dvec_max(turn.cos, turn.sin));
    const dvec t = half / (1 + dvec_sqrt(1 + half * half));
    const dvec small = 4 * dvec_fma(t * t * t, evaluate_polynomial(t * t, atan_terms, 10), t);
    return dvec_select(turn.sin == turn.cos, dvec_splat(eighth_turn),
                       dvec_select(turn.sin > turn.cos, 2 * eighth_turn - small, small));
}
