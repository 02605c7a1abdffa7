#include "core/rendezvous/endpoint.h"

#include "core/containers/hash.h"
#include "core/os/os.h"
#include "core/util/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* ---- Choosing it ---- */

/* Returns NULL unless the host is given as numbers. */
static struct addrinfo *parse_numeric(const char *host, const char *port)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    struct addrinfo *found;

    return getaddrinfo(host, port, &hints, &found) == 0 ? found : NULL;
}

/* Other names are not looked up: Debian gives a host's own name 127.0.1.1. */
static bool is_loopback(const char *host)
{
    struct addrinfo *found = parse_numeric(host, NULL);
    const void *address;
    bool loopback;

    if (!found)
        return strcasecmp(host, "localhost") == 0;
    address = found->ai_addr;
    if (found->ai_family == AF_INET6)
        loopback = IN6_IS_ADDR_LOOPBACK(
            &((const struct sockaddr_in6 *)address)->sin6_addr);
    else
        loopback =
            ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >>
                24 ==
            IN_LOOPBACKNET;
    freeaddrinfo(found);
    return loopback;
}

static rondel_status use_path(const char *path, rondel_endpoint *self)
{
    if (strlen(path) >= sizeof self->local.sun_path)
        return rondel__fail(RONDEL_ERR_SETTING,
                            "RONDEL_RENDEZVOUS is \"%.200s\", but a socket's "
                            "path must be under %zu bytes",
                            path, sizeof self->local.sun_path);
    self->local.sun_family = AF_UNIX;
    memcpy(self->local.sun_path, path, strlen(path));
    self->local_bytes = sizeof self->local;
    self->this_host_only = true;
    snprintf(self->name, sizeof self->name, "%s (RONDEL_RENDEZVOUS)",
             self->local.sun_path);
    return RONDEL_OK;
}

/* Linux's abstract names need no folder, and go when the socket closes. */
static void use_abstract_name(rondel_endpoint *self, const char *source)
{
    char *name = self->local.sun_path + 1;
    int length = snprintf(name, sizeof self->local.sun_path - 1,
                          "rondel-%u-%016" PRIx64, (unsigned)geteuid(),
                          rondel__hash(0, self->job, strlen(self->job)));

    self->local.sun_family = AF_UNIX;
    self->local_bytes =
        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    snprintf(self->name, sizeof self->name, "this host's socket for %s (%s)",
             self->job, source);
}

static void use_tcp(rondel_endpoint *self, const char *host, int port,
                    const char *source)
{
    bool brackets = strchr(host, ':') != NULL;

    snprintf(self->host, sizeof self->host, "%s", host);
    snprintf(self->port, sizeof self->port, "%d", port);
    snprintf(self->name, sizeof self->name, "%s%s%s:%d (%s)",
             brackets ? "[" : "", self->host, brackets ? "]" : "", port,
             source);
    self->needs_secret = true;
}

rondel_status rondel__endpoint_find(const rondel_launch *launch,
                                    const rondel_settings *settings,
                                    rondel_endpoint *self)
{
    const char *setting = settings->rendezvous;
    bool is_linux = rondel__os_select(settings->portable) != &rondel__os_posix;
    rondel_launch_address address;
    rondel_status status;

    memset(self, 0, sizeof *self);
    rondel__launch_job(launch, self->job, sizeof self->job);
    if (*setting == '/')
        return use_path(setting, self);
    status = rondel__launch_address(launch, setting, &address);
    if (status != RONDEL_OK)
        return status;

    self->this_host_only =
        launch->local_size == launch->size || is_loopback(address.host);
    if (self->this_host_only && !*setting && is_linux) {
        use_abstract_name(self, address.source);
        self->needs_secret = *settings->secret;
    } else {
        bool as_given = !self->this_host_only || is_loopback(address.host);

        use_tcp(self, as_given ? address.host : "localhost", address.port,
                address.source);
    }
    return RONDEL_OK;
}

/* ---- Sockets ---- */

/* One that a kind of socket does not have is ignored. */
static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/* Returns -1, and keeps errno. */
static int discard(int fd)
{
    int code = errno;

    close(fd);
    errno = code;
    return -1;
}

static int open_socket(int family)
{
    int fd = socket(family, SOCK_STREAM | SOCKET_FLAGS, 0);

    if (fd >= 0 && family != AF_UNIX) {
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    }
    return fd;
}

bool rondel__endpoint_trusts(const rondel_endpoint *self, int fd)
{
    return !self->local_bytes || rondel__os_select(false)->socket_trusted(fd);
}

rondel_peer_name rondel__endpoint_peer(int fd)
{
    static const char mapped[] = "::ffff:";
    rondel_peer_name name = {"rank 0's host"};
    struct sockaddr_storage peer = {0};
    socklen_t bytes = sizeof peer;
    char text[sizeof name.text];

    if (getpeername(fd, (struct sockaddr *)&peer, &bytes) == 0 &&
        peer.ss_family != AF_UNIX &&
        getnameinfo((struct sockaddr *)&peer, bytes, text, sizeof text, NULL, 0,
                    NI_NUMERICHOST) == 0)
        snprintf(name.text, sizeof name.text, "%s",
                 text + (strstr(text, mapped) == text ? strlen(mapped) : 0));
    return name;
}

/* ---- Connecting ---- */

/* A port that nobody listens on yet can be drawn as the source port. */
static bool is_connected_to_itself(int fd)
{
    struct sockaddr_storage near = {0}, far = {0};
    socklen_t near_bytes = sizeof near, far_bytes = sizeof far;

    return getsockname(fd, (struct sockaddr *)&near, &near_bytes) == 0 &&
           getpeername(fd, (struct sockaddr *)&far, &far_bytes) == 0 &&
           memcmp(&near, &far, sizeof near) == 0;
}

/* Returns the socket, or -1 with errno set. */
static int connect_to(const struct sockaddr *address, socklen_t bytes,
                      uint64_t timeout_ns)
{
    uint64_t until_ns = rondel__deadline_in(timeout_ns);
    rondel_connection pending = {.fd = open_socket(address->sa_family)};
    socklen_t code_bytes = sizeof(int);
    int code = ETIMEDOUT;
    bool answered;

    if (pending.fd < 0 || connect(pending.fd, address, bytes) == 0)
        return pending.fd;
    if (errno != EINPROGRESS)
        return discard(pending.fd);
    do
        answered = rondel__connection_await(&pending, POLLOUT);
    while (!answered && rondel_clock_ns() < until_ns);
    if (answered)
        getsockopt(pending.fd, SOL_SOCKET, SO_ERROR, &code, &code_bytes);
    errno =
        code == 0 && is_connected_to_itself(pending.fd) ? ECONNREFUSED : code;
    return errno ? discard(pending.fd) : pending.fd;
}

static int connect_locally(const rondel_endpoint *self)
{
    return connect_to((const struct sockaddr *)&self->local, self->local_bytes,
                      0);
}

static int connect_to_any(const struct addrinfo *list, uint64_t timeout_ns)
{
    uint64_t count = 0;
    int fd = -1;

    for (const struct addrinfo *at = list; at; at = at->ai_next)
        count++;
    for (const struct addrinfo *at = list; at && fd < 0; at = at->ai_next)
        fd = connect_to(at->ai_addr, at->ai_addrlen, timeout_ns / count);
    return fd;
}

rondel_status rondel__endpoint_connect(const rondel_endpoint *self,
                                       uint64_t timeout_ns,
                                       rondel_connection *connection)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICSERV};
    /* No host means the loopback addresses, whatever /etc/hosts has. */
    bool is_localhost = strcasecmp(self->host, "localhost") == 0;
    struct addrinfo *list = NULL;
    int code = self->local_bytes ? 0
                                 : getaddrinfo(is_localhost ? NULL : self->host,
                                               self->port, &hints, &list);

    if (code != 0)
        return rondel__fail(RONDEL_PENDING, "the name does not resolve (%s)",
                            gai_strerror(code));
    *connection = (rondel_connection){
        .fd = list ? connect_to_any(list, timeout_ns) : connect_locally(self)};
    if (connection->fd < 0)
        rondel__set_error("%s", strerror(errno));
    if (list)
        freeaddrinfo(list);
    return connection->fd < 0 ? RONDEL_PENDING : RONDEL_OK;
}

/* ---- Listening ---- */

/* The system cuts the backlog down to its own limit. */
static int listen_on(const struct sockaddr *address, socklen_t bytes)
{
    int fd = open_socket(address->sa_family);
    const char *path = ((const struct sockaddr_un *)address)->sun_path;

    if (fd < 0)
        return fd;
    if (address->sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, address, bytes) != 0 ||
        (address->sa_family == AF_UNIX && *path && chmod(path, 0600) != 0) ||
        listen(fd, INT_MAX) != 0)
        return discard(fd);
    return fd;
}

/* Whether the path has a socket that a killed job has left. */
static bool is_stale(const rondel_endpoint *self)
{
    struct stat file;
    int fd;

    if (lstat(self->local.sun_path, &file) != 0 || !S_ISSOCK(file.st_mode))
        return false;
    fd = connect_locally(self);
    if (fd >= 0)
        close(fd);
    return fd < 0 && errno == ECONNREFUSED;
}

static int listen_locally(const rondel_endpoint *self)
{
    if (is_stale(self))
        unlink(self->local.sun_path);
    return listen_on((const struct sockaddr *)&self->local, self->local_bytes);
}

/* An address that is given as numbers is the only one, if this host has it. A
 * name may mean another address on other hosts, or not resolve yet. */
static int listen_on_tcp(const rondel_endpoint *self)
{
    const char *hosts[] = {self->host, self->this_host_only ? "::1" : "::",
                           self->this_host_only ? "127.0.0.1" : "0.0.0.0"};
    int code = EADDRNOTAVAIL;
    int fd = -1;

    for (size_t i = 0;
         i < RONDEL_COUNT_OF(hosts) && fd < 0 && code != EADDRINUSE; i++) {
        struct addrinfo *found = parse_numeric(hosts[i], self->port);

        if (!found)
            continue;
        fd = listen_on(found->ai_addr, found->ai_addrlen);
        code = errno;
        freeaddrinfo(found);
    }
    errno = code;
    return fd;
}

rondel_status rondel__endpoint_listen(const rondel_endpoint *self, int *fd)
{
    *fd = self->local_bytes ? listen_locally(self) : listen_on_tcp(self);
    if (*fd >= 0)
        return RONDEL_OK;
    if (errno == EADDRINUSE)
        return rondel__fail(RONDEL_ERR_BUSY,
                            "rank 0 cannot listen at %s, which another job or "
                            "program is using: choose another port, or set "
                            "RONDEL_RENDEZVOUS",
                            self->name);
    return rondel__fail(RONDEL_ERR_SYSTEM, "rank 0 cannot listen at %s: %s",
                        self->name, strerror(errno));
}

void rondel__endpoint_stop_listening(const rondel_endpoint *self, int fd)
{
    rondel_connection listener = {.fd = fd};

    if (*self->local.sun_path)
        unlink(self->local.sun_path);
    rondel__connection_close(&listener);
}

/* The socket inherits the listener's options. */
int rondel__endpoint_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCKET_FLAGS);
}
