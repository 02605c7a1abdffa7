#include "core/mpi/comms.h"

#include "core/containers/hash.h"
#include "core/util/clock.h"
#include "core/util/status.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

rondel_status rondel__mpi_check(int code, const char *call)
{
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length;

    if (code == MPI_SUCCESS)
        return RONDEL_OK;
    MPI_Error_string(code, text, &length);
    return rondel__fail(RONDEL_ERR_MPI, "%s failed: %s", call, text);
}

rondel_status rondel__mpi_wait(MPI_Request *request, MPI_Status *status,
                               uint64_t deadline_ns)
{
    uint64_t begin_ns = rondel_clock_ns();

    for (;;) {
        int done = 0;
        int code = MPI_Test(request, &done, status);
        uint64_t now_ns = rondel_clock_ns();

        if (done || code != MPI_SUCCESS)
            return rondel__mpi_check(code, "MPI_Test");
        if (now_ns >= deadline_ns)
            return rondel__fail(RONDEL_ERR_TIMEOUT,
                                "a peer did not answer within %.1f s",
                                (double)(now_ns - begin_ns) / RONDEL_SECOND);
        rondel__back_off(now_ns - begin_ns);
    }
}

bool rondel__mpi_withdraw(MPI_Request *requests, int count, bool receives)
{
    uint64_t deadline_ns = rondel__deadline_in(100 * RONDEL_MS);
    bool quiet = true;

    for (MPI_Request *at = requests; at < requests + count; at++) {
        if (*at == MPI_REQUEST_NULL)
            continue;
        if (receives)
            MPI_Cancel(at);
        rondel__mpi_wait(at, MPI_STATUS_IGNORE, deadline_ns);
        if (*at != MPI_REQUEST_NULL) {
            MPI_Request_free(at);
            quiet = false;
        }
    }
    return quiet;
}

rondel_status rondel__job_agree(MPI_Comm comm, rondel_status status)
{
    struct {
        rondel_status status;
        char text[RONDEL_MESSAGE_BYTES];
    } verdict = {.status = status};
    int culprit = INT_MAX;
    int world_rank;
    int code;

    if (status != RONDEL_OK) {
        MPI_Comm_rank(comm, &culprit);
        MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
        snprintf(verdict.text, sizeof verdict.text, "rank %d: %s", world_rank,
                 rondel_last_error());
    }
    code = MPI_Allreduce(MPI_IN_PLACE, &culprit, 1, MPI_INT, MPI_MIN, comm);
    if (code != MPI_SUCCESS || culprit == INT_MAX)
        return rondel__mpi_check(code, "MPI_Allreduce");
    code = MPI_Bcast(&verdict, sizeof verdict, MPI_BYTE, culprit, comm);
    if (code != MPI_SUCCESS)
        return rondel__mpi_check(code, "MPI_Bcast");
    return rondel__fail(verdict.status, "%s", verdict.text);
}

rondel_status rondel__mpi_duplicate(MPI_Comm comm, MPI_Comm *copy)
{
    int code = MPI_Comm_dup(comm, copy);

    if (code == MPI_SUCCESS)
        MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
    return rondel__mpi_check(code, "MPI_Comm_dup");
}

static rondel_status split_by_node(rondel_job *job, const char *host)
{
    int color = (int)(rondel__hash(0, host, strlen(host)) & INT_MAX);
    MPI_Comm shared;
    int code = MPI_Comm_split_type(job->control, MPI_COMM_TYPE_SHARED, 0,
                                   MPI_INFO_NULL, &shared);

    if (code != MPI_SUCCESS)
        return rondel__mpi_check(code, "MPI_Comm_split_type");
    code = MPI_Comm_split(shared, color, 0, &job->local);
    MPI_Comm_free(&shared);
    return rondel__mpi_check(code, "MPI_Comm_split");
}

static rondel_status gather_placement(rondel_job *job, int *leaders)
{
    int rank;
    int size;
    int leader;
    int code;

    MPI_Comm_rank(job->control, &rank);
    MPI_Comm_size(job->control, &size);
    leader = rank;
    code = MPI_Bcast(&leader, 1, MPI_INT, 0, job->local);
    if (code != MPI_SUCCESS)
        return rondel__mpi_check(code, "MPI_Bcast");
    code =
        MPI_Allgather(&leader, 1, MPI_INT, leaders, 1, MPI_INT, job->control);
    if (code != MPI_SUCCESS)
        return rondel__mpi_check(code, "MPI_Allgather");
    return rondel__job_agree(
        job->control,
        rondel__placement_init(&job->placement, rank, size, leaders));
}

static rondel_status find_placement(rondel_job *job)
{
    rondel_status status;
    int *leaders;
    int size;

    MPI_Comm_size(job->control, &size);
    leaders = calloc((size_t)size, sizeof *leaders);
    status = rondel__job_agree(
        job->control,
        leaders ? RONDEL_OK : rondel__no_memory("the list of ranks"));
    if (status == RONDEL_OK)
        status = gather_placement(job, leaders);
    free(leaders);
    return status;
}

rondel_status rondel__job_open(rondel_job *job, MPI_Comm comm, const char *host)
{
    rondel_status status;

    *job = (rondel_job){.control = MPI_COMM_NULL,
                        .data = MPI_COMM_NULL,
                        .local = MPI_COMM_NULL};
    status = rondel__mpi_duplicate(comm, &job->control);
    if (status == RONDEL_OK)
        status = rondel__mpi_duplicate(job->control, &job->data);
    if (status == RONDEL_OK)
        status = split_by_node(job, host);
    if (status == RONDEL_OK)
        status = find_placement(job);
    if (status != RONDEL_OK) {
        rondel__job_close(job);
        rondel__placement_destroy(&job->placement);
    }
    return status;
}

void rondel__job_close(rondel_job *job)
{
    MPI_Comm *comms[] = {&job->local, &job->data, &job->control};

    for (size_t i = 0; i < RONDEL_COUNT_OF(comms); i++)
        if (*comms[i] != MPI_COMM_NULL)
            MPI_Comm_free(comms[i]);
}
