/* The names of a recording's files. */
#ifndef RONDEL_TIMELINE_PATHS_H
#define RONDEL_TIMELINE_PATHS_H

#include "core/rondel.h"

#define RONDEL_PATH_BYTES 4096 /* terminator included */

/* All absolute, since the application may change its directory meanwhile. */
typedef struct rondel_paths {
    char job[RONDEL_PATH_BYTES];     /* trace.json */
    char partial[RONDEL_PATH_BYTES]; /* trace.json.part, until it is whole */
    char own[RONDEL_PATH_BYTES];     /* trace.rank3.json */
} rondel_paths;

rondel_status rondel__paths_init(rondel_paths *paths, const char *path,
                                 int rank);

/* The length of a path without its ".json". */
int rondel__paths_stem_bytes(const char *path);

/* Fail if something is at the job's path that a trace must not replace. */
rondel_status rondel__paths_check_job(const rondel_paths *paths);

#endif
