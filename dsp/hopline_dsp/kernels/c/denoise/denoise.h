// The whole hop of `denoise` and `isolate`: as speech/denoise/neural.py, speech/denoise/steady.py and the attenuation limit.
#pragma once

#include "../steps.h"
#include "network.h"
#include "release.h"

// Above 8 kHz: the network's one `gain`, less whatever a bin never falls below.
static void top_gains(const Denoiser *d, Chunk *c, int frame, float gain, float *gains) {
    float *smoothed = state_of(c, frame) + d->at.top, *floors = smoothed + d->top_bins;
    mean_power(d, c, frame, BINS, d->top_bins, gains);
    const float tiny = d->TINY, smoothing = d->SMOOTHING, rise = d->RISE, deepest = d->DEEPEST, margin = d->MARGIN;
    VECTORISE for (int k = 0; k < d->top_bins; k++) {
        float power = gains[k] + tiny, mean = smoothing * smoothed[k] + (1 - smoothing) * power;
        float risen = floors[k] > 0 ? floors[k] * rise : mean;  // a new stream has no floor
        float least = MIN(risen, mean), floor = MAX(least, mean * deepest), left = 1 - margin * floor / power;
        smoothed[k] = mean, floors[k] = floor;
        gains[k] = gain * MAX(left, 0.0f);
    }
}

// What the taps add to one channel's low bins.
INLINE void from_neighbours(const Denoiser *d, Chunk *c, int frame, int channel, const float taps[][LOW_BINS],
                            float added[2][LOW_BINS]) {
    const float *re = spectrum_of(&d->framing, c, frame, channel), *im = re + c->pitch;
    const float *before_re = previous_of(d, c, frame, channel), *before_im = before_re + LOW_BINS;
    float near_re[LOW_BINS + 2], near_im[LOW_BINS + 2];  // bin k is at k + 1
    near_re[0] = near_im[0] = 0;
    copy(near_re + 1, re, LOW_BINS + 1);
    copy(near_im + 1, im, LOW_BINS + 1);
    VECTORISE for (int k = 0; k < LOW_BINS; k++) {
        added[0][k] = taps[0][k] * before_re[k] - taps[1][k] * before_im[k] + taps[2][k] * near_re[k] -
                      taps[3][k] * near_im[k] + taps[4][k] * near_re[k + 2] - taps[5][k] * near_im[k + 2];
        added[1][k] = taps[0][k] * before_im[k] + taps[1][k] * before_re[k] + taps[2][k] * near_im[k] +
                      taps[3][k] * near_re[k] + taps[4][k] * near_im[k + 2] + taps[5][k] * near_re[k + 2];
    }
}

static void filter(const Denoiser *d, Chunk *c, int frame, const Estimate *e) {
    float *gains = c->gains;
    copy(gains, e->low[0], LOW_BINS);
    dense(&d->bands_to_bins, NULL, 1, e->high_gains, 0, gains + LOW_BINS, false);
    if (d->top_bins) top_gains(d, c, frame, gains[BINS], gains + BINS);

    // A key's tone and the attenuation limit both let some of the input through.
    const float *state = state_of(c, frame), (*taps)[LOW_BINS] = e->low + 1;
    float untouched = MIN(MAX(e->key_tone / 2 + 1, 0.0f), state[d->at.keep_key_tones]), limit = state[d->at.dry];
    float wet = (1 - untouched) * (1 - limit), dry = untouched * (1 - limit) + limit;

    // Linked channels share one correction, so all are read before any is changed. `added` holds only the last one's.
    float added[2][LOW_BINS], along[LOW_BINS] = {0}, power[LOW_BINS] = {0};
    for (int channel = 0; channel < d->channels; channel++) {
        const float *re = spectrum_of(&d->framing, c, frame, channel), *im = re + c->pitch;
        from_neighbours(d, c, frame, channel, taps, added);
        VECTORISE for (int k = 0; k < LOW_BINS; k++) {
            along[k] += added[0][k] * re[k] + added[1][k] * im[k];
            power[k] += re[k] * re[k] + im[k] * im[k];
        }
    }
    float silence = d->SILENCE * d->channels, undone = !d->network.may_invert;
    for (int channel = 0; channel < d->channels; channel++) {
        float *re = spectrum_of(&d->framing, c, frame, channel), *im = re + c->pitch;
        if (d->channels > 1) from_neighbours(d, c, frame, channel, taps, added);
        VECTORISE for (int k = 0; k < LOW_BINS; k++) {
            float inverted = undone * MIN(along[k] / (power[k] + silence) + 1, 0.0f);
            float gain = wet * gains[k], own = gain * (1 - inverted) + dry;
            re[k] = own * re[k] + gain * added[0][k], im[k] = own * im[k] + gain * added[1][k];
        }
        VECTORISE for (int k = LOW_BINS; k <= d->framing.transform.hop; k++) {
            float gain = wet * gains[k] + dry;
            re[k] *= gain, im[k] *= gain;
        }
    }
}

static void reserve_for_denoising(const void *stage, Chunk *c, size_t count) {
    const Denoiser *d = stage;
    const Network *n = &d->network;
    c->previous = reserve(c, count * d->channels * 2 * LOW_BINS);
    c->described = reserve(c, count * n->encode.depth);
    c->per_bin = reserve(c, count * n->refine.inputs * LOW_BINS);
    c->encoded = reserve(c, count * n->encode.columns);
    c->gates = reserve(c, count * n->lower.input.columns);
    c->hidden = reserve(c, count * n->encode.columns);
    c->noticed = reserve(c, count * n->notice.columns);
    c->compared = reserve(c, count * n->remind.depth);
    c->decoded = reserve(c, count * n->decode.columns);
    c->refined = reserve(c, n->refine.outputs * LOW_BINS);
    c->gains = reserve(c, MAX(c->pitch, LOW_BINS + d->bands_to_bins.columns));
}

static void denoise_chunk(const void *stage, Chunk *c) {
    const Denoiser *d = stage;
    run_trunk(d, c);
    for (int frame = 0; frame < c->count; frame++) {
        Estimate estimate;
        estimate_frame(&d->network, c, frame, &estimate);
        for (int i = 0; i < CHANCES; i++) *place_of(c, c->told, frame, i, 1) = estimate.chances[i];
        count_towards_release(d, state_of(c, frame), estimate.chances, side_input(c, c->agent, frame) > 0.5f);
        filter(d, c, frame, &estimate);
    }
}

static bool denoise(const Denoiser *d, const Step *step) {
    return take_step(d, &d->framing, step, (Work){reserve_for_denoising, frames_before_release, denoise_chunk});
}
