/* Starting engines on UCX, with the program's own allgather and settings. */
#include "test/ucx/ranks.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 1024 };

static rondel_engine *start(forked_rank *self)
{
    rondel_engine *engine;
    int32_t value = self->rank + 1;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);

    REQUIRE(CHECK_OK(rondel_init_with(&self->options, &engine)));
    CHECK_OK(rondel_allreduce(rondel_world(engine), "sum", &tensor, 1,
                              RONDEL_SUM, NULL));
    CHECK(value == self->ranks * (self->ranks + 1) / 2, "the sum is %d", value);
    return engine;
}

static void check_refusal(forked_rank *self, rondel_status status,
                          const char *text)
{
    rondel_engine *engine;

    CHECK_STATUS(rondel_init_with(&self->options, &engine), status);
    CHECK_CONTAINS(rondel_last_error(), text);
    CHECK(!engine, "there is an engine");
}

/* ---- What a start leaves in the process ---- */

static int check_listeners(void)
{
    int count = 0;

    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        struct sockaddr_in address = {0};
        socklen_t bytes = sizeof address, flag_bytes = sizeof(int);
        int listens = 0;

        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_bytes);
        if (!listens || getsockname(fd, (void *)&address, &bytes) != 0 ||
            address.sin_family == AF_UNIX)
            continue;
        CHECK(address.sin_family == AF_INET &&
                  address.sin_addr.s_addr == htonl(INADDR_LOOPBACK),
              "descriptor %d listens beyond the loopback interface", fd);
        count++;
    }
    return count;
}

static void inspect_process(forked_rank *self)
{
    static const int signals[] = {SIGHUP, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    struct sigaction before[COUNT_OF(signals)], after;
    rondel_engine *engine;

    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    setenv("UCX_NET_DEVICES", "mlx5_0:1,eth0",
           1); /* as a cluster may have it */
    engine = start(self);
    CHECK_CONTAINS(rondel_describe(engine), "shared memory");
    CHECK_CONTAINS(rondel_describe(engine), "; UCX 1.");
    CHECK_CONTAINS(rondel_describe(engine), ", tcp/lo");
    CHECK(strcmp(rondel_transport_name(engine), "ucx") == 0, "not on UCX");
    CHECK(check_listeners() > 0, "UCX's listener was not found");
    CHECK(!getenv("UCX_TLS") && !getenv("UCX_HANDLE_ERRORS"),
          "UCX's variables have stayed");
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        sigaction(signals[i], NULL, &after);
        CHECK(after.sa_handler == before[i].sa_handler,
              "signal %d has another handler", signals[i]);
    }
    CHECK_OK(rondel_shutdown(engine));
}

static void one_host_listens_on_loopback_and_keeps_its_signals(void)
{
    ranks_run(3, inspect_process, -1, 0);
}

static void run_alone(forked_rank *self)
{
    self->options.allgather = NULL;
    self->options.settings = (const char *[]){"RONDEL_SHM=0", NULL};
    CHECK_OK(rondel_shutdown(start(self)));
    CHECK(check_listeners() == 0, "a lone rank has started UCX");
}

static void a_lone_rank_needs_no_transport(void)
{
    ranks_run(1, run_alone, -1, 0);
}

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        count += fcntl(fd, F_GETFD) != -1;
    return count;
}

/* A pair of ranks may have one socket between them, or two. */
static void restart(forked_rank *self)
{
    int first = 0;

    for (int i = 0; i < 12; i++) {
        CHECK_OK(rondel_shutdown(start(self)));
        first = first ? first : count_descriptors();
    }
    CHECK(count_descriptors() <= first + 2 * self->ranks,
          "%d descriptors have become %d", first, count_descriptors());
}

static void engines_start_again_and_keep_no_descriptors(void)
{
    ranks_run(3, restart, -1, 0);
}

static void exit_without_shutting_down(forked_rank *self)
{
    static rondel_engine *volatile engine; /* so that it counts as no leak */

    engine = start(self);
    if (self->rank == 1)
        return;
    CHECK_STATUS(rondel_barrier(rondel_world(engine), NULL),
                 RONDEL_ERR_SHUTDOWN);
    CHECK_CONTAINS(rondel_last_error(), "rank 1 has exited");
}

static void an_exit_is_a_shutdown(void)
{
    ranks_run(3, exit_without_shutting_down, -1, 0);
}

static void fork_a_child(forked_rank *self)
{
    rondel_engine *engine = start(self);
    pid_t child;
    int status;

    fflush(NULL);
    child = fork();
    if (child == 0)
        exit(0);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status),
          "the child has crashed");
    CHECK_OK(rondel_barrier(rondel_world(engine), NULL));
    CHECK_OK(rondel_shutdown(engine));
}

static void the_exit_of_a_forked_child_breaks_no_connection(void)
{
    setenv("RONDEL_SHM", "0", 1);
    ranks_run(2, fork_a_child, -1, 0);
    unsetenv("RONDEL_SHM");
}

/* ---- Refusals ---- */

static void pass_settings(forked_rank *self)
{
    rondel_engine *engine;

    setenv("RONDEL_SHM", "perhaps", 1);
    self->options.settings =
        (const char *[]){"RONDEL_SHM=0", "RONDEL_CHUNK_BYTES=4K", NULL};
    engine = start(self);
    CHECK_CONTAINS(rondel_describe(engine), "UCX point-to-point");
    CHECK_CONTAINS(rondel_describe(engine), " 4 KiB chunks");
    CHECK_OK(rondel_shutdown(engine));

    self->options.settings = (const char *[]){
        "RONDEL_SHM=1", self->rank == 1 ? "RONDEL_SHN=0" : NULL, NULL};
    check_refusal(self, RONDEL_ERR_SETTING,
                  "rank 1: the settings have \"RONDEL_SHN\"");
}

static void the_programs_settings_override_the_environment(void)
{
    ranks_run(2, pass_settings, -1, 0);
}

static void misconfigure_one(forked_rank *self)
{
    if (self->rank == 1)
        setenv("UCX_MAX_RNDV_RAILS", "many", 1);
    check_refusal(self, RONDEL_ERR_TRANSPORT, "rank 1: ucp_config_read failed");
    unsetenv("UCX_MAX_RNDV_RAILS");
    CHECK_OK(rondel_shutdown(start(self)));
}

static void a_rank_that_cannot_start_ucx_fails_all(void)
{
    ranks_run(3, misconfigure_one, -1, 0);
}

static void claim_one_rank(forked_rank *self)
{
    self->options.rank = 0;
    check_refusal(self, RONDEL_ERR_PROTOCOL, "not delivered rank 1's data");
}

static void two_processes_cannot_be_one_rank(void)
{
    ranks_run(2, claim_one_rank, -1, 0);
}

static const char *give_up(void *context, const void *mine, void *all,
                           size_t bytes)
{
    (void)context;
    (void)mine;
    (void)all;
    (void)bytes;
    return "the store has 100% gone";
}

static void pass_bad_options(forked_rank *self)
{
    self->options.allgather = give_up;
    self->options.ranks = 2;
    check_refusal(self, RONDEL_ERR_TRANSPORT, "the store has 100% gone");
    self->options.rank = 2;
    check_refusal(self, RONDEL_ERR_INVALID, "the rank is 2");
    self->options.size = 0;
    check_refusal(self, RONDEL_ERR_INVALID, "sizeof(rondel_init_options)");
}

static void bad_options_are_named(void)
{
    ranks_run(1, pass_bad_options, -1, 0);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(one_host_listens_on_loopback_and_keeps_its_signals),
        TEST(a_lone_rank_needs_no_transport),
        TEST(engines_start_again_and_keep_no_descriptors),
        TEST(an_exit_is_a_shutdown),
        TEST(the_exit_of_a_forked_child_breaks_no_connection),
        TEST(the_programs_settings_override_the_environment),
        TEST(a_rank_that_cannot_start_ucx_fails_all),
        TEST(two_processes_cannot_be_one_rank),
        TEST(bad_options_are_named),
        {0}};

    return suite_run("starting on UCX", tests, argc, argv, false);
}
