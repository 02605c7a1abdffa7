/* The stand-in NCCL's kernel. It aborts if ranks make different calls. */
#include "ops/cuda/driver/nccl_library.h"
#include "test/cuda/standin/nccl.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns false if it has to wait. */
static bool advance(const struct ncclComm *comm, message *next)
{
    int from = next->outgoing ? comm->rank : next->peer;
    int to = next->outgoing ? next->peer : comm->rank;
    mailbox *box = &comm->shared->mailboxes[from][to];
    size_t left = next->about.bytes - next->done;
    size_t bytes = left < MAILBOX_BYTES ? left : MAILBOX_BYTES;

    if (left == 0 || atomic_load(&box->full) == next->outgoing)
        return false;
    if (next->outgoing) {
        box->about = next->about;
        memcpy(box->data, next->data + next->done, bytes);
    } else if (memcmp(&box->about, &next->about, sizeof box->about) == 0) {
        memcpy(next->data + next->done, box->data, bytes);
    } else {
        standin_abort("ranks make different NCCL calls, or in another order");
    }
    next->done += bytes;
    atomic_store(&box->full, next->outgoing);
    return true;
}

static void exchange(operation *job)
{
    bool done = false;

    while (!done && !atomic_load(&job->comm->aborted)) {
        bool moved = false;

        done = true;
        for (message *at = job->messages; at < job->messages + job->count;
             at++) {
            moved |= advance(job->comm, at);
            done &= at->done == at->about.bytes;
        }
        if (!moved && !done)
            usleep(50);
    }
}

static void add(char *sum, const message *term)
{
    size_t bytes = term->about.bytes;

    if (term->about.type == RONDEL_NCCL_FLOAT32)
        for (size_t i = 0; i < bytes / sizeof(float); i++)
            ((float *)sum)[i] += ((const float *)term->data)[i];
    else if (term->about.type == RONDEL_NCCL_FLOAT64)
        for (size_t i = 0; i < bytes / sizeof(double); i++)
            ((double *)sum)[i] += ((const double *)term->data)[i];
    else
        for (size_t i = 0; i < bytes / sizeof(uint32_t); i++)
            ((uint32_t *)sum)[i] += ((const uint32_t *)term->data)[i];
}

/* Sums from the last rank to the first, so that no test relies on the order. */
static void sum_up(const operation *job)
{
    bool first = true;

    for (int i = job->count - 1; i >= 0; i--) {
        const message *term = &job->messages[i];

        if (term->outgoing)
            continue;
        if (first)
            memcpy(job->sum, term->data, term->about.bytes);
        else
            add(job->sum, term);
        first = false;
        free(term->data);
    }
}

CUresult standin_nccl_run(CUcontext context, const void *arguments)
{
    operation job = *(const operation *)arguments;

    (void)context;
    for (int i = 0; job.sum && i < job.count; i++)
        if (!job.messages[i].outgoing)
            job.messages[i].data =
                standin_allocate(job.messages[i].about.bytes);
    exchange(&job);
    if (job.sum)
        sum_up(&job);
    atomic_fetch_sub(&job.comm->launched, 1);
    return CUDA_SUCCESS;
}
