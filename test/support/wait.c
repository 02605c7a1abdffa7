#include "test/support/wait.h"

#include "test/support/suite.h"

#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

/* Whether a thread whose stat file fits the pattern is in one of the states. */
static bool any_thread_is(const char *states, const char *pattern)
{
    bool found = false;
    glob_t paths;

    if (glob(pattern, 0, NULL, &paths) != 0)
        return false;
    for (size_t i = 0; i < paths.gl_pathc && !found; i++) {
        FILE *file = fopen(paths.gl_pathv[i], "r");
        char state;

        if (!file)
            continue;
        found = fscanf(file, "%*d (%*[^)]) %c", &state) == 1 &&
                strchr(states, state);
        fclose(file);
    }
    globfree(&paths);
    return found;
}

void await_stopped(int pid)
{
    char pattern[64];

    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", pid);
    WAIT_UNTIL(!any_thread_is("RSD", pattern));
}

void await_asleep(int id)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", id, id);
    WAIT_UNTIL(!any_thread_is("RD", path));
}

typedef struct thread_start {
    void *(*run)(void *);
    void *arg;
    atomic_int id;
} thread_start;

static void *publish_id_and_run(void *arg)
{
    thread_start *start = arg;
    void *(*run)(void *) = start->run;

    arg = start->arg;
#ifdef SYS_gettid
    start->id = (int)syscall(SYS_gettid);
#else
    start->id = -1;
#endif
    return run(arg);
}

pthread_t start_blocked_thread(void *(*run)(void *), void *arg)
{
    thread_start start = {.run = run, .arg = arg};
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, publish_id_and_run, &start) == 0);
    WAIT_UNTIL(start.id != 0);
    await_asleep(start.id);
    return thread;
}

const char *flight_record(rondel_engine *engine)
{
    static char text[1 << 17];
    char path[] = "/tmp/rondel-test-XXXXXX";
    int file = mkstemp(path);
    ssize_t bytes;

    REQUIRE(file >= 0 && rondel_dump(engine, path) == RONDEL_OK);
    bytes = read(file, text, sizeof text - 1);
    REQUIRE(bytes > 0);
    text[bytes] = '\0';
    close(file);
    unlink(path);
    return text;
}

void await_call_age(rondel_engine *engine, long milliseconds)
{
    static const char key[] = "\"made_ms_ago\": ";

    /* That clock moves only ten times a second, so there is no hurry. */
    for (;; usleep(50000)) {
        const char *age = strstr(flight_record(engine), key);

        REQUIRE(age != NULL);
        if (strtol(age + strlen(key), NULL, 10) >= milliseconds)
            return;
    }
}
