#include "test/faults/other_calls.h"

#include "test/support/suite.h"

#include <mpi.h>

enum { MAX_RANKS = 4 };

typedef struct call_state {
    rondel_group *world;
    int rank, size, nth_allocation;
    int32_t input[MAX_RANKS], output[MAX_RANKS];
    int64_t rows;
    rondel_tensor tensor;
    rondel_options ragged;
    bool failed, recovered;
} call_state;

static rondel_status provide_output(const rondel_output *output, void **memory,
                                    void *arg)
{
    (void)output;
    *memory = arg;
    return RONDEL_OK;
}

/* A call that succeeds leaves `expected` at `index` of the output. */
static void check_result(call_state *t, const char *what, rondel_status status,
                         int index, int32_t expected)
{
    CHECK(status == RONDEL_ERR_NOMEM ||
              (status == RONDEL_OK && t->output[index] == expected),
          "rank %d: %s gave %d after allocation %d failed: %s", t->rank, what,
          t->output[index], t->nth_allocation,
          status == RONDEL_OK ? "" : rondel_last_error());
    t->recovered |= t->failed && status == RONDEL_OK;
    t->failed |= status != RONDEL_OK;
    for (int i = 0; i < MAX_RANKS; i++)
        t->output[i] = 0;
}

static void move_rows(call_state *t)
{
    static const int64_t splits[MAX_RANKS] = {1, 1, 1, 1};
    int last = t->size - 1;

    t->rows = t->size;
    check_result(
        t, "all-to-all",
        rondel_alltoall(t->world, NULL, &t->tensor, 1, splits, &t->ragged),
        last, 10 * last + t->rank);
    check_result(t, "reduce-scatter",
                 rondel_reduce_scatter(t->world, "share", &t->tensor, 1,
                                       RONDEL_MAX, NULL),
                 0, 10 * last + t->rank);
    t->rows = t->rank % 2;
    check_result(
        t, "allgather",
        rondel_allgather(t->world, "ragged", &t->tensor, 1, &t->ragged), 0, 10);
}

static void send_round_the_ring(call_state *t)
{
    int from = (t->rank + t->size - 1) % t->size;
    rondel_request *receive;
    rondel_status status;

    t->rows = 1;
    status = rondel_receive_async(t->world, &t->tensor, from, 0, NULL, NULL,
                                  &receive);
    if (rondel_send(t->world, &t->tensor, (t->rank + 1) % t->size, 0, NULL))
        CHECK_CONTAINS(rondel_last_error(), "memory");
    check_result(t, "receive", receive ? rondel_wait(receive) : status, 0,
                 10 * from);
    rondel_release(receive);
}

/* The refusal that goes back to the sender has a message. */
static void send_the_wrong_shape(call_state *t)
{
    rondel_status status = RONDEL_ERR_MISMATCH;

    t->rows = t->rank + 1;
    if (t->rank == 0)
        status = rondel_send(t->world, &t->tensor, 1, 1, NULL);
    if (t->rank == 1)
        status = rondel_receive(t->world, &t->tensor, 0, 1, NULL, NULL);
    CHECK(status == RONDEL_ERR_MISMATCH || status == RONDEL_ERR_NOMEM,
          "a wrong shape gave \"%s\"", rondel_status_string(status));
    t->rows = 1;
}

/* More tensors, and then more names, than there is room for at first. */
static void make_many_calls(call_state *t)
{
    enum { TENSORS = 100, NAMES = 20 };
    rondel_tensor list[TENSORS];
    int32_t sums[TENSORS];
    const int64_t one = 1; /* so that the signature is too long for a slab */

    for (int i = 0; i < TENSORS; i++)
        list[i] = rondel_tensor_of(t->input, i ? &sums[i] : t->output,
                                   RONDEL_INT32, 1, &one);
    check_result(
        t, "long list",
        rondel_allreduce(t->world, NULL, list, TENSORS, RONDEL_MAX, NULL), 0,
        10 * (t->size - 1));
    for (int i = 0; i < NAMES; i++)
        check_result(t, "barrier",
                     rondel_barrier(t->world, (char[]){(char)('a' + i), '\0'}),
                     0, 0);
}

/* Making a plan involves no peer, so the victim can try again. */
static void run_a_plan(call_state *t)
{
    int32_t shared = t->rank;
    rondel_tensor scalar =
        rondel_tensor_of(&shared, &shared, RONDEL_INT32, 0, NULL);
    rondel_plan_call calls[] = {
        {sizeof *calls, RONDEL_PLAN_BROADCAST, &scalar, 1, .root = 0},
        {sizeof *calls, RONDEL_PLAN_ALLREDUCE, &t->tensor, 1,
         .op = RONDEL_MAX}};
    rondel_plan *plan;
    rondel_status status;

    while ((status = rondel_plan_create(t->world, "plan", calls, 2, &plan)) !=
           RONDEL_OK)
        REQUIRE(status == RONDEL_ERR_NOMEM);
    for (int start = 0; start < 2; start++)
        check_result(t, "plan", rondel_plan_run(plan), 0, 10 * (t->size - 1));
    rondel_plan_free(plan);
}

/* The victim is the one that joins early. */
static void join(call_state *t)
{
    if (t->rank != 1)
        check_result(
            t, "allgather during a join",
            rondel_allgather(t->world, NULL, &t->tensor, 1, &t->ragged), 1, 20);
    check_result(t, "join", rondel_join(t->world, NULL), 0, 0);
}

/* A rank that cannot make the group goes on to its shutdown. */
static void use_a_group(call_state *t, rondel_engine *engine)
{
    static const int ranks[] = {0, 1, 2};
    rondel_group *group = NULL;
    rondel_status status = rondel_group_create(engine, ranks, 3, &group);

    if (status == RONDEL_OK)
        status = rondel_allreduce(group, NULL, &t->tensor, 1, RONDEL_SUM, NULL);
    if (status != RONDEL_ERR_SHUTDOWN || t->rank == 1)
        check_result(t, "sum in a group", status, 0, 30);
    CHECK_OK(rondel_group_free(group));
}

/* If the rank outside the group shut down first, a member's lack of memory
 * could show only as a timeout. */
static void delay_the_non_member(const call_state *t)
{
    if (t->rank < 3 && t->size > 3)
        MPI_Send(NULL, 0, MPI_BYTE, 3, 0, MPI_COMM_WORLD);
    for (int member = 0; t->rank == 3 && member < 3; member++)
        MPI_Recv(NULL, 0, MPI_BYTE, member, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

bool make_other_calls(rondel_engine *engine, int nth_allocation)
{
    call_state t = {.world = rondel_world(engine),
                    .nth_allocation = nth_allocation,
                    .ragged = RONDEL_OPTIONS_INIT};

    t.rank = rondel_rank(t.world);
    t.size = rondel_size(t.world);
    REQUIRE(t.size >= 3 && t.size <= MAX_RANKS);
    for (int i = 0; i < MAX_RANKS; i++)
        t.input[i] = 10 * t.rank + i;
    t.tensor = rondel_tensor_of(t.input, t.output, RONDEL_INT32, 1, &t.rows);
    t.ragged.allocator = provide_output;
    t.ragged.allocator_arg = t.output;
    move_rows(&t);
    send_round_the_ring(&t);
    send_the_wrong_shape(&t);
    make_many_calls(&t);
    run_a_plan(&t);
    join(&t);
    if (t.rank < 3)
        use_a_group(&t, engine);
    delay_the_non_member(&t);
    return t.recovered;
}
