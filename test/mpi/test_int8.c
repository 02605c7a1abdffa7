/* RONDEL_COMPRESS_INT8, bit for bit, and what its error feedback achieves. */
#include "test/mpi/job.h"
#include "test/mpi/memory.h"
#include "test/support/reference_int8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 2500, TENSORS = 8 };

static const int64_t counts[TENSORS] = {1, 31, 32, 33, 700, 5, MOST, 257};

/* What the engine sees of a tensor. The last float keeps these misaligned. */
typedef struct buffers {
    float input[MOST], output[MOST], residual[MOST], guard;
} buffers;

/* Every rank works out what all ranks must have. */
typedef struct model {
    float inputs[JOB_MAX_RANKS][MOST], residuals[JOB_MAX_RANKS][MOST];
    float result[MOST];
} model;

typedef struct trial {
    const job *job;
    int host_count, least_local;
    int local_size[JOB_MAX_RANKS], ranks[JOB_MAX_RANKS][JOB_MAX_RANKS];
    unsigned joined; /* a bit for each rank */
    rondel_op op;
    rondel_options options;
    buffers own[TENSORS];
    model models[TENSORS];
} trial;

static trial *trial_create(const job *j, layout l)
{
    trial *t = calloc(1, sizeof *t);

    REQUIRE(t != NULL);
    t->job = j;
    t->op = RONDEL_SUM;
    t->options = (rondel_options)RONDEL_OPTIONS_INIT;
    t->options.compression = RONDEL_COMPRESS_INT8;
    t->options.memory = memory_kind();
    for (int rank = 0; rank < job_size(); rank++) {
        int host = job_hosts(l)[rank];

        t->ranks[host][t->local_size[host]++] = rank;
        t->host_count += host == t->host_count;
    }
    t->least_local = job_size();
    for (int host = 0; host < t->host_count; host++)
        if (t->local_size[host] < t->least_local)
            t->least_local = t->local_size[host];
    return t;
}

static bool has_joined(const trial *t, int rank)
{
    return t->joined >> rank & 1;
}

/* ---- What docs/numerics.md says ---- */

static int owner_of(const trial *t, size_t block, size_t blocks)
{
    size_t owners = (size_t)t->host_count * (size_t)t->least_local, end = 0;

    for (size_t owner = 0;; owner++) {
        end += blocks / owners + (owner < blocks % owners);
        if (block < end)
            return (int)owner;
    }
}

static float host_sum(const trial *t, const model *m, int host, size_t index)
{
    float sum = -0.0F;

    for (int local = 0; local < t->local_size[host]; local++)
        if (!has_joined(t, t->ranks[host][local]))
            sum += m->inputs[t->ranks[host][local]][index] *
                   (float)t->options.prescale;
    return sum;
}

/* A rank that has joined has no residual to use. */
static float *residual_of(const trial *t, model *m, int rank, size_t start)
{
    static float none[REFERENCE_BLOCK];

    memset(none, 0, sizeof none);
    return has_joined(t, rank) ? none : m->residuals[rank] + start;
}

static void expect_block(const trial *t, model *m, int owner, size_t start,
                         size_t count)
{
    int local = owner / t->host_count;
    float values[REFERENCE_BLOCK], *sum = m->result + start, *residual;

    memset(sum, 0, count * sizeof *sum);
    for (int host = 0; host < t->host_count; host++) {
        residual = residual_of(t, m, t->ranks[host][local], start);
        for (size_t i = 0; i < count; i++)
            values[i] = host_sum(t, m, host, start + i) + residual[i];
        reference_round_block(values, residual, count);
        for (size_t i = 0; i < count; i++)
            sum[i] += values[i];
    }
    reference_round_block(sum, values, count);
    residual = residual_of(t, m, t->ranks[owner % t->host_count][local], start);
    for (size_t i = 0; i < count; i++)
        residual[i] += values[i];
}

static void expect(const trial *t, model *m, size_t count)
{
    size_t blocks = (count + REFERENCE_BLOCK - 1) / REFERENCE_BLOCK;
    int divisor = t->op == RONDEL_SUM ? 1 : job_size();

    if (t->op == RONDEL_AVERAGE_ACTIVE)
        divisor -= __builtin_popcount(t->joined);
    for (size_t block = 0; block < blocks; block++) {
        size_t start = block * REFERENCE_BLOCK;

        expect_block(t, m, owner_of(t, block, blocks), start,
                     block + 1 < blocks ? REFERENCE_BLOCK : count - start);
    }
    for (size_t i = 0; i < count; i++) {
        float x = m->result[i] / (float)divisor * (float)t->options.postscale;

        m->result[i] = isnan(x) ? NAN : x;
    }
}

/* ---- Running ---- */

/* Cuts the list into calls of `each` tensors. Odd tensors work in place. */
static void reduce_own(trial *t, size_t each)
{
    unsigned char *own = (unsigned char *)t->own;
    buffers *seen = (void *)memory_mirror(own, sizeof t->own);
    rondel_tensor tensors[TENSORS];
    rondel_request *requests[TENSORS];

    for (size_t i = 0; i < TENSORS; i++) {
        memcpy(t->own[i].output, t->own[i].input, sizeof t->own[i].input);
        tensors[i] =
            rondel_tensor_of(i % 2 ? seen[i].output : seen[i].input,
                             seen[i].output, RONDEL_FLOAT32, 1, &counts[i]);
        tensors[i].residual = seen[i].residual;
    }
    memory_upload((unsigned char *)seen, own, sizeof t->own);
    for (size_t i = 0; i < TENSORS; i += each)
        REQUIRE(rondel_allreduce_async(t->job->world, NULL, tensors + i, each,
                                       t->op, &t->options,
                                       &requests[i]) == RONDEL_OK);
    for (size_t i = 0; i < TENSORS; i += each) {
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
    }
    memory_download(own, (unsigned char *)seen, sizeof t->own);
}

static bool same_bits(const void *a, const void *b, size_t bytes)
{
    return memcmp(a, b, bytes) == 0;
}

static void check_step(trial *t, uint64_t seed, size_t each)
{
    int own = job_rank();

    for (size_t i = 0; i < TENSORS; i++) {
        model *m = &t->models[i];

        for (int rank = 0; rank < job_size(); rank++)
            reference_fill_blocks(m->inputs[rank], (size_t)counts[i],
                                  seed * TENSORS + i, rank);
        memcpy(t->own[i].input, m->inputs[own], sizeof m->inputs[own]);
        expect(t, m, (size_t)counts[i]);
    }
    if (has_joined(t, own))
        return;
    reduce_own(t, each);
    for (size_t i = 0; i < TENSORS; i++) {
        const model *m = &t->models[i];

        CHECK(same_bits(t->own[i].output, m->result, sizeof m->result),
              "%s: step %d: result %zu differs", t->job->label, (int)seed, i);
        CHECK(
            same_bits(t->own[i].residual, m->residuals[own], sizeof m->result),
            "%s: step %d: residual %zu differs", t->job->label, (int)seed, i);
    }
}

/* Each step fuses the tensors in another way, and takes the last's residuals.
 */
static void check_bits(trial *t)
{
    int last;

    check_step(t, 1, TENSORS);
    t->op = RONDEL_AVERAGE;
    check_step(t, 2, 1);
    t->options.prescale = -0.7;
    t->options.postscale = 1.3;
    check_step(t, 3, 2);
    t->op = RONDEL_AVERAGE_ACTIVE;
    t->joined = 0x09 & ((1U << job_size()) - 1);
    check_step(t, 4, 4);
    CHECK_OK(rondel_join(t->job->world, &last));
}

/* Most values are too small to survive a rounding beside the block's first. */
static float gradient(int rank, size_t index)
{
    return index % REFERENCE_BLOCK == 0
               ? 1 + 0.1F * (float)rank
               : (float)((index * 7 + (size_t)rank) % 13) * 1e-4F;
}

/* The sum over all steps is off by no more than one step's two roundings. In
 * one step a rank has infinities and NaN, which must leave no trace. */
static void check_convergence(trial *t)
{
    enum { STEPS = 60, BAD_STEP = 7, BAD = 66, LARGEST = 6 };
    static double totals[MOST];
    buffers *own = &t->own[LARGEST];
    double bound = 2 * 1.7 * job_size() / 120;

    memset(totals, 0, sizeof totals);
    for (int step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < MOST; i++)
            own->input[i] = gradient(job_rank(), i);
        if (step == BAD_STEP && job_rank() == 1) {
            own->input[BAD] = -INFINITY;
            own->input[BAD + 1] = NAN;
        }
        reduce_own(t, TENSORS);
        if (step == BAD_STEP) {
            CHECK(own->output[BAD] == -INFINITY && isnan(own->output[BAD + 1]),
                  "%s: got %g and %g", t->job->label, own->output[BAD],
                  own->output[BAD + 1]);
            own->output[BAD] = own->output[BAD + 1] = 0;
        }
        for (size_t i = 0; i < MOST; i++)
            totals[i] += own->output[i];
    }
    for (size_t i = 0; i < MOST; i++) {
        double exact = 0;

        for (int rank = 0; rank < job_size(); rank++)
            exact += STEPS * (double)gradient(rank, i);
        if (!CHECK(fabs(totals[i] - exact) < bound,
                   "%s: element %zu adds up to %g, not %g", t->job->label, i,
                   totals[i], exact))
            break;
    }
}

/* The values have more than 8 bits, and their sums are exact in any order. */
static void check_exact(trial *t, rondel_op op)
{
    int size = job_size();
    int factor = op == RONDEL_SUM ? size * (size + 1) / 2 : size;

    t->op = op;
    for (size_t i = 0; i < MOST; i++) {
        t->own[6].input[i] = (float)(i * (size_t)(job_rank() + 1));
        t->own[6].residual[i] = 5;
    }
    reduce_own(t, TENSORS);
    for (size_t i = 0; i < MOST; i++)
        if (!CHECK(t->own[6].output[i] == (float)(i * (size_t)factor) &&
                       t->own[6].residual[i] == 5,
                   "%s: element %zu is %g", t->job->label, i,
                   t->own[6].output[i]))
            break;
}

/* ---- Tests ---- */

static void run(layout l, const char *settings, void (*check)(trial *))
{
    trial *t;
    job j;

    suite_reset_clock();
    job_start(&j, l, settings);
    t = trial_create(&j, l);
    check(t);
    free(t);
    job_stop(&j);
}

static void the_bits_depend_only_on_the_placement(void)
{
    static const char *const settings[] = {
        "", "CHUNK_BYTES=1K GPU_BUFFER_BYTES=8K",
        "SHM=0 CHUNK_BYTES=3K FUSION_BYTES=0 SIMD=generic"};
    size_t count = memory_kind() == RONDEL_CUDA ? 2 : COUNT_OF(settings);

    for (layout l = HOST_PER_RANK; l <= SCATTERED && job_size() > 1; l++)
        for (size_t i = 0; i < count; i++)
            run(l, settings[i], check_bits);
}

/* The stand-in is slow, so its quick run takes this one case. */
static void the_bits_on_unequal_hosts(void)
{
    if (job_size() > 1)
        run(UNEQUAL, "GPU_BUFFER_BYTES=32K", check_bits);
}

static void the_sum_over_steps_tends_to_the_exact_one(void)
{
    if (job_size() > 1)
        run(UNEQUAL, "", check_convergence);
}

static void check_exact_sum(trial *t)
{
    check_exact(t, RONDEL_SUM);
}

static void check_exact_max(trial *t)
{
    check_exact(t, RONDEL_MAX);
}

static void one_host_and_other_reductions_are_exact(void)
{
    run(ONE_HOST, "", check_exact_sum);
    run(INTERLEAVED, "", check_exact_max);
}

/* The first call lets the second repeat a known one. */
static void check_overlap(trial *t)
{
    float *data = t->own->input;
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_FLOAT32, 1, &counts[4]);

    t->options.memory = RONDEL_HOST;
    CHECK_OK(rondel_allreduce(t->job->world, "g", &tensor, 1, RONDEL_SUM,
                              &t->options));
    tensor.residual = job_rank() == 0 ? data + counts[4] - 1 : NULL;
    CHECK_STATUS(rondel_allreduce(t->job->world, "g", &tensor, 1, RONDEL_SUM,
                                  &t->options),
                 RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), "the residual overlaps");
}

static void a_residual_that_overlaps_is_refused(void)
{
    run(INTERLEAVED, "", check_overlap);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(the_bits_depend_only_on_the_placement),
        TEST(the_bits_on_unequal_hosts),
        TEST(the_sum_over_steps_tends_to_the_exact_one),
        TEST(one_host_and_other_reductions_are_exact),
        TEST(a_residual_that_overlaps_is_refused),
        {0},
    };

    return job_main("int8", tests, argc, argv);
}
