/* Cross-entropy in the style of a vendor library: a descriptor fixes the shape, and the caller owns the workspace. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct { int64_t rows, classes; } Descriptor;

Descriptor *create(int64_t rows, int64_t classes) {
    Descriptor *descriptor = malloc(sizeof *descriptor);
    if (descriptor) *descriptor = (Descriptor){rows, classes};
    return descriptor;
}

size_t workspace_size(const Descriptor *descriptor) { return descriptor->classes * sizeof(float); }

/* Returns 0, or 1 if the workspace is too small. */
int cross_entropy(const Descriptor *descriptor, float *workspace, size_t size, float *loss, const float *logits,
                  const int64_t *target) {
    if (size < workspace_size(descriptor)) return 1;
    for (int64_t row = 0; row < descriptor->rows; row++, logits += descriptor->classes) {
        float largest = -INFINITY, total = 0;
        for (int64_t i = 0; i < descriptor->classes; i++) largest = fmaxf(largest, logits[i]);
        for (int64_t i = 0; i < descriptor->classes; i++) workspace[i] = expf(logits[i] - largest);
        for (int64_t i = 0; i < descriptor->classes; i++) total += workspace[i];
        loss[row] = largest + logf(total) - logits[target[row]];
    }
    return 0;
}

void destroy(Descriptor *descriptor) { free(descriptor); }
