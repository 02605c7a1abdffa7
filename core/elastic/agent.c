#include "core/elastic/agent.h"

#include "core/containers/buffer.h"
#include "core/launch/launcher.h"
#include "core/os/thread.h"
#include "core/util/clock.h"
#include "core/util/settings.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define TICK_NS (250 * RONDEL_MS)

enum { PROTOCOL_VERSION = 1, READ_BYTES = 16384 };

static struct {
    pthread_mutex_t send_lock;
    bool is_connected;
    int fd;
    const rondel_agent_listener *listener;
} agent = {.send_lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- Sending ---- */

static bool send_all(const char *data, size_t bytes)
{
    while (bytes > 0) {
        ssize_t sent = send(agent.fd, data, bytes, MSG_NOSIGNAL);

        if (sent < 0 && errno != EINTR)
            return false;
        data += sent < 0 ? 0 : sent;
        bytes -= sent < 0 ? 0 : (size_t)sent;
    }
    return true;
}

void rondel__agent_send(const char *format, ...)
{
    va_list args;
    char *line;
    int length;

    va_start(args, format);
    length = vasprintf(&line, format, args);
    va_end(args);
    for (int i = 0; i < length; i++)
        if (line[i] == '\n' || line[i] == '\r')
            line[i] = ' ';
    if (length >= 0)
        line[length] = '\n';
    pthread_mutex_lock(&agent.send_lock);
    if (length < 0 || !send_all(line, (size_t)length + 1))
        shutdown(agent.fd, SHUT_RDWR);
    pthread_mutex_unlock(&agent.send_lock);
    if (length >= 0)
        free(line);
}

/* ---- The thread ---- */

/* Returns why the connection has ended, or NULL. */
static const char *read_lines(rondel_buffer *input)
{
    ssize_t bytes;
    char *end;

    if (!rondel__buffer_reserve(input, READ_BYTES))
        return "out of memory for the supervisor's messages";
    end = input->memory + input->tail;
    bytes = recv(agent.fd, end, READ_BYTES, 0);
    if (bytes <= 0)
        return "the job's supervisor has gone";
    input->tail += (size_t)bytes;
    while ((
        end = memchr(end, '\n', (size_t)(input->memory + input->tail - end)))) {
        *end++ = '\0';
        agent.listener->on_line(input->memory + input->head);
        input->head = (size_t)(end - input->memory);
    }
    return NULL;
}

static void *run_thread(void *unused)
{
    struct pollfd readable = {agent.fd, POLLIN, 0};
    rondel_buffer input = {0};
    const char *ending = NULL;
    uint64_t tick_at_ns = 0;

    (void)unused;
    while (!ending) {
        uint64_t now_ns = rondel_clock_ns();

        if (now_ns >= tick_at_ns) {
            tick_at_ns = now_ns + TICK_NS;
            agent.listener->on_tick();
        }
        if (poll(&readable, 1, (int)((tick_at_ns - now_ns) / RONDEL_MS) + 1) >
            0)
            ending = read_lines(&input);
    }
    rondel__buffer_destroy(&input);
    shutdown(agent.fd, SHUT_RDWR);
    agent.listener->on_closed(ending);
    return NULL;
}

/* ---- Connecting ---- */

static rondel_status open_socket(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    agent.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (agent.fd < 0)
        return rondel__fail_errno("socket");
    if (connect(agent.fd, (struct sockaddr *)&address, sizeof address) == 0)
        return RONDEL_OK;
    rondel__set_error("cannot reach the job's supervisor at %s: %s", path,
                      strerror(errno));
    close(agent.fd);
    return RONDEL_ERR_TRANSPORT;
}

rondel_status rondel__agent_connect(const rondel_agent_listener *listener)
{
    const char *place = rondel__getenv(RONDEL_SUPERVISOR_VARIABLE);
    const char *colon = place ? strchr(place, ':') : NULL;
    rondel_status status;
    pthread_t thread;

    if (agent.is_connected)
        return RONDEL_OK;
    if (!colon)
        return rondel__fail(RONDEL_ERR_SETTING, RONDEL_SUPERVISOR_VARIABLE
                            " is not as \"rondel run\" sets it");
    if ((status = open_socket(colon + 1)) != RONDEL_OK)
        return status;
    agent.listener = listener;
    rondel__agent_send("hello %d %.*s", PROTOCOL_VERSION, (int)(colon - place),
                       place);
    status = rondel__thread_start(&thread, "rondel-elastic", run_thread, NULL);
    if (status != RONDEL_OK) {
        close(agent.fd);
        return status;
    }
    pthread_detach(thread);
    agent.is_connected = true;
    return RONDEL_OK;
}
