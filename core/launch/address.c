#include "core/launch/address.h"

#include "core/containers/hash.h"
#include "core/launch/tf_config.h"
#include "core/util/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Below torchrun's ports, Kubernetes' node ports and Linux's ephemeral ones. */
enum { FIRST_DERIVED_PORT = 20000, DERIVED_PORTS = 9000, LAST_PORT = 65535 };

static const char *text_of(const char *variable)
{
    const char *text = rondel__getenv(variable);

    return text ? text : "";
}

static const char *port_variable(const rondel_launch *launch)
{
    return launch->launcher == RONDEL_LAUNCHER_TRAIN_JOB ? "PET_MASTER_PORT"
                                                         : "MASTER_PORT";
}

/* An address is left out, as hosts may spell it differently. Each agent of
 * torchrun counts its own restarts, so the count is used on one host only. */
void rondel__launch_job(const rondel_launch *launch, char *out, size_t size)
{
    const char *port = text_of(port_variable(launch));
    bool one_host = launch->local_size == launch->size;
    rondel_tf_config config;

    switch (launch->launcher) {
    case RONDEL_LAUNCHER_TORCHRUN:
        snprintf(out, size, "torchrun's job %.64s on port %.8s%s%.8s",
                 text_of("TORCHELASTIC_RUN_ID"), port,
                 one_host ? ", attempt " : "",
                 one_host ? text_of("TORCHELASTIC_RESTART_COUNT") : "");
        break;
    case RONDEL_LAUNCHER_SRUN:
        snprintf(out, size, "Slurm's step %.20s.%.20s", text_of("SLURM_JOB_ID"),
                 text_of("SLURM_STEP_ID"));
        break;
    case RONDEL_LAUNCHER_TF_JOB:
        rondel__tf_config_parse(text_of("TF_CONFIG"), &config);
        snprintf(out, size, "the TFJob of %.100s", config.address);
        break;
    default:
        snprintf(out, size, "the job%s%.8s", *port ? " on port " : "", port);
    }
}

static int derive_port(const rondel_launch *launch)
{
    char job[128];

    rondel__launch_job(launch, job, sizeof job);
    return FIRST_DERIVED_PORT +
           (int)(rondel__hash(0, job, strlen(job)) % DERIVED_PORTS);
}

static bool set_host(rondel_launch_address *address, const char *text,
                     size_t length)
{
    if (length >= 2 && *text == '[' && text[length - 1] == ']') {
        text++;
        length -= 2;
    }
    if (length == 0 || length >= sizeof address->host)
        return false;
    snprintf(address->host, sizeof address->host, "%.*s", (int)length, text);
    return !strpbrk(address->host, "[]/ ");
}

static bool set_port(rondel_launch_address *address, const char *text)
{
    char *end;
    long port = strtol(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || port < 1 || port > LAST_PORT)
        return false;
    address->port = (int)port;
    return true;
}

static rondel_status from_text(const char *text, const char *source,
                               rondel_launch_address *address)
{
    const char *colon = strrchr(text, ':');

    address->source = source;
    if (colon && (*text == '[' || strchr(text, ':') == colon) &&
        set_host(address, text, (size_t)(colon - text)) &&
        set_port(address, colon + 1))
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_SETTING,
                        "%s gives rank 0 the address \"%.200s\", which is not "
                        "HOST:PORT or [IPV6]:PORT with a port from 1 to %d",
                        source, text, LAST_PORT);
}

/* The first name of a list such as "rack[1-2]n[07,09-12],login". */
static bool set_first_node(rondel_launch_address *address, const char *list)
{
    char name[sizeof address->host];
    size_t length = 0;

    while (*list && *list != ',') {
        bool is_range = *list == '[';
        const char *part = list + is_range;
        size_t bytes =
            is_range ? strspn(part, "0123456789") : strcspn(part, "[,");
        const char *end = is_range ? strchr(part, ']') : part + bytes;

        if (bytes == 0 || !end || length + bytes >= sizeof name)
            return false;
        memcpy(name + length, part, bytes);
        length += bytes;
        list = end + is_range;
    }
    return set_host(address, name, length);
}

static rondel_status from_slurm(const rondel_launch *launch,
                                rondel_launch_address *address)
{
    const char *list = text_of("SLURM_STEP_NODELIST");

    address->source = "from SLURM_STEP_NODELIST";
    address->port = derive_port(launch);
    if (!set_first_node(address, list))
        return rondel__fail(RONDEL_ERR_SETTING,
                            "srun has started %d tasks, but "
                            "SLURM_STEP_NODELIST is \"%.200s\", which names no "
                            "node: set RONDEL_RENDEZVOUS to rank 0's HOST:PORT",
                            launch->size, list);
    if (launch->rank == 0 && rondel__launch_number("SLURM_NODEID") > 0)
        return rondel__fail(RONDEL_ERR_SETTING,
                            "srun has not put task 0 on %s, the step's first "
                            "node: set RONDEL_RENDEZVOUS to its HOST:PORT",
                            address->host);
    return RONDEL_OK;
}

static rondel_status from_master(const rondel_launch *launch,
                                 rondel_launch_address *address)
{
    bool is_train_job = launch->launcher == RONDEL_LAUNCHER_TRAIN_JOB;
    const char *variable = is_train_job ? "PET_MASTER_ADDR" : "MASTER_ADDR";
    const char *host = text_of(variable);
    const char *port = text_of(port_variable(launch));

    /* Ranks of several such parts would all come to one address. */
    if (launch->launcher == RONDEL_LAUNCHER_NONE &&
        rondel__launch_number("WORLD_SIZE") > launch->size)
        return rondel__fail(RONDEL_ERR_SETTING,
                            "a job on %d of the launcher's %s processes needs "
                            "an address of its own: set RONDEL_RENDEZVOUS",
                            launch->size, text_of("WORLD_SIZE"));
    if (!*host || !*port)
        return rondel__fail(
            RONDEL_ERR_SETTING,
            "this process is one of %d started by %s (%s=%d), but does not "
            "know where rank 0 is: set RONDEL_RENDEZVOUS to its HOST:PORT, or "
            "%s and %s; or start the job with \"rondel run -n %d COMMAND\"%s",
            launch->size, launch->name, launch->size_variable, launch->size,
            variable, port_variable(launch), launch->size,
            launch->launcher == RONDEL_LAUNCHER_BY_HAND
                ? "; if it is meant to run alone, unset RANK and WORLD_SIZE"
                : "");
    if (!set_host(address, host, strlen(host)) || !set_port(address, port))
        return rondel__fail(RONDEL_ERR_SETTING,
                            "%s is \"%.200s\" and %s is \"%.20s\", but they "
                            "must be a host, and a port from 1 to %d",
                            variable, host, port_variable(launch), port,
                            LAST_PORT);
    address->source = variable;
    /* torchrun's agent has its store on that port, or a worker will. */
    if (rondel__getenv("TORCHELASTIC_RUN_ID")) {
        address->port = derive_port(launch);
        address->source = "from torchrun's MASTER_ADDR";
    }
    return RONDEL_OK;
}

rondel_status rondel__launch_address(const rondel_launch *launch,
                                     const char *setting,
                                     rondel_launch_address *address)
{
    rondel_tf_config config;

    if (*setting)
        return from_text(setting, "RONDEL_RENDEZVOUS", address);
    if (launch->launcher == RONDEL_LAUNCHER_SRUN)
        return from_slurm(launch, address);
    if (launch->launcher != RONDEL_LAUNCHER_TF_JOB)
        return from_master(launch, address);
    rondel__tf_config_parse(text_of("TF_CONFIG"), &config);
    return from_text(config.address, "TF_CONFIG", address);
}
