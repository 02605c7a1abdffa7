/* Parses the command line. */
#ifndef TRAIN_OPTIONS_H
#define TRAIN_OPTIONS_H

#include <stdbool.h>

typedef struct train_options {
    const char *data;
    const char *trace; /* or NULL */
    const char *save;  /* or NULL */
    int epochs;
    int steps; /* the most in one epoch */
    int batch; /* images in one step, over all ranks */
    int bits;  /* of a gradient between hosts: 8 or 32 */
    bool help;
    char problem[256];
} train_options;

extern const char train_usage[];

/* Return NULL, or a message that says what is wrong with the command line. */
const char *options_parse(train_options *options, int argc, char **argv);

#endif
