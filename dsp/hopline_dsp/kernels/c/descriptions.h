// Reads each stage from the dictionary that its Python side makes, and checks that the sizes fit together.
#pragma once

#include "boundary.h"

#define READ_CONSTANT(module, name) d->name = read_double(r, #module, #name);
#define READ_LEVEL_CONSTANT(name) READ_CONSTANT(leveller, name)
#define READ_LEVEL_RAMP(name) d->name = read_ramp(r, "leveller", #name);
#define LEVEL_SIZE(name, most) within(read_double(r, "leveller", #name), #name, 1, most)
#define READ_START(name) d->at_start.name = read_number(r, #name);

static BinLayer read_bin_layer(Reader *r, const char *name, int outputs, int inputs) {
    Py_ssize_t shape[] = {outputs, inputs};
    const float *weights = read_floats(r, name, 2, shape);
    return (BinLayer){weights, shape[0], shape[1]};
}

static Lstm read_lstm(Reader *r, const char *input, const char *hidden, const char *bias, int width) {
    Lstm lstm = {.input = read_matrix(r, input, width, 4 * width)};
    lstm.hidden = read_matrix(r, hidden, width, 4 * width);
    lstm.bias = read_vector(r, bias, lstm.input.columns);
    return lstm;
}

static void read_network(Reader *r, Network *n) {
    n->width = read_size(r, "width", 1, LARGEST_SIZE);
    n->noticed = read_size(r, "noticed", 1, LARGEST_SIZE);
    n->rates = read_size(r, "rates", 1, LARGEST_SIZE);
    n->may_invert = read_size(r, "may_invert", 0, 1);
    n->recall_rates = read_vector(r, "recall_rates", n->rates);

    n->local = read_bin_layer(r, "local", ANY, 3 * PLANES + 1);
    n->summary = read_bin_layer(r, "summary", ANY, n->local.outputs);
    n->refine = read_bin_layer(r, "refine", ANY, ANY);
    n->head = read_bin_layer(r, "head", 1 + TAPS, n->refine.outputs);
    n->contexts = n->refine.inputs - n->local.outputs - 1;
    require(n->contexts > 0, "refine", "reads no context");

    n->encode = read_matrix(r, "encode", 2 * BANDS + n->summary.outputs * LOW_BINS + TRENDS, n->width);
    n->lower = read_lstm(r, "lower_input", "lower_hidden", "lower_bias", n->width);
    n->notice = read_matrix(r, "notice", n->width, n->noticed);
    n->remind = read_matrix(r, "remind", n->rates * (n->noticed + 1), n->width);
    n->upper = read_lstm(r, "upper_input", "upper_hidden", "upper_bias", n->width);
    n->decode = read_matrix(r, "decode", n->width, n->contexts * LOW_BINS + HIGH_BANDS + VERDICTS);
    n->encode_bias = read_vector(r, "encode_bias", n->encode.columns);
    n->notice_bias = read_vector(r, "notice_bias", n->notice.columns);
    n->decode_bias = read_vector(r, "decode_bias", n->decode.columns);
}

static void read_transform(Reader *r, Transform *t) {
    t->hop = read_size(r, "hop", LOW_BINS, LARGEST_SIZE);
    t->size = read_size(r, "size", t->hop, LARGEST_SIZE);
    t->window = read_vector(r, "window", 2 * t->hop);
    t->turns = read_complex(r, "turns", t->hop + 1);
    t->roots = read_complex(r, "roots", t->size);
    if (t->size > t->hop) {
        t->chirp = read_complex(r, "chirp", t->hop);
        t->chirp_spectrum = read_complex(r, "chirp_spectrum", t->size);
    }
}

static int allot(int *used, int size) { return (*used += size) - size; }

// This and the next two return the floats in a row of state.
static int read_denoiser(Reader *r, void *stage) {
    Denoiser *d = stage;
    read_network(r, &d->network);
    read_transform(r, &d->framing.transform);
    d->framing.inputs = d->framing.outputs = d->channels = read_size(r, "channels", 1, 64);
    d->top_bins = d->framing.transform.hop < BINS ? 0 : d->framing.transform.hop + 1 - BINS;
    d->bins_to_power = read_vector(r, "bins_to_power", BINS);
    d->bins_to_bands = read_matrix(r, "bins_to_bands", HIGH_BINS, HIGH_BANDS);
    d->bands_to_bins = read_matrix(r, "bands_to_bins", HIGH_BANDS, HIGH_BINS + 1);
    DENOISE_CONSTANTS(READ_CONSTANT)

    Offsets *at = &d->at;
    at->size = framing_size(&d->framing);
    at->dry = allot(&at->size, 1);
    at->keep_key_tones = allot(&at->size, 1);
    at->release = allot(&at->size, 1);
    at->level = allot(&at->size, LOW_BINS);
    at->low_bins = allot(&at->size, d->channels * 2 * LOW_BINS);
    at->top = allot(&at->size, 2 * d->top_bins);
    at->spoken = allot(&at->size, 1);
    at->hush = allot(&at->size, 1);
    at->has_agent = allot(&at->size, 1);
    at->sums = allot(&at->size, BANDS + 2);
    at->long_sums = allot(&at->size, 2);
    at->lower = allot(&at->size, 2 * d->network.width);
    at->upper = allot(&at->size, 2 * d->network.width);
    at->caller = allot(&at->size, d->network.remind.depth);
    at->removed = allot(&at->size, 1);
    at->alone = allot(&at->size, 1);
    return at->size;
}

#define READ_SKETCHER(side)                                                                               \
    (Sketcher){read_matrix(r, side "_first", OUTLINE, PANEL), read_matrix(r, side "_second", PANEL, TRAITS + 1), \
               read_vector(r, side "_first_bias", PANEL), read_vector(r, side "_second_bias", PANEL)}

static int read_canceller(Reader *r, void *stage) {
    Canceller *d = stage;
    read_transform(r, &d->framing.transform);
    d->framing.inputs = 2, d->framing.outputs = 1;
    d->sketchers[0] = READ_SKETCHER("microphone");
    d->sketchers[1] = READ_SKETCHER("reference");
    d->width = read_size(r, "width", 1, LARGEST_SIZE);
    d->local = read_bin_layer(r, "local", ANY, ECHO_PLANES + 1);
    d->summary = read_bin_layer(r, "summary", ANY, d->local.outputs);
    d->refine = read_bin_layer(r, "refine", ANY, d->local.outputs + ECHO_CONTEXTS + 1);
    d->head = read_bin_layer(r, "head", 1, d->refine.outputs);
    d->encode = read_matrix(r, "encode", d->summary.outputs * LOW_BINS + OVERALL, d->width);
    d->lstm = read_lstm(r, "lstm_input", "lstm_hidden", "lstm_bias", d->width);
    d->decode = read_matrix(r, "decode", d->width, ECHO_CONTEXTS * LOW_BINS + ECHO_HIGH_BANDS + 1);
    d->encode_bias = read_vector(r, "encode_bias", d->encode.columns);
    d->decode_bias = read_vector(r, "decode_bias", d->decode.columns);
    d->shares = read_vector(r, "shares", ECHO_TAPS);
    const float *edges = read_vector(r, "high_edges", ECHO_HIGH_BANDS + 1);
    for (int i = 0; edges && i <= ECHO_HIGH_BANDS; i++) d->high_edges[i] = within(edges[i], "high_edges", LOW_BINS, BINS);
    ECHO_CONSTANTS(READ_CONSTANT)
    return framing_size(&d->framing) + sizeof(EchoRow) / sizeof(float) + 2 * d->width;
}

static int read_leveller(Reader *r, void *stage) {
    Leveller *d = stage;
    d->hop = read_size(r, "hop", 1, LARGEST_SIZE);
    d->pitch_window = LEVEL_SIZE(PITCH_WINDOW, MOST_CELLS / 2);
    d->longest_lag = LEVEL_SIZE(LONGEST_LAG, MOST_CELLS / 2);
    d->shortest_lag = LEVEL_SIZE(SHORTEST_LAG, d->longest_lag);
    d->cells = d->pitch_window + d->longest_lag + 2;
    d->cells_per_hop = LEVEL_SIZE(CELLS_PER_HOP, d->hop < d->cells ? d->hop : d->cells);
    LEVEL_CONSTANTS(READ_LEVEL_CONSTANT)
    LEVEL_RAMPS(READ_LEVEL_RAMP)
    LEVEL_STATE(READ_START)
    return sizeof(LevelRow) / sizeof(float) + d->hop + d->cells;
}
