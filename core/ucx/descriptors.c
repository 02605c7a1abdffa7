#include "core/ucx/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool contains(rondel_descriptors list, int fd)
{
    for (size_t i = 0; i < list.count; i++)
        if (list.at[i] == fd)
            return true;
    return false;
}

static void append(rondel_descriptors *list, int fd)
{
    int *grown = realloc(list->at, (list->count + 1) * sizeof *grown);

    if (!grown)
        return;
    list->at = grown;
    list->at[list->count++] = fd;
}

rondel_descriptors rondel__descriptors_list(rondel_descriptors except)
{
    rondel_descriptors list = {0};
    DIR *folder = opendir("/proc/self/fd");
    const struct dirent *entry;

    if (!folder)
        return list;
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has the folder */
    while ((entry = readdir(folder))) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (*entry->d_name != '.' && fcntl(fd, F_GETFD) == 0 &&
            !contains(except, fd))
            append(&list, fd);
    }
    closedir(folder);
    return list;
}

/* Each has a line such as "tfd:  17 events: 19 ...". */
static rondel_descriptors list_watched(rondel_descriptors sets)
{
    rondel_descriptors list = {0};

    for (size_t i = 0; i < sets.count; i++) {
        char path[48], line[256];
        FILE *info;

        snprintf(path, sizeof path, "/proc/self/fdinfo/%d", sets.at[i]);
        if (!(info = fopen(path, "re")))
            continue;
        while (fgets(line, sizeof line, info))
            if (strncmp(line, "tfd:", 4) == 0)
                append(&list, (int)strtol(line + 4, NULL, 10));
        fclose(info);
    }
    return list;
}

void rondel__descriptors_add_sockets(rondel_descriptors *list,
                                     rondel_descriptors sets)
{
    rondel_descriptors watched = list_watched(sets);
    struct stat file;

    for (size_t i = 0; i < watched.count; i++)
        if (fstat(watched.at[i], &file) == 0 && S_ISSOCK(file.st_mode) &&
            !contains(*list, watched.at[i]))
            append(list, watched.at[i]);
    free(watched.at);
}

static void mark(rondel_descriptors list)
{
    for (size_t i = 0; i < list.count; i++)
        fcntl(list.at[i], F_SETFD, FD_CLOEXEC);
}

void rondel__descriptors_close_on_exec(rondel_descriptors list)
{
    rondel_descriptors watched = list_watched(list);

    mark(list);
    mark(watched);
    free(watched.at);
}
