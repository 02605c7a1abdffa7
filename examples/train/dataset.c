#include "dataset.h"

#include "util.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { MAX_IMAGES = 1000000, IDX_OF_BYTES = 0x800 };

static const char *const files[] = {
    "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"};

bool dataset_exists(const char *folder)
{
    char path[PATH_MAX];

    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        snprintf(path, sizeof path, "%s/%s", folder, files[i]);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

/* Read a big-endian number. The end of the file gives 0, which is valid in no
 * header. */
static uint32_t read_number(gzFile file)
{
    uint8_t bytes[4];

    if (gzread(file, bytes, sizeof bytes) != sizeof bytes)
        return 0;
    return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* An IDX file has a type, the extent of each dimension, and then the data. */
static const char *read_idx(gzFile file, bool images, uint8_t **data,
                            int *count)
{
    uint32_t items;
    int bytes, got, error;

    if (read_number(file) != IDX_OF_BYTES + (images ? 3U : 1U))
        return images ? "not an IDX file of images"
                      : "not an IDX file of labels";
    items = read_number(file);
    if (items < 1 || items > MAX_IMAGES)
        return "the number of items is not from 1 to 1000000";
    for (int axis = 0; images && axis < 2; axis++)
        if (read_number(file) != SIDE)
            return "the images are not 28 x 28";

    *count = (int)items;
    bytes = *count * (images ? PIXELS : 1);
    /* Asking for one byte more makes zlib reach the checksum. */
    *data = allocate(bytes + 1, 1);
    got = gzread(file, *data, bytes + 1);
    gzerror(file, &error);
    if (error != Z_OK && error != Z_BUF_ERROR)
        return "the compressed data is corrupt";
    if (error == Z_BUF_ERROR || got < bytes)
        return "the file is cut short";
    return got > bytes ? "there is more data than the header says" : NULL;
}

static const char *read_images(gzFile file, image_set *set)
{
    return read_idx(file, true, &set->pixels, &set->count);
}

static const char *read_labels(gzFile file, image_set *set)
{
    int count = 0;
    const char *problem = read_idx(file, false, &set->labels, &count);

    if (problem)
        return problem;
    if (count != set->count)
        return "there is not one label for each image";
    for (int i = 0; i < count; i++)
        if (set->labels[i] >= CLASSES)
            return "a label is not from 0 to 9";
    return NULL;
}

static bool read_file(dataset *data, const char *folder, const char *name,
                      const char *(*read_part)(gzFile, image_set *),
                      image_set *set)
{
    char path[PATH_MAX];
    const char *problem;
    gzFile file;

    snprintf(path, sizeof path, "%s/%s", folder, name);
    file = gzopen(path, "rb");
    problem = file ? read_part(file, set) : strerror(errno);
    if (file)
        gzclose(file);
    if (problem)
        snprintf(data->problem, sizeof data->problem, "%.900s: %s", path,
                 problem);
    return !problem;
}

const char *dataset_read(dataset *data, const char *folder)
{
    bool good = read_file(data, folder, files[0], read_images, &data->train) &&
                read_file(data, folder, files[1], read_labels, &data->train) &&
                read_file(data, folder, files[2], read_images, &data->test) &&
                read_file(data, folder, files[3], read_labels, &data->test);

    return good ? NULL : data->problem;
}

/* Each class has a fixed picture. An image is mostly noise, with a few pixels
 * of that picture showing through. */
static void generate_image(uint8_t *pixels, int label, uint64_t *noise)
{
    uint64_t picture = 1000 + label;

    for (int i = 0; i < PIXELS; i++) {
        uint32_t signal = random_below(&picture, 2);
        uint32_t lit = random_below(noise, 8) ? random_below(noise, 2) : signal;

        pixels[i] = lit ? 128 : 0;
    }
}

static void generate_set(image_set *set, int count, uint64_t *noise)
{
    set->count = count;
    set->pixels = allocate(count, PIXELS);
    set->labels = allocate(count, 1);
    for (int i = 0; i < count; i++) {
        set->labels[i] = random_below(noise, CLASSES);
        generate_image(set->pixels + i * PIXELS, set->labels[i], noise);
    }
}

void dataset_generate(dataset *data)
{
    uint64_t noise = 1;

    generate_set(&data->train, 16384, &noise);
    generate_set(&data->test, 1000, &noise);
}

void dataset_free(dataset *data)
{
    free(data->train.pixels);
    free(data->train.labels);
    free(data->test.pixels);
    free(data->test.labels);
}
