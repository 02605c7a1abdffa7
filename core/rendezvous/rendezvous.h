/* Where ranks meet if neither MPI nor the application connects them. */
#ifndef RONDEL_CORE_RENDEZVOUS_RENDEZVOUS_H
#define RONDEL_CORE_RENDEZVOUS_RENDEZVOUS_H

#include "core/launch/deadline.h"
#include "core/launch/launcher.h"

typedef struct rondel_rendezvous rondel_rendezvous;

/* Collective. The arguments are borrowed until it is closed. */
rondel_status rondel__rendezvous_open(const rondel_launch *launch,
                                      const rondel_settings *settings,
                                      rondel_deadline *deadline,
                                      rondel_rendezvous **out);

/* Collective. Every rank passes as many bytes, and gets those of all. */
rondel_status rondel__rendezvous_allgather(rondel_rendezvous *self,
                                           const void *mine, void *all,
                                           size_t bytes);

void rondel__rendezvous_close(rondel_rendezvous *self);

#endif
