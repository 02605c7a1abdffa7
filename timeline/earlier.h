/*
 * The traces that this process has left, under any of its engines. A recording
 * replaces an older job's trace, but never one of these.
 */
#ifndef RONDEL_TIMELINE_EARLIER_H
#define RONDEL_TIMELINE_EARLIER_H

#include "core/util/log.h"

/* Does nothing if there is no such file on this host. */
void rondel__earlier_note(const char *path);

/* If the file is one of them, rename it to the first free name of trace.1.json,
 * trace.2.json and so on. */
rondel_status rondel__earlier_keep(const char *path, const rondel_log *log);

#endif
