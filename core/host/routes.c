#include "core/host/routes.h"

#include "core/util/util.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { MOST = RONDEL_COUNT_OF((rondel_ip_addresses){0}.at) };

/* ---- This host ---- */

/* The format reads a route's interface only if its prefix is empty. */
static bool has_default_route(const char *root,
                              const rondel_ip_address *address)
{
    char path[PATH_MAX], line[256], name[sizeof address->interface];
    bool found = false;
    FILE *file;

    snprintf(path, sizeof path, "%s/proc/net/%s", root,
             address->is_ipv6 ? "ipv6_route" : "route");
    file = fopen(path, "re");
    if (!file)
        return false;
    while (!found && fgets(line, sizeof line, file)) {
        char prefix[9];
        int fields =
            address->is_ipv6
                ? sscanf(line, "%*s %8s %*s %*s %*s %*s %*s %*s %*s %15s",
                         prefix, name)
                : sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", name,
                         prefix);

        found = fields == 2 && !prefix[strspn(prefix, "0")] &&
                strcmp(name, address->interface) == 0;
    }
    fclose(file);
    return found;
}

/* An interface gets one address of each family. */
static void add(rondel_ip_addresses *all, const rondel_ip_address *address)
{
    for (rondel_ip_address *at = all->at; at < all->at + MOST; at++) {
        if (!*at->interface)
            *at = *address;
        if (at->is_ipv6 == address->is_ipv6 &&
            strcmp(at->interface, address->interface) == 0)
            return;
    }
}

rondel_ip_addresses rondel__routes_read(const struct ifaddrs *list,
                                        const char *root)
{
    rondel_ip_addresses all = {0};

    for (int only_default = 1; only_default >= 0; only_default--) {
        for (const struct ifaddrs *at = list; at; at = at->ifa_next) {
            rondel_ip_address address;

            if (!rondel__interfaces_leads_out(at, &address))
                continue;
            address.is_default = has_default_route(root, &address);
            if (address.is_default || !only_default)
                add(&all, &address);
        }
    }
    return all;
}

/* ---- All hosts ---- */

/* Whether the host has an address whose first bits are the same. */
static bool has_match(const rondel_ip_addresses *host,
                      const rondel_ip_address *own, unsigned bits)
{
    for (int i = 0; i < MOST && *host->at[i].interface; i++)
        if (host->at[i].is_ipv6 == own->is_ipv6 &&
            rondel__same_prefix(host->at[i].bytes, own->bytes, bits))
            return true;
    return false;
}

static int count_matches(const rondel_ip_addresses *hosts, int count,
                         const rondel_ip_address *own, unsigned bits)
{
    int matches = 0;

    for (int i = 0; i < count; i++)
        matches += has_match(&hosts[i], own, bits);
    return matches;
}

/* An address that two hosts have belongs to a network of each, such as a
 * virtual machine's NAT. Hosts that share a network stack have all alike. */
static bool is_private(const rondel_ip_addresses *hosts, int count, int own,
                       const rondel_ip_address *address)
{
    for (int i = 0; i < count; i++)
        if (has_match(&hosts[i], address, 128) &&
            memcmp(&hosts[i], &hosts[own], sizeof *hosts) != 0)
            return true;
    return false;
}

const rondel_ip_address *rondel__routes_choose(const rondel_ip_addresses *hosts,
                                               int count, int own)
{
    bool all_ipv4 =
        count_matches(hosts, count, &(rondel_ip_address){0}, 0) == count;
    const rondel_ip_address *best = NULL;
    int best_score = -1;

    for (int i = 0; i < MOST && *hosts[own].at[i].interface; i++) {
        const rondel_ip_address *at = &hosts[own].at[i];
        bool is_direct =
            count_matches(hosts, count, at, at->prefix_bits) == count;
        int score =
            4 * (at->is_ipv6 != all_ipv4) + 2 * at->is_default + is_direct;

        if (score > best_score && !is_private(hosts, count, own, at)) {
            best = at;
            best_score = score;
        }
    }
    return best;
}
