/* The rendezvous, between processes on the loopback interface. */
#include "core/rendezvous/connection.h"
#include "core/rendezvous/secret.h"
#include "core/util/clock.h"
#include "test/launch/process.h"
#include "test/support/suite.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define START(own_rank, ...)                                                   \
    process_start((process_plan){.rank = (own_rank), __VA_ARGS__})
#define SECRET "the secret of this test's job"
#define OTHER_SECRET "RONDEL_SECRET=the secret of another job"
#define NOBODY 65534
#define BRIEFLY "RONDEL_START_SECONDS=1"

static char home[] = "/tmp/rondel-XXXXXX";
static char secret_path[64], socket_path[64];
static struct sockaddr_in address;
/* It is bound to the address but does not listen, which keeps other programs
 * off the port and lets rank 0 have it. */
static int reservation;

static void with_fresh_address(void (*test)(void))
{
    socklen_t bytes = sizeof address;
    char text[32];

    address = (struct sockaddr_in){.sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    reservation = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(reservation, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    REQUIRE(bind(reservation, (void *)&address, bytes) == 0);
    REQUIRE(getsockname(reservation, (void *)&address, &bytes) == 0);
    snprintf(text, sizeof text, "127.0.0.1:%d", ntohs(address.sin_port));
    clearenv();
    setenv("RONDEL_RENDEZVOUS", text, 1);
    setenv("MASTER_PORT", strchr(text, ':') + 1, 1);
    setenv("RONDEL_SECRET", SECRET, 1);
    setenv("RONDEL_LOG", "error", 1);
    setenv("HOME", home, 1);
    test();
    close(reservation);
    unlink(secret_path);
}

/* `first` is the plan of rank 0, which starts last. */
static void run_job(process_plan first)
{
    process *ranks = calloc((size_t)first.size, sizeof *ranks);

    REQUIRE(ranks);
    for (int rank = first.size - 1; rank >= 0; rank--) {
        process_plan plan = first;

        plan.rank = rank;
        ranks[rank] = process_start(plan);
    }
    for (int rank = 0; rank < first.size; rank++)
        process_succeeds(ranks[rank]);
    free(ranks);
}

/* ---- The test as one end of a connection ---- */

static rondel_wire_message receive(rondel_connection *connection)
{
    rondel_wire_message message;
    rondel_status status;

    do
        status = rondel__connection_receive(connection, &message);
    while (status == RONDEL_PENDING ||
           (status == RONDEL_OK && message.type == RONDEL_WIRE_WAITING));
    REQUIRE(status == RONDEL_OK);
    return message;
}

/* Waits until rank 0 listens. */
static rondel_connection visit(void)
{
    for (;; rondel__sleep(RONDEL_MS)) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);

        if (connect(fd, (void *)&address, sizeof address) == 0)
            return (rondel_connection){.fd = fd};
        close(fd);
    }
}

static rondel_wire_message hello_for(rondel_connection *connection, int rank,
                                     int size)
{
    rondel_wire_message hello = {RONDEL_WIRE_HELLO, .rank = (uint32_t)rank,
                                 .size = (uint32_t)size};
    rondel_secret secret;

    snprintf(hello.text, sizeof hello.text, "the job on port %d",
             ntohs(address.sin_port));
    CHECK_OK(rondel__secret_load(SECRET, &secret));
    CHECK_OK(rondel__secret_sign(&secret, receive(connection).nonce, &hello,
                                 &hello));
    return hello;
}

static rondel_wire_type reply_to(rondel_connection *connection,
                                 rondel_wire_message message)
{
    rondel__connection_send(connection, &message);
    return receive(connection).type;
}

static rondel_connection accept_rank(void)
{
    REQUIRE(listen(reservation, 8) == 0);
    return (rondel_connection){.fd = accept(reservation, NULL, NULL)};
}

/* ---- Jobs that start ---- */

static void ranks_meet_again_and_again(void)
{
    run_job((process_plan){.size = 3, .generations = 30});
    setenv("RONDEL_RENDEZVOUS", socket_path, 1);
    run_job((process_plan){.size = 3, .generations = 30});
    CHECK(access(socket_path, F_OK) != 0, "the socket is left behind");
}

static void the_largest_parts_arrive(void)
{
    run_job((process_plan){.size = 5, .bytes = RONDEL_WIRE_MOST_DATA_BYTES});
}

static void one_host_needs_no_secret_and_no_port(void)
{
    REQUIRE(listen(reservation, 8) == 0);
    unsetenv("RONDEL_RENDEZVOUS");
    unsetenv("RONDEL_SECRET");
    run_job((process_plan){.size = 2, {"MASTER_ADDR=localhost"}});
    run_job((process_plan){
        .size = 2, {"MASTER_ADDR=127.0.0.1", "LOCAL_WORLD_SIZE=2"}, 30});
    CHECK(access(secret_path, F_OK) != 0, "a secret was made");
}

static void the_portable_way_is_tcp(void)
{
    unsetenv("RONDEL_RENDEZVOUS");
    run_job((process_plan){.size = 2,
                           {"MASTER_ADDR=127.0.0.1", "RONDEL_PORTABLE=1"}});
}

static void ranks_make_one_secret_between_them(void)
{
    struct stat file;

    unsetenv("RONDEL_SECRET");
    run_job((process_plan){.size = 8});
    REQUIRE(stat(secret_path, &file) == 0);
    CHECK((file.st_mode & 0777) == 0600 && file.st_size == 65,
          "mode %o and %ld bytes", file.st_mode, (long)file.st_size);
    REQUIRE(chmod(secret_path, 0640) == 0);
    process_fails(START(1, 2), RONDEL_ERR_SETTING, "with mode 600");
    process_fails(START(1, 2, {"HOME=/dev/null"}), RONDEL_ERR_SYSTEM,
                  "cannot create the job's secret");
    process_fails(START(1, 2, {"RONDEL_SECRET=short"}), RONDEL_ERR_SETTING,
                  "RONDEL_SECRET must have at least 16 bytes");
}

static void a_secret_is_the_same_however_it_was_typed(void)
{
    static const char *const texts[] = {SECRET, SECRET "\r\n",
                                        "\xef\xbb\xbf" SECRET "\n",
                                        "\n  " SECRET " \t\n\n"};
    rondel_secret secret;

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        FILE *file = fopen(secret_path, "w");

        REQUIRE(file && fchmod(fileno(file), 0600) == 0);
        fputs(texts[i], file);
        fclose(file);
        for (int from_file = 0; from_file < 2; from_file++) {
            CHECK_OK(rondel__secret_load(from_file ? "" : texts[i], &secret));
            CU_ASSERT_STRING_EQUAL(secret.bytes, SECRET);
        }
    }
}

static void a_socket_that_was_left_behind_is_replaced(void)
{
    process killed;

    setenv("RONDEL_RENDEZVOUS", socket_path, 1);
    killed = START(0, 2);
    while (access(socket_path, F_OK) != 0)
        rondel__sleep(RONDEL_MS);
    process_kill(killed);
    run_job((process_plan){.size = 2});

    fclose(fopen(socket_path, "w"));
    process_fails(START(0, 2), RONDEL_ERR_SYSTEM, "cannot listen");
    CHECK(unlink(socket_path) == 0, "a plain file was removed");
}

/* This process is all ranks but 0, and connects them all before any says hello.
 */
static void thousands_of_ranks_meet(void)
{
    enum { SIZE = 4096, BYTES = 3, FILES = SIZE + 64 };
    static rondel_connection ranks[SIZE];
    static char all[SIZE * BYTES], received[SIZE * BYTES];
    rondel_wire_message data = {.type = RONDEL_WIRE_DATA, .bytes = BYTES};
    struct rlimit limit;
    process first;

    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_max < FILES || setrlimit(RLIMIT_NOFILE, &limit) != 0) {
        printf("SKIPPED: it needs %d file descriptors\n", FILES);
        return;
    }
    first = START(0, SIZE, .soft_limit = 32, .hard_limit = FILES);
    for (int rank = 1; rank < SIZE; rank++)
        ranks[rank] = visit();
    for (int rank = 1; rank < SIZE; rank++) {
        rondel_wire_message hello = hello_for(&ranks[rank], rank, SIZE);

        rondel__connection_send(&ranks[rank], &hello);
    }
    for (int rank = 1; rank < SIZE; rank++) {
        REQUIRE(receive(&ranks[rank]).type == RONDEL_WIRE_WELCOME);
        REQUIRE(receive(&ranks[rank]).type == RONDEL_WIRE_START);
    }
    for (int round = 0; round < PROCESS_ROUNDS; round++) {
        for (size_t i = 0; i < sizeof all; i++)
            all[i] = process_byte((int)(i / BYTES), round, i % BYTES);
        for (size_t rank = 1; rank < SIZE; rank++) {
            rondel__connection_send(&ranks[rank], &data);
            REQUIRE(send(ranks[rank].fd, all + rank * BYTES, BYTES, 0) ==
                    BYTES);
        }
        for (int rank = 1; rank < SIZE; rank++) {
            REQUIRE(receive(&ranks[rank]).type == RONDEL_WIRE_DATA);
            REQUIRE(recv(ranks[rank].fd, received, sizeof all, MSG_WAITALL) ==
                    sizeof all);
            REQUIRE(memcmp(received, all, sizeof all) == 0);
        }
    }
    process_succeeds(first);
    for (int rank = 1; rank < SIZE; rank++)
        rondel__connection_close(&ranks[rank]);
}

static void too_few_descriptors_are_named(void)
{
    process ranks[20] = {START(0, 20, .soft_limit = 16, .hard_limit = 16)};

    for (int rank = 1; rank < 20; rank++)
        ranks[rank] = START(rank, 20);
    for (int rank = 0; rank < 20; rank++)
        process_fails(ranks[rank], RONDEL_ERR_SYSTEM, "raise ulimit -Hn");
}

static void a_rank_may_leave_and_come_again(void)
{
    process first = START(0, 3), second;
    rondel_connection early = visit();

    CU_ASSERT(reply_to(&early, hello_for(&early, 1, 3)) == RONDEL_WIRE_WELCOME);
    rondel__connection_close(&early);
    second = START(1, 3);
    process_succeeds(START(2, 3));
    process_succeeds(second);
    process_succeeds(first);
}

/* ---- Other processes ---- */

static void strangers_neither_end_nor_stall_a_job(void)
{
    static const char request[] = "GET / HTTP/1.1\r\n\r\n";
    process first = START(0, 2);
    rondel_connection strangers[300];

    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        strangers[i] = visit();
        if (i % 100 < 2)
            send(strangers[i].fd, i % 100 ? "RND" : request,
                 i % 100 ? 3 : sizeof request, MSG_NOSIGNAL);
    }
    process_fails(START(1, 2, {OTHER_SECRET}), RONDEL_ERR_SETTING,
                  "has another secret than this rank's (RONDEL_SECRET)");
    process_fails(START(1, 2, {"MASTER_PORT=1"}), RONDEL_ERR_MISMATCH,
                  "two jobs share a port");
    process_fails(START(0, 2, {OTHER_SECRET}), RONDEL_ERR_SYSTEM,
                  "which another job or program is using");
    process_succeeds(START(1, 2));
    process_succeeds(first);
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        rondel__connection_close(&strangers[i]);
}

static void a_socket_is_for_one_user(void)
{
    process first;

    if (geteuid() != 0 || chown(home, NOBODY, 0) != 0) {
        puts("SKIPPED: only root can start another user's process");
        return;
    }
    setenv("RONDEL_RENDEZVOUS", socket_path, 1);
    first = START(0, 2, .user = NOBODY);
    process_fails(START(1, 2), RONDEL_ERR_SYSTEM, "belongs to another user");
    process_succeeds(START(1, 2, .user = NOBODY));
    process_succeeds(first);
    REQUIRE(chown(home, 0, 0) == 0);
}

static void a_proof_holds_for_one_connection_and_one_rank(void)
{
    process first = START(0, 3);
    rondel_connection one = visit(), other = visit();
    rondel_wire_message hello = hello_for(&one, 1, 3);

    receive(&other);
    CU_ASSERT(reply_to(&other, hello) == RONDEL_WIRE_DENIED);
    hello.rank = 2;
    CU_ASSERT(reply_to(&one, hello) == RONDEL_WIRE_DENIED);
    rondel__connection_close(&one);
    rondel__connection_close(&other);
    process_kill(first);
}

static void rank_0_must_prove_itself_too(void)
{
    process rank = START(1, 2);
    rondel_connection connection = accept_rank();
    rondel_wire_message message = {.type = RONDEL_WIRE_CHALLENGE};
    rondel_wire_bytes sent;

    rondel__connection_send(&connection, &message);
    message = receive(&connection);
    sent = rondel__wire_encode(&message);
    CU_ASSERT(!memmem(sent.bytes, sent.length, SECRET, 8));
    message.type = RONDEL_WIRE_WELCOME; /* with the rank's own proof */
    rondel__connection_send(&connection, &message);
    process_fails(rank, RONDEL_ERR_PROTOCOL, "no proof that it knows");
    rondel__connection_close(&connection);
}

static void another_program_is_sent_nothing(void)
{
    static const char *const greetings[][2] = {
        {"SSH-2.0\r\n", "not Rondel's protocol"},
        {"RNDL\2\1\1\1", "another version of Rondel"},
        {"", "does not answer: it is not Rondel's rank 0"}};

    for (size_t i = 0; i < COUNT_OF(greetings); i++) {
        const char *greeting = greetings[i][0];
        process rank = START(1, 2, {*greeting ? NULL : BRIEFLY});
        rondel_connection connection = accept_rank();
        char byte;

        send(connection.fd, greeting, strlen(greeting), MSG_NOSIGNAL);
        process_fails(rank,
                      *greeting ? RONDEL_ERR_PROTOCOL : RONDEL_ERR_TIMEOUT,
                      greetings[i][1]);
        CU_ASSERT(recv(connection.fd, &byte, 1, 0) <= 0);
        rondel__connection_close(&connection);
    }
}

/* ---- Jobs that fail ---- */

static void a_wrong_address_is_named(void)
{
    process_fails(START(1, 2, {BRIEFLY}), RONDEL_ERR_TIMEOUT,
                  "(RONDEL_RENDEZVOUS): Connection refused");
}

static void missing_ranks_are_named_on_all(void)
{
    const char *cause = "ranks 2-3 of 4 have not come to rank 0 at 127.0.0.1:";
    process early = START(1, 4, {"RONDEL_START_SECONDS=2"});
    process first = START(0, 4, {"RONDEL_START_SECONDS=3"});

    process_fails(START(3, 4, {OTHER_SECRET}), RONDEL_ERR_SETTING, "secret");
    process_fails(early, RONDEL_ERR_TIMEOUT, cause);
    process_fails(first, RONDEL_ERR_TIMEOUT,
                  "a rank 3 came from 127.0.0.1 with another secret");
}

static void all_fail(const process *ranks, size_t count, rondel_status status,
                     const char *cause)
{
    for (size_t i = 0; i < count; i++)
        process_fails(ranks[i], status, cause);
}

static void a_rank_that_is_given_twice_ends_the_job(void)
{
    process ranks[] = {START(1, 4), START(1, 4), START(0, 4)};

    all_fail(ranks, 2, RONDEL_ERR_MISMATCH, "two processes are rank 1");
    ranks[1] = START(3, 4); /* It comes after the failure. */
    all_fail(ranks + 1, 2, RONDEL_ERR_MISMATCH, "two processes are rank 1");
}

static void another_size_ends_the_job(void)
{
    process ranks[] = {START(0, 3), START(1, 3), START(2, 4)};

    all_fail(ranks, 3, RONDEL_ERR_MISMATCH, "3 on rank 0, and 4 on rank 2");
}

static void two_jobs_that_look_alike_both_end(void)
{
    process first = START(0, 2);
    rondel_connection probe = visit();

    process_fails(START(0, 2), RONDEL_ERR_SYSTEM, "another job or program");
    process_fails(START(1, 2), RONDEL_ERR_MISMATCH, "or two jobs meet at");
    process_fails(first, RONDEL_ERR_MISMATCH, "two processes are rank 0");
    rondel__connection_close(&probe);
}

static void a_rank_that_dies_is_named(void)
{
    for (int victim = 0; victim < 2; victim++) {
        process ranks[] = {START(2, 3), START(!victim, 3),
                           START(victim, 3, .signal = SIGKILL)};

        all_fail(ranks, 2, RONDEL_ERR_SHUTDOWN,
                 victim ? "rank 1 has failed or ended" : "rank 0 at 127.0.0.1");
        process_kill(ranks[2]);
    }
}

static void a_rank_that_freezes_is_named(void)
{
    process ranks[] = {START(2, 3, {"RONDEL_START_SECONDS=2"}),
                       START(0, 3, {"RONDEL_START_SECONDS=3"}),
                       START(1, 3, .signal = SIGSTOP)};

    all_fail(ranks, 2, RONDEL_ERR_TIMEOUT, "rank 1 has come to the rendezvous");
    process_kill(ranks[2]);
}

static void parts_of_different_lengths_are_refused(void)
{
    process ranks[] = {START(0, 2), START(1, 2, .bytes = 60000)};

    all_fail(ranks, 2, RONDEL_ERR_MISMATCH, "rank 1 has 60000 bytes");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(ranks_meet_again_and_again),
        TEST(the_largest_parts_arrive),
        TEST(one_host_needs_no_secret_and_no_port),
        TEST(the_portable_way_is_tcp),
        TEST(ranks_make_one_secret_between_them),
        TEST(a_secret_is_the_same_however_it_was_typed),
        TEST(a_socket_that_was_left_behind_is_replaced),
        TEST(thousands_of_ranks_meet),
        TEST(too_few_descriptors_are_named),
        TEST(a_rank_may_leave_and_come_again),
        TEST(strangers_neither_end_nor_stall_a_job),
        TEST(a_socket_is_for_one_user),
        TEST(a_proof_holds_for_one_connection_and_one_rank),
        TEST(rank_0_must_prove_itself_too),
        TEST(another_program_is_sent_nothing),
        TEST(a_wrong_address_is_named),
        TEST(missing_ranks_are_named_on_all),
        TEST(a_rank_that_is_given_twice_ends_the_job),
        TEST(another_size_ends_the_job),
        TEST(two_jobs_that_look_alike_both_end),
        TEST(a_rank_that_dies_is_named),
        TEST(a_rank_that_freezes_is_named),
        TEST(parts_of_different_lengths_are_refused),
        {0}};
    int status;

    REQUIRE(mkdtemp(home));
    snprintf(secret_path, sizeof secret_path, "%s/.rondel-secret", home);
    snprintf(socket_path, sizeof socket_path, "%s/socket", home);
    suite_wrap(with_fresh_address);
    status = suite_run("rendezvous", tests, argc, argv, false);
    REQUIRE(rmdir(home) == 0);
    return status;
}
