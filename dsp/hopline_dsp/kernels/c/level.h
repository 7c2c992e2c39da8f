// The automatic gain control, as speech/leveller.py, which says what each step is for.
#pragma once

#include "vector.h"

INLINE double clip(double x, double least, double most) { return x < least ? least : MIN(x, most); }

INLINE double ramp(double x, Ramp edges) { return clip((x - edges.no) / (edges.yes - edges.no), 0, 1); }

static double total(const float *x, int count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++) sum += x[i];
    return sum;
}

static double variance(const float *x, int count) {
    double mean = total(x, count) / count, sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++) sum += (x[i] - mean) * (x[i] - mean);
    return sum / count;
}

static double periodicity(const Leveller *l, const float *samples, float *cells) {
    int kept = l->cells - l->cells_per_hop;
    memmove(cells, cells + l->cells_per_hop, kept * sizeof *cells);
    for (int cell = 0, from = 0, to; cell < l->cells_per_hop; cell++, from = to) {
        to = (cell + 1) * l->hop / l->cells_per_hop;
        double sum = 0;
        for (int i = from; i < to; i++) sum += samples[i];
        cells[kept + cell] = sum / (to - from);
    }
    float band[MOST_CELLS], best = -1;
    for (int i = 0; i < l->cells - 2; i++) band[i] = cells[i + 2] - cells[i];
    const float *now = band + l->longest_lag;
    for (int lag = l->shortest_lag; lag <= l->longest_lag; lag++) {
        const float *earlier = now - lag;
        float shared = 0, energies = 0;
#pragma omp simd reduction(+ : shared, energies)
        for (int i = 0; i < l->pitch_window; i++) {
            shared += now[i] * earlier[i];
            energies += now[i] * now[i] + earlier[i] * earlier[i];
        }
        best = MAX(best, 2 * shared / (energies + 1e-10f));
    }
    return best;
}

// The power of the last hop's cells below about 600 Hz.
static double low_power(const Leveller *l, const float *cells) {
    static const float taps[] = {0.05f, 0.1f, 0.15f, 0.2f, 0.2f, 0.15f, 0.1f, 0.05f};
    const float *first = cells + l->cells - l->cells_per_hop - 7;
    float low[MOST_CELLS] = {0};
    for (int tap = 0; tap < 8; tap++)
        for (int i = 0; i < l->cells_per_hop; i++) low[i] += taps[tap] * first[i + tap];
    return variance(low, l->cells_per_hop) + 1e-12;
}

typedef struct {
    double speech, near, far;
} Evidence;

static Evidence weigh(const Leveller *l, const LevelInputs *told, int row, ptrdiff_t hop) {
    Rows near = told->near, far = told->far, echo = told->echo;
    if (!near.data || !far.data)
        return (Evidence){echo.data ? ramp(1 - echo.data[row * echo.row_stride + hop], l->IS_SPEECH) : 1, 0, 0};
    double is_near = near.data[row * near.row_stride + hop], is_far = far.data[row * far.row_stride + hop];
    double speech = is_near + is_far;
    return (Evidence){ramp(speech, l->IS_SPEECH), is_near / (speech + 1e-6), is_far / (speech + 1e-6)};
}

static double follow_talker(const Leveller *l, LevelState *s, double level, double voice, Evidence e) {
    s->envelope = MAX(s->envelope - l->ENVELOPE_FALL, level);
    double syllable = voice * ramp(level - s->envelope, l->NEAR_ENVELOPE), louder = level - s->talker;

    s->recent_memory = MIN(l->RECENT_FADE * s->recent_memory + syllable, l->RECENT_MEMORY);
    double share = syllable / (l->LEAST_MEMORY + s->recent_memory);
    s->recent += share * (louder * s->trust - s->recent);
    s->distance += share * (e.far - s->distance);
    double is_farther = ramp(s->distance - s->talker_distance, l->FARTHER);
    double is_under = ramp(-s->recent, l->STRAY) * ramp(s->talker - s->envelope, l->STRAY_PEAKS);
    double talker_is_near = s->trust * (1 - ramp(s->talker_distance, l->DISTANT));
    s->loudest = MAX(s->loudest, s->talker - l->UNKNOWN_UNDER * (1 - talker_is_near));
    double took_over = ramp(s->distance, l->DISTANT) * ramp(s->loudest - s->talker, l->STRAY);
    double lesson = is_under * (is_farther - s->strays) + took_over * (1 - s->strays);
    s->strays += syllable * lesson / l->STRAY_HOPS;
    is_farther = MAX(is_farther, ramp(s->strays, l->KNOWN_STRAY));
    double stray = is_farther * is_under;
    syllable *= 1 - stray;

    double far_louder = ramp(louder, l->FAR_LOUDER), far_fainter = ramp(-louder, l->FAR_FAINTER);
    double doubts = far_louder / l->LOUDER_HOPS + far_fainter * ramp(level, l->WORTH_FOLLOWING) / l->FAINTER_HOPS;
    doubts -= (1 - far_louder - far_fainter) / l->REASSURING_HOPS;
    doubts += e.near * (1 - is_farther) * far_fainter * ramp(-s->recent, l->NEW_TALKER) / l->NEW_TALKER_HOPS;
    s->doubt = clip(s->doubt + syllable * doubts - 1 / l->FORGIVING_HOPS, 0, 1);
    s->memory *= 1 - l->WIPE * syllable * ramp(s->doubt, l->FULL_DOUBT);

    double wider = l->WIDER_WHILE_UNSURE * MAX(1 - s->memory / l->SURE_MEMORY, 0);
    double weight = syllable * ramp(louder + wider, l->LEARNED);
    s->memory = MIN(s->memory + weight, l->MOST_MEMORY);
    s->trust = MIN(s->trust + weight / l->TRUSTED_MEMORY, 1);
    share = weight / (l->LEAST_MEMORY + s->memory);
    s->talker += share * MIN(louder, l->LONGEST_PULL + wider);
    s->talker_distance += share * (e.far - s->talker_distance);
    return stray;
}

static void set_gain(const Leveller *l, LevelState *s, const LevelRow *row, double level, double sound, double stray) {
    double wanted = MIN(row->target - s->talker, row->max_gain);
    double distance = s->talker_distance * (1 + l->FARTHER_WHILE_NEW * (1 - s->memory / l->MOST_MEMORY));
    double in_doubt = ramp(distance, l->DISTANT) * (1 - ramp(s->talker, l->WORTH_RAISING));
    wanted = s->trust * (wanted - in_doubt * MAX(wanted - l->DISTANT_GAIN, 0));
    s->gain_db += clip(wanted - s->gain_db, -l->GAIN_FALL, l->GAIN_RISE);
    double talking = sound * ramp(level - s->talker, l->BOOSTED);
    s->presence = MAX(s->presence - 1, talking * (l->HOLD_HOPS + l->FADE_HOPS));
    double applied = MIN(s->gain_db, s->gain_db * MIN(s->presence / l->FADE_HOPS, 1));
    s->gain_from = s->gain_to, s->gain_to = pow(10, applied * (1 - stray) / 20);
}

static void finish_hop(const Leveller *l, LevelState *s, LevelRow *row, Evidence e) {
    double power = variance(row->samples, l->hop) + 1e-12;
    s->power += l->SMOOTHING * (power - s->power);
    double level = 10 * log10(power), above = 10 * log10(s->power) - s->floor;
    s->floor += ramp(level, l->NOT_SILENT) * MIN(l->FLOOR_FALL * above, l->FLOOR_RISE * above);
    double periodic = ramp(periodicity(l, row->samples, row->samples + l->hop), l->PERIODIC);
    double voice = periodic * ramp(above, l->VOICE_ABOVE_FLOOR), audible = ramp(level, l->AUDIBLE);
    voice *= ramp(10 * log10(low_power(l, row->samples + l->hop)) - level, l->LOW_SHARE);
    double stray = follow_talker(l, s, level, audible * voice * e.speech, e);
    set_gain(l, s, row, level, audible * MAX(voice, ramp(above, l->CONSONANT_ABOVE_FLOOR)) * e.speech, stray);
}

// `count` samples, all within one hop.
static void amplify(const Leveller *l, LevelState *s, int phase, int count, const float *x, float *y) {
    double slope = (s->gain_to - s->gain_from) / l->hop, peak = s->peak, room = l->CEILING - l->KNEE;
    double release = exp(-1 / (l->RELEASE_HOPS * l->hop));
    for (int i = 0; i < count; i++) {
        double sample = x[i] * (s->gain_from + slope * (phase + i + 1));
        peak = MAX(fabs(sample), peak * release);
        double over = peak - l->KNEE;
        y[i] = over > 0 ? sample * (l->KNEE + room * over / (room + over)) / peak : sample;
    }
    s->peak = peak;
}

static void level(const Leveller *l, int rows, ptrdiff_t samples, int first_phase, Rows input, Rows state, Rows output,
                  const LevelInputs *told) {
    for (int index = 0; index < rows; index++) {
        LevelRow *row = (LevelRow *)(state.data + index * state.row_stride);
        const float *x = input.data + index * input.row_stride;
        float *y = output.data + index * output.row_stride;
        LevelState s = l->at_start;
        if (row->started) memcpy(&s, row->state, sizeof s);
        for (ptrdiff_t done = 0, hop = 0, phase = first_phase, count; done < samples; done += count, phase = 0) {
            count = MIN(l->hop - phase, samples - done);
            copy(row->samples + phase, x + done, count);
            amplify(l, &s, phase, count, x + done, y + done);
            if (phase + count == l->hop) finish_hop(l, &s, row, weigh(l, told, index, hop++));
        }
        memcpy(row->state, &s, sizeof s);
        row->started = 1;
    }
}
