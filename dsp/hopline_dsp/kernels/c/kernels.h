// What module.c hands to a path: the weights, tables and constants of a stage, and the arrays of one step.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The geometry of speech/denoise/features.py. The network's own sizes come from its weights.
enum { BINS = 161, LOW_BINS = 64, BANDS = 88, PLANES = 7, TRENDS = 2, TAPS = 6, VERDICTS = 4 };
enum { SPEECH, VOICE, NEAR, FAR, CHANCES };  // the side outputs
enum { HIGH_BINS = BINS - LOW_BINS, HIGH_BANDS = BANDS - LOW_BINS };

enum { PANEL = 32 };
_Static_assert((int)HIGH_BANDS <= PANEL, "describe() has room for one panel of high bands");

static inline int whole_panels(int columns) { return (columns + PANEL - 1) / PANEL * PANEL; }

// The right side of a product, in panels of PANEL columns. Strides count elements.
// Halves are bfloat16, with each two vectors of columns interleaved.
typedef struct {
    const void *data;
    bool is_half;
    int depth, columns;
    ptrdiff_t row_stride, panel_stride;
} Matrix;

// A layer that is applied to each low bin: [outputs, inputs].
typedef struct {
    const float *weights;
    int outputs, inputs;
} BinLayer;

// The gates are in the order admit, keep, show, candidate, and scaled so that each goes through a sigmoid.
typedef struct {
    Matrix input, hidden;
    const float *bias;
} Lstm;

typedef struct {
    BinLayer local, summary, refine, head;
    Matrix encode, notice, remind, decode;
    const float *encode_bias, *notice_bias, *decode_bias, *recall_rates;
    Lstm lower, upper;
    int width, contexts, noticed, rates;
} Network;

typedef struct {
    float re, im;
} Complex;

// A real transform of two hops, by way of a complex one of `size`: a hop, or more if there is a chirp.
typedef struct {
    int hop, size;
    const float *window;
    const Complex *turns, *roots, *chirp, *chirp_spectrum;
} Transform;

// Where each part of a row's state starts. A new stream's is zero, apart from the first three.
// A release clears all from `sums` on.
typedef struct {
    int dry, keep_key_tones, release, history, overlap, level, low_bins, top, spoken;
    int sums, long_sums, lower, upper, caller, removed, alone, size;
} Offsets;

// Constants are listed once, by their modules and names in Python: to be declared here, and read in descriptions.h.
#define AS_FLOAT(module, name) float name;
#define AS_DOUBLE(name) double name;
#define AS_RAMP(name) Ramp name;

#define DENOISE_CONSTANTS(X)                                                                                      \
    X(features, MEMORY) X(features, LONG_MEMORY) X(features, SILENCE) X(features, DYNAMIC_RANGE)                  \
    X(features, LOG_SCALE) X(steady, SMOOTHING) X(steady, RISE) X(steady, DEEPEST) X(steady, MARGIN)              \
    X(steady, TINY) X(release, WORD) X(release, LEAST_REMOVED)

typedef struct {
    Network network;
    Transform transform;
    Matrix bins_to_bands, bands_to_bins;
    const float *bins_to_power;
    int channels, top_bins;
    Offsets at;
    DENOISE_CONSTANTS(AS_FLOAT)
} Denoiser;

// These are all of speech/leveller.py.
#define LEVEL_CONSTANTS(X)                                                                                        \
    X(SMOOTHING) X(FLOOR_FALL) X(FLOOR_RISE) X(ENVELOPE_FALL) X(LONGEST_PULL) X(WIDER_WHILE_UNSURE)               \
    X(LEAST_MEMORY) X(TRUSTED_MEMORY) X(SURE_MEMORY) X(MOST_MEMORY) X(LOUDER_HOPS) X(FAINTER_HOPS)                \
    X(REASSURING_HOPS) X(FORGIVING_HOPS) X(WIPE) X(HOLD_HOPS) X(FADE_HOPS) X(GAIN_FALL) X(GAIN_RISE) X(KNEE)      \
    X(CEILING) X(RELEASE_HOPS) X(RECENT_MEMORY) X(NEW_TALKER_HOPS) X(DISTANT_GAIN)
#define LEVEL_RAMPS(X)                                                                                            \
    X(NOT_SILENT) X(PERIODIC) X(LOW_SHARE) X(AUDIBLE) X(VOICE_ABOVE_FLOOR) X(CONSONANT_ABOVE_FLOOR)               \
    X(NEAR_ENVELOPE) X(LEARNED) X(FAR_LOUDER) X(FAR_FAINTER) X(WORTH_FOLLOWING) X(FULL_DOUBT) X(BOOSTED)           \
    X(IS_SPEECH) X(NEW_TALKER) X(DISTANT) X(STRAY) X(STRAY_PEAKS) X(WORTH_RAISING)
#define LEVEL_STATE(X)                                                                                            \
    X(peak) X(power) X(memory) X(trust) X(doubt) X(presence) X(gain_db) X(gain_from) X(gain_to) X(floor)          \
    X(talker) X(envelope) X(recent) X(recent_memory) X(distance) X(talker_distance)

enum { MOST_CELLS = 1024 };

typedef struct {
    double no, yes;
} Ramp;

typedef struct {
    LEVEL_STATE(AS_DOUBLE)
} LevelState;

// A row's state. A new stream's is zero, apart from the first two.
typedef struct {
    float target, max_gain, started;
    float state[sizeof(LevelState) / sizeof(float)];  // copied in and out, since a row is not aligned for doubles
    float samples[];                                  // of this hop, and then the cells
} LevelRow;

typedef struct {
    int hop, cells, cells_per_hop, pitch_window, shortest_lag, longest_lag;
    LevelState at_start;
    LEVEL_CONSTANTS(AS_DOUBLE)
    LEVEL_RAMPS(AS_RAMP)
} Leveller;

// How many frames, each two hops long, these samples complete.
static inline ptrdiff_t frames_in(const Denoiser *d, ptrdiff_t samples) {
    return samples < d->transform.hop ? 0 : samples / d->transform.hop - 1;
}

// [rows, channels, samples] or [rows, values], with the last axis contiguous. Strides count floats.
typedef struct {
    float *data;
    ptrdiff_t row_stride, channel_stride;
} Rows;

// The kernels as compiled for one instruction set.
typedef struct {
    const char *name;
    int lanes;
    // The last `waiting` samples of the history come before the input. Returns false if memory ran out.
    bool (*denoise)(const Denoiser *, int rows, ptrdiff_t samples, int waiting, Rows input, Rows state, Rows output,
                    Rows chances);
    // `phase` is how far into a hop the input starts. `near` and `far` have a value for each hop, or no data.
    void (*level)(const Leveller *, int rows, ptrdiff_t samples, int phase, Rows input, Rows state, Rows output,
                  Rows near, Rows far);
    void (*elu)(ptrdiff_t count, const float *x, float *y);
    void (*project)(int count, int depth, int outputs, Rows lines, Rows weight, Rows result);
} Path;
