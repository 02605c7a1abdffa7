/* This host's network interfaces, and which of them lead to other hosts. */
#ifndef RONDEL_CORE_HOST_INTERFACES_H
#define RONDEL_CORE_HOST_INTERFACES_H

#include "core/rondel.h"

#include <ifaddrs.h>
#include <stdbool.h>

/* Names with commas between them. One that does not fit is left out. */
typedef struct rondel_names {
    char text[2048];
} rondel_names;

void rondel__names_add(rondel_names *names, const char *name);

/* It has no padding, so that it can be sent and compared. */
typedef struct rondel_ip_address {
    char interface[16];
    uint8_t bytes[16]; /* IPv4 has the first 4, and zeros after them */
    uint8_t prefix_bits, is_ipv6, is_default;
} rondel_ip_address;

bool rondel__same_prefix(const uint8_t *one, const uint8_t *other,
                         unsigned long bits);

/* Whether the entry has a link and an address, and is no loopback or bridge. */
bool rondel__interfaces_leads_out(const struct ifaddrs *entry,
                                  rondel_ip_address *address);

/* `list` is from getifaddrs(). Only interfaces with an IP address count. */

/* The interfaces that RONDEL_INTERFACE's names and CIDRs select. Fails, listing
 * what there is, if any of them selects none. */
rondel_status rondel__interfaces_select(const struct ifaddrs *list,
                                        const char *setting,
                                        rondel_names *selected);

/* The interfaces that are not selected, for Open MPI to exclude. It matches by
 * prefix, so "eth1" is left out if "eth10" is selected. */
rondel_names rondel__interfaces_except(const struct ifaddrs *list,
                                       const rondel_names *selected);

/* The bridges of containers and virtual machines. They have the same address on
 * every host, so a message sent there never leaves. The list is empty if the
 * host has no other interface. */
rondel_names rondel__interfaces_local_bridges(const struct ifaddrs *list);

/* Select among this host's own interfaces. An empty setting selects none. */
rondel_status rondel__interfaces_resolve(const char *setting,
                                         rondel_names *selected);

/* As in "eth0 10.0.0.2, ib0 10.1.0.2": those that the setting selects, or else
 * all but the loopback. One that does not fit is left out. */
void rondel__interfaces_describe(const struct ifaddrs *list,
                                 const char *setting, char *out, size_t size);

#endif
