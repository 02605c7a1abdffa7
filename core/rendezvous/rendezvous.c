#include "core/rendezvous/rendezvous.h"

rondel_status rondel__rendezvous_open(const rondel_launch *launch,
                                      const rondel_settings *settings,
                                      rondel_deadline *deadline,
                                      rondel_rendezvous **out)
{
    (void)settings;
    (void)deadline;
    *out = NULL;
    return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                        "this process is one of %d started by %s, and has no "
                        "way to meet the others: start the job with \"rondel "
                        "run -n %d COMMAND\"",
                        launch->size, launch->name, launch->size);
}

rondel_status rondel__rendezvous_allgather(rondel_rendezvous *self,
                                           const void *mine, void *all,
                                           size_t bytes)
{
    (void)self;
    (void)mine;
    (void)all;
    (void)bytes;
    return rondel__fail(RONDEL_ERR_STATE, "the rendezvous is not open");
}

void rondel__rendezvous_close(rondel_rendezvous *self)
{
    (void)self;
}
