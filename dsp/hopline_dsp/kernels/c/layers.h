// The two layers of the codecs that NumPy is slow at: as `elu` in stages/layers.py and `project` in ops/convolution.py.
#pragma once

#include "vector.h"

static void elu(ptrdiff_t count, const float *x, float *y) {
    VECTORISE for (ptrdiff_t i = 0; i < count; i++) {
        float below = quick_exp(x[i]) - 1;
        y[i] = x[i] < 0 ? below : x[i];  // so NaN stays NaN
    }
}

enum { SLAB = 4, PAIR = 2 };

// The dot products of a PAIR of lines with a SLAB of the weight's rows.
INLINE void dot_products(int depth, const float *lines[PAIR], const float *slab[SLAB], float sums[PAIR][SLAB]) {
    Vector partial[PAIR][SLAB] = {0};
    int k = 0;
    for (; k + LANES <= depth; k += LANES)
        UNROLL for (int row = 0; row < SLAB; row++)
            UNROLL for (int line = 0; line < PAIR; line++)
                partial[line][row] += *(const Vector *)(lines[line] + k) * *(const Vector *)(slab[row] + k);
    UNROLL for (int line = 0; line < PAIR; line++)
        UNROLL for (int row = 0; row < SLAB; row++) {
            Vector lanes = partial[line][row];
            float sum = 0;
            for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
            for (int rest = k; rest < depth; rest++) sum += lines[line][rest] * slab[row][rest];
            sums[line][row] = sum;
        }
}

// For a few lines. The weight is read from memory once, where BLAS would repack it or read it for each line.
static void project(int count, int depth, int outputs, Rows lines, Rows weight, Rows result) {
    // A slab's rows lie far apart, so that the processor's prefetcher follows each as one long stream.
    int apart = (outputs + SLAB - 1) / SLAB;
    for (int first = 0; first < apart; first++)
        for (int line = 0; line < count; line += PAIR) {
            // Past either end, the last line or row is computed again.
            int line_at[PAIR], row_at[SLAB];
            const float *pair[PAIR], *slab[SLAB];
            for (int i = 0; i < PAIR; i++) line_at[i] = MIN(line + i, count - 1);
            for (int j = 0; j < SLAB; j++) row_at[j] = MIN(first + j * apart, outputs - 1);
            for (int i = 0; i < PAIR; i++) pair[i] = lines.data + line_at[i] * lines.row_stride;
            for (int j = 0; j < SLAB; j++) slab[j] = weight.data + row_at[j] * weight.row_stride;
            float sums[PAIR][SLAB];
            dot_products(depth, pair, slab, sums);
            for (int i = 0; i < PAIR; i++)
                for (int j = 0; j < SLAB; j++) result.data[line_at[i] * result.row_stride + row_at[j]] = sums[i][j];
        }
}
