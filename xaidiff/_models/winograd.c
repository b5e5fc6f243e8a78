/* 3x3 convolution with padding 1 by Winograd's F(4x4, 3x3), after Lavin and Gray (2016).
 *
 * Each 4x4 output tile is At [(G w Gt) * (Bt x B)] A: 36 products in place of 144.
 * Images are NHWC with sides divisible by 4. Kernels are [3][3][in][out], and both channel
 * counts are divisible by 16. Functions return 0, or 1 if memory ran out.
 */
#include <omp.h>
#include <stdlib.h>

/* Either way, `multiply` keeps eight sums in registers. */
#ifdef __AVX512F__
enum { LANES = 16, ROWS = 8 };
#else
enum { LANES = 8, ROWS = 4 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8") for

enum { PANEL = 16, POINTS = 36, BLOCK = 32 /* tiles that fit in L2 */ };

static const float Bt[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                               {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
static const float G[6][6] = {{1 / 4.f, 0, 0},
                              {-1 / 6.f, -1 / 6.f, -1 / 6.f},
                              {-1 / 6.f, 1 / 6.f, -1 / 6.f},
                              {1 / 24.f, 1 / 12.f, 1 / 6.f},
                              {1 / 24.f, -1 / 12.f, 1 / 6.f},
                              {0, 0, 1}};
static const float At[6][6] = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};

static const float padding[LANES];

typedef struct { long count, height, width; } Shape;

/* out = (M in)t for M of `to` x `from`. The compiler unrolls this and drops the zeros. */
INLINE void half(const float m[6][6], int transposed, int to, int from, int columns,
                 vec in[6][6], vec out[6][6]) {
    UNROLLED (int column = 0; column < columns; column++)
        UNROLLED (int i = 0; i < to; i++) {
            vec sum = -(vec){0};
            UNROLLED (int j = 0; j < from; j++) {
                float factor = transposed ? m[j][i] : m[i][j];
                if (factor != 0) sum += factor * in[j][column];
            }
            out[column][i] = sum;
        }
}

/* tile = M tile Mt */
INLINE void sandwich(const float m[6][6], int transposed, int to, int from, vec tile[6][6]) {
    vec middle[6][6];
    half(m, transposed, to, from, from, tile, middle);
    half(m, transposed, to, from, to, middle, tile);
}

/* The floats between two of a block's 36 matrices; the extra line spreads them over the cache. */
INLINE long plane(long channels) { return BLOCK * channels + 16; }

/* Where column `k` of row `c` lies in a transformed kernel: in panels, as `multiply` reads it. */
INLINE long packed(long c, long k, long in) { return (k / PANEL * in + c) * PANEL + k % PANEL; }

INLINE long tile_count(Shape s) { return s.count * s.height * s.width / 16; }

/* The index of a tile's top left pixel. */
INLINE long corner(Shape s, long tile) {
    return tile / (s.width / 4) * 4 * s.width + tile % (s.width / 4) * 4;
}

/* Transform a block of tiles: inputs (side 6, with their border) or output gradients (side 4). */
INLINE void gather(const float *image, Shape s, long channels, long first, int side, float *out) {
    int border = (side - 4) / 2;
    for (long t = 0; t < BLOCK; t++) {
        long pixel = corner(s, first + t);
        long top = pixel / s.width % s.height - border, left = pixel % s.width - border;
        int real = first + t < tile_count(s);
        for (long c = 0; c < channels; c += LANES) {
            vec tile[6][6];
            UNROLLED (int i = 0; i < side; i++)
                UNROLLED (int j = 0; j < side; j++) {
                    int inside = real && top + i >= 0 && top + i < s.height && left + j >= 0 &&
                                 left + j < s.width;
                    long at = (pixel + (i - border) * s.width + j - border) * channels + c;
                    tile[i][j] = AT(inside ? image + at : padding);
                }
            if (side == 6) sandwich(Bt, 0, 6, 6, tile);
            else sandwich(At, 1, 6, 4, tile);
            UNROLLED (int i = 0; i < 6; i++)
                UNROLLED (int j = 0; j < 6; j++)
                    AT(out + (6 * i + j) * plane(channels) + t * channels + c) = tile[i][j];
        }
    }
}

/* A ROWS x PANEL piece of the product a b, written or added to c. */
INLINE void multiply(const float *a, long a_row, long a_step, const float *b, long b_step,
                     long depth, float *c, long c_row, int add) {
    vec sum[ROWS][PANEL / LANES];
    UNROLLED (int i = 0; i < ROWS; i++)
        UNROLLED (int j = 0; j < PANEL / LANES; j++)
            sum[i][j] = add ? AT(c + i * c_row + j * LANES) : (vec){0};
    _Pragma("GCC unroll 4") for (long k = 0; k < depth; k++)
        UNROLLED (int i = 0; i < ROWS; i++)
            UNROLLED (int j = 0; j < PANEL / LANES; j++)
                sum[i][j] += a[i * a_row + k * a_step] * AT(b + k * b_step + j * LANES);
    UNROLLED (int i = 0; i < ROWS; i++)
        UNROLLED (int j = 0; j < PANEL / LANES; j++) AT(c + i * c_row + j * LANES) = sum[i][j];
}

static float *floats(long count) { return aligned_alloc(64, count * sizeof(float)); }

int convolve(const float *x, const float *w, float *y, long count, long height, long width,
             long in, long out, long threads) {
    Shape s = {count, height, width};
    long kernel = in * out + 16, scratch = POINTS * (plane(in) + plane(out));
    float *u = floats(POINTS * kernel + threads * scratch);
    if (!u) return 1;
#pragma omp parallel num_threads(threads)
    {
        float *v = u + POINTS * kernel + omp_get_thread_num() * scratch;
        float *m = v + POINTS * plane(in);
#pragma omp for
        for (long k = 0; k < out; k += PANEL)
            for (long c = 0; c < in; c++)
                for (long lane = k; lane < k + PANEL; lane += LANES) {
                    vec tile[6][6];
                    for (int i = 0; i < 9; i++) tile[i / 3][i % 3] = AT(w + (i * in + c) * out + lane);
                    sandwich(G, 0, 6, 3, tile);
                    UNROLLED (int i = 0; i < 6; i++)
                        UNROLLED (int j = 0; j < 6; j++)
                            AT(u + (6 * i + j) * kernel + packed(c, lane, in)) = tile[i][j];
                }
#pragma omp for
        for (long first = 0; first < tile_count(s); first += BLOCK) {
            gather(x, s, in, first, 6, v);
            for (int p = 0; p < POINTS; p++)
                for (long k = 0; k < out; k += PANEL)
                    for (long t = 0; t < BLOCK; t += ROWS)
                        multiply(v + p * plane(in) + t * in, in, 1, u + p * kernel + k * in, PANEL,
                                 in, m + p * plane(out) + t * out + k, out, 0);
            for (long t = 0; t < BLOCK && first + t < tile_count(s); t++) {
                float *target = y + corner(s, first + t) * out;
                for (long k = 0; k < out; k += LANES) {
                    vec tile[6][6];
                    UNROLLED (int i = 0; i < 6; i++)
                        UNROLLED (int j = 0; j < 6; j++)
                            tile[i][j] = AT(m + (6 * i + j) * plane(out) + t * out + k);
                    sandwich(At, 0, 4, 6, tile);
                    UNROLLED (int i = 0; i < 4; i++)
                        UNROLLED (int j = 0; j < 4; j++)
                            AT(target + (i * width + j) * out + k) = tile[i][j];
                }
            }
        }
    }
    free(u);
    return 0;
}

/* dw = Gt [sum over tiles of (Bt x B) * (A dy At)] G */
int kernel_gradient(const float *x, const float *dy, float *dw, long count, long height,
                    long width, long in, long out, long threads) {
    Shape s = {count, height, width};
    long kernel = in * out + 16, scratch = POINTS * (kernel + plane(in) + plane(out));
    long blocks = (tile_count(s) + BLOCK - 1) / BLOCK, shares = threads < blocks ? threads : blocks;
    float *all = floats(shares * scratch);
    if (!all) return 1;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long share = 0; share < shares; share++) {
            float *du = all + share * scratch, *v = du + POINTS * kernel;
            float *z = v + POINTS * plane(in);
            for (long block = share; block < blocks; block += shares) {
                gather(x, s, in, block * BLOCK, 6, v);
                gather(dy, s, out, block * BLOCK, 4, z);
                for (int p = 0; p < POINTS; p++)
                    for (long k = 0; k < out; k += PANEL)
                        for (long c = 0; c < in; c += ROWS)
                            multiply(v + p * plane(in) + c, 1, in, z + p * plane(out) + k, out,
                                     BLOCK, du + p * kernel + packed(c, k, in), PANEL, block != share);
            }
        }
#pragma omp for
        for (long k = 0; k < out; k += PANEL)
            for (long c = 0; c < in; c++)
                for (long lane = k; lane < k + PANEL; lane += LANES) {
                    vec tile[6][6] = {0};
                    for (long share = 0; share < shares; share++)
                        UNROLLED (int i = 0; i < 6; i++)
                            UNROLLED (int j = 0; j < 6; j++)
                                tile[i][j] += AT(all + share * scratch + (6 * i + j) * kernel +
                                                 packed(c, lane, in));
                    sandwich(G, 1, 3, 6, tile);
                    for (int i = 0; i < 9; i++) AT(dw + (i * in + c) * out + lane) = tile[i / 3][i % 3];
                }
    }
    free(all);
    return 0;
}
