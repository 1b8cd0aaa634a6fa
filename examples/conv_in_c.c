/* A float32 convolution that kernelproof can test, through files alone.
 *
 *     cc -O2 -o conv examples/conv_in_c.c
 *     kernelproof sweep --exec './conv {case}' --op conv --dtype float32
 *
 * Compile with -DPLANT_BUG to see a sweep find a mistake that only uneven padding exposes.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIP = 77 };

static const char *folder;

static void fail(const char *what) {
    fprintf(stderr, "%s: cannot use %s\n", folder, what);
    exit(1);
}

static FILE *open_in_case(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) fail(name);
    return file;
}

/* params.txt holds a key and one word on each line. The word lasts until the next call. */
static const char *word(const char *wanted) {
    static char key[64], value[32768];
    FILE *file = open_in_case("params.txt", "r");
    while (fscanf(file, "%63s %32767s", key, value) == 2) {
        if (strcmp(key, wanted) == 0) {
            fclose(file);
            return value;
        }
    }
    fail(wanted);
    return NULL;
}

static int is(const char *key, const char *value) { return strcmp(word(key), value) == 0; }

static long number(const char *key) { return atol(word(key)); }

/* Depth, height and width. A problem with fewer dimensions has sizes of 1 in front. */
static void per_dimension(const char *prefix, long values[3]) {
    for (int axis = 0; axis < 3; axis++) {
        char key[64];
        snprintf(key, sizeof key, "%s_%c", prefix, "dhw"[axis]);
        values[axis] = number(key);
    }
}

static float *read_floats(const char *name, size_t count) {
    float *values = malloc(count * sizeof(float) + 1);
    FILE *file = open_in_case(name, "rb");
    if (!values || fread(values, sizeof(float), count, file) != count) fail(name);
    fclose(file);
    return values;
}

typedef struct {
    long channels, cells;
    int channels_last;
} Layout;

static long offset(Layout layout, long outer, long channel, long cell) {
    return layout.channels_last ? (outer * layout.cells + cell) * layout.channels + channel
                                : (outer * layout.channels + channel) * layout.cells + cell;
}

static long in[3], out[3], window[3], stride[3], dilation[3], pad[3];

/* The input cell that a tap reads for an output cell, or -1 in the padding. */
static long source_cell(long cell, long tap) {
    long source = 0, step = 1;
    for (int axis = 2; axis >= 0; axis--) {
        long at = cell % out[axis] * stride[axis] - pad[axis] + tap % window[axis] * dilation[axis];
        if (at < 0 || at >= in[axis]) return -1;
        source += at * step;
        step *= in[axis];
        cell /= out[axis];
        tap /= window[axis];
    }
    return source;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s CASE_FOLDER\n", argv[0]);
        return 2;
    }
    folder = argv[1];
    if (!is("schema_version", "1")) fail("this version of params.txt");
    if (!is("op", "conv") || !is("dtype", "float32") || !is("out_dtype", "float32") || !is("epilogue", "none"))
        return SKIP;

    per_dimension("in", in);
    per_dimension("out", out);
    per_dimension("window", window);
    per_dimension("stride", stride);
    per_dimension("dilation", dilation);
#ifdef PLANT_BUG
    per_dimension("pad_after", pad);
#else
    per_dimension("pad_before", pad);
#endif
    long batch = number("batch"), groups = number("groups");
    int channels_last = is("layout", "channels_last");
    Layout xs = {number("channels"), in[0] * in[1] * in[2], channels_last};
    Layout ws = {xs.channels / groups, window[0] * window[1] * window[2], channels_last};
    Layout ys = {number("out_channels"), out[0] * out[1] * out[2], channels_last};

    float *x = read_floats("x.bin", number("x_count"));
    float *w = read_floats("w.bin", number("w_count"));
    float *bias = number("bias") ? read_floats("bias.bin", ys.channels) : NULL;
    size_t count = number("out_count");
    float *y = malloc(count * sizeof(float) + 1);
    if (!y) fail("that much memory");

    for (long n = 0; n < batch; n++)
        for (long k = 0; k < ys.channels; k++)
            for (long cell = 0; cell < ys.cells; cell++) {
                long first_channel = k / (ys.channels / groups) * ws.channels;
                float sum = 0;
                for (long tap = 0; tap < ws.cells; tap++) {
                    long source = source_cell(cell, tap);
                    for (long c = 0; source >= 0 && c < ws.channels; c++)
                        sum += x[offset(xs, n, first_channel + c, source)] * w[offset(ws, k, c, tap)];
                }
                y[offset(ys, n, k, cell)] = bias ? sum + bias[k] : sum;
            }

    FILE *file = open_in_case("actual.bin", "wb");
    if (fwrite(y, sizeof(float), count, file) != count || fclose(file) != 0) fail("actual.bin");
    free(x);
    free(w);
    free(bias);
    free(y);
    return 0;
}
