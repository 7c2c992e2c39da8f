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
    int width, contexts, noticed, rates, may_invert;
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

// A stage on frames of two hops. A row's state starts with two hops of each input, and then a hop of each output.
typedef struct {
    Transform transform;
    int inputs, outputs;
} Framing;

static inline int framing_size(const Framing *f) { return (2 * f->inputs + f->outputs) * f->transform.hop; }

// How many frames these samples complete.
static inline ptrdiff_t frames_in(const Framing *f, ptrdiff_t samples) {
    return samples < f->transform.hop ? 0 : samples / f->transform.hop - 1;
}

// Where each further part of a row's state starts. A new stream's is zero, apart from the first three.
// A release clears all from `sums` on.
typedef struct {
    int dry, keep_key_tones, release, level, low_bins, top, spoken, hush, has_agent;
    int sums, long_sums, lower, upper, caller, removed, alone, size;
} Offsets;

// Constants are listed once, by their modules and names in Python: to be declared here, and read in descriptions.h.
#define AS_FLOAT(module, name) float name;
#define AS_DOUBLE(name) double name;
#define AS_RAMP(name) Ramp name;

#define DENOISE_CONSTANTS(X)                                                                                      \
    X(features, MEMORY) X(features, LONG_MEMORY) X(features, SILENCE) X(features, DYNAMIC_RANGE)                  \
    X(features, LOG_SCALE) X(steady, SMOOTHING) X(steady, RISE) X(steady, DEEPEST) X(steady, MARGIN)              \
    X(steady, TINY) X(release, WORD) X(release, SURE) X(release, LEAST_REMOVED) X(release, SENTENCE_GAP)          \
    X(release, HEAD_START)

typedef struct {
    Framing framing;
    Network network;
    Matrix bins_to_bands, bands_to_bins;
    const float *bins_to_power;
    int channels, top_bins;
    Offsets at;
    DENOISE_CONSTANTS(AS_FLOAT)
} Denoiser;

// The geometry of speech/echo/.
enum { ECHO_BANDS = 72, ECHO_HIGH_BANDS = ECHO_BANDS - LOW_BINS, FIRST_PITCH_BIN = 4, PITCH_BINS = 40 };
enum { LAGS = 112, TRAITS = 16, SKETCH = 2 * PITCH_BINS + TRAITS, OUTLINE = 2 * LOW_BINS + 1 };
enum { ECHO_TAPS = 16, EARLY_TAPS = 2, HISTORY = LAGS + ECHO_TAPS };
enum { ECHO_PLANES = 9, BAND_PLANES = 4, OVERALL = BAND_PLANES * ECHO_HIGH_BANDS + 11, ECHO_CONTEXTS = 2 };
enum { ECHO, AGENT, ECHO_DELAY, ECHO_POWER, ECHO_TOLD };  // the side outputs
_Static_assert((int)ECHO_TOLD == CHANCES, "kernels/spectral.py makes room for as many of either");

#define ECHO_CONSTANTS(X)                                                                                         \
    X(hearing, FAINT) X(hearing, SOUND) X(hearing, LOG_SCALE) X(hearing, USUAL_LOG) X(hearing, SMOOTHING)         \
    X(hearing, FLOOR_RISE) X(hearing, MASKING) X(delay, PRIOR) X(delay, CHANGE) X(delay, MOST_EVIDENCE)           \
    X(delay, SURE) X(delay, FIRST_LOCK) X(delay, LATER_LOCK) X(linear, DRIFT) X(linear, LEAST_DOUBT)              \
    X(linear, ERROR_SMOOTHING) X(linear, LEARNT) X(clues, FADING) X(clues, MOST_RATIO) X(clues, COUPLING_FALL)    \
    X(clues, COUPLING_RISE) X(clues, LONGEST_PULL) X(clues, LOUD_ENOUGH) X(clues, PEAK_FADING)                    \
    X(clues, HALF_SURE) X(canceller, UNLIKELY) X(canceller, LOUDNESS_FADING) X(canceller, LOUDEST)                \
    X(canceller, REACH) X(canceller, SPEAKING) X(canceller, UNDER_PEAK) X(canceller, AGENT_FADING)                \
    X(canceller, BETWEEN_WORDS) X(canceller, LEAST_FALL)

typedef struct {
    Matrix first, second;
    const float *first_bias, *second_bias;
} Sketcher;

typedef struct {
    Framing framing;
    Sketcher sketchers[2];  // of the microphone and the reference
    BinLayer local, summary, refine, head;
    Matrix encode, decode;
    Lstm lstm;
    const float *encode_bias, *decode_bias, *shares;
    int width, high_edges[ECHO_HIGH_BANDS + 1];
    ECHO_CONSTANTS(AS_FLOAT)
} Canceller;

typedef struct {
    float smoothed[ECHO_BANDS], floor[ECHO_BANDS], contrast[LOW_BINS], previous[2][PITCH_BINS];
} Ear;

// The reference's last hops, in rings that run from the row's `newest` to older ones. This is most of a call's state, so
// it is changed where it lies. A step of up to SPARE_HOPS overwrites nothing that it reads, and so can be tried again.
enum { SPARE_HOPS = 8, RING = HISTORY + SPARE_HOPS };
typedef struct {
    float sketches[RING][SKETCH], high_bands[RING][ECHO_HIGH_BANDS];
    uint32_t low_bins[RING][LOW_BINS];  // pairs of bfloat16
} EchoPast;

// A row's state after its framing's, named as in speech/echo/. A new stream's is zero, apart from the first.
typedef struct {
    float dry, started, heard, played, peak, reach, speaking, newest;
    Ear ears[2];
    struct {
        float chances[LAGS], none, lock, waited;
    } delay;
    struct {
        float weights[ECHO_TAPS][2][LOW_BINS], doubts[ECHO_TAPS][LOW_BINS], error[LOW_BINS], loudness;
    } linear;
    struct {
        float played[ECHO_BANDS], coupling[ECHO_BANDS], learnt[ECHO_BANDS], echo[LOW_BINS], peak, age, spoken;
    } clues;
    float lstm[];
} EchoRow;

// These are all of speech/leveller.py.
#define LEVEL_CONSTANTS(X)                                                                                        \
    X(SMOOTHING) X(FLOOR_FALL) X(FLOOR_RISE) X(ENVELOPE_FALL) X(LONGEST_PULL) X(WIDER_WHILE_UNSURE)               \
    X(LEAST_MEMORY) X(TRUSTED_MEMORY) X(SURE_MEMORY) X(MOST_MEMORY) X(LOUDER_HOPS) X(FAINTER_HOPS)                \
    X(REASSURING_HOPS) X(FORGIVING_HOPS) X(WIPE) X(HOLD_HOPS) X(FADE_HOPS) X(GAIN_FALL) X(GAIN_RISE) X(KNEE)      \
    X(CEILING) X(RELEASE_HOPS) X(RECENT_MEMORY) X(RECENT_FADE) X(NEW_TALKER_HOPS) X(DISTANT_GAIN)               \
    X(STRAY_HOPS) X(UNKNOWN_UNDER) X(FARTHER_WHILE_NEW)
#define LEVEL_RAMPS(X)                                                                                            \
    X(NOT_SILENT) X(PERIODIC) X(LOW_SHARE) X(AUDIBLE) X(VOICE_ABOVE_FLOOR) X(CONSONANT_ABOVE_FLOOR)               \
    X(NEAR_ENVELOPE) X(LEARNED) X(FAR_LOUDER) X(FAR_FAINTER) X(WORTH_FOLLOWING) X(FULL_DOUBT) X(BOOSTED)           \
    X(IS_SPEECH) X(NEW_TALKER) X(DISTANT) X(FARTHER) X(STRAY) X(STRAY_PEAKS) X(WORTH_RAISING) X(KNOWN_STRAY)
#define LEVEL_STATE(X)                                                                                            \
    X(peak) X(power) X(memory) X(trust) X(doubt) X(presence) X(gain_db) X(gain_from) X(gain_to) X(floor)          \
    X(talker) X(envelope) X(recent) X(recent_memory) X(distance) X(talker_distance) X(strays) X(loudest)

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

// [rows, channels, samples] or [rows, values], with the last axis contiguous. Strides count floats.
typedef struct {
    float *data;
    ptrdiff_t row_stride, channel_stride;
} Rows;

// One step of a stage on frames. The last `waiting` samples of the history come before the input.
typedef struct {
    int rows, waiting;
    ptrdiff_t samples;
    Rows input, state, output, told;
    Rows echo, agent;  // side inputs, which may have no data
    EchoPast **pasts;  // the canceller's, one for each row
} Step;

// The side inputs of the gain control, which may have no data.
typedef struct {
    Rows near, far, echo;
} LevelInputs;

// The kernels as compiled for one instruction set.
typedef struct {
    const char *name;
    int lanes;
    // These return false if memory ran out.
    bool (*denoise)(const Denoiser *, const Step *);
    bool (*cancel)(const Canceller *, const Step *);
    // `phase` is how far into a hop the input starts.
    void (*level)(const Leveller *, int rows, ptrdiff_t samples, int phase, Rows input, Rows state, Rows output,
                  const LevelInputs *);
    void (*elu)(ptrdiff_t count, const float *x, float *y);
    void (*project)(int count, int depth, int outputs, Rows lines, Rows weight, Rows result);
} Path;
