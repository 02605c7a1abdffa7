#include "core/ucx/ucx.h"

rondel_status rondel__ucx_connect(const rondel_exchange *exchange,
                                  const rondel_settings *settings,
                                  rondel_comm *comm)
{
    (void)settings;
    (void)comm;
    return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                        "this build cannot connect %d ranks without MPI",
                        exchange->size);
}
