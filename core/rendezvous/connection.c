#include "core/rendezvous/connection.h"

#include "core/util/status.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

bool rondel__connection_await(const rondel_connection *self, short events)
{
    struct pollfd entry = {self->fd, events, 0};

    return poll(&entry, 1, RONDEL_TICK_NS / RONDEL_MS) > 0;
}

static rondel_status count_moved(ssize_t moved, size_t bytes, size_t *done)
{
    if (moved < 0 && (errno == EAGAIN || errno == EINTR))
        return RONDEL_PENDING;
    if (moved <= 0)
        return RONDEL_ERR_SHUTDOWN;
    *done += (size_t)moved;
    return *done < bytes ? RONDEL_PENDING : RONDEL_OK;
}

rondel_status rondel__connection_write(rondel_connection *self,
                                       const void *data, size_t bytes,
                                       size_t *done)
{
    if (*done == bytes)
        return RONDEL_OK;
    return count_moved(
        send(self->fd, (const char *)data + *done, bytes - *done, MSG_NOSIGNAL),
        bytes, done);
}

rondel_status rondel__connection_read(rondel_connection *self, void *data,
                                      size_t bytes, size_t *done)
{
    if (*done == bytes)
        return RONDEL_OK;
    return count_moved(recv(self->fd, (char *)data + *done, bytes - *done, 0),
                       bytes, done);
}

rondel_status rondel__connection_receive(rondel_connection *self,
                                         rondel_wire_message *message)
{
    rondel_wire_bytes *input = &self->input;
    rondel_status status = RONDEL_OK;

    for (;;) {
        rondel_wire_result parsed =
            rondel__wire_parse(input->bytes, input->length, message);

        if (parsed.fault)
            return rondel__fail(RONDEL_ERR_PROTOCOL, "%s", parsed.fault);
        if (parsed.length == input->length)
            break;
        if (status != RONDEL_OK)
            return status;
        status = rondel__connection_read(self, input->bytes, parsed.length,
                                         &input->length);
    }
    input->length = 0;
    return RONDEL_OK;
}

void rondel__connection_send(rondel_connection *self,
                             const rondel_wire_message *message)
{
    rondel_wire_bytes out = rondel__wire_encode(message);
    size_t done = 0;

    if (rondel__connection_write(self, out.bytes, out.length, &done) ==
        RONDEL_PENDING)
        shutdown(self->fd, SHUT_RDWR);
}

/* A child that another thread has forked has the descriptor too. */
void rondel__connection_close(rondel_connection *self)
{
    if (self->fd >= 0) {
        shutdown(self->fd, SHUT_RDWR);
        close(self->fd);
    }
    *self = (rondel_connection){.fd = -1};
}
