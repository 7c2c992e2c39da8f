// The network, as speech/denoise/network.py and speech/denoise/recall.py.
#pragma once

#include "describe.h"

// What the last per-bin layers read: local features, the trunk's context, and ones.
INLINE float *per_bin_of(const Network *n, const Chunk *c, int frame) {
    return c->per_bin + frame * n->refine.inputs * LOW_BINS;
}

// The first per-bin layers, and with them the frame's input to the trunk.
static void look_at_bins(const Denoiser *d, Chunk *c, int frame) {
    const Network *n = &d->network;
    _Alignas(64) float stacked[3 * PLANES + 1][LOW_BINS];
    float *described = c->described + frame * n->encode.depth, *local = per_bin_of(n, c, frame);
    describe(d, c, frame, described, stacked + PLANES, described + n->encode.depth - TRENDS);
    for (int plane = 0; plane < PLANES; plane++) {
        float *below = stacked[plane], *own = stacked[PLANES + plane], *above = stacked[2 * PLANES + plane];
        copy(below + 1, own, LOW_BINS - 1);
        copy(above, own + 1, LOW_BINS - 1);
        below[0] = above[LOW_BINS - 1] = 0;
    }
    fill(stacked[3 * PLANES], 1, LOW_BINS);
    per_bin(&n->local, (float *)stacked, local, true);
    per_bin(&n->summary, local, described + 2 * BANDS, false);
}

// From `x` into c->hidden, which `x` may be. Only the recurrence has to go a step at a time.
static void recur(const Network *n, const Lstm *lstm, Chunk *c, int state_at, const float *x) {
    int width = n->width, stride = n->encode.columns;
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
    }
}

// Learn the caller from a frame, as far as they speak in it, and say how it differs from what is remembered.
static void recall(const Denoiser *d, Chunk *c, int frame) {
    const Network *n = &d->network;
    int size = n->noticed;
    float *values = c->noticed + frame * n->notice.columns, *compared = c->compared + frame * n->remind.depth;
    float *sums = state_of(c, frame) + d->at.caller, chance = sigmoid(values[0]);
    VECTORISE for (int i = 0; i < n->notice.columns; i++) values[i] = quick_tanh(values[i]);
    values[0] = c->level[frame];
    for (int rate = 0; rate < n->rates; rate++, sums += size + 1, compared += size + 1) {
        float share = chance * chance * c->sounding[frame] * n->recall_rates[rate], kept = 1 - share;
        float fullness = compared[size] = sums[size] = share + kept * sums[size];
        VECTORISE for (int i = 0; i < size; i++) {
            sums[i] = share * values[i] + kept * sums[i];
            compared[i] = values[i] * fullness - sums[i];
        }
    }
}

// From the spectra to c->decoded.
static void run_trunk(const Denoiser *d, Chunk *c) {
    const Network *n = &d->network;
    int stride = n->encode.columns;
    for (int frame = 0; frame < c->count; frame++) look_at_bins(d, c, frame);
    dense(&n->encode, n->encode_bias, c->count, c->described, n->encode.depth, c->encoded, true);
    recur(n, &n->lower, c, d->at.lower, c->encoded);
    dense(&n->notice, n->notice_bias, c->count, c->hidden, stride, c->noticed, false);
    for (int frame = 0; frame < c->count; frame++) recall(d, c, frame);
    add_product(&n->remind, c->count, c->compared, n->remind.depth, c->hidden);
    recur(n, &n->upper, c, d->at.upper, c->hidden);
    VECTORISE for (int i = 0; i < c->count * stride; i++) c->encoded[i] += c->hidden[i];
    dense(&n->decode, n->decode_bias, c->count, c->encoded, stride, c->decoded, false);
}

typedef struct {
    _Alignas(64) float low[1 + TAPS][LOW_BINS];  // the gains, then the taps
    float high_gains[HIGH_BANDS];
    float key_tone, chances[CHANCES];
} Estimate;

static void estimate_frame(const Network *n, Chunk *c, int frame, Estimate *e) {
    const float *context = c->decoded + frame * n->decode.columns, *rest = context + n->contexts * LOW_BINS;
    float *planes = per_bin_of(n, c, frame);
    copy(planes + n->local.outputs * LOW_BINS, context, n->contexts * LOW_BINS);
    fill(planes + (n->refine.inputs - 1) * LOW_BINS, 1, LOW_BINS);
    per_bin(&n->refine, planes, c->refined, true);
    per_bin(&n->head, c->refined, (float *)e->low, false);
    VECTORISE for (int k = 0; k < LOW_BINS; k++) e->low[0][k] = sigmoid(context[k] + e->low[0][k]);
    VECTORISE for (int k = 0; k < HIGH_BANDS; k++) e->high_gains[k] = sigmoid(rest[k]);
    const float *verdicts = rest + HIGH_BANDS;
    float speech = sigmoid(verdicts[0]), voice = sigmoid(verdicts[2]), near = sigmoid(verdicts[3]);
    e->key_tone = verdicts[1];
    e->chances[SPEECH] = speech, e->chances[VOICE] = MAX(voice, speech);
    e->chances[NEAR] = speech * near, e->chances[FAR] = speech * (1 - near);
}
