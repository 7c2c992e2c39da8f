// The whole hop of `echo`, as speech/echo/canceller.py and suppressor.py.
#pragma once

#include "../lstm.h"
#include "../steps.h"
#include "clues.h"

INLINE EchoRow *row_of(const Canceller *d, const Chunk *c, int frame) {
    return (EchoRow *)(state_of(c, frame) + framing_size(&d->framing));
}

// What the last per-bin layers read: local features, the trunk's context, and ones.
INLINE float *planes_of(const Canceller *d, const Chunk *c, int frame) { return c->per_bin + frame * d->refine.inputs * LOW_BINS; }

// The power of the reference at the likely delays.
static void weigh_delays(const Canceller *d, const EchoRow *row, const EchoPast *past, float *played) {
    fill(played, 0, ECHO_BANDS);
    for (int lag = 0, lock = row->delay.lock; lag < LAGS; lag++) {
        if (row->delay.chances[lag] <= d->UNLIKELY && lag != lock) continue;
        float weight = MAX(row->delay.chances[lag] - d->UNLIKELY, 0) + (lag == lock ? row->delay.none : 0);
        const uint32_t *pairs = past->low_bins[slot_of(row, lag)];
        VECTORISE for (int k = 0; k < LOW_BINS; k++) {
            float x = real_part(pairs[k]), y = imaginary_part(pairs[k]);
            played[k] += weight * (x * x + y * y);
        }
        const float *high = past->high_bands[slot_of(row, lag)];
        VECTORISE for (int k = 0; k < ECHO_HIGH_BANDS; k++) played[LOW_BINS + k] += weight * high[k];
    }
}

static void follow_agent(const Canceller *d, Chunk *c, int frame, float power, EchoRow *row) {
    row->peak = MAX(row->peak * d->AGENT_FADING, power);
    row->reach = power > d->SOUND ? d->REACH : MAX(row->reach - 1, 0);
    row->speaking = power > MAX(d->SPEAKING, d->UNDER_PEAK * row->peak) ? d->BETWEEN_WORDS : MAX(row->speaking - 1, 0);
    c->in_reach[frame] = MIN(row->reach, 1);
    *place_of(c, c->told, frame, AGENT, 1) = MIN(row->speaking, 1);
    *place_of(c, c->told, frame, ECHO_DELAY, 1) = 10 * row->delay.lock;
    *place_of(c, c->told, frame, ECHO, 1) = *place_of(c, c->told, frame, ECHO_POWER, 1) = 0;
}

// All that comes before the trunk. The reference's spectrum is replaced by the microphone's, less the prediction.
static void examine(const Canceller *d, Chunk *c, int frame) {
    EchoRow *row = row_of(d, c, frame);
    EchoPast *past = c->pasts[frame % c->rows];
    if (!row->started) fill(row->delay.chances, d->PRIOR, LAGS), row->delay.none = 0.5f, row->delay.lock = -1, row->started = 1;
    float *re = spectrum_of(&d->framing, c, frame, 0), *im = re + c->pitch, *left_re = im + c->pitch, *left_im = left_re + c->pitch;
    Heard near, far;
    hear(d, d->sketchers, re, im, row->ears, &near);
    hear(d, d->sketchers + 1, left_re, left_im, row->ears + 1, &far);
    float playing = far.power / (far.power + d->SOUND), played[ECHO_BANDS];
    Delay delay = follow(d, &near, &far, playing, row, past);
    remember(left_re, left_im, past->low_bins[slot_of(row, 0)]);
    follow_agent(d, c, frame, far.power, row);

    weigh_delays(d, row, past, played);
    row->heard = near.power + d->LOUDNESS_FADING * row->heard;
    row->played = low_mean(played) + d->LOUDNESS_FADING * row->played;
    Prediction p;
    predict(d, re, im, delay.has_moved, MIN(row->heard / (row->played + d->FAINT), d->LOUDEST), row, past, &p);
    VECTORISE for (int k = 0; k < LOW_BINS; k++) left_re[k] = re[k] - p.re[k], left_im[k] = im[k] - p.im[k];

    _Alignas(64) float planes[ECHO_PLANES + 1][LOW_BINS];
    float *described = c->described + frame * d->encode.depth, *local = planes_of(d, c, frame);
    gather(d, &near, left_re, left_im, &p, played, &delay, playing, row, planes, described + d->encode.depth - OVERALL);
    fill(planes[ECHO_PLANES], 1, LOW_BINS);
    per_bin(&d->local, (float *)planes, local, true);
    per_bin(&d->summary, local, described, false);
}

static void suppress(const Canceller *d, Chunk *c, int frame) {
    const float *context = c->decoded + frame * d->decode.columns, *high = context + ECHO_CONTEXTS * LOW_BINS;
    float *planes = planes_of(d, c, frame), *gains = c->gains, kept = sigmoid(-high[ECHO_HIGH_BANDS]);
    copy(planes + d->local.outputs * LOW_BINS, context, ECHO_CONTEXTS * LOW_BINS);
    fill(planes + (d->refine.inputs - 1) * LOW_BINS, 1, LOW_BINS);
    per_bin(&d->refine, planes, c->refined, true);
    per_bin(&d->head, c->refined, gains, false);
    VECTORISE for (int k = 0; k < LOW_BINS; k++) gains[k] = kept * sigmoid(context[k] + gains[k]);
    int bins = d->framing.transform.hop + 1;
    for (int band = 0; band < ECHO_HIGH_BANDS && d->high_edges[band] < bins; band++)
        fill(gains + d->high_edges[band], kept * sigmoid(high[band]), bins - d->high_edges[band]);

    float *re = spectrum_of(&d->framing, c, frame, 0), *im = re + c->pitch, *left_re = im + c->pitch, *left_im = left_re + c->pitch;
    copy(left_re + LOW_BINS, re + LOW_BINS, bins - LOW_BINS);
    copy(left_im + LOW_BINS, im + LOW_BINS, bins - LOW_BINS);
    float wet = 1 - row_of(d, c, frame)->dry, removed = 0, came = d->FAINT, stays = d->FAINT;
#pragma omp simd reduction(+ : removed, came, stays)
    for (int k = 0; k < bins; k++) {
        float new_re = left_re[k] * gains[k], new_im = left_im[k] * gains[k], x = new_re - re[k], y = new_im - im[k];
        came += k < BINS ? re[k] * re[k] + im[k] * im[k] : 0, stays += k < BINS ? new_re * new_re + new_im * new_im : 0;
        re[k] += wet * x, im[k] += wet * y, removed += k < BINS ? x * x + y * y : 0;
    }
    *place_of(c, c->told, frame, ECHO, 1) = 1 - MIN(kept, d->LEAST_FALL * stays / came);
    *place_of(c, c->told, frame, ECHO_POWER, 1) = 4 * removed;
}

static void reserve_for_cancelling(const void *stage, Chunk *c, size_t count) {
    const Canceller *d = stage;
    c->described = reserve(c, count * d->encode.depth);
    c->per_bin = reserve(c, count * d->refine.inputs * LOW_BINS);
    c->encoded = reserve(c, count * d->encode.columns);
    c->gates = reserve(c, count * d->lstm.input.columns);
    c->hidden = reserve(c, count * d->encode.columns);
    c->decoded = reserve(c, count * d->decode.columns);
    c->refined = reserve(c, d->refine.outputs * LOW_BINS);
    c->gains = reserve(c, c->pitch);
}

static void cancel_chunk(const void *stage, Chunk *c) {
    const Canceller *d = stage;
    for (int frame = 0; frame < c->count; frame++) examine(d, c, frame);
    if (!sum_of(c->in_reach, c->count)) {
        for (int row = 0; row < c->rows; row++) fill(row_of(d, c, row)->lstm, 0, 2 * d->width);
        return;
    }
    dense(&d->encode, d->encode_bias, c->count, c->described, d->encode.depth, c->encoded, true);
    recur(&d->lstm, c, framing_size(&d->framing) + sizeof(EchoRow) / sizeof(float), c->encoded, c->in_reach);
    VECTORISE for (int i = 0; i < c->count * d->encode.columns; i++) c->encoded[i] += c->hidden[i];
    dense(&d->decode, d->decode_bias, c->count, c->encoded, d->encode.columns, c->decoded, false);
    for (int frame = 0; frame < c->count; frame++)
        if (c->in_reach[frame]) suppress(d, c, frame);
}

static bool cancel(const Canceller *d, const Step *step) {
    return take_step(d, &d->framing, step, (Work){reserve_for_cancelling, NULL, cancel_chunk});
}
