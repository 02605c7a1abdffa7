/* RONDEL_ADASUM, bit for bit. The reference knows of no setting and no host. */
#include "test/mpi/job.h"
#include "test/mpi/memory.h"
#include "test/support/modes.h"
#include "test/support/norm.h"
#include "test/support/reference_adasum.h"

#include <stdlib.h>
#include <string.h>

/* The smallest window has 32 KiB, so some of the first tensors are long. The
 * others have a few elements each, and are more than a window takes. */
enum { TENSORS = 140, GUARD = 0xa5 };

static const int64_t first_counts[] = {1, 0, 4097, 17, 8192, 33000, 5, 4096};

typedef struct trial {
    reference_call call;
    rondel_group *group;
    const char *label;
    unsigned members; /* a bit for each rank that makes the calls */
    uint64_t seed;
    mode mode;

    int64_t counts[TENSORS];
    size_t offsets[TENSORS], bytes;
    /* Each has all inputs, and then all outputs, with gaps between them. */
    unsigned char *given, *wanted;
    rondel_tensor tensors[TENSORS];
} trial;

static void expect(trial *t, size_t index, unsigned char *output)
{
    size_t count = (size_t)t->counts[index];
    void *inputs[JOB_MAX_RANKS];
    int ranks = 0;

    for (int rank = 0; rank < job_size(); rank++) {
        if (!(t->members >> rank & 1))
            continue;
        inputs[ranks] = calloc(count + 1, sizeof(double));
        REQUIRE(inputs[ranks] != NULL);
        reference_fill_adasum(inputs[ranks++], t->call.dtype, count,
                              t->seed + index, rank);
    }
    reference_adasum(&t->call, ranks, (const void *const *)inputs, output,
                     count);
    while (ranks > 0)
        free(inputs[--ranks]);
}

static size_t output_offset(const trial *t, size_t index)
{
    return t->offsets[index] + ((t->seed + index) % 2 ? t->bytes / 2 : 0);
}

static void prepare(trial *t)
{
    size_t size = rondel_dtype_bytes(t->call.dtype), end = size;

    for (size_t i = 0; i < TENSORS; i++) {
        t->counts[i] =
            i < COUNT_OF(first_counts) ? first_counts[i] : (int64_t)i % 19 + 1;
        t->offsets[i] = end;
        end += ((size_t)t->counts[i] + i % 2) * size;
    }
    t->bytes = 2 * end;
    t->given = malloc(t->bytes);
    t->wanted = malloc(t->bytes);
    REQUIRE(t->given && t->wanted);
    memset(t->given, GUARD, t->bytes);
    for (size_t i = 0; i < TENSORS; i++)
        reference_fill_adasum(t->given + t->offsets[i], t->call.dtype,
                              (size_t)t->counts[i], t->seed + i, job_rank());
    memcpy(t->wanted, t->given, t->bytes);
    for (size_t i = 0; i < TENSORS; i++)
        expect(t, i, t->wanted + output_offset(t, i));
}

static rondel_options options_of(const trial *t)
{
    rondel_options options = RONDEL_OPTIONS_INIT;

    options.memory = memory_kind();
    options.compression = t->call.compression;
    options.prescale = t->call.prescale;
    options.postscale = t->call.postscale;
    return options;
}

typedef void call_maker(trial *t);

static void as_one_list(trial *t)
{
    rondel_options options = options_of(t);

    CHECK_OK(rondel_allreduce(t->group, "list", t->tensors, TENSORS,
                              RONDEL_ADASUM, &options));
}

/* The small tensors go in lists of 33, to keep the calls few. */
static void as_async_calls(trial *t)
{
    rondel_options options = options_of(t);
    rondel_request *requests[TENSORS];
    size_t calls = 0;

    for (size_t i = 0, each; i < TENSORS; i += each) {
        each = i < COUNT_OF(first_counts) ? 1 : 33;
        CHECK_OK(rondel_allreduce_async(t->group, NULL, &t->tensors[i], each,
                                        RONDEL_ADASUM, &options,
                                        &requests[calls++]));
    }
    for (size_t i = 0; i < calls; i++) {
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
    }
}

/* Repeated blocking calls of one small tensor would take the fast paths. */
static void as_blocking_calls(trial *t)
{
    rondel_options options = options_of(t);

    for (size_t i = 0; i < 40; i++)
        CHECK_OK(rondel_allreduce(t->group, "one", &t->tensors[i], 1,
                                  RONDEL_ADASUM, &options));
    CHECK_OK(rondel_allreduce(t->group, "rest", &t->tensors[40], TENSORS - 40,
                              RONDEL_ADASUM, &options));
}

static void run(trial *t, call_maker *make_calls)
{
    unsigned char *block = malloc(t->bytes), *seen;
    size_t at;

    REQUIRE(block != NULL);
    memcpy(block, t->given, t->bytes);
    seen = memory_mirror(block, t->bytes);
    memory_upload(seen, block, t->bytes);
    for (size_t i = 0; i < TENSORS; i++)
        t->tensors[i] =
            rondel_tensor_of(seen + t->offsets[i], seen + output_offset(t, i),
                             t->call.dtype, 1, &t->counts[i]);
    mode_set(t->mode);
    make_calls(t);
    mode_set(MODE_DEFAULT);
    memory_download(block, seen, t->bytes);
    at = reference_compare(block, t->wanted, RONDEL_UINT8, t->bytes);
    CHECK(
        at == t->bytes,
        "%s: %s, compression %d, seed %d, members %#x: byte %zu of %zu differs",
        t->label, rondel_dtype_name(t->call.dtype), (int)t->call.compression,
        (int)t->seed, t->members, at, t->bytes);
    free(block);
}

static const reference_call calls[] = {
    {RONDEL_FLOAT32, RONDEL_ADASUM, RONDEL_COMPRESS_NONE, 1, 1},
    {RONDEL_FLOAT64, RONDEL_ADASUM, RONDEL_COMPRESS_NONE, 1 / 3.0, -1.7},
    {RONDEL_FLOAT16, RONDEL_ADASUM, RONDEL_COMPRESS_NONE, 1, 0.3},
    {RONDEL_BFLOAT16, RONDEL_ADASUM, RONDEL_COMPRESS_NONE, 0.3, 1},
    {RONDEL_FLOAT32, RONDEL_ADASUM, RONDEL_COMPRESS_FLOAT16, 0.3, 1.7},
    {RONDEL_FLOAT32, RONDEL_ADASUM, RONDEL_COMPRESS_BFLOAT16, 1, 1}};

/* With these seeds the long tensors are ordinary, and some others special. */
static trial trial_of(size_t call, unsigned members)
{
    trial t = {calls[call], .members = members, .seed = 5 + 17 * call};

    prepare(&t);
    return t;
}

static void trial_destroy(trial *t)
{
    free(t->given);
    free(t->wanted);
}

static unsigned all_ranks(void)
{
    return (1U << job_size()) - 1;
}

static trial trials[COUNT_OF(calls)];

static void run_trials(const job *j, layout l)
{
    static call_maker *const makers[] = {as_one_list, as_async_calls};
    static size_t turn;

    (void)l;
    turn++;
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        trials[i].group = j->world;
        trials[i].label = j->label;
        trials[i].mode = (mode)((turn + i) % MODE_COUNT);
        run(&trials[i], makers[(turn + i) % COUNT_OF(makers)]);
    }
}

static void the_bits_depend_on_no_setting_or_placement(void)
{
    job j;

    for (size_t i = 0; i < COUNT_OF(trials); i++)
        trials[i] = trial_of(i, all_ranks());
    job_on_every_path(run_trials, "CHUNK_BYTES=5001");
    job_start(&j, ONE_HOST,
              job_rank() % 2 ? "GPU_BUFFER_BYTES=1M SIMD=generic"
                             : "GPU_BUFFER_BYTES=1M");
    run_trials(&j, ONE_HOST);
    run(&trials[0], as_blocking_calls);
    job_stop(&j);
    job_start(
        &j, UNEQUAL,
        "FUSION_BYTES=0 CHUNK_BYTES=16K GPU_BUFFER_BYTES=64K SIMD=generic");
    run_trials(&j, UNEQUAL);
    job_stop(&j);
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        trial_destroy(&trials[i]);
}

static void run_among(const job *j, rondel_group *group, unsigned members)
{
    trial t = trial_of(members % COUNT_OF(calls), members);

    t.group = group;
    t.label = j->label;
    run(&t, as_async_calls);
    trial_destroy(&t);
}

/* The first rank joins, then every second one, and then all but the last. */
static void check_joins(const job *j)
{
    unsigned last = 1U << (job_size() - 1);
    const unsigned active[] = {(all_ranks() & ~1U) | last,
                               (all_ranks() & 0xaa) | last, last};

    for (size_t i = 0; i < COUNT_OF(active); i++)
        if (active[i] >> job_rank() & 1)
            run_among(j, j->world, active[i]);
    CHECK_OK(rondel_join(j->world, &(int){0}));
}

static void check_group(const job *j)
{
    unsigned members = job_size() > 1 ? all_ranks() & ~1U : 1;
    int ranks[JOB_MAX_RANKS], count = 0;
    rondel_group *group;

    for (int rank = 0; rank < job_size(); rank++)
        if (members >> rank & 1)
            ranks[count++] = rank;
    if (!(members >> job_rank() & 1))
        return;
    REQUIRE(rondel_group_create(j->engine, ranks, (size_t)count, &group) ==
            RONDEL_OK);
    run_among(j, group, members);
    CHECK_OK(rondel_group_free(group));
}

static void groups_and_ranks_that_have_joined(void)
{
    for (int i = 0; i < 2; i++) {
        job j;

        job_start(&j, i ? INTERLEAVED : ONE_HOST,
                  "CHUNK_BYTES=4K GPU_BUFFER_BYTES=4K");
        check_group(&j);
        check_joins(&j);
        job_stop(&j);
    }
}

/* The norm is that of the result, whatever a long tensor held on the way. */
static void a_norm_on_a_gpu(void)
{
    static struct {
        rondel_norm norm;
        float data[20000];
    } own, *seen;
    const int64_t count = COUNT_OF(own.data);
    rondel_options options = RONDEL_OPTIONS_INIT;
    rondel_norm expected = {0};
    rondel_tensor tensor;
    job j;

    reference_fill_adasum(own.data, RONDEL_FLOAT32, COUNT_OF(own.data), 5,
                          job_rank());
    seen = (void *)memory_mirror((void *)&own, sizeof own);
    memory_upload((void *)seen, (void *)&own, sizeof own);
    tensor =
        rondel_tensor_of(seen->data, seen->data, RONDEL_FLOAT32, 1, &count);
    options.memory = RONDEL_CUDA;
    options.compression = RONDEL_COMPRESS_FLOAT16;
    options.norm = &seen->norm;
    job_start(&j, ONE_HOST, "GPU_BUFFER_BYTES=4K");
    CHECK_OK(
        rondel_allreduce(j.world, "n", &tensor, 1, RONDEL_ADASUM, &options));
    job_stop(&j);
    memory_download((void *)&own, (void *)seen, sizeof own);
    norm_add(&expected, own.data, RONDEL_FLOAT32, COUNT_OF(own.data));
    norm_check(&own.norm, &expected);
}

static void check_refused(rondel_status status, const char *reason)
{
    CHECK_STATUS(status, RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), reason);
}

/* Only the last rank passes what cannot work. */
static void what_cannot_work_is_refused_on_all_ranks(void)
{
    static const rondel_dtype dtypes[] = {RONDEL_INT32, RONDEL_BOOL,
                                          RONDEL_COMPLEX64};
    bool is_last = job_rank() == job_size() - 1;
    rondel_op op = is_last ? RONDEL_ADASUM : RONDEL_SUM;
    rondel_options options = RONDEL_OPTIONS_INIT;
    double data[JOB_MAX_RANKS] = {0};
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_FLOAT32, 1, &(int64_t){0});
    job j;

    job_start(&j, ONE_HOST, "");
    check_refused(rondel_reduce(j.world, "r", &tensor, 1, op, 0, NULL),
                  "only allreduce has Adasum");
    check_refused(rondel_reduce_scatter(j.world, "r", &tensor, 1, op, NULL),
                  "only allreduce has Adasum");
    options.compression = RONDEL_COMPRESS_INT8;
    check_refused(rondel_allreduce(j.world, "r", &tensor, 1, op, &options),
                  "cannot be compressed to 8 bits");
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        tensor.dtype = dtypes[i];
        check_refused(rondel_allreduce(j.world, "r", &tensor, 1, op, NULL),
                      "has no Adasum");
    }
    job_stop(&j);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(the_bits_depend_on_no_setting_or_placement),
        TEST(groups_and_ranks_that_have_joined),
        TEST(what_cannot_work_is_refused_on_all_ranks),
        memory_kind() == RONDEL_CUDA ? TEST(a_norm_on_a_gpu) : (suite_test){0},
        {0},
    };

    return job_main("Adasum", tests, argc, argv);
}
