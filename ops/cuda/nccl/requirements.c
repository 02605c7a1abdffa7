#include "ops/cuda/nccl/requirements.h"

#include "core/containers/hash.h"
#include "core/util/settings.h"
#include "core/util/util.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

/* NCCL keeps its queues in /dev/shm, whatever NCCL_SHM_DISABLE says. Before
 * 2.19 it dies of SIGBUS if they do not fit. */
#define SHM_FOLDER "/dev/shm"
#define SHM_BYTES_PER_RANK (64 * RONDEL_MIB)

/* NCCL identifies a GPU by its host too, and NCCL_HOSTID overrides the host. */
rondel_status rondel__nccl_identify(const rondel_gpu *gpu, bool has_timed_out,
                                    rondel_nccl *nccl,
                                    rondel_nccl_identity *identity)
{
    const char *host = rondel__getenv("NCCL_HOSTID");
    rondel_status status = rondel__nccl_load(nccl);

    identity->host = host ? rondel__hash(0, host, strlen(host)) : 0;
    identity->version = nccl->version;
    if (status != RONDEL_OK)
        return status;
    if (has_timed_out)
        return rondel__fail(RONDEL_ERR_TIMEOUT,
                            "NCCL did not connect for an earlier call");
    return RONDEL_CU(gpu->driver, cuDeviceGetUuid_v2, &identity->gpu,
                     gpu->device);
}

rondel_status rondel__nccl_check_shm(int local_ranks)
{
    uint64_t needed_bytes = (uint64_t)local_ranks * SHM_BYTES_PER_RANK;
    uint64_t free_bytes = 0;
    struct statvfs folder;

    if (statvfs(SHM_FOLDER, &folder) == 0)
        free_bytes = (uint64_t)folder.f_bavail * folder.f_frsize;
    if (free_bytes < needed_bytes)
        return rondel__fail(
            RONDEL_ERR_UNSUPPORTED,
            "%s has %" PRIu64 " MiB free, and NCCL may need %" PRIu64
            " (in Docker, raise --shm-size)",
            SHM_FOLDER, free_bytes / RONDEL_MIB, needed_bytes / RONDEL_MIB);
    return RONDEL_OK;
}

rondel_status rondel__nccl_check_peer(const rondel_nccl_identity *own,
                                      const rondel_nccl_identity *peer,
                                      int peer_rank)
{
    if (peer->host == own->host &&
        memcmp(&peer->gpu, &own->gpu, sizeof own->gpu) == 0)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "it shares its GPU with rank %d", peer_rank);
    if (peer->version != own->version)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "its NCCL is version %d, rank %d's %d",
                            own->version, peer_rank, peer->version);
    return RONDEL_OK;
}

rondel_status rondel__nccl_timed_out(uint64_t seconds)
{
    return rondel__fail(RONDEL_ERR_TIMEOUT,
                        "NCCL did not connect in %" PRIu64
                        " s (RONDEL_NCCL_SECONDS); "
                        "NCCL_DEBUG=INFO shows the interfaces that it tries",
                        seconds);
}
