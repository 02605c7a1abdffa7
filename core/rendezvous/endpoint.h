/* The socket at which rank 0 listens, and how the other ranks reach it. */
#ifndef RONDEL_CORE_RENDEZVOUS_ENDPOINT_H
#define RONDEL_CORE_RENDEZVOUS_ENDPOINT_H

#include "core/launch/address.h"
#include "core/rendezvous/connection.h"
#include "core/util/settings.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct rondel_endpoint {
    struct sockaddr_un local; /* if `local_bytes` is not 0; else TCP */
    socklen_t local_bytes;
    char host[256], port[8];
    bool this_host_only;
    bool needs_secret;
    char job[128];  /* tells the job from others that have its secret */
    char name[384]; /* for messages: where it is, and by which variables */
} rondel_endpoint;

rondel_status rondel__endpoint_find(const rondel_launch *launch,
                                    const rondel_settings *settings,
                                    rondel_endpoint *self);

/* Fails with RONDEL_ERR_BUSY if another process has the address. */
rondel_status rondel__endpoint_listen(const rondel_endpoint *self, int *fd);
void rondel__endpoint_stop_listening(const rondel_endpoint *self, int fd);

/* Returns a non-blocking socket, or -1 with errno set. */
int rondel__endpoint_accept(int listener);

/* Try each of the host's addresses once, for at most `timeout_ns` in all. With
 * RONDEL_PENDING, this thread's message says why none has answered. */
rondel_status rondel__endpoint_connect(const rondel_endpoint *self,
                                       uint64_t timeout_ns,
                                       rondel_connection *connection);

/* False if the other end of a Unix socket belongs to another user. */
bool rondel__endpoint_trusts(const rondel_endpoint *self, int fd);

typedef struct rondel_peer_name {
    char text[64];
} rondel_peer_name;

/* The address of the other end, or "rank 0's host". */
rondel_peer_name rondel__endpoint_peer(int fd);

#endif
