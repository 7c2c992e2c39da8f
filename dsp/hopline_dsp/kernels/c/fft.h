// A complex Fourier transform of any size. Each lane of a vector holds a different frame, so nothing is shuffled.
#pragma once

#include "vector.h"

typedef struct {
    Vector re, im;
} Point;

INLINE Point plus(Point a, Point b) { return (Point){a.re + b.re, a.im + b.im}; }
INLINE Point minus(Point a, Point b) { return (Point){a.re - b.re, a.im - b.im}; }
INLINE Point conjugate(Point a) { return (Point){a.re, -a.im}; }
INLINE Point times(Point a, Complex b) { return (Point){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }

// One of Stockham's passes, which need no reordering. `done` is the product of the radices before it.
INLINE void pass(const Transform *t, const Point *restrict x, Point *restrict y, int done, int radix) {
    const Complex *roots = t->roots;
    int apart = t->size / radix;
    for (int group = 0; group < apart; group += done)
        for (int i = 0; i < done; i++) {
            const Point *in = x + group + i;
            Point *out = y + radix * group + i;
            if (radix == 4) {
                Point even = plus(in[0], in[2 * apart]), odd = plus(in[apart], in[3 * apart]);
                Point near = minus(in[0], in[2 * apart]), far = minus(in[apart], in[3 * apart]);
                Point turned = {far.im, -far.re};
                out[0] = plus(even, odd);
                out[done] = times(plus(near, turned), roots[group]);
                out[2 * done] = times(minus(even, odd), roots[2 * group]);
                out[3 * done] = times(minus(near, turned), roots[3 * group]);
            } else if (radix == 2) {
                out[0] = plus(in[0], in[apart]);
                out[done] = times(minus(in[0], in[apart]), roots[group]);
            } else {
                // Outputs k and radix - k share their products, as do inputs r and radix - r.
                Point total = in[0];
                for (int r = 1; r < radix; r++) total = plus(total, in[r * apart]);
                out[0] = total;
                for (int k = 1; k <= radix / 2; k++) {
                    Point cosines = in[0], sines = {{0}, {0}};
                    for (int r = 1; r <= radix / 2; r++) {
                        Point a = in[r * apart], b = in[(radix - r) * apart], sum = plus(a, b), gap = minus(a, b);
                        Complex root = roots[r * k % radix * apart];
                        cosines = plus(cosines, (Point){sum.re * root.re, sum.im * root.re});
                        sines = plus(sines, (Point){-gap.im * root.im, gap.re * root.im});
                    }
                    out[k * done] = times(plus(cosines, sines), roots[k * group]);
                    out[(radix - k) * done] = times(minus(cosines, sines), roots[(radix - k) * group]);
                }
            }
        }
}

// The result is in points[0]. The two buffers may have changed places.
static void factored_fft(const Transform *t, Point *points[2]) {
    for (int done = 1, radix; done < t->size; done *= radix) {
        int left = t->size / done;
        for (radix = left % 4 ? 2 : 4; left % radix;) radix++;
        Point *x = points[0], *y = points[1];
        if (radix == 4) pass(t, x, y, done, 4);
        else if (radix == 2) pass(t, x, y, done, 2);
        else if (radix == 3) pass(t, x, y, done, 3);
        else if (radix == 5) pass(t, x, y, done, 5);
        else pass(t, x, y, done, radix);
        points[0] = y, points[1] = x;
    }
}

// A hop of points. If that has a large prime factor, Bluestein's chirp turns the transform into a convolution.
static void fft(const Transform *t, Point *points[2]) {
    if (t->chirp) {
        for (int i = 0; i < t->size; i++)
            points[0][i] = i < t->hop ? times(points[0][i], t->chirp[i]) : (Point){{0}, {0}};
        factored_fft(t, points);
        for (int i = 0; i < t->size; i++) points[0][i] = conjugate(times(points[0][i], t->chirp_spectrum[i]));
    }
    factored_fft(t, points);
    if (t->chirp)
        for (int i = 0; i < t->hop; i++) points[0][i] = times(conjugate(points[0][i]), t->chirp[i]);
}
