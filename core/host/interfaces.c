#include "core/host/interfaces.h"

#include "core/util/settings.h"
#include "core/util/util.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

typedef struct subnet {
    int family;
    unsigned char address[16];
    unsigned long bits;
} subnet;

/* The entry's IP address, or NULL if it has none. */
static const unsigned char *address_of(const struct ifaddrs *entry)
{
    const void *any = entry->ifa_addr;

    if (any && entry->ifa_addr->sa_family == AF_INET)
        return (const void *)&((const struct sockaddr_in *)any)->sin_addr;
    if (any && entry->ifa_addr->sa_family == AF_INET6)
        return (const void *)&((const struct sockaddr_in6 *)any)->sin6_addr;
    return NULL;
}

/* A link-local address is on every IPv6 interface, and MPI does not use it. */
static bool is_usable(const struct ifaddrs *entry)
{
    const unsigned char *address = address_of(entry);

    return address && entry->ifa_flags & IFF_UP &&
           !(entry->ifa_addr->sa_family == AF_INET6 && address[0] == 0xfe &&
             (address[1] & 0xc0) == 0x80);
}

/* Whether the list has that name or, unless `whole`, one that begins with it.
 */
static bool has_name(const rondel_names *names, const char *name, bool whole)
{
    for (const char *at = names->text; *at; at += *at == ',') {
        size_t length = strcspn(at, ",");

        if ((length == strlen(name) || !whole) &&
            strncmp(at, name, strlen(name)) == 0)
            return true;
        at += length;
    }
    return false;
}

void rondel__names_add(rondel_names *names, const char *name)
{
    size_t length = strlen(names->text);
    size_t room = sizeof names->text - length;

    if (!has_name(names, name, true) && strlen(name) + 2 <= room)
        snprintf(names->text + length, room, "%s%s", length ? "," : "", name);
}

/* ---- RONDEL_INTERFACE ---- */

static bool parse_subnet(const char *text, subnet *net)
{
    const char *slash = strchr(text, '/');
    char address[INET6_ADDRSTRLEN];
    char *end;

    if (!slash || slash[1] < '0' || slash[1] > '9' ||
        (size_t)(slash - text) >= sizeof address)
        return false;
    snprintf(address, sizeof address, "%.*s", (int)(slash - text), text);
    net->family = strchr(address, ':') ? AF_INET6 : AF_INET;
    net->bits = strtoul(slash + 1, &end, 10);
    return !*end && net->bits <= (net->family == AF_INET ? 32 : 128) &&
           inet_pton(net->family, address, net->address) == 1;
}

bool rondel__same_prefix(const uint8_t *one, const uint8_t *other,
                         unsigned long bits)
{
    for (unsigned long bit = 0; bit < bits; bit++)
        if ((one[bit / 8] ^ other[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return true;
}

static bool contains(const subnet *net, const struct ifaddrs *entry)
{
    return entry->ifa_addr->sa_family == net->family &&
           rondel__same_prefix(address_of(entry), net->address, net->bits);
}

static bool select_by(const struct ifaddrs *list, const char *item,
                      rondel_names *selected)
{
    subnet net;
    bool is_subnet = parse_subnet(item, &net);
    bool found = false;

    for (; list; list = list->ifa_next) {
        if (is_usable(list) && (is_subnet ? contains(&net, list)
                                          : !strcmp(list->ifa_name, item))) {
            rondel__names_add(selected, list->ifa_name);
            found = true;
        }
    }
    return found;
}

static rondel_status fail_unmatched(const struct ifaddrs *list,
                                    const char *item)
{
    const char *separator = "";

    rondel__set_error("RONDEL_INTERFACE has \"%s\", but must be the name or "
                      "the CIDR of an interface, and this host has: ",
                      item);
    for (; list; list = list->ifa_next) {
        char address[INET6_ADDRSTRLEN];

        if (!is_usable(list))
            continue;
        inet_ntop(list->ifa_addr->sa_family, address_of(list), address,
                  sizeof address);
        rondel__set_error("%s%s%s (%s)", rondel_last_error(), separator,
                          list->ifa_name, address);
        separator = ", ";
    }
    return RONDEL_ERR_SETTING;
}

rondel_status rondel__interfaces_select(const struct ifaddrs *list,
                                        const char *setting,
                                        rondel_names *selected)
{
    static const char separators[] = ", ";
    const char *at = setting + strspn(setting, separators);

    selected->text[0] = '\0';
    if (!*at)
        return fail_unmatched(list, setting);
    for (; *at; at += strspn(at, separators)) {
        char item[RONDEL_SETTING_TEXT_BYTES];
        size_t length = strcspn(at, separators);

        snprintf(item, sizeof item, "%.*s", (int)length, at);
        if (!select_by(list, item, selected))
            return fail_unmatched(list, item);
        at += length;
    }
    return RONDEL_OK;
}

rondel_names rondel__interfaces_except(const struct ifaddrs *list,
                                       const rondel_names *selected)
{
    rondel_names others = {""};

    for (; list; list = list->ifa_next)
        if (is_usable(list) && !has_name(selected, list->ifa_name, false))
            rondel__names_add(&others, list->ifa_name);
    return others;
}

rondel_status rondel__interfaces_resolve(const char *setting,
                                         rondel_names *selected)
{
    struct ifaddrs *list;
    rondel_status status;

    *selected->text = '\0';
    if (!*setting)
        return RONDEL_OK;
    if (getifaddrs(&list) != 0)
        return rondel__fail_errno("RONDEL_INTERFACE: cannot list interfaces");
    status = rondel__interfaces_select(list, setting, selected);
    freeifaddrs(list);
    return status;
}

/* ---- Bridges ---- */

/* Judge by name and not by subnet: a container's eth0 is in Docker's range. */
static bool is_local_bridge(const char *name)
{
    static const char *const prefixes[] = {"docker", "podman", "cni-podman",
                                           "virbr",  "lxcbr",  "lxdbr"};
    enum { NETWORK_ID_DIGITS = 12 };

    for (size_t i = 0; i < RONDEL_COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    /* Docker names its networks like this, but "br-lan" and the like are real.
     */
    return strncmp(name, "br-", 3) == 0 &&
           strspn(name + 3, "0123456789abcdef") == NETWORK_ID_DIGITS;
}

rondel_names rondel__interfaces_local_bridges(const struct ifaddrs *list)
{
    rondel_names bridges = {""};
    bool has_other = false;

    for (; list; list = list->ifa_next) {
        if (!is_usable(list) || list->ifa_flags & IFF_LOOPBACK)
            continue;
        if (is_local_bridge(list->ifa_name))
            rondel__names_add(&bridges, list->ifa_name);
        else
            has_other = true;
    }
    return has_other ? bridges : (rondel_names){""};
}

bool rondel__interfaces_leads_out(const struct ifaddrs *entry,
                                  rondel_ip_address *address)
{
    const unsigned char *mask =
        address_of(&(struct ifaddrs){.ifa_addr = entry->ifa_netmask});
    size_t bytes;

    if (!is_usable(entry) || !(entry->ifa_flags & IFF_RUNNING) ||
        entry->ifa_flags & IFF_LOOPBACK || is_local_bridge(entry->ifa_name))
        return false;
    *address =
        (rondel_ip_address){.is_ipv6 = entry->ifa_addr->sa_family == AF_INET6};
    bytes = address->is_ipv6 ? 16 : 4;
    memcpy(address->bytes, address_of(entry), bytes);
    for (size_t i = 0; mask && i < bytes; i++)
        address->prefix_bits += (uint8_t)__builtin_popcount(mask[i]);
    /* An alias, as in "eth0:1", is no device. */
    snprintf(address->interface, sizeof address->interface, "%.*s",
             (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
    return true;
}

/* ---- For messages ---- */

void rondel__interfaces_describe(const struct ifaddrs *list,
                                 const char *setting, char *out, size_t size)
{
    rondel_names selected;
    bool has_selection = *setting && rondel__interfaces_select(
                                         list, setting, &selected) == RONDEL_OK;

    *out = '\0';
    for (; list; list = list->ifa_next) {
        char address[INET6_ADDRSTRLEN];
        size_t length = strlen(out);

        if (!is_usable(list) ||
            (has_selection ? !has_name(&selected, list->ifa_name, true)
                           : list->ifa_flags & IFF_LOOPBACK))
            continue;
        inet_ntop(list->ifa_addr->sa_family, address_of(list), address,
                  sizeof address);
        if (snprintf(out + length, size - length, "%s%s %s", length ? ", " : "",
                     list->ifa_name, address) >= (int)(size - length))
            out[length] = '\0';
    }
}
