/* Choosing interfaces, on made-up hosts. */
#include "core/host/interfaces.h"
#include "test/support/suite.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <string.h>

enum { MOST = 8 };

/* From pairs of a name and an address, up to a NULL. */
static const struct ifaddrs *host_with(const char *const *words)
{
    static struct ifaddrs entries[MOST];
    static union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } addresses[MOST];

    for (int i = 0; *words; i++, words += 2) {
        bool six = strchr(words[1], ':');

        entries[i] = (struct ifaddrs){
            .ifa_next = words[2] ? &entries[i + 1] : NULL,
            .ifa_name = (char *)words[0],
            .ifa_flags = IFF_UP | (strcmp(words[0], "lo") ? 0 : IFF_LOOPBACK),
            .ifa_addr = *words[1] ? &addresses[i].any : NULL};
        addresses[i].any.sa_family = six ? AF_INET6 : AF_INET;
        inet_pton(addresses[i].any.sa_family, words[1],
                  six ? (void *)&addresses[i].six.sin6_addr
                      : (void *)&addresses[i].four.sin_addr);
    }
    return entries;
}

#define HOST(...) host_with((const char *const[]){__VA_ARGS__, NULL})
#define CHECK_NAMES(names, expected)                                           \
    CHECK(strcmp((names).text, expected) == 0, "got \"%s\", not \"%s\"",       \
          (names).text, expected)

static const struct ifaddrs *server(void)
{
    return HOST("lo", "127.0.0.1", "eth0", "10.1.2.3", "eth0", "fe80::1",
                "eth1", "10.1.3.3", "eth10", "fd00:1::3", "eth1", "fd00:2::3",
                "idle", "");
}

static void names_and_subnets_select(void)
{
    static const char *const cases[][2] = {{"eth1", "eth1"},
                                           {"eth10, eth0,eth10", "eth10,eth0"},
                                           {"10.1.2.0/24", "eth0"},
                                           {"10.1.2.0/23", "eth0,eth1"},
                                           {"10.1.3.3/32", "eth1"},
                                           {"fd00:1::/64", "eth10"},
                                           {"fd00::/30", "eth10,eth1"},
                                           {"0.0.0.0/0", "lo,eth0,eth1"}};
    rondel_names selected;

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        CHECK_OK(rondel__interfaces_select(server(), cases[i][0], &selected));
        CHECK_NAMES(selected, cases[i][1]);
    }
    CHECK_OK(rondel__interfaces_select(server(), "eth1", &selected));
    CHECK_NAMES(rondel__interfaces_except(server(), &selected),
                "lo,eth0,eth10");
    CHECK_OK(rondel__interfaces_select(server(), "eth10", &selected));
    CHECK_NAMES(rondel__interfaces_except(server(), &selected), "lo,eth0");
}

static void what_selects_nothing_is_refused_with_a_list(void)
{
    static const char *const bad[] = {"eth",         "idle",      "10.9.0.0/16",
                                      "10.1.2.3/33", "10.1.2.3/", "10.1.2.3/8x",
                                      "fe80::/10",   ",",         "10.1.2.3"};
    rondel_names selected;

    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        CHECK_STATUS(rondel__interfaces_select(server(), bad[i], &selected),
                     RONDEL_ERR_SETTING);
        CHECK_CONTAINS(rondel_last_error(), bad[i]);
        CHECK_CONTAINS(rondel_last_error(),
                       "lo (127.0.0.1), eth0 (10.1.2.3), eth1 (10.1.3.3), "
                       "eth10 (fd00:1::3), eth1 (fd00:2::3)");
    }
    CHECK_STATUS(rondel__interfaces_select(server(), "eth0,ib0", &selected),
                 RONDEL_ERR_SETTING);
}

static void bridges_are_excluded_unless_there_is_nothing_else(void)
{
    CHECK_NAMES(rondel__interfaces_local_bridges(HOST(
                    "br-lan", "10.0.0.1", "docker0", "172.17.0.1", "virbr0",
                    "192.168.122.1", "br-0123456789ab", "172.18.0.1")),
                "docker0,virbr0,br-0123456789ab");
    CHECK_NAMES(rondel__interfaces_local_bridges(HOST("eth0", "172.17.0.2")),
                "");
    CHECK_NAMES(rondel__interfaces_local_bridges(HOST("lo", "127.0.0.1",
                                                      "docker0", "172.17.0.1",
                                                      "veth1", "fe80::2")),
                "");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(names_and_subnets_select),
        TEST(what_selects_nothing_is_refused_with_a_list),
        TEST(bridges_are_excluded_unless_there_is_nothing_else),
        {0}};

    return suite_run("interfaces", tests, argc, argv, false);
}
