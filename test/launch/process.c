#include "test/launch/process.h"

#include "core/rendezvous/rendezvous.h"
#include "test/support/suite.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

char process_byte(int rank, int round, size_t index)
{
    return (char)((size_t)rank * 31 + (size_t)round * 7 + index % 251);
}

static rondel_status gather(rondel_rendezvous *rendezvous,
                            const process_plan *plan, int round)
{
    size_t bytes = plan->bytes ? plan->bytes : 3;
    char *mine = malloc(bytes), *all = calloc((size_t)plan->size, bytes);
    rondel_status status;

    REQUIRE(mine && all);
    for (size_t i = 0; i < bytes; i++)
        mine[i] = process_byte(plan->rank, round, i);
    status = rondel__rendezvous_allgather(rendezvous, mine, all, bytes);
    for (size_t i = 0; status == RONDEL_OK && i < plan->size * bytes; i++)
        REQUIRE(all[i] == process_byte((int)(i / bytes), round, i % bytes));
    free(mine);
    free(all);
    return status;
}

static rondel_status meet(const process_plan *plan, int generation)
{
    rondel_launch launch = rondel__launch_find();
    rondel_rendezvous *rendezvous;
    rondel_settings settings;
    rondel_deadline deadline;
    rondel_status status = rondel__settings_read(&settings, NULL);

    if (status != RONDEL_OK)
        return status;
    rondel__deadline_start(&deadline, RONDEL_STARTING, &settings);
    status =
        rondel__rendezvous_open(&launch, &settings, &deadline, &rendezvous);
    if (status == RONDEL_OK && plan->signal)
        raise(plan->signal);
    for (int round = 0; status == RONDEL_OK && round < PROCESS_ROUNDS; round++)
        status = gather(rendezvous, plan, generation * PROCESS_ROUNDS + round);
    rondel__rendezvous_close(rendezvous);
    rondel__deadline_stop(&deadline);
    return status;
}

static void set_number(const char *name, int number)
{
    char text[16];

    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

static void run(const process_plan *plan, rondel_error *outcome)
{
    struct rlimit limit = {(rlim_t)plan->soft_limit, (rlim_t)plan->hard_limit};
    int generation = 0;

    set_number("RANK", plan->rank);
    set_number("WORLD_SIZE", plan->size);
    for (size_t i = 0; i < COUNT_OF(plan->variables) && plan->variables[i]; i++)
        putenv((char *)plan->variables[i]);
    REQUIRE(!plan->soft_limit || setrlimit(RLIMIT_NOFILE, &limit) == 0);
    REQUIRE(!plan->user || setuid(plan->user) == 0);
    while (rondel__error_keep(outcome, meet(plan, generation)) &&
           ++generation < plan->generations)
        continue;
}

process process_start(process_plan plan)
{
    process child = {.outcome = mmap(NULL, sizeof *child.outcome,
                                     PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS, -1, 0)};

    REQUIRE(child.outcome != MAP_FAILED);
    fflush(NULL);
    REQUIRE((child.pid = fork()) >= 0);
    if (child.pid > 0)
        return child;
    run(&plan, child.outcome);
    _exit(EXIT_SUCCESS);
}

void process_fails(process child, rondel_status status, const char *cause)
{
    int ending;

    REQUIRE(waitpid(child.pid, &ending, 0) == child.pid);
    CHECK(ending == 0, "the process has ended with %#x", ending);
    CHECK(child.outcome->status == status, "its status is %d, not %d: %s",
          child.outcome->status, status, child.outcome->text);
    CHECK_CONTAINS(child.outcome->text, cause);
    munmap(child.outcome, sizeof *child.outcome);
}

void process_succeeds(process child)
{
    process_fails(child, RONDEL_OK, "");
}

void process_kill(process child)
{
    kill(child.pid, SIGKILL);
    REQUIRE(waitpid(child.pid, NULL, 0) == child.pid);
    munmap(child.outcome, sizeof *child.outcome);
}
