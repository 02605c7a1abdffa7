/* Chooses the one interface by which a host is best reached, from the addresses
 * of all hosts of a job. */
#ifndef RONDEL_CORE_HOST_ROUTES_H
#define RONDEL_CORE_HOST_ROUTES_H

#include "core/host/interfaces.h"

#include <stdbool.h>

/* A host's addresses. Those that are unused are zero. */
typedef struct rondel_ip_addresses {
    rondel_ip_address at[12];
} rondel_ip_addresses;

/* The addresses that may lead to other hosts, with those of the default route
 * first. `root` is put before /proc. */
rondel_ip_addresses rondel__routes_read(const struct ifaddrs *list,
                                        const char *root);

/* One of hosts[own]'s addresses, or NULL if none can lead to the others. Hosts
 * are IPv4 unless one has no such address. */
const rondel_ip_address *rondel__routes_choose(const rondel_ip_addresses *hosts,
                                               int count, int own);

#endif
