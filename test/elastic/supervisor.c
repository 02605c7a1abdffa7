#include "test/elastic/supervisor.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct sockaddr_un address = {AF_UNIX, "agent"};

/* The script has given the test a folder of its own. */
static int listener(void)
{
    static int fd = -1;

    if (fd < 0) {
        fd = socket(AF_UNIX, SOCK_STREAM, 0);
        REQUIRE(fd >= 0 &&
                bind(fd, (const struct sockaddr *)&address, sizeof address) ==
                    0 &&
                listen(fd, 8) == 0);
    }
    return fd;
}

static _Noreturn void become_worker(const char *host, int (*body)(void))
{
    enum { MOST_DESCRIPTORS = 64 };
    unsigned failures = CU_get_number_of_failures();
    int status;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int fd = STDERR_FILENO + 1; fd < MOST_DESCRIPTORS; fd++)
        close(fd);
    setenv("_RONDEL_SUPERVISOR", "5:agent", 1);
    setenv("RONDEL_HOST_ID", host, 1);
    status = body();
    exit(CU_get_number_of_failures() > failures ? EXIT_FAILURE : status);
}

void worker_start(worker *self, const char *host, int (*body)(void))
{
    int fd = listener();

    fflush(stdout);
    *self = (worker){.pid = fork()};
    REQUIRE(self->pid >= 0);
    if (self->pid == 0)
        become_worker(host, body);
    self->lines = fdopen(accept(fd, NULL, NULL), "r");
    REQUIRE(self->lines != NULL);
    CHECK_CONTAINS(worker_expect(self, "hello "), "1 5");
}

const char *worker_expect(worker *self, const char *start)
{
    do
        REQUIRE(getline(&self->line, &self->capacity, self->lines) > 0);
    while (strncmp(self->line, start, strlen(start)) != 0);
    self->line[strcspn(self->line, "\n")] = '\0';
    return self->line + strlen(start);
}

void worker_tell(worker *self, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    REQUIRE(vdprintf(fileno(self->lines), format, args) >= 0);
    va_end(args);
}

int worker_wait(worker *self)
{
    int status;

    REQUIRE(waitpid(self->pid, &status, 0) == self->pid);
    fclose(self->lines);
    free(self->line);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void allgather(worker *workers, int size, int number)
{
    char start[32];

    snprintf(start, sizeof start, "data %d ", number);
    for (int from = 0; from < size; from++)
        worker_expect(&workers[from], start);
    for (int to = 0; to < size; to++) {
        worker_tell(&workers[to], "%s", start);
        for (int from = 0; from < size; from++)
            worker_tell(&workers[to], "%s", workers[from].line + strlen(start));
        worker_tell(&workers[to], "\n");
    }
}

void generation_start(worker *workers, int size, int number, int allgathers)
{
    for (int rank = 0; rank < size; rank++)
        worker_expect(&workers[rank], "ready");
    for (int rank = 0; rank < size; rank++)
        worker_tell(&workers[rank], "start %d %d %d 77 change number %d\n",
                    number, rank, size, number);
    for (int i = 0; size > 1 && i < allgathers; i++)
        allgather(workers, size, number);
}
