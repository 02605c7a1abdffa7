/* SIGSTOP takes effect when its target next runs, which may be much later. */
#ifndef RONDEL_TEST_STOPPED_H
#define RONDEL_TEST_STOPPED_H

#include <stdio.h>
#include <unistd.h>

/* Also returns if the process has gone. */
static inline void await_stopped(int pid)
{
    char path[32], state = 0;
    FILE *file;

    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    while (state != 'T' && (file = fopen(path, "r"))) {
        if (fscanf(file, "%*d %*s %c", &state) != 1)
            state = 0;
        fclose(file);
        usleep(100000); /* its other threads stop a moment later */
    }
}

#endif
