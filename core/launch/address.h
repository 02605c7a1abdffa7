/* What a launcher's variables say of the job, and of where its rank 0 is. */
#ifndef RONDEL_CORE_LAUNCH_ADDRESS_H
#define RONDEL_CORE_LAUNCH_ADDRESS_H

#include "core/launch/launcher.h"

typedef struct rondel_launch_address {
    char host[256]; /* a name, or an IP address with no brackets */
    int port;
    const char *source; /* the variables that gave them, for messages */
} rondel_launch_address;

/* A text that is the same on all ranks of a job, and differs between jobs as
 * far as the launcher's variables do. */
void rondel__launch_job(const rondel_launch *launch, char *out, size_t size);

/* `setting` is RONDEL_RENDEZVOUS, which wins unless it is empty. */
rondel_status rondel__launch_address(const rondel_launch *launch,
                                     const char *setting,
                                     rondel_launch_address *address);

#endif
