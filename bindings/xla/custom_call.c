#include "custom_call.h"

#include "bindings/common/steps.h"
#include "gpu.h"

#include <stdlib.h>
#include <string.h>

#define NO_MEMORY "no memory for the call"
#define UNREADABLE "this version of Rondel cannot read the call"

/* A description may come from a saved model, so it is checked as it is read. */
typedef struct text_reader {
    const char *next;
    int64_t *extents; /* the free part of an array with room for all numbers */
    int size, rank;   /* of the set, when the program was traced */
    bool bad;
} text_reader;

static int64_t read_number(text_reader *reader, int64_t least, int64_t most)
{
    char *end;
    int64_t number = strtoll(reader->next, &end, 10);

    if (end == reader->next || *end != ' ' || number < least || number > most) {
        reader->bad = true;
        return least;
    }
    reader->next = end + 1;
    return number;
}

/* A scale is written as its bits, which no locale can misread. */
static double read_scale(text_reader *reader)
{
    int64_t bits = read_number(reader, INT64_MIN, INT64_MAX);
    double scale;

    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

static void read_call(text_reader *reader, graph_call *call)
{
    call->collective = (call_kind)read_number(reader, 0, CALL_BARRIER);
    call->set_id = (int)read_number(reader, 0, INT32_MAX);
    reader->size = (int)read_number(reader, 1, INT32_MAX);
    reader->rank = (int)read_number(reader, -1, INT32_MAX);
    call->reduction = (int)read_number(reader, 0, INT32_MAX);
    call->options.compression =
        (rondel_compression)read_number(reader, 0, INT32_MAX);
    call->root = (int)read_number(reader, INT32_MIN, INT32_MAX);
    call->options.prescale = read_scale(reader);
    call->options.postscale = read_scale(reader);
    call->count = read_number(reader, 0, RONDEL_MAX_TENSORS);
}

static void read_tensor(text_reader *reader, const graph_call *call,
                        rondel_tensor *tensor, graph_status *status)
{
    graph_dtype dtype = (graph_dtype)read_number(reader, 0, INT32_MAX);
    int ndim = (int)read_number(reader, 0, INT32_MAX);

    *tensor = rondel_tensor_of(NULL, NULL, 0, ndim, reader->extents);
    rondel__graph_set_dtype(call, tensor, dtype, 0, status);
    for (int axis = 0; axis < ndim && !reader->bad; axis++)
        *reader->extents++ = read_number(reader, 0, INT64_MAX);
}

/* The results got their sizes when traced, perhaps in another job. */
static void check_results(const text_reader *traced, const graph_call *call,
                          const rondel_set *set, graph_status *status)
{
    if (call_traits(call->collective) & (ALLOCATES | SHARES) &&
        (traced->size != set->size || traced->rank != set->rank))
        rondel__graph_fail(
            status, GRAPH_INVALID_ARGUMENT,
            "it was compiled for rank %d of %d, and this is rank "
            "%d of %d: trace the function again",
            traced->rank, traced->size, set->rank, set->size);
}

/* A call on host memory has completed when this returns, and so has one whose
 * stream could not be ordered. Releasing a request logs a later failure, which
 * also ends the group and so fails the next call. */
static void await(rondel_request *request, const rondel_options *options,
                  graph_status *status)
{
    if (!request)
        return;
    if (options->memory == RONDEL_HOST ||
        rondel_wait_stream(request, options->stream) != RONDEL_OK) {
        rondel_status result = rondel_wait(request);

        rondel__graph_fail_as(status, result, rondel_last_error());
    }
    rondel_release(request);
}

/* An ordered call may be launched before the ranks have compared it, and the
 * program must not go on with a wrong result. An unnamed barrier is decided
 * next, fails after a mismatch, and waits for no GPU. */
static void await_comparison(int set_id, graph_status *status)
{
    graph_call barrier = {.collective = CALL_BARRIER,
                          .set_id = set_id,
                          .options = RONDEL_OPTIONS_INIT};
    const rondel_set *set = rondel__graph_acquire(&barrier, status);
    rondel_request *request =
        set ? rondel__graph_submit(&barrier, set, status) : NULL;

    rondel_set_release(set);
    await(request, &barrier.options, status);
}

static void run_call(const xla_frame *frame, const text_reader *traced,
                     graph_call *call, graph_status *status)
{
    const rondel_set *set = rondel__graph_acquire(call, status);
    rondel_request *request;

    if (!set)
        return;
    check_results(traced, call, set, status);
    for (size_t i = 0; i < call->count; i++) {
        rondel_tensor *tensor = &call->tensors[i];

        tensor->input = frame->locate(frame, call->count, i, false);
        tensor->output = frame->locate(frame, call->count, i, true);
    }
    request = rondel__graph_submit(call, set, status);
    rondel_set_release(set);
    await(request, &call->options, status);
    if (call->options.flags & RONDEL_ORDERED && !call->is_alone &&
        status->code == GRAPH_OK)
        await_comparison(call->set_id, status);
}

static bool skip_prefix(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;

    if (found)
        *text += strlen(prefix);
    return found;
}

static void run_collective(const xla_frame *frame, const char *text,
                           graph_status *status)
{
    bool may_run_alone = skip_prefix(&text, "alone ");
    bool ordered = skip_prefix(&text, "ordered ");
    graph_call call = {.options = RONDEL_OPTIONS_INIT,
                       .may_run_alone = may_run_alone,
                       .feedback = skip_prefix(&text, "feedback ")};
    int64_t *extents = calloc(frame->description.bytes + 1, sizeof *extents);
    text_reader reader = {.next = text, .extents = extents};

    if (extents) {
        read_call(&reader, &call);
        call.tensors = calloc(call.count + 1, sizeof *call.tensors);
    }
    for (size_t i = 0; call.tensors && i < call.count; i++)
        read_tensor(&reader, &call, &call.tensors[i], status);
    call.name = reader.next;
    if (frame->memory == RONDEL_CUDA && call_traits(call.collective) & READS) {
        call.options.memory = RONDEL_CUDA;
        call.options.stream = frame->stream;
        call.options.flags =
            ordered ? RONDEL_ORDERED : RONDEL_EXIT_ON_LATE_ERROR;
    }
    if (!call.tensors)
        rondel__graph_fail_as(status, RONDEL_ERR_NOMEM, NO_MEMORY);
    else if (reader.bad)
        rondel__graph_fail_as(status, RONDEL_ERR_INVALID, UNREADABLE);
    else
        run_call(frame, &reader, &call, status);
    free(call.tensors);
    free(extents);
}

static void run_assertion(const xla_frame *frame, const char *text,
                          graph_status *status)
{
    text_reader reader = {.next = text};
    size_t count = read_number(&reader, 1, INT32_MAX);
    const double *operand = frame->locate(frame, 1, 0, false);
    double *values = calloc(count, sizeof *values);

    if (!values)
        rondel__graph_fail_as(status, RONDEL_ERR_NOMEM, NO_MEMORY);
    else if (reader.bad || !operand)
        rondel__graph_fail_as(status, RONDEL_ERR_INVALID, UNREADABLE);
    else if (frame->memory == RONDEL_HOST)
        memcpy(values, operand, count * sizeof *values);
    else
        rondel__graph_copy_to_host(values, operand, count * sizeof *values,
                                   frame->stream, status);
    if (status->code == GRAPH_OK)
        rondel__graph_assert((graph_text){reader.next, strlen(reader.next)},
                             values, count, status);
    free(values);
}

void rondel__xla_run(const xla_frame *frame, graph_status *status)
{
    char *copy = strndup(frame->description.data, frame->description.bytes);
    const char *text = copy;

    if (!text)
        rondel__graph_fail_as(status, RONDEL_ERR_NOMEM, NO_MEMORY);
    else if (skip_prefix(&text, "step "))
        rondel_steps_report(strtoull(text, NULL, 10));
    else if (skip_prefix(&text, "assert "))
        run_assertion(frame, text, status);
    else
        run_collective(frame, text, status);
    free(copy);
}
