#include "test/cuda/device_case.h"

#include "core/util/util.h"

#include <stdlib.h>
#include <string.h>

/* A gap is at least one word, so that a stray store of a whole word is seen. */
enum { WORD_BYTES = 16, OPAQUE_BYTES = 3 };

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);

    REQUIRE(memory != NULL);
    return memory;
}

static size_t offset_of(const device_case *t, const void *address)
{
    return (uintptr_t)address - t->device;
}

static size_t bytes_of(const device_case *t, size_t i)
{
    return (size_t)t->views[i].count * t->element_bytes;
}

/* Reserves space for a tensor at the end, and returns its address. */
static void *place(device_case *t, size_t i, int shift)
{
    size_t offset = t->bytes + (size_t)shift * t->element_bytes;

    t->bytes =
        rondel__round_up(offset + bytes_of(t, i), WORD_BYTES) + WORD_BYTES;
    return (void *)(uintptr_t)(t->device + offset);
}

static void lay_out(device_case *t)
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

static void fill(const device_case *t, void *data, size_t i, int rank)
{
    if (t->call.dtype == RONDEL_OPAQUE)
        reference_fill(data, RONDEL_UINT8, bytes_of(t, i), t->seed + i, rank);
    else
        reference_fill(data, t->call.dtype, (size_t)t->views[i].count,
                       t->seed + i, rank);
}

static void prepare(device_case *t)
{
    t->element_bytes = t->call.dtype == RONDEL_OPAQUE
                           ? OPAQUE_BYTES
                           : rondel_dtype_bytes(t->call.dtype);
    t->options = fixture_options(NULL);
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
        fill(t, t->before + offset_of(t, t->tensors[i].input), i,
             t->fixture->rank);
    memcpy(t->after, t->before, t->bytes);
    device_upload(t->device, t->before, t->bytes);
}

void device_case_begin(device_case *t, const fixture *f, reference_call call,
                       const view *views, size_t count, uint64_t seed)
{
    call.prescale = reference_prescale(call.prescale);
    *t = (device_case){.fixture = f,
                       .call = call,
                       .count = count,
                       .views = views,
                       .seed = seed};
    prepare(t);
    for (size_t i = 0; i < count; i++)
        reference_expect(&call, f->size, NULL, seed + i,
                         t->after + offset_of(t, t->tensors[i].output),
                         (size_t)views[i].count);
}

static void compare(const device_case *t, const unsigned char *seen,
                    const char *path)
{
    size_t at = 0;

    while (at < t->bytes - 1 && seen[at] == t->after[at])
        at++;
    CHECK(seen[at] == t->after[at],
          "rank %d of %d, %s, %s, op %d, compression %d, scales %g and %g, "
          "%zu tensors: byte %zu of %zu is %#x instead of %#x",
          t->fixture->rank, t->fixture->size, path,
          rondel_dtype_name(t->call.dtype), t->call.op, t->call.compression,
          t->call.prescale, t->call.postscale, t->count, at, t->bytes, seen[at],
          t->after[at]);
}

void device_case_end(device_case *t)
{
    device_download(t->before, t->device, t->bytes);
    compare(t, t->before, "GPU path");
    CU(cuMemFree(t->device));
    free(t->tensors);
    free(t->after);
    free(t->before);
}

static void reduce_on_host(device_case *t)
{
    for (size_t i = 0; i < t->count; i++) {
        t->tensors[i].input = t->before + offset_of(t, t->tensors[i].input);
        t->tensors[i].output = t->before + offset_of(t, t->tensors[i].output);
    }
    t->options.memory = RONDEL_HOST;
    CHECK_OK(rondel_allreduce(t->fixture->world, "trial", t->tensors, t->count,
                              t->call.op, &t->options));
    compare(t, t->before, "CPU path");
}

void device_case_allreduce(const fixture *f, reference_call call,
                           const view *views, size_t count, uint64_t seed)
{
    device_case t;

    device_case_begin(&t, f, call, views, count, seed);
    CHECK_OK(rondel_allreduce(f->world, "trial", t.tensors, count, call.op,
                              &t.options));
    reduce_on_host(&t);
    device_case_end(&t);
}

void device_case_broadcast(const fixture *f, rondel_dtype dtype, int root,
                           const view *views, size_t count, uint64_t seed)
{
    device_case t = {.fixture = f,
                     .call = {.dtype = dtype, .prescale = 1, .postscale = 1},
                     .count = count,
                     .views = views,
                     .seed = seed};

    prepare(&t);
    for (size_t i = 0; i < count; i++) {
        fill(&t, t.after + offset_of(&t, t.tensors[i].output), i, root);
        if (f->rank != root)
            t.tensors[i].input = NULL;
    }
    CHECK_OK(rondel_broadcast(f->world, "trial", t.tensors, count, root,
                              &t.options));
    device_case_end(&t);
}
