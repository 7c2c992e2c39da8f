// Lets a removed voice back in, as speech/denoise/release.py.
#pragma once

#include "chunk.h"

// None of the chunk's rows is due before so many more frames, up to `most`.
static int frames_left(const Denoiser *d, const Chunk *c, int most) {
    float left = most;
    for (int row = 0; row < c->rows; row++) left = MIN(left, state_of(c, row)[d->at.release] - state_of(c, row)[d->at.alone]);
    return MAX(left, 1);
}

static void count_towards_release(const Denoiser *d, float *state, const float *chances) {
    const Offsets *at = &d->at;
    bool is_caller = chances[SPEECH] > 0.5f, is_removed = chances[VOICE] > 0.5f && !is_caller;
    state[at->spoken] = is_caller ? MIN(state[at->spoken] + 1, d->WORD) : 0;
    bool has_gone = state[at->spoken] < d->WORD;
    state[at->removed] = has_gone ? MIN(state[at->removed] + is_removed, d->LEAST_REMOVED) : 0;
    state[at->alone] = has_gone ? state[at->alone] + (state[at->removed] == d->LEAST_REMOVED) : 0;
    if (state[at->alone] >= state[at->release]) fill(state + at->sums, 0, at->size - at->sums);
}
