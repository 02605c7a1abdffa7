/*
 * Connects ranks in three exchanges. The first says which machine each is on,
 * so that a job on one machine listens only on its loopback interface. The
 * second says how long the workers' addresses are, and the third has them.
 */
#include "core/ucx/ucx.h"

#include "core/containers/hash.h"
#include "core/host/host.h"
#include "core/host/routes.h"
#include "core/ucx/messages.h"
#include "core/ucx/worker.h"
#include "core/util/clock.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_VERSION UINT32_C(0x726e6401)

/* What a rank says in the first two exchanges. */
typedef struct card {
    uint32_t version;
    int32_t rank, status;
    uint32_t address_bytes;
    uint64_t machine;
    union {
        rondel_ip_addresses addresses;
        char error[sizeof(rondel_ip_addresses)]; /* unless the status is OK */
    };
} card;

typedef struct connection {
    const rondel_exchange *exchange;
    const rondel_settings *settings;
    card own, *cards;
    rondel_ucx_worker *worker;
} connection;

/* Without room for an exchange's result, the peers cannot be told that memory
 * is short. So that is given a second to pass. */
static void *allocate_result(const connection *self, size_t bytes)
{
    void *all = calloc((size_t)self->exchange->size, bytes);

    for (int left = 100; !all && left > 0; left--) {
        rondel__sleep(10 * RONDEL_MS);
        all = calloc((size_t)self->exchange->size, bytes);
    }
    return all;
}

/* ---- Cards ---- */

/* It is the same for processes that can reach each other by the loopback
 * interface. Clones of one virtual machine differ only in name or address. */
static uint64_t identify_machine(const rondel_ip_addresses *addresses)
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    struct {
        char boot[64], name[256];
        uint64_t network;
    } machine = {0};
    struct stat network;

    if (file && !fgets(machine.boot, sizeof machine.boot, file))
        *machine.boot = '\0';
    if (file)
        fclose(file);
    if (stat("/proc/self/ns/net", &network) == 0)
        machine.network = network.st_ino;
    gethostname(machine.name, sizeof machine.name - 1);
    return rondel__hash(
        rondel__hash(0, addresses->at->bytes, sizeof addresses->at->bytes),
        &machine, sizeof machine);
}

static rondel_status fill_card(card *own)
{
    struct ifaddrs *list;

    if (getifaddrs(&list) != 0)
        return rondel__fail_errno("cannot list the network interfaces");
    own->addresses = rondel__routes_read(list, "");
    own->machine = identify_machine(&own->addresses);
    freeifaddrs(list);
    return RONDEL_OK;
}

static rondel_status check_card(const card *theirs, int rank)
{
    if (theirs->version != FORMAT_VERSION || theirs->rank != rank ||
        theirs->status > RONDEL_OK ||
        theirs->address_bytes > RONDEL_MOST_EXCHANGED_BYTES)
        return rondel__fail(
            RONDEL_ERR_PROTOCOL,
            "the allgather has not delivered rank %d's data: all ranks need "
            "one version of Rondel, and distinct ranks from 0 on",
            rank);
    if (theirs->status == RONDEL_OK)
        return RONDEL_OK;
    return rondel__fail((rondel_status)theirs->status, "rank %d: %.*s", rank,
                        (int)sizeof theirs->error, theirs->error);
}

/* If any rank passes an error, all fail with that of the lowest. */
static rondel_status exchange_cards(connection *self, rondel_status status)
{
    const rondel_exchange *exchange = self->exchange;

    self->own.status = status;
    if (status != RONDEL_OK)
        snprintf(self->own.error, sizeof self->own.error, "%s",
                 rondel_last_error());
    status = exchange->allgather(exchange->context, &self->own, self->cards,
                                 sizeof self->own);
    for (int rank = 0; status == RONDEL_OK && rank < exchange->size; rank++)
        status = check_card(&self->cards[rank], rank);
    return status;
}

/* ---- The network ---- */

static int first_on_machine(const connection *self, uint64_t machine)
{
    int rank = 0;

    while (self->cards[rank].machine != machine &&
           rank < self->exchange->size - 1)
        rank++;
    return rank;
}

static bool is_on_one_machine(const connection *self)
{
    for (int rank = 0; rank < self->exchange->size; rank++)
        if (self->cards[rank].machine != self->own.machine)
            return false;
    return true;
}

/* Without a route to the others, they may still share this network stack. */
static rondel_status choose_route(const connection *self,
                                  rondel_ip_address *route)
{
    int size = self->exchange->size;
    rondel_ip_addresses *hosts = calloc((size_t)size, sizeof *hosts);
    const rondel_ip_address *chosen;

    if (!hosts)
        return rondel__no_memory("the list of ranks");
    for (int rank = 0; rank < size; rank++)
        hosts[rank] = self->cards[rank].addresses;
    chosen = rondel__routes_choose(hosts, size, self->exchange->rank);
    *route = chosen ? *chosen : (rondel_ip_address){.interface = "lo"};
    free(hosts);
    return RONDEL_OK;
}

/* UCX's own shared memory could cause SIGBUS, and does not report a dead peer.
 * The engine has its own, and passes UCX no memory of a GPU. */
static rondel_status start_worker(connection *self)
{
    rondel_ucx_network network = {"tcp", "lo", "inet,inet6", .is_fixed = true};
    rondel_names devices;
    rondel_ip_address route;
    rondel_status status;

    self->worker->machine_leader = first_on_machine(self, self->own.machine);
    if (is_on_one_machine(self))
        return rondel__ucx_worker_start(self->worker, &network);
    status = choose_route(self, &route);
    if (status == RONDEL_OK && *self->settings->interface)
        status =
            rondel__interfaces_resolve(self->settings->interface, &devices);
    else if (status == RONDEL_OK)
        snprintf(devices.text, sizeof devices.text, "%s", route.interface);
    if (status != RONDEL_OK)
        return status;
    rondel__fabric_list_ports("", &devices);
    network = (rondel_ucx_network){"^sm,self,cuda,rocm", devices.text,
                                   route.is_ipv6 ? "inet6,inet" : "inet,inet6",
                                   .is_fixed = false};
    return rondel__ucx_worker_start(self->worker, &network);
}

/* ---- Addresses ---- */

/* `own` has room for the longest that can be exchanged. */
static rondel_status read_address(connection *self, char *own)
{
    rondel_ucx_worker *worker = self->worker;
    struct ucp_address *address;
    size_t bytes;
    rondel_status status;

    rondel__ucx_lock(worker);
    status = rondel__ucx_check(
        worker->ucx->ucp_worker_get_address(worker->handle, &address, &bytes),
        "ucp_worker_get_address");
    if (status == RONDEL_OK) {
        self->own.address_bytes = (uint32_t)bytes;
        memcpy(own, address, rondel__min(bytes, RONDEL_MOST_EXCHANGED_BYTES));
        worker->ucx->ucp_worker_release_address(worker->handle, address);
    }
    rondel__ucx_unlock(worker);
    return status;
}

static rondel_status exchange_addresses(connection *self, const char *own)
{
    const rondel_exchange *exchange = self->exchange;
    rondel_ucx_worker *worker = self->worker;

    worker->address_bytes = 1;
    for (int rank = 0; rank < exchange->size; rank++)
        worker->address_bytes =
            rondel__max(worker->address_bytes, self->cards[rank].address_bytes);
    worker->addresses = allocate_result(self, worker->address_bytes);
    if (!worker->addresses)
        return rondel__no_memory("the ranks' addresses");
    return exchange->allgather(exchange->context, own, worker->addresses,
                               worker->address_bytes);
}

static rondel_status connect_all(connection *self)
{
    char *address =
        self->worker ? calloc(1, RONDEL_MOST_EXCHANGED_BYTES) : NULL;
    rondel_status status;

    self->cards = allocate_result(self, sizeof *self->cards);
    if (self->cards)
        status =
            exchange_cards(self, address ? fill_card(&self->own)
                                         : rondel__no_memory("UCX's worker"));
    else
        status = rondel__no_memory("the list of ranks");
    if (status == RONDEL_OK && address) {
        status = start_worker(self);
        if (status == RONDEL_OK)
            status = read_address(self, address);
        status = exchange_cards(self, status);
        if (status == RONDEL_OK)
            status = exchange_addresses(self, address);
    }
    free(self->cards);
    free(address);
    return status;
}

rondel_status rondel__ucx_connect(const rondel_exchange *exchange,
                                  const rondel_settings *settings,
                                  rondel_comm *comm)
{
    connection self = {exchange, settings,
                       .own = {FORMAT_VERSION, exchange->rank},
                       .worker = rondel__ucx_worker_create(exchange->size)};
    rondel_status status = RONDEL_OK;

    if (exchange->size > 1)
        status = connect_all(&self);
    else if (!self.worker)
        status = rondel__no_memory("UCX's worker");
    if (status == RONDEL_OK)
        *comm = (rondel_comm){&rondel__ucx_transport, self.worker,
                              .rank = exchange->rank, .size = exchange->size,
                              .launcher_rank = exchange->rank};
    else if (self.worker)
        rondel__ucx_worker_release(self.worker);
    return status;
}
