/* Reads Fashion-MNIST, or generates labelled images of the same form. */
#ifndef TRAIN_DATASET_H
#define TRAIN_DATASET_H

#include <stdbool.h>
#include <stdint.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10 };

typedef struct image_set {
    int count;
    uint8_t *pixels; /* count x PIXELS */
    uint8_t *labels; /* each below CLASSES */
} image_set;

typedef struct dataset {
    image_set train;
    image_set test;
    char problem[1024];
} dataset;

/* Return whether any of the four files is in the folder. */
bool dataset_exists(const char *folder);

/* Return NULL, or a message that says what is wrong with the files. */
const char *dataset_read(dataset *data, const char *folder);

void dataset_generate(dataset *data);
void dataset_free(dataset *data);

#endif
