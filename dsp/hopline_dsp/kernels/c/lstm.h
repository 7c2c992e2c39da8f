// One LSTM layer, as stages/lstm.py.
#pragma once

#include "chunk.h"
#include "multiply.h"

// From `x` into c->hidden, which `x` may be. Only the recurrence has to go a step at a time.
// The state is cleared after each frame for which `lasts`, if it is given, is zero.
static void recur(const Lstm *lstm, Chunk *c, int state_at, const float *x, const float *lasts) {
    int width = lstm->hidden.depth, stride = whole_panels(width);
    dense(&lstm->input, lstm->bias, c->count, x, stride, c->gates, false);
    for (int frame = 0; frame < c->count; frame++) {
        float *gates = c->gates + frame * lstm->input.columns, *y = c->hidden + frame * stride;
        float *hidden = state_of(c, frame) + state_at, *cell = hidden + width;
        if (frame % c->rows == 0) add_product(&lstm->hidden, c->rows, hidden, c->state.row_stride, gates);
        VECTORISE for (int i = 0; i < 4 * width; i++) gates[i] = sigmoid(gates[i]);
        const float *admit = gates, *keep = admit + width, *show = keep + width, *candidate = show + width;
        VECTORISE for (int i = 0; i < width; i++) {
            cell[i] = keep[i] * cell[i] + admit[i] * (2 * candidate[i] - 1);
            hidden[i] = y[i] = show[i] * quick_tanh(cell[i]);
        }
        fill(y + width, 0, stride - width);
        if (lasts && !lasts[frame]) fill(hidden, 0, 2 * width);
    }
}
