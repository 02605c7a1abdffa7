/* The names of a recording's files. */
#ifndef RONDEL_TIMELINE_PATHS_H
#define RONDEL_TIMELINE_PATHS_H

#include "core/util/log.h"

#define RONDEL_PATH_BYTES 4096 /* terminator included */

/* They are absolute, since the application may change its directory. */
typedef struct rondel_paths {
    char job[RONDEL_PATH_BYTES];     /* trace.json */
    char partial[RONDEL_PATH_BYTES]; /* trace.json.part, until it is whole */
    char own[RONDEL_PATH_BYTES];     /* trace.rank3.json */
} rondel_paths;

rondel_status rondel__paths_init(rondel_paths *paths, const char *path,
                                 int rank);

/* Name a generation's trace after the job's: trace.generation2.json. A name
 * that is too long is cut, and then refused by rondel__paths_init(). */
void rondel__paths_name_generation(char name[RONDEL_PATH_BYTES],
                                   const char *path, uint64_t generation);

/* Fail if something is at the job's path that a trace must not replace. */
rondel_status rondel__paths_check_job(const rondel_paths *paths);

/* A recording replaces an older job's trace, but never one that this process
 * has written, under any of its engines. Remember the file as one, if it
 * exists. */
void rondel__paths_remember(const char *path);

/* If the file is remembered, rename it to the first free name of trace.1.json,
 * trace.2.json and so on. */
rondel_status rondel__paths_rotate(const char *path, const rondel_log *log);

#endif
