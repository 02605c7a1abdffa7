#include "test/cuda/trial.h"

#include "core/util/util.h"

#include <stdlib.h>
#include <string.h>

/* A gap is at least one word, so that a whole stray word shows. */
enum { WORD_BYTES = 16, OPAQUE_BYTES = 3 };

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);

    REQUIRE(memory != NULL);
    return memory;
}

static size_t offset_of(const trial *t, const void *address)
{
    return (uintptr_t)address - t->device;
}

static size_t bytes_of(const trial *t, size_t i)
{
    return (size_t)t->views[i].count * t->element_bytes;
}

/* Take room for a tensor at the end, and give its address. */
static void *place(trial *t, size_t i, int shift)
{
    size_t offset = t->bytes + (size_t)shift * t->element_bytes;

    t->bytes =
        rondel__round_up(offset + bytes_of(t, i), WORD_BYTES) + WORD_BYTES;
    return (void *)(uintptr_t)(t->device + offset);
}

static void lay_out(trial *t)
{
    t->bytes = WORD_BYTES;
    for (size_t i = 0; i < t->count; i++) {
        const view *v = &t->views[i];
        void *input = place(t, i, v->input_shift);
        void *output =
            v->output_shift == IN_PLACE ? input : place(t, i, v->output_shift);

        t->tensors[i] =
            rondel_tensor_of(input, output, t->call.dtype, 1, &v->count);
        t->tensors[i].element_bytes = t->element_bytes;
    }
}

static void fill(const trial *t, void *data, size_t i, int rank)
{
    if (t->call.dtype == RONDEL_OPAQUE)
        reference_fill(data, RONDEL_UINT8, bytes_of(t, i), t->seed + i, rank);
    else
        reference_fill(data, t->call.dtype, (size_t)t->views[i].count,
                       t->seed + i, rank);
}

static void prepare(trial *t)
{
    t->element_bytes = t->call.dtype == RONDEL_OPAQUE
                           ? OPAQUE_BYTES
                           : rondel_dtype_bytes(t->call.dtype);
    t->options = rig_options(NULL);
    t->options.prescale = t->call.prescale;
    t->options.postscale = t->call.postscale;
    t->options.compression = t->call.compression;
    t->tensors = allocate(t->count * sizeof *t->tensors);

    lay_out(t); /* first for the size, and then for the addresses */
    t->device = device_allocate(t->bytes);
    lay_out(t);

    t->before = allocate(t->bytes);
    t->after = allocate(t->bytes);
    for (size_t i = 0; i < t->bytes; i++)
        t->before[i] = (unsigned char)(i % 251);
    for (size_t i = 0; i < t->count; i++)
        fill(t, t->before + offset_of(t, t->tensors[i].input), i, t->rig->rank);
    memcpy(t->after, t->before, t->bytes);
    device_upload(t->device, t->before, t->bytes);
}

void trial_begin(trial *t, const rig *r, reference_call call, const view *views,
                 size_t count, uint64_t seed)
{
    call.prescale = reference_prescale(call.prescale);
    *t = (trial){
        .rig = r, .call = call, .count = count, .views = views, .seed = seed};
    prepare(t);
    for (size_t i = 0; i < count; i++)
        reference_expect(&call, r->size, NULL, seed + i,
                         t->after + offset_of(t, t->tensors[i].output),
                         (size_t)views[i].count);
}

static void compare(const trial *t, const unsigned char *seen, const char *path)
{
    size_t at = 0;

    while (at < t->bytes - 1 && seen[at] == t->after[at])
        at++;
    CHECK(seen[at] == t->after[at],
          "rank %d of %d, %s, %s, op %d, compression %d, scales %g and %g, "
          "%zu tensors: byte %zu of %zu is %#x instead of %#x",
          t->rig->rank, t->rig->size, path, rondel_dtype_name(t->call.dtype),
          t->call.op, t->call.compression, t->call.prescale, t->call.postscale,
          t->count, at, t->bytes, seen[at], t->after[at]);
}

void trial_end(trial *t)
{
    device_download(t->before, t->device, t->bytes);
    compare(t, t->before, "GPU path");
    CU(cuMemFree(t->device));
    free(t->tensors);
    free(t->after);
    free(t->before);
}

static void reduce_on_host(trial *t)
{
    for (size_t i = 0; i < t->count; i++) {
        t->tensors[i].input = t->before + offset_of(t, t->tensors[i].input);
        t->tensors[i].output = t->before + offset_of(t, t->tensors[i].output);
    }
    t->options.memory = RONDEL_HOST;
    CHECK_OK(rondel_allreduce(t->rig->world, "trial", t->tensors, t->count,
                              t->call.op, &t->options));
    compare(t, t->before, "CPU path");
}

void trial_allreduce(const rig *r, reference_call call, const view *views,
                     size_t count, uint64_t seed)
{
    trial t;

    trial_begin(&t, r, call, views, count, seed);
    CHECK_OK(rondel_allreduce(r->world, "trial", t.tensors, count, call.op,
                              &t.options));
    reduce_on_host(&t);
    trial_end(&t);
}

void trial_broadcast(const rig *r, rondel_dtype dtype, int root,
                     const view *views, size_t count, uint64_t seed)
{
    trial t = {.rig = r,
               .call = {.dtype = dtype, .prescale = 1, .postscale = 1},
               .count = count,
               .views = views,
               .seed = seed};

    prepare(&t);
    for (size_t i = 0; i < count; i++) {
        fill(&t, t.after + offset_of(&t, t.tensors[i].output), i, root);
        if (r->rank != root)
            t.tensors[i].input = NULL;
    }
    CHECK_OK(rondel_broadcast(r->world, "trial", t.tensors, count, root,
                              &t.options));
    trial_end(&t);
}
