#include "core/os/thread_states.h"

#include "core/util/clock.h"

#ifdef __linux__

#include <dirent.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

bool rondel__is_main_thread(void)
{
    static _Thread_local enum { UNKNOWN, MAIN, OTHER } kind;

    if (kind == UNKNOWN)
        kind = syscall(SYS_gettid) == getpid() ? MAIN : OTHER;
    return kind == MAIN;
}

/* The first line of one of a thread's files in /proc, or "". */
static void read_line(long thread, const char *name, char *line, int bytes)
{
    char path[64];
    FILE *file;

    snprintf(path, sizeof path, "/proc/self/task/%ld/%s", thread, name);
    file = fopen(path, "re");
    if (!file || !fgets(line, bytes, file))
        *line = '\0';
    if (file)
        fclose(file);
}

/* Stop once `visit` returns false. Returns whether all threads were visited. */
static bool for_each_thread(bool (*visit)(long thread, void *arg), void *arg)
{
    DIR *folder = opendir("/proc/self/task");
    const struct dirent *entry;
    bool all = folder != NULL;

    while (all && (entry = readdir(folder)))
        if (*entry->d_name != '.')
            all = visit(strtol(entry->d_name, NULL, 10), arg);
    if (folder)
        closedir(folder);
    return all;
}

static bool add_children(long thread, void *total_ns)
{
    char line[4096];
    char *at = line;
    clockid_t clock;
    long child;

    read_line(thread, "children", line, sizeof line);
    while ((child = strtol(at, &at, 10)) > 0)
        if (clock_getcpuclockid((pid_t)child, &clock) == 0)
            *(uint64_t *)total_ns += rondel__read_clock(clock);
    return true;
}

uint64_t rondel__threads_cpu_ns(void)
{
    uint64_t total_ns = rondel__read_clock(CLOCK_PROCESS_CPUTIME_ID);

    for_each_thread(add_children, &total_ns);
    return total_ns;
}

typedef struct system_call {
    long number; /* -1 if the thread sleeps in none */
    unsigned long arguments[4];
} system_call;

static system_call system_call_of(long thread)
{
    system_call call;
    char line[256];
    char *at;

    read_line(thread, "syscall", line, sizeof line);
    call.number = strtol(line, &at, 10);
    if (at == line)
        call.number = -1;
    for (size_t i = 0; i < RONDEL_COUNT_OF(call.arguments); i++)
        call.arguments[i] = strtoul(at, &at, 16);
    return call;
}

static int is_tensorflow(struct dl_phdr_info *library, size_t size,
                         void *unused)
{
    (void)size;
    (void)unused;
    return strstr(library->dlpi_name, "libtensorflow") != NULL;
}

/* Ids grow from the process's own, until they wrap around to small numbers. */
static bool is_older(long thread, long other)
{
    long first = getpid();

    return (unsigned long)(thread - first) < (unsigned long)(other - first);
}

/* Libraries keep background threads that always wait, and wake nobody. MPI's
 * poll sockets, and are older than the caller. CUDA and PyTorch name theirs.
 * TensorFlow's sleep for a duration, but Python sleeps until a deadline. */
static bool is_background_thread(long thread, long caller, system_call call)
{
    char name[32];

    read_line(thread, "comm", name, sizeof name);
    switch (call.number) {
#ifdef SYS_poll
    case SYS_poll:
    case SYS_select:
    case SYS_epoll_wait:
#endif
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_epoll_pwait:
        return is_older(thread, caller) || strncmp(name, "cuda", 4) == 0 ||
               strncmp(name, "pt_tcpstore", 11) == 0;
    case SYS_clock_nanosleep:
        return call.arguments[1] != TIMER_ABSTIME &&
               dl_iterate_phdr(is_tensorflow, NULL);
    default:
        return false;
    }
}

/* A running thread passes too, since the processor time reveals it. */
static bool awaits_no_event(long thread, void *arg)
{
    long caller = *(long *)arg;
    system_call call = system_call_of(thread);

    return thread == caller || call.number < 0 || call.number == SYS_futex ||
           is_background_thread(thread, caller, call);
}

bool rondel__threads_await_each_other(void)
{
    long caller = syscall(SYS_gettid);
    system_call call = system_call_of(getpid());

    return call.number == SYS_futex && call.arguments[3] == 0 /* no limit */ &&
           for_each_thread(awaits_no_event, &caller);
}

#else

bool rondel__is_main_thread(void)
{
#ifdef __APPLE__
    return pthread_main_np();
#else
    return false;
#endif
}

uint64_t rondel__threads_cpu_ns(void)
{
    return rondel__read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

bool rondel__threads_await_each_other(void)
{
    return false;
}

#endif
