#include "core/util/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[RONDEL_MESSAGE_BYTES];

const char *rondel_version(void)
{
#define QUOTE(number) #number
#define DOTTED(a, b, c) QUOTE(a) "." QUOTE(b) "." QUOTE(c)
    return DOTTED(RONDEL_VERSION_MAJOR, RONDEL_VERSION_MINOR,
                  RONDEL_VERSION_PATCH);
}

const char *rondel_status_string(rondel_status status)
{
#define STATUS_CASE(name, value, text)                                         \
    case name:                                                                 \
        return text;
    switch (status) {
        RONDEL_STATUS_LIST(STATUS_CASE)
    }
    return "unknown status";
}

const char *rondel_last_error(void)
{
    return last_error;
}

void rondel__set_error(const char *format, ...)
{
    char text[sizeof last_error];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(last_error, text, strlen(text) + 1);
}

rondel_status rondel__fail_errno(const char *what)
{
    int code = errno;

    return rondel__fail(code == ENOMEM ? RONDEL_ERR_NOMEM : RONDEL_ERR_SYSTEM,
                        "%s: %s", what, strerror(code));
}

bool rondel__error_keep(rondel_error *error, rondel_status status)
{
    if (status < RONDEL_OK && error->status == RONDEL_OK) {
        error->status = status;
        memcpy(error->text, last_error, sizeof last_error);
    }
    return status == RONDEL_OK && error->status == RONDEL_OK;
}
