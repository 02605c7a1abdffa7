#include "core/mpi/abi.h"

#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

/* Open MPI's handles are pointers, and MPICH's are integers. */
typedef union handle {
    uint64_t bits;
    MPI_Comm comm;
    MPI_Request request;
} handle;

static_assert(sizeof(handle) == sizeof(uint64_t), "MPI's handles must fit");

static const rondel_transport transport;
static void (*set_error)(const char *format, ...);
static void (*run_before_finalize)(void);

static __attribute__((cold, noinline)) rondel_status fail(int code,
                                                          const char *call)
{
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length;

    MPI_Error_string(code, text, &length);
    set_error("%s failed: %s", call, text);
    return RONDEL_ERR_MPI;
}

static rondel_status check(int code, const char *call)
{
    return code == MPI_SUCCESS ? RONDEL_OK : fail(code, call);
}

/* ---- Starting and finalizing ---- */

static rondel_mpi_state state(void)
{
    int initialized, finalized;

    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (finalized)
        return RONDEL_MPI_FINALIZED;
    return initialized ? RONDEL_MPI_RUNNING : RONDEL_MPI_NOT_STARTED;
}

static void library_name(char *text, size_t capacity)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;

    MPI_Get_library_version(version, &length);
    snprintf(text, capacity, "%.*s", (int)strcspn(version, ",\n"), version);
    for (char *tab = text; (tab = strchr(tab, '\t'));)
        *tab = ' ';
}

static rondel_status init(void)
{
    int level;
    int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);

    if (code == MPI_SUCCESS)
        return RONDEL_OK;
    set_error("MPI_Init_thread failed with code %d", code);
    return RONDEL_ERR_MPI;
}

static bool is_thread_multiple(void)
{
    int level;

    MPI_Query_thread(&level);
    return level >= MPI_THREAD_MULTIPLE;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
static int on_attribute_deleted(MPI_Comm comm, int key, void *value,
                                void *unused)
{
    (void)comm;
    (void)value;
    (void)unused;
    MPI_Comm_free_keyval(&key);
    run_before_finalize();
    return MPI_SUCCESS;
}

#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40300000 &&                \
    !defined(RONDEL_MPI_PLUGIN)
/* These versions may switch their locks off before they delete attributes, so
 * the application's call is caught through the profiling interface. A plug-in
 * is loaded after MPI, which is too late for that. */
RONDEL_API int MPI_Finalize(void)
{
    void *symbol = dlsym(RTLD_NEXT, "MPI_Finalize");
    int (*next)(void) = PMPI_Finalize;

    if (symbol)
        memcpy(&next, &symbol, sizeof next);
    if (run_before_finalize)
        run_before_finalize();
    return next();
}
#endif

static rondel_status before_finalize(void (*run)(void))
{
    int key;
    int code = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN,
                                      on_attribute_deleted, &key, NULL);

    run_before_finalize = run;
    if (code == MPI_SUCCESS)
        code = MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    return check(code, "MPI_Comm_set_attr");
}

static void finalize(void)
{
    MPI_Finalize();
}

/* ---- Communicators ---- */

static rondel_comm wrap(MPI_Comm native)
{
    handle both = {0};
    rondel_comm comm = {.transport = &transport};

    both.comm = native;
    comm.handle = both.bits;
    MPI_Comm_rank(native, &comm.rank);
    MPI_Comm_size(native, &comm.size);
    MPI_Comm_rank(MPI_COMM_WORLD, &comm.launcher_rank);
    return comm;
}

static MPI_Comm native_comm(const rondel_comm *comm)
{
    return (handle){comm->handle}.comm;
}

static rondel_comm world(void)
{
    return wrap(MPI_COMM_WORLD);
}

static bool from_fortran(int64_t fortran, rondel_comm *comm)
{
#ifdef MPI_ABI_VERSION
    MPI_Comm native = MPI_Comm_fromint((int)fortran);
#else
    MPI_Comm native = MPI_Comm_f2c((MPI_Fint)fortran);
#endif
    int inter = 0;

    if ((int)fortran != fortran || !native || native == MPI_COMM_NULL ||
        MPI_Comm_test_inter(native, &inter) != MPI_SUCCESS || inter)
        return false;
    *comm = wrap(native);
    return true;
}

static rondel_status create(const int *ranks, size_t count, rondel_comm *comm)
{
    MPI_Group all, chosen;
    MPI_Comm made;
    int code;

    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, (int)count, ranks, &chosen);
    code = MPI_Comm_create_group(MPI_COMM_WORLD, chosen, 0, &made);
    MPI_Group_free(&chosen);
    MPI_Group_free(&all);
    if (code == MPI_SUCCESS)
        *comm = wrap(made);
    return check(code, "MPI_Comm_create_group");
}

/* Calls on the copy return their errors, whatever the original does. */
static rondel_status duplicate(const rondel_comm *comm, rondel_comm *copy)
{
    MPI_Comm made;
    int code = MPI_Comm_dup(native_comm(comm), &made);

    if (code != MPI_SUCCESS)
        return fail(code, "MPI_Comm_dup");
    MPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
    *copy = wrap(made);
    return RONDEL_OK;
}

static rondel_status machine_leader(const rondel_comm *comm, int *leader)
{
    MPI_Comm shared;
    int code = MPI_Comm_split_type(native_comm(comm), MPI_COMM_TYPE_SHARED, 0,
                                   MPI_INFO_NULL, &shared);

    if (code != MPI_SUCCESS)
        return fail(code, "MPI_Comm_split_type");
    *leader = comm->rank;
    code = MPI_Bcast(leader, 1, MPI_INT, 0, shared);
    MPI_Comm_free(&shared);
    return check(code, "MPI_Bcast");
}

/* MPI would deliver a dirty communicator's messages to the next one that has
 * the same context. */
static void close_comm(rondel_comm *comm)
{
    MPI_Comm native = native_comm(comm);

    if (!comm->dirty)
        MPI_Comm_free(&native);
}

static void describe(const rondel_comm *comm, char *text, size_t capacity)
{
    (void)comm;
    library_name(text, capacity);
}

/* ---- Collectives, for starting and exiting ---- */

static rondel_status all_of(const rondel_comm *comm, bool *value)
{
    int least = *value;
    int code = MPI_Allreduce(MPI_IN_PLACE, &least, 1, MPI_INT, MPI_MIN,
                             native_comm(comm));

    *value = least;
    return check(code, "MPI_Allreduce");
}

static rondel_status allgather(const rondel_comm *comm, const void *mine,
                               void *all, size_t bytes)
{
    return check(MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes,
                               MPI_BYTE, native_comm(comm)),
                 "MPI_Allgather");
}

static rondel_status barrier(rondel_comm *comm, rondel_comm_request *request)
{
    handle started = {0};
    int code = MPI_Ibarrier(native_comm(comm), &started.request);

    *request = (rondel_comm_request){.comm = code == MPI_SUCCESS ? comm : NULL,
                                     .handle = started.bits};
    return check(code, "MPI_Ibarrier");
}

/* ---- Messages ---- */

static int source_of(int rank)
{
    return rank == RONDEL_ANY ? MPI_ANY_SOURCE : rank;
}

static int tag_of(int tag)
{
    return tag == RONDEL_ANY ? MPI_ANY_TAG : tag;
}

static rondel_status start_send(const rondel_comm *comm, int rank, int tag,
                                const void *data, size_t bytes, bool sync,
                                rondel_comm_request *request)
{
    handle started = {0};
    int code =
        (sync ? MPI_Issend : MPI_Isend)(data, (int)bytes, MPI_BYTE, rank, tag,
                                        native_comm(comm), &started.request);

    request->handle = started.bits;
    return check(code, sync ? "MPI_Issend" : "MPI_Isend");
}

static rondel_status start_recv(const rondel_comm *comm, int rank, int tag,
                                void *data, size_t capacity,
                                rondel_comm_request *request)
{
    handle started = {0};
    int code = MPI_Irecv(data, (int)capacity, MPI_BYTE, source_of(rank),
                         tag_of(tag), native_comm(comm), &started.request);

    request->handle = started.bits;
    return check(code, "MPI_Irecv");
}

static rondel_status poll_result(int code, const char *call, bool done)
{
    if (code != MPI_SUCCESS)
        return fail(code, call);
    return done ? RONDEL_OK : RONDEL_PENDING;
}

static rondel_envelope envelope_of(const MPI_Status *status)
{
    int bytes = 0;

    MPI_Get_count(status, MPI_BYTE, &bytes);
    return (rondel_envelope){status->MPI_SOURCE, status->MPI_TAG,
                             (size_t)bytes};
}

/* MPI's probe looks first and makes progress afterwards, so it may take two. */
static rondel_status probe(const rondel_comm *comm, int rank, int tag,
                           bool progress_first, rondel_envelope *found)
{
    MPI_Status status;
    int code = MPI_SUCCESS, done = 0;

    for (int i = 0; i <= progress_first && code == MPI_SUCCESS && !done; i++)
        code = MPI_Iprobe(source_of(rank), tag_of(tag), native_comm(comm),
                          &done, &status);
    if (code == MPI_SUCCESS && done)
        *found = envelope_of(&status);
    return poll_result(code, "MPI_Iprobe", done);
}

static MPI_Request native_request(const rondel_comm_request *request)
{
    return request->comm ? (handle){request->handle}.request : MPI_REQUEST_NULL;
}

/* Record what a test has done to a request. MPI may keep one that failed. */
static void update(rondel_comm_request *request, MPI_Request native, int code,
                   const MPI_Status *status)
{
    int cancelled = 0;

    if (native != MPI_REQUEST_NULL)
        return;
    request->comm = NULL;
    if (!request->is_receive || code != MPI_SUCCESS)
        return;
    if (request->cancelling)
        MPI_Test_cancelled(status, &cancelled);
    if (!cancelled)
        request->received = envelope_of(status);
}

static rondel_status test_one(rondel_comm_request *request)
{
    MPI_Request native = native_request(request);
    MPI_Status status;
    int done = 0;
    int code = MPI_Test(&native, &done, &status);

    update(request, native, code, &status);
    return poll_result(code, "MPI_Test", done);
}

static rondel_status test(rondel_comm_request *requests, int count)
{
    MPI_Request natives[RONDEL_MOST_TESTED];
    MPI_Status statuses[RONDEL_MOST_TESTED];
    int indices[RONDEL_MOST_TESTED];
    int done = 0;
    int code;

    if (count == 1)
        return test_one(requests);
    for (int i = 0; i < count; i++)
        natives[i] = native_request(&requests[i]);
    code = MPI_Testsome(count, natives, &done, indices, statuses);
    for (int i = 0; i < done; i++)
        update(&requests[indices[i]], natives[indices[i]], code, &statuses[i]);
    return poll_result(code, "MPI_Testsome", done > 0);
}

static void cancel(rondel_comm_request *request)
{
    MPI_Request native = native_request(request);

    MPI_Cancel(&native);
}

static void abandon(rondel_comm_request *request)
{
    MPI_Request native = native_request(request);

    MPI_Request_free(&native);
}

static const rondel_transport transport = {
    .name = "mpi",
    .title = "MPI",
    .duplicate = duplicate,
    .machine_leader = machine_leader,
    .close = close_comm,
    .describe = describe,
    .send = start_send,
    .recv = start_recv,
    .probe = probe,
    .test = test,
    .cancel = cancel,
    .abandon = abandon,
};

const rondel_mpi_abi *
rondel__mpi_abi_open(void (*engine_set_error)(const char *format, ...))
{
    static const rondel_mpi_abi abi = {
#ifdef OPEN_MPI
        .is_open_mpi = true,
#endif
        .state = state,
        .library_name = library_name,
        .init = init,
        .is_thread_multiple = is_thread_multiple,
        .before_finalize = before_finalize,
        .finalize = finalize,
        .world = world,
        .from_fortran = from_fortran,
        .create = create,
        .all_of = all_of,
        .allgather = allgather,
        .barrier = barrier,
    };

    set_error = engine_set_error;
    return &abi;
}
