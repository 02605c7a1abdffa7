/* Lets the package load until the engine defines these. Then delete it. */
#define PENDING(name)                                                          \
    __attribute__((weak, visibility("default"))) int name(void);               \
    int name(void)                                                             \
    {                                                                          \
        return -7;                                                             \
    }

PENDING(rondel_group_create)
PENDING(rondel_group_free)
PENDING(rondel_world_rank)
PENDING(rondel_host_of)
PENDING(rondel_share)
PENDING(rondel_reduce)
PENDING(rondel_reduce_async)
PENDING(rondel_reduce_scatter)
PENDING(rondel_reduce_scatter_async)
PENDING(rondel_allgather)
PENDING(rondel_allgather_async)
PENDING(rondel_gather)
PENDING(rondel_gather_async)
PENDING(rondel_scatter)
PENDING(rondel_scatter_async)
PENDING(rondel_alltoall)
PENDING(rondel_alltoall_async)
PENDING(rondel_join)
PENDING(rondel_join_async)
PENDING(rondel_send)
PENDING(rondel_send_async)
PENDING(rondel_receive)
PENDING(rondel_receive_async)
