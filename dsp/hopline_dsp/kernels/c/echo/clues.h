// What the suppressor is told of a hop, as speech/echo/clues.py.
#pragma once

#include "linear.h"

// `re` and `im` are the low bins less the prediction.
static void gather(const Canceller *d, const Heard *near, const float *re, const float *im, const Prediction *p,
                   const float *played, const Delay *delay, float playing, EchoRow *row, float (*planes)[LOW_BINS],
                   float *overall) {
    __auto_type s = &row->clues;
    const float faint = d->FAINT, scale = d->LOG_SCALE, most = d->MOST_RATIO, fading = d->FADING, pull = d->LONGEST_PULL;
    const float fall = d->COUPLING_FALL, rise = d->COUPLING_RISE, played_power = low_mean(played);
    float power[ECHO_BANDS], per_masked[ECHO_BANDS], in_bands[BAND_PLANES][ECHO_BANDS];
    copy(power, near->bands, ECHO_BANDS);
    VECTORISE for (int k = 0; k < LOW_BINS; k++) power[k] = re[k] * re[k] + im[k] * im[k];
    s->peak = MAX(s->peak * d->PEAK_FADING, played_power);
    const float loud_enough = d->LOUD_ENOUGH * s->peak + d->SOUND;

#define CLIPPED(x, most) MIN(MAX(x, -(most)), most)
    VECTORISE for (int k = 0; k < ECHO_BANDS; k++) {
        float masked = power[k] + near->floor[k], unit = per_masked[k] = 1 / masked;
        float lingering = s->played[k] = played[k] + fading * s->played[k];
        float now = quick_log((played[k] + faint) * unit), lately = quick_log((lingering + faint) * unit);
        float weight = played[k] / (played[k] + loud_enough), learnt = s->learnt[k] += weight;
        float gap = CLIPPED(-lately - s->coupling[k], pull), usual = gap < 0 ? fall : rise, early = 1 / (1 + learnt);
        float coupling = s->coupling[k] += weight * MAX(usual, early) * gap, contrast = scale * quick_log(masked / near->floor[k]);
        in_bands[0][k] = MIN(contrast, most), in_bands[1][k] = CLIPPED(scale * now, most);
        in_bands[2][k] = CLIPPED(scale * (now + coupling), most), in_bands[3][k] = CLIPPED(scale * (lately + coupling), most);
    }
    VECTORISE for (int k = 0; k < LOW_BINS; k++) {
        float echo = p->re[k] * p->re[k] + p->im[k] * p->im[k];
        planes[4][k] = near->bands[k], planes[5][k] = echo, planes[6][k] = s->echo[k] = echo + fading * s->echo[k];
        planes[7][k] = p->doubt[k];
        planes[8][k] = 2 * (re[k] * p->re[k] + im[k] * p->im[k]) / (echo + power[k] + near->floor[k]);
    }
    for (int plane = 0; plane < BAND_PLANES; plane++, overall += ECHO_HIGH_BANDS) {
        copy(planes[plane], in_bands[plane], LOW_BINS);
        copy(overall, in_bands[plane] + LOW_BINS, ECHO_HIGH_BANDS);
        VECTORISE for (int k = 0; k < LOW_BINS; k++) {
            float ratio = scale * quick_log((planes[BAND_PLANES + plane][k] + faint) * per_masked[k]);
            planes[BAND_PLANES + plane][k] = CLIPPED(ratio, most);
        }
    }

    bool is_locked = row->delay.lock >= 0;
    s->age = delay->has_moved ? 0 : s->age + is_locked * playing;
    s->spoken += playing;
    copy(overall, delay->summary, 5);
    overall[5] = s->age / (s->age + d->HALF_SURE), overall[6] = s->spoken / (s->spoken + d->HALF_SURE);
    overall[7] = level_of(d, low_mean(power)), overall[8] = level_of(d, played_power);
    overall[9] = scale * sum_of(s->coupling, LOW_BINS) / LOW_BINS, overall[10] = is_locked;
}
