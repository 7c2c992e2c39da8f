// The network, as speech/denoise/network.py and speech/denoise/recall.py.
#pragma once

#include "../lstm.h"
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

// Learn the caller from a frame, as far as they speak in it, and say how it differs from what is remembered.
static void recall(const Denoiser *d, Chunk *c, int frame) {
    const Network *n = &d->network;
    int size = n->noticed;
    float *values = c->noticed + frame * n->notice.columns, *compared = c->compared + frame * n->remind.depth;
    float *sums = state_of(c, frame) + d->at.caller, chance = sigmoid(values[0]);
    float speaking = chance * chance * c->sounding[frame] * (1 - side_input(c, c->echo, frame));
    VECTORISE for (int i = 0; i < n->notice.columns; i++) values[i] = quick_tanh(values[i]);
    values[0] = c->level[frame];
    for (int rate = 0; rate < n->rates; rate++, sums += size + 1, compared += size + 1) {
        float share = speaking * n->recall_rates[rate], kept = 1 - share;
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
    recur(&n->lower, c, d->at.lower, c->encoded, NULL);
    dense(&n->notice, n->notice_bias, c->count, c->hidden, stride, c->noticed, false);
    for (int frame = 0; frame < c->count; frame++) recall(d, c, frame);
    add_product(&n->remind, c->count, c->compared, n->remind.depth, c->hidden);
    recur(&n->upper, c, d->at.upper, c->hidden, NULL);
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
    float is_own = 1 - side_input(c, c->echo, frame);
    float speech = sigmoid(verdicts[0]) * is_own, voice = sigmoid(verdicts[2]) * is_own, near = sigmoid(verdicts[3]);
    e->key_tone = verdicts[1];
    e->chances[SPEECH] = speech, e->chances[VOICE] = MAX(voice, speech);
    e->chances[NEAR] = speech * near, e->chances[FAR] = speech * (1 - near);
}
