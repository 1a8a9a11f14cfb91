// How soft suppression lowers a score.
#pragma once

typedef enum { DECAY_TO_ZERO, DECAY_LINEAR, DECAY_GAUSSIAN } decay_kind;

typedef struct {
    decay_kind kind;
    double sigma, min_score;
} decay;
