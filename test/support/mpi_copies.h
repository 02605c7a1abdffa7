/*
 * Hides Open MPI's copies from ThreadSanitizer. Only suite.c includes this.
 *
 * Any thread inside MPI may move the data of another thread's request, and the
 * sanitizer cannot see what orders that copy before the request's completion.
 * tsan.supp is not enough: it needs the copy's stack, which is soon forgotten.
 * Such work is done in opal_progress(), so nothing is recorded in there.
 */
#ifndef RONDEL_TEST_MPI_COPIES_H
#define RONDEL_TEST_MPI_COPIES_H

#ifdef __SANITIZE_THREAD__
#include <dlfcn.h>

void AnnotateIgnoreWritesBegin(const char *file, int line); /* reads too */
void AnnotateIgnoreWritesEnd(const char *file, int line);

/* In Open MPI 4 it returns nothing, and callers ignore this result. */
__attribute__((visibility("default"))) int opal_progress(void);

int opal_progress(void)
{
    static _Thread_local int (*real)(void);
    int events;

    if (!real)
        real = (int (*)(void))dlsym(RTLD_NEXT, "opal_progress");
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    events = real();
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    return events;
}
#endif

#endif
