/* Choosing the interface that leads to the other hosts, on made-up hosts. */
#include "core/host/routes.h"
#include "test/support/suite.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* From words such as "eth0=10.0.0.1/24", with a "!" for the default route. */
static rondel_ip_addresses host_with(const char *words)
{
    rondel_ip_addresses host = {0};
    char text[64], bits[8];
    int used;

    for (rondel_ip_address *at = host.at;
         sscanf(words, " %15[^=]=%63[^/]/%7s%n", at->interface, text, bits,
                &used) == 3;
         at++, words += used) {
        at->is_ipv6 = strchr(text, ':') != NULL;
        at->is_default = strchr(bits, '!') != NULL;
        at->prefix_bits = (uint8_t)strtol(bits, NULL, 10);
        REQUIRE(inet_pton(at->is_ipv6 ? AF_INET6 : AF_INET, text, at->bytes));
    }
    return host;
}

static void the_best_interface_is_chosen(void)
{
    static const struct {
        const char *why, *own, *other, *expected;
    } cases[] = {
        {"the default route", "a=10.1.0.1/24 b=10.2.0.1/24!",
         "a=10.1.0.2/24 b=10.2.0.2/24!", "b"},
        {"a network that all are on", "a=10.1.0.1/24 b=10.2.0.1/24",
         "b=10.2.0.2/24", "b"},
        {"pods, which only routes connect", "a=10.1.0.1/32", "a=10.9.0.2/32",
         "a"},
        {"a NAT's address, which both have", "a=10.0.2.15/24! b=10.2.0.1/24",
         "a=10.0.2.15/24! b=10.2.0.2/24", "b"},
        {"one network stack", "a=10.1.0.1/24", "a=10.1.0.1/24", "a"},
        {"IPv4 before IPv6", "a=fd00::1/64! b=10.1.0.1/24",
         "a=fd00::2/64! b=10.1.0.2/24", "b"},
        {"a host without IPv4", "a=10.1.0.1/24! b=fd00::1/64", "b=fd00::2/64",
         "b, by IPv6"},
        {"no network", "", "a=10.1.0.2/24", "nothing"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rondel_ip_addresses hosts[] = {host_with(cases[i].other),
                                       host_with(cases[i].own),
                                       host_with(cases[i].own)};
        const rondel_ip_address *got = rondel__routes_choose(hosts, 3, 1);
        char name[32];

        snprintf(name, sizeof name, "%s%s", got ? got->interface : "nothing",
                 got && got->is_ipv6 ? ", by IPv6" : "");
        CHECK(strcmp(name, cases[i].expected) == 0, "%s: got %s", cases[i].why,
              name);
    }
}

static void write_routes(void)
{
    FILE *file;

    REQUIRE(mkdir("proc", 0700) == 0 && mkdir("proc/net", 0700) == 0);
    REQUIRE((file = fopen("proc/net/route", "w")) != NULL);
    fputs("Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n"
          "eth0\t0000010A\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n"
          "eth1\t00000000\t0100020A\t0003\t0\t0\t0\t00000000\t0\t0\t0\n",
          file);
    fclose(file);
}

static void the_default_route_comes_first_and_dead_ends_are_left_out(void)
{
    static char *const names[] = {"lo", "docker0", "unplugged", "eth0", "eth1"};
    char root[] = "/tmp/rondel-test-XXXXXX";
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(0x0a010001)}};
    struct sockaddr_in mask = {AF_INET, .sin_addr = {htonl(0xfffff000)}};
    struct ifaddrs list[COUNT_OF(names)];
    rondel_ip_addresses found;

    for (size_t i = 0; i < COUNT_OF(names); i++)
        list[i] = (struct ifaddrs){
            .ifa_next = i + 1 < COUNT_OF(names) ? &list[i + 1] : NULL,
            .ifa_name = names[i],
            .ifa_flags = IFF_UP | (i == 2 ? 0 : IFF_RUNNING) |
                         (i == 0 ? IFF_LOOPBACK : 0),
            .ifa_addr = (void *)&address,
            .ifa_netmask = (void *)&mask};
    REQUIRE(mkdtemp(root) && chdir(root) == 0);
    write_routes();
    found = rondel__routes_read(list, root);
    CU_ASSERT_STRING_EQUAL(found.at[0].interface, "eth1");
    CU_ASSERT_STRING_EQUAL(found.at[1].interface, "eth0");
    CU_ASSERT_STRING_EQUAL(found.at[2].interface, "");
    CU_ASSERT(found.at[0].is_default && !found.at[1].is_default);
    CU_ASSERT_EQUAL(found.at[1].prefix_bits, 20);
    REQUIRE(!unlink("proc/net/route") && !rmdir("proc/net") && !rmdir("proc") &&
            !rmdir(root));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(the_best_interface_is_chosen),
        TEST(the_default_route_comes_first_and_dead_ends_are_left_out),
        {0}};

    return suite_run("routes", tests, argc, argv, false);
}
