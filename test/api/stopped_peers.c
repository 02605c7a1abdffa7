/*
 * Rank 1 is stopped while it may work on rank 0's shared tensor. Rank 0 gives
 * up, reuses the tensor, and lets rank 1 resume. That must neither change the
 * tensor, nor succeed with what it reads there.
 */
#include "test/api/common.h"

#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

enum { BYTES = 1 << 19, MARK = 0x5a };

static unsigned char *data, *trap;
static size_t page_bytes;

static void stop_at_trap(int signal)
{
    (void)signal;
    mprotect(trap, page_bytes, PROT_READ | PROT_WRITE);
    raise(SIGSTOP);
}

/* The page lies in the part of its own tensor that rank 1 works on. */
static void set_trap(void)
{
    struct sigaction action = {.sa_handler = stop_at_trap,
                               .sa_flags = SA_RESETHAND};

    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    trap = data + (size_t)BYTES / 4 * 3;
    REQUIRE(sigaction(SIGSEGV, &action, NULL) == 0);
    REQUIRE(mprotect(trap, page_bytes, PROT_NONE) == 0);
}

static void stop_now(void)
{
    raise(SIGSTOP);
}

static rondel_status sum(const rondel_tensor *tensor, rondel_request **request)
{
    return rondel_allreduce_async(job.world, "call", tensor, 1, RONDEL_SUM,
                                  NULL, request);
}

static rondel_status broadcast(const rondel_tensor *tensor,
                               rondel_request **request)
{
    return rondel_broadcast_async(job.world, "call", tensor, 1, 0, NULL,
                                  request);
}

typedef rondel_status submitter(const rondel_tensor *, rondel_request **);

static void give_up(rondel_request *request, int peer)
{
    CHECK_WAITS(request);
    await_stopped(peer);
    CHECK_STATUS(rondel_shutdown(job.engine), RONDEL_ERR_TIMEOUT);
    CHECK(finish(request) < 0, "the call has succeeded without its peer");
    memset(data, MARK, BYTES);
    kill(peer, SIGCONT);
}

static void run(submitter *submit, void (*stop)(void))
{
    rondel_request *request = NULL;
    int peer = getpid();
    rondel_tensor tensor;
    void *memory;

    start_engine_with("RONDEL_SHUTDOWN_SECONDS", "1");
    REQUIRE(rondel_alloc(job.engine, BYTES, &memory) == RONDEL_OK);
    data = memset(memory, 1, BYTES);
    tensor =
        rondel_tensor_of(data, data, RONDEL_UINT8, 1, (const int64_t[]){BYTES});
    MPI_Bcast(&peer, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (job.rank == 0) {
        REQUIRE(submit(&tensor, &request) == RONDEL_OK);
        give_up(request, peer);
    } else {
        stop();
        CHECK(submit(&tensor, &request) < 0 || finish(request) < 0,
              "the call has succeeded on a tensor that was taken back");
        rondel_shutdown(job.engine);
    }
    mpi_barrier();
    CHECK(job.rank != 0 ||
              (data[0] == MARK && memcmp(data, data + 1, BYTES - 1) == 0),
          "a peer has written to the tensor after its call failed");
    rondel_free(data);
}

static void a_peer_that_was_writing_changes_nothing(void)
{
    run(sum, set_trap);
}

static void a_peer_that_was_reading_fails(void)
{
    run(broadcast, set_trap);
}

static void a_peer_that_had_not_called_changes_nothing(void)
{
    run(sum, stop_now);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_peer_that_was_writing_changes_nothing),
        TEST(a_peer_that_was_reading_fails),
        TEST(a_peer_that_had_not_called_changes_nothing),
        {0}};

    return run_with_mpi("stopped peers", tests, argc, argv);
}
