/* Telling threads' ages apart when the system's ids wrap around. It runs as the
 * first process of a PID namespace, where it can choose the next id. */
#include "core/os/thread_states.h"
#include "test/support/suite.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HIGH_ID = 30000, LOW_ID = 400, NO = 10, YES = 11 };

static _Atomic pid_t poller_id;

static void set_last_id(int id)
{
    FILE *file = fopen("/proc/sys/kernel/ns_last_pid", "w");

    REQUIRE(file && fprintf(file, "%d", id) > 0 && fclose(file) == 0);
}

static void *poll_for_ever(void *unused)
{
    poller_id = (pid_t)syscall(SYS_gettid);
    poll(NULL, 0, -1);
    return unused;
}

static void start_poller(void)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, poll_for_ever, NULL) == 0);
}

static void await_sleep(pid_t thread)
{
    char path[64], line[256] = "";

    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread);
    while (!strstr(line, ") S ")) {
        FILE *file = fopen(path, "r");

        REQUIRE(file && fgets(line, sizeof line, file));
        fclose(file);
        sched_yield();
    }
}

/* Ends the process with the answer as its status. */
static void *ask(void *poller_is_younger)
{
    if (*(bool *)poller_is_younger) {
        set_last_id(LOW_ID);
        start_poller();
    }
    while (!poller_id)
        sched_yield();
    await_sleep(poller_id);
    await_sleep(getpid());
    _exit(rondel__threads_await_each_other() ? YES : NO);
}

/* The ids wrap between the thread that polls and the thread that asks. */
static bool is_deadlocked(bool poller_is_younger)
{
    pthread_t asker;
    int status;

    set_last_id(HIGH_ID);
    if (fork() == 0) {
        if (!poller_is_younger) {
            start_poller();
            set_last_id(LOW_ID);
        }
        REQUIRE(pthread_create(&asker, NULL, ask, &poller_is_younger) == 0);
        pthread_join(asker, NULL);
    }
    REQUIRE(wait(&status) > 0 && WIFEXITED(status) &&
            WEXITSTATUS(status) >= NO);
    return WEXITSTATUS(status) == YES;
}

static void only_an_older_poller_is_taken_for_mpis(void)
{
    CU_ASSERT(is_deadlocked(false));
    CU_ASSERT(!is_deadlocked(true));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(only_an_older_poller_is_taken_for_mpis),
                                {0}};

    REQUIRE(getpid() == 1);
    return suite_run("thread_states", tests, argc, argv, false);
}
