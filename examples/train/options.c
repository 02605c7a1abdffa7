#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_DATA "/usr/share/datasets/fashion-mnist"

enum { MAX_NUMBER = 100000 };

const char train_usage[] =
    "Usage: mpirun -n RANKS train [OPTION...]\n"
    "Train a neural network on Fashion-MNIST.\n"
    "\n"
    "  --data FOLDER  the four .gz files (" DEFAULT_DATA ");\n"
    "                 if none is there, generated images are used\n"
    "  --epochs N     passes over the training images (8)\n"
    "  --steps N      end each epoch after N steps\n"
    "  --batch N      images in one step, over all ranks (256)\n"
    "  --bits N       send gradients between hosts in 8 or 32 bits (32)\n"
    "  --trace FILE   write a Chrome trace of the first epoch\n"
    "  --save FILE    write the final weights as raw float32\n"
    "  --help\n";

static void read_text(train_options *options, const char *flag,
                      const char *value, const char **text)
{
    *text = value;
    if (!value)
        snprintf(options->problem, sizeof options->problem, "%s needs a value",
                 flag);
}

static void read_number(train_options *options, const char *flag,
                        const char *value, int *number)
{
    char *end = NULL;
    long parsed = value ? strtol(value, &end, 10) : 0;

    if (parsed >= 1 && parsed <= MAX_NUMBER && !*end)
        *number = (int)parsed;
    else
        snprintf(options->problem, sizeof options->problem,
                 "%s needs a whole number from 1 to %d", flag, MAX_NUMBER);
}

static void read_flag(train_options *options, const char *flag,
                      const char *value)
{
    if (strcmp(flag, "--data") == 0)
        read_text(options, flag, value, &options->data);
    else if (strcmp(flag, "--trace") == 0)
        read_text(options, flag, value, &options->trace);
    else if (strcmp(flag, "--save") == 0)
        read_text(options, flag, value, &options->save);
    else if (strcmp(flag, "--epochs") == 0)
        read_number(options, flag, value, &options->epochs);
    else if (strcmp(flag, "--steps") == 0)
        read_number(options, flag, value, &options->steps);
    else if (strcmp(flag, "--batch") == 0)
        read_number(options, flag, value, &options->batch);
    else if (strcmp(flag, "--bits") == 0)
        read_number(options, flag, value, &options->bits);
    else if (strcmp(flag, "--help") == 0)
        options->help = true;
    else
        snprintf(options->problem, sizeof options->problem,
                 "unknown option %.64s; try --help", flag);
}

const char *options_parse(train_options *options, int argc, char **argv)
{
    *options = (train_options){.data = DEFAULT_DATA,
                               .epochs = 8,
                               .steps = MAX_NUMBER,
                               .batch = 256,
                               .bits = 32};
    for (int i = 1; i < argc && !options->help; i += 2) {
        read_flag(options, argv[i], argv[i + 1]);
        if (*options->problem)
            return options->problem;
    }
    return options->bits == 8 || options->bits == 32 ? NULL
                                                     : "--bits must be 8 or 32";
}
