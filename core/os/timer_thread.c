#include "core/os/timer_thread.h"

#include "core/os/thread.h"
#include "core/util/util.h"

/* To oversleep by more than this is taken for a suspension. */
#define LONGEST_DELAY_NS (100 * RONDEL_MS)

rondel_status rondel__ticker_start(rondel_ticker *ticker, const rondel_os *os,
                                   const char *name, void *(*run)(void *),
                                   void *arg)
{
    rondel_status status = os->bell_init(&ticker->bell);

    ticker->os = os;
    ticker->woke_ns = rondel_clock_ns();
    if (status == RONDEL_OK)
        status = rondel__thread_start(&ticker->thread, name, run, arg);
    ticker->started = status == RONDEL_OK;
    return status;
}

void rondel__ticker_wake(rondel_ticker *ticker)
{
    if (ticker->started)
        ticker->os->bell_ring(&ticker->bell);
}

void rondel__ticker_stop(rondel_ticker *ticker)
{
    if (!ticker->started)
        return;
    ticker->stopping = true;
    rondel__ticker_wake(ticker);
    pthread_join(ticker->thread, NULL);
    ticker->started = false;
}

void rondel__ticker_nap(rondel_ticker *ticker, uint64_t nap_ns)
{
    uint64_t before_ns = ticker->woke_ns;

    ticker->os->bell_wait(&ticker->bell, ticker->rings, nap_ns);
    ticker->rings = ticker->bell.rings;
    ticker->woke_ns = rondel_clock_ns();
    ticker->now_ns +=
        rondel__min(ticker->woke_ns - before_ns, nap_ns + LONGEST_DELAY_NS);
}
