#include "test/ucx/ranks.h"

#include "test/support/wait.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* A job that has lost a rank counts its arrivals anew. */
static struct board {
    atomic_int arrivals[MOST_RANKS + 1]; /* by the size of the job */
    atomic_bool victim_has_ended;
    char slots[MOST_RANKS][65536];
} * board;

void ranks_meet(forked_rank *self)
{
    atomic_int *arrivals = &board->arrivals[self->ranks];
    int enough = ((*arrivals)++ / self->ranks + 1) * self->ranks;

    WAIT_UNTIL(*arrivals >= enough);
}

static const char *allgather(void *context, const void *mine, void *all,
                             size_t bytes)
{
    forked_rank *self = context;

    REQUIRE(bytes <= sizeof *board->slots);
    memcpy(board->slots[self->rank], mine, bytes);
    ranks_meet(self);
    for (int rank = 0; rank < self->ranks; rank++)
        memcpy((char *)all + (size_t)rank * bytes, board->slots[rank], bytes);
    ranks_meet(self);
    return NULL;
}

static void place(forked_rank *self, int rank, int ranks)
{
    *self = (forked_rank){
        rank,
        ranks,
        {sizeof self->options, rank, ranks, allgather, self, NULL}};
}

void ranks_leave_out(forked_rank *self, int gone)
{
    place(self, self->rank - (self->rank > gone), self->ranks - 1);
}

void ranks_await_victim(void)
{
    WAIT_UNTIL(board->victim_has_ended);
}

static _Noreturn void run_rank(int rank, int ranks, void (*body)(forked_rank *))
{
    unsigned failures = CU_get_number_of_failures();
    forked_rank self;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    place(&self, rank, ranks);
    body(&self);
    exit(CU_get_number_of_failures() > failures);
}

static int await_status(pid_t pid)
{
    int status;

    REQUIRE(waitpid(pid, &status, 0) == pid);
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    return WTERMSIG(status) == SIGKILL ? KILLED : 128 + WTERMSIG(status);
}

void ranks_run(int ranks, void (*body)(forked_rank *self), int victim,
               int victim_status)
{
    pid_t pids[MOST_RANKS];

    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(board != MAP_FAILED && ranks <= MOST_RANKS);
    fflush(NULL);
    for (int rank = 0; rank < ranks; rank++) {
        REQUIRE((pids[rank] = fork()) >= 0);
        if (pids[rank] == 0)
            run_rank(rank, ranks, body);
    }
    if (victim >= 0)
        CHECK(await_status(pids[victim]) == victim_status,
              "the victim, rank %d, has ended in another way", victim);
    board->victim_has_ended = true;
    for (int rank = 0; rank < ranks; rank++) {
        int status = rank == victim ? 0 : await_status(pids[rank]);

        CHECK(status == 0, "rank %d has ended with %d", rank, status);
    }
    munmap(board, sizeof *board);
}
