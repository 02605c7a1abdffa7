/*
 * Passes a file descriptor to the other ranks of a node.
 *
 * The ranks agree after each stage, so no socket call ever waits, and ranks
 * that cannot reach each other (separate containers, say) fail together.
 */
#include "core/node/segment.h"

#include "core/util/status.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Another thread may be starting a program, which must not get the segment. */
#ifdef MSG_CMSG_CLOEXEC
#define RECEIVE_FLAGS MSG_CMSG_CLOEXEC
#else
#define RECEIVE_FLAGS 0
#endif

/* A message of one byte with room for one descriptor. */
typedef struct fd_message {
    struct msghdr header;
    struct iovec vector;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    char byte;
} fd_message;

static void init_message(fd_message *message)
{
    memset(message, 0, sizeof *message);
    message->vector = (struct iovec){&message->byte, 1};
    message->header.msg_iov = &message->vector;
    message->header.msg_iovlen = 1;
    message->header.msg_control = message->control;
    message->header.msg_controllen = sizeof message->control;
}

/* A failure shows at the receiver, as a missing descriptor. */
static void send_descriptor(int connection, int fd)
{
    struct cmsghdr *control;
    fd_message message;

    init_message(&message);
    control = (struct cmsghdr *)(void *)message.control;
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof fd);
    memcpy(CMSG_DATA(control), &fd, sizeof fd);
    sendmsg(connection, &message.header, MSG_NOSIGNAL);
}

static rondel_status receive_descriptor(int connection, int *fd)
{
    struct cmsghdr *control;
    fd_message message;

    init_message(&message);
    if (recvmsg(connection, &message.header, RECEIVE_FLAGS) < 0)
        return rondel__fail_errno("cannot receive the shared segment");
    control = CMSG_FIRSTHDR(&message.header);
    if (!control || control->cmsg_type != SCM_RIGHTS)
        return rondel__fail(RONDEL_ERR_SYSTEM,
                            "the shared segment did not arrive");
    memcpy(fd, CMSG_DATA(control), sizeof *fd);
    return RONDEL_OK;
}

static rondel_status open_socket(int *fd)
{
    *fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (*fd < 0 || fcntl(*fd, F_SETFD, FD_CLOEXEC) != 0 ||
        fcntl(*fd, F_SETFL, O_NONBLOCK) != 0)
        return rondel__fail_errno("cannot open a Unix socket");
    return RONDEL_OK;
}

static rondel_status connect_to_leader(const rondel_os *os, int endpoint,
                                       const rondel_address *address)
{
    if (connect(endpoint, (const struct sockaddr *)&address->name,
                address->length) != 0)
        return rondel__fail_errno("cannot reach this host's first rank");
    if (!os->socket_trusted(endpoint))
        return rondel__fail(RONDEL_ERR_SYSTEM,
                            "this host's first rank belongs to another user");
    return RONDEL_OK;
}

static rondel_status send_to_peers(const rondel_os *os, int endpoint, int fd)
{
    int connection;

    while ((connection = accept(endpoint, NULL, NULL)) >= 0) {
        if (os->socket_trusted(connection))
            send_descriptor(connection, fd);
        close(connection);
    }
    return errno == EAGAIN ? RONDEL_OK : rondel__fail_errno("accept");
}

static rondel_status exchange(const rondel_os *os,
                              const rondel_bootstrap *local, int endpoint,
                              const rondel_address *address, int *fd)
{
    bool leader = local->placement->local_rank == 0;
    rondel_status status = rondel__bootstrap_agree(
        local, leader ? RONDEL_OK : connect_to_leader(os, endpoint, address));

    if (status == RONDEL_OK)
        status = rondel__bootstrap_agree(
            local, leader ? send_to_peers(os, endpoint, *fd) : RONDEL_OK);
    if (status == RONDEL_OK)
        status = rondel__bootstrap_agree(
            local, leader ? RONDEL_OK : receive_descriptor(endpoint, fd));
    return status;
}

rondel_status rondel__fd_broadcast(const rondel_os *os,
                                   const rondel_bootstrap *local, int *fd)
{
    rondel_address address = {0};
    bool bound = false;
    int endpoint;
    rondel_status status = open_socket(&endpoint);

    if (status == RONDEL_OK && local->placement->local_rank == 0) {
        status = os->socket_bind(endpoint, &address);
        bound = status == RONDEL_OK;
    }
    if (bound && listen(endpoint, SOMAXCONN) != 0)
        status = rondel__fail_errno("listen");
    status = rondel__bootstrap_merge(local, status, &address, sizeof address);
    if (status == RONDEL_OK)
        status = exchange(os, local, endpoint, &address, fd);
    if (bound && os->socket_unbind)
        os->socket_unbind(&address);
    if (endpoint >= 0)
        close(endpoint);
    return status;
}
