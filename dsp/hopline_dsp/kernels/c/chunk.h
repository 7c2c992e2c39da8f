// The frames that go through a stage together, and their working memory.
#pragma once

#include <stdlib.h>

#include "vector.h"

// Enough frames to repay reading the weights, and few enough to stay in the cache.
enum { CHUNK = 48 };

// Each buffer is listed once, to be declared and freed. Unless noted, it has one entry for each frame.
#define BUFFERS(X)                                                                                  \
    X(spectra)   /* [count, channels, 2, pitch] */                                                  \
    X(previous)  /* [count, channels, 2, LOW_BINS]: the frame before, rotated to line up */         \
    X(described) X(per_bin) X(encoded) X(gates) X(hidden) X(noticed) X(compared) X(decoded)         \
    X(refined) X(gains) /* for one frame at a time */                                               \
    X(points) X(other_points) /* for the transform */
#define DECLARE_BUFFER(name) float *name;
#define FREE_BUFFER(name) free(c->name);

// Frames are numbered with the row changing fastest.
typedef struct {
    int rows, count;
    Rows input, state, output, told, echo, agent;
    EchoPast **pasts;
    ptrdiff_t start;  // of the first frame in the input; below zero, it lies in the history
    float level[CHUNK], sounding[CHUNK];  // of the denoiser
    float in_reach[CHUNK];                // of the canceller

    int pitch;  // of a spectrum: from its real parts to its imaginary ones
    BUFFERS(DECLARE_BUFFER)
    bool out_of_memory;
} Chunk;

// Each buffer is an allocation of its own, so that AddressSanitizer sees where it ends.
static float *reserve(Chunk *c, size_t floats) {
    void *buffer = NULL;
    c->out_of_memory |= posix_memalign(&buffer, 64, floats * sizeof(float)) != 0;
    return buffer;
}

static void free_buffers(Chunk *c) { BUFFERS(FREE_BUFFER) }

INLINE float *state_of(const Chunk *c, int frame) { return c->state.data + frame % c->rows * c->state.row_stride; }

INLINE float *spectrum_of(const Framing *f, const Chunk *c, int frame, int channel) {
    return c->spectra + (frame * f->inputs + channel) * 2 * c->pitch;
}

// The last two hops of input before this step.
INLINE float *history_of(const Framing *f, float *state, int channel) { return state + channel * 2 * f->transform.hop; }

// Where a frame starts in `signal`, which has `step` values a frame.
INLINE float *place_of(const Chunk *c, Rows signal, int frame, int channel, int step) {
    return signal.data + frame % c->rows * signal.row_stride + channel * signal.channel_stride + frame / c->rows * step;
}

INLINE float side_input(const Chunk *c, Rows values, int frame) { return values.data ? *place_of(c, values, frame, 0, 1) : 0; }

INLINE Rows starting_at(Rows signal, int row, ptrdiff_t offset) {
    if (signal.data) signal.data += row * signal.row_stride + offset;
    return signal;
}
