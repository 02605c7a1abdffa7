/* Lines on standard error. */
#ifndef RONDEL_CORE_UTIL_LOG_H
#define RONDEL_CORE_UTIL_LOG_H

#include "core/util/status.h"

typedef enum rondel_log_level {
    RONDEL_LOG_ERROR,
    RONDEL_LOG_WARNING,
    RONDEL_LOG_INFO
} rondel_log_level;

typedef struct rondel_log {
    rondel_log_level level; /* the least severe that is printed */
    int rank;
} rondel_log;

void rondel__log(const rondel_log *log, rondel_log_level level,
                 const char *format, ...) RONDEL_PRINTF(3, 4);

#endif
