// The body of silu.c, which includes it once for each width of vector.
// It takes WIDTH, TARGET, NAMED(name), INTRINSIC(name) and VECTOR.

#define ALL(number) INTRINSIC(set1_ps)(number)
#define LOAD INTRINSIC(loadu_ps)
#define STORE INTRINSIC(storeu_ps)
#define MULTIPLY_ADD INTRINSIC(fmadd_ps)

// 1 + exp(-y), within 2e-7. exp(-y) is 2^n exp(rest), with n whole and the rest under log(2) / 2.
TARGET INLINE VECTOR NAMED(over_sigmoid)(VECTOR y) {
    typedef unsigned Bits __attribute__((vector_size(sizeof(VECTOR))));
    y = INTRINSIC(max_ps)(INTRINSIC(min_ps)(y, ALL(STEEPEST)), ALL(-STEEPEST));
    VECTOR rounded = MULTIPLY_ADD(y, ALL(-1.44269504f), ALL(ROUNDER)), n = rounded - ROUNDER;
    VECTOR rest = INTRINSIC(fmsub_ps)(n, ALL(-0.69314718f), y);
    VECTOR series = MULTIPLY_ADD(rest, ALL(0.00829031f), ALL(0.04189793f));
    series = MULTIPLY_ADD(series, rest, ALL(0.16667636f));
    series = MULTIPLY_ADD(series, rest, ALL(0.49999149f));
    series = MULTIPLY_ADD(series, rest, ALL(0.99999970f));
    series = MULTIPLY_ADD(series, rest, ALL(1.0f));
    return MULTIPLY_ADD(series, (VECTOR)((Bits)rounded << 23), ALL(1.0f));
}

// Its moments are summed in the order of site.c's, and so come out the same to the bit.
TARGET INLINE void NAMED(sweep)(const Site site, size_t index, bool backward) {
    typedef VECTOR Block[LARGEST_BLOCK / WIDTH];
    size_t first = index * site.block, left = site.channels - first;
    size_t bytes = sizeof(float) * (left < site.block ? left : site.block);
    Block scale = {0}, shift = {0}, sums = {0}, squares = {0}, of_scale = {0}, of_shift = {0};
    memcpy(scale, site.scale + first, bytes);
    memcpy(shift, site.shift + first, bytes);

    size_t end = (first + site.block) * site.area, span = TILE * site.block;
    for (size_t start = first * site.area; start < end; start += span) {
        size_t stop = start + span < end ? start + span : end;
        for (size_t part = 0; part < site.block / WIDTH; part++) {
            VECTOR sum = {0}, square = {0}, along_x = {0}, along_one = {0};
            for (size_t at = start + part * WIDTH; at < stop; at += site.block) {
                VECTOR x = LOAD(site.x + at), y = MULTIPLY_ADD(x, scale[part], shift[part]);
                if (!backward) {
                    STORE(site.result + at, y / NAMED(over_sigmoid)(y));
                    continue;
                }
                VECTOR gate = 1.0f / NAMED(over_sigmoid)(y);
                VECTOR gradient = LOAD(site.dy + at) * MULTIPLY_ADD(y * gate, 1.0f - gate, gate);
                sum += x;
                square += x * x;
                along_x = MULTIPLY_ADD(gradient, x, along_x);
                along_one += gradient;
                STORE(site.dx + at, gradient * scale[part]);
            }
            sums[part] += sum;
            squares[part] += square;
            of_scale[part] += along_x;
            of_shift[part] += along_one;
        }
    }

    if (!backward) return;
    memcpy(site.sums + first, sums, bytes);
    memcpy(site.squares + first, squares, bytes);
    memcpy(site.scale_gradient + first, of_scale, bytes);
    memcpy(site.shift_gradient + first, of_shift, bytes);
}

TARGET static void NAMED(sweep_block)(const Site* site, size_t index) {
    if (site->dy) {
        NAMED(sweep)(*site, index, true);
    } else {
        NAMED(sweep)(*site, index, false);
    }
}

#undef WIDTH
#undef TARGET
#undef NAMED
#undef INTRINSIC
#undef VECTOR
