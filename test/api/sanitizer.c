/* What ThreadSanitizer makes of memory that another thread wrote. It needs two
 * ranks. */
#include "test/api/common.h"

#include <mpi.h>
#include <stdatomic.h>

/* More accesses than the sanitizer keeps the stacks of. */
enum { LONG_AGO = 1 << 20 };
enum { VALUE = 42 };

static MPI_Request request = MPI_REQUEST_NULL;
static int value;
static atomic_bool written; /* relaxed, and so it orders nothing */

static void *read_value(void *arg)
{
    WAIT_UNTIL(atomic_load_explicit(&written, memory_order_relaxed));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == VALUE, "the value is %d", value);
    return arg;
}

static void read_after(void (*write_value)(void), int accesses)
{
    static volatile int64_t filler[LONG_AGO];
    pthread_t reader;

    REQUIRE(!pthread_create(&reader, NULL, read_value, NULL));
    write_value();
    for (int i = 0; i < accesses; i++)
        filler[i] = filler[i] + 1;
    atomic_store_explicit(&written, true, memory_order_relaxed);
    pthread_join(reader, NULL);
}

/* The reply follows the value, so MPI receives the value during this call. */
static void exchange_another_message(void)
{
    MPI_Sendrecv(NULL, 0, MPI_INT, 1, 1, NULL, 0, MPI_INT, 1, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static void a_receive_that_another_thread_filled_is_no_race(void)
{
    if (job.rank == 0) {
        MPI_Irecv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        read_after(exchange_another_message, LONG_AGO);
        return;
    }
    MPI_Recv(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&(int){VALUE}, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Send(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD);
}

static void store_between_calls(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    value = VALUE;
}

static void a_plain_store_is_one(void)
{
    read_after(store_between_calls, 0);
}

/* Takes the name of one test. */
int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_receive_that_another_thread_filled_is_no_race),
        TEST(a_plain_store_is_one),
        {0}};

    return run_with_mpi("sanitizer", tests, argc, argv);
}
