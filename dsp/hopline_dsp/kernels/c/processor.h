// Which paths this processor can run, and its handling of denormal numbers.
#pragma once

#include "kernels.h"

enum { MOST_PATHS = 3 };

extern const Path portable_path, avx2_path, avx512_path;

// Fastest first. Returns how many there are.
static int usable_paths(const Path *paths[MOST_PATHS]) {
    int count = 0;
#ifdef __x86_64__
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f")) paths[count++] = &avx512_path;
    if (avx2) paths[count++] = &avx2_path;
#endif
    paths[count++] = &portable_path;
    return count;
}

// A denormal number can cost a hundred times a normal one, so the kernels run with them taken for zero.
#if defined(__x86_64__)
#include <xmmintrin.h>
enum { NO_DENORMALS = 0x8040 };
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
enum { NO_DENORMALS = 1 << 24 };
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
enum { NO_DENORMALS = 0 };
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) {}
#endif
