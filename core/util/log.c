#include "core/util/log.h"

#include <stdarg.h>
#include <stdio.h>

void rondel__log(const rondel_log *log, rondel_log_level level,
                 const char *format, ...)
{
    static const char *const labels[] = {[RONDEL_LOG_ERROR] = "error: ",
                                         [RONDEL_LOG_WARNING] = "warning: ",
                                         [RONDEL_LOG_INFO] = ""};
    char text[RONDEL_MESSAGE_BYTES];
    va_list args;

    if (level > log->level)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    /* One call, so that the lines of several ranks do not mix. */
    fprintf(stderr, "rondel[%d]: %s%s\n", log->rank, labels[level], text);
}
