/* When and where a rank's flight record is written. */
#ifndef RONDEL_COORDINATOR_REQUEST_FLIGHT_RECORDER_H
#define RONDEL_COORDINATOR_REQUEST_FLIGHT_RECORDER_H

#include "coordinator/protocol/wire.h"
#include "core/util/settings.h"

#include <time.h>

typedef struct rondel_dumps {
    /* Fixed once it is open. */
    char folder[RONDEL_SETTING_TEXT_BYTES + 32]; /* empty if dumps are off */
    bool is_default; /* so it may be where any user can write */
    long job;        /* rank 0's process */

    /* Under the engine's lock: what has been dumped for. */
    enum { RONDEL_NO_DUMP, RONDEL_GOODBYE_DUMP, RONDEL_FAULT_DUMP } dumped;

    /* The watchdog's. */
    struct timespec requested;
    uint64_t look_at_ns;
} rondel_dumps;

/* Collective. It creates nothing. */
rondel_status rondel__dump_open(rondel_engine *engine);

/* Under the lock, before pending calls are failed. Only the first goodbye and
 * the first fault count. */
void rondel__dump_on_failure(rondel_engine *engine, const rondel_notice *why);

/* For the watchdog, without the lock: whether the file that asks for a dump has
 * been touched, and the answer to that. */
bool rondel__dump_is_requested(rondel_engine *engine, uint64_t now_ns);
void rondel__dump_on_request(rondel_engine *engine);

/* Say where the files are. */
void rondel__dump_announce(const rondel_engine *engine);

#endif
