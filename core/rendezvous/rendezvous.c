#include "core/rendezvous/session.h"

#include <stdlib.h>
#include <string.h>

static int count_peers(const rondel_rendezvous *self)
{
    return self->rank == 0 ? self->size : 1;
}

static rondel_status lead(rondel_rendezvous *self)
{
    int listener;
    rondel_status status = rondel__endpoint_listen(&self->endpoint, &listener);
    rondel_error error = {0};

    if (rondel__error_keep(&error, status))
        return rondel__rendezvous_admit(self, listener);
    if (status == RONDEL_ERR_BUSY) {
        rondel__rendezvous_contest(self);
        error.status = RONDEL_ERR_SYSTEM;
    }
    return rondel__error_raise(&error);
}

static rondel_status meet(rondel_rendezvous *self, const rondel_launch *launch,
                          const rondel_settings *settings)
{
    rondel_status status;

    if (self->size > RONDEL_WIRE_MOST_RANKS)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "the job has %d ranks, but Rondel's rendezvous "
                            "takes at most %d",
                            self->size, RONDEL_WIRE_MOST_RANKS);
    self->peers = calloc((size_t)count_peers(self), sizeof *self->peers);
    if (!self->peers)
        return rondel__no_memory("the rendezvous");
    for (int i = 0; i < count_peers(self); i++)
        self->peers[i].fd = -1;
    if (self->size == 1)
        return RONDEL_OK;

    status = rondel__endpoint_find(launch, settings, &self->endpoint);
    if (status == RONDEL_OK && self->endpoint.needs_secret)
        status = rondel__secret_load(settings->secret, &self->secret);
    if (status != RONDEL_OK)
        return status;
    return self->rank == 0 ? lead(self) : rondel__rendezvous_join(self);
}

rondel_status rondel__rendezvous_open(const rondel_launch *launch,
                                      const rondel_settings *settings,
                                      rondel_deadline *deadline,
                                      rondel_rendezvous **out)
{
    rondel_rendezvous *self = calloc(1, sizeof *self);
    rondel_status status;

    *out = NULL;
    if (!self)
        return rondel__no_memory("the rendezvous");
    self->rank = launch->rank;
    self->size = launch->size;
    self->deadline = deadline;
    status = meet(self, launch, settings);
    rondel__deadline_explain(deadline, "%s", "");
    if (status == RONDEL_OK)
        *out = self;
    else
        rondel__rendezvous_close(self);
    return status;
}

rondel_status rondel__rendezvous_allgather(rondel_rendezvous *self,
                                           const void *mine, void *all,
                                           size_t bytes)
{
    rondel_status status;

    if (bytes > RONDEL_WIRE_MOST_DATA_BYTES)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the rendezvous takes at most %d bytes from each "
                            "rank, not %zu",
                            RONDEL_WIRE_MOST_DATA_BYTES, bytes);
    status = self->rank == 0
                 ? rondel__rendezvous_serve(self, mine, all, bytes)
                 : rondel__rendezvous_request(self, mine, all, bytes);
    rondel__deadline_explain(self->deadline, "%s", "");
    return status;
}

void rondel__rendezvous_close(rondel_rendezvous *self)
{
    if (!self)
        return;
    for (int i = 0; self->peers && i < count_peers(self); i++)
        rondel__connection_close(&self->peers[i]);
    free(self->peers);
    explicit_bzero(&self->secret, sizeof self->secret);
    free(self);
}
