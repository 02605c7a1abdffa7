/* The public collectives, sends and receives. */
#include "coordinator/api/engine.h"

/* With any field left out, gcc first clears the struct with `rep stos`, which
 * takes a tenth of a small call's time. */
static rondel_arguments allreduce(const char *name,
                                  const rondel_tensor *tensors, size_t count,
                                  rondel_op op, const rondel_options *options)
{
    return (rondel_arguments){RONDEL_ALLREDUCE,
                              name,
                              tensors,
                              count,
                              options,
                              op,
                              .root = 0,
                              .splits = NULL,
                              .local = {RONDEL_ROLE_COLLECTIVE, 0, 0, NULL},
                              .plan = NULL};
}

rondel_status rondel_allreduce(rondel_group *group, const char *name,
                               const rondel_tensor *tensors,
                               size_t tensor_count, rondel_op op,
                               const rondel_options *options)
{
    rondel_arguments arguments =
        allreduce(name, tensors, tensor_count, op, options);

    return rondel__call_run(group, &arguments);
}

rondel_status rondel_allreduce_async(rondel_group *group, const char *name,
                                     const rondel_tensor *tensors,
                                     size_t tensor_count, rondel_op op,
                                     const rondel_options *options,
                                     rondel_request **request)
{
    rondel_arguments arguments =
        allreduce(name, tensors, tensor_count, op, options);

    return rondel__call_start(group, &arguments, request);
}

rondel_status rondel_broadcast(rondel_group *group, const char *name,
                               const rondel_tensor *tensors,
                               size_t tensor_count, int root,
                               const rondel_options *options)
{
    return rondel__call_run(group, &(rondel_arguments){RONDEL_BROADCAST, name,
                                                       tensors, tensor_count,
                                                       options, .root = root});
}

rondel_status rondel_broadcast_async(rondel_group *group, const char *name,
                                     const rondel_tensor *tensors,
                                     size_t tensor_count, int root,
                                     const rondel_options *options,
                                     rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_BROADCAST, name,
                                                  tensors, tensor_count,
                                                  options, .root = root},
                              request);
}

rondel_status rondel_barrier(rondel_group *group, const char *name)
{
    return rondel__call_run(group,
                            &(rondel_arguments){RONDEL_BARRIER, .name = name});
}

rondel_status rondel_barrier_async(rondel_group *group, const char *name,
                                   rondel_request **request)
{
    return rondel__call_start(
        group, &(rondel_arguments){RONDEL_BARRIER, .name = name}, request);
}

rondel_status rondel_reduce(rondel_group *group, const char *name,
                            const rondel_tensor *tensors, size_t tensor_count,
                            rondel_op op, int root,
                            const rondel_options *options)
{
    return rondel__call_run(
        group, &(rondel_arguments){RONDEL_REDUCE, name, tensors, tensor_count,
                                   options, op, .root = root});
}

rondel_status rondel_reduce_async(rondel_group *group, const char *name,
                                  const rondel_tensor *tensors,
                                  size_t tensor_count, rondel_op op, int root,
                                  const rondel_options *options,
                                  rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_REDUCE, name, tensors,
                                                  tensor_count, options, op,
                                                  .root = root},
                              request);
}

rondel_status rondel_reduce_scatter(rondel_group *group, const char *name,
                                    const rondel_tensor *tensors,
                                    size_t tensor_count, rondel_op op,
                                    const rondel_options *options)
{
    return rondel__call_run(
        group, &(rondel_arguments){RONDEL_REDUCE_SCATTER, name, tensors,
                                   tensor_count, options, .op = op});
}

rondel_status rondel_reduce_scatter_async(rondel_group *group, const char *name,
                                          const rondel_tensor *tensors,
                                          size_t tensor_count, rondel_op op,
                                          const rondel_options *options,
                                          rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_REDUCE_SCATTER, name,
                                                  tensors, tensor_count,
                                                  options, .op = op},
                              request);
}

rondel_status rondel_allgather(rondel_group *group, const char *name,
                               const rondel_tensor *tensors,
                               size_t tensor_count,
                               const rondel_options *options)
{
    return rondel__call_run(group, &(rondel_arguments){RONDEL_ALLGATHER, name,
                                                       tensors, tensor_count,
                                                       .options = options});
}

rondel_status rondel_allgather_async(rondel_group *group, const char *name,
                                     const rondel_tensor *tensors,
                                     size_t tensor_count,
                                     const rondel_options *options,
                                     rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_ALLGATHER, name,
                                                  tensors, tensor_count,
                                                  .options = options},
                              request);
}

rondel_status rondel_gather(rondel_group *group, const char *name,
                            const rondel_tensor *tensors, size_t tensor_count,
                            int root, const rondel_options *options)
{
    return rondel__call_run(group, &(rondel_arguments){RONDEL_GATHER, name,
                                                       tensors, tensor_count,
                                                       options, .root = root});
}

rondel_status rondel_gather_async(rondel_group *group, const char *name,
                                  const rondel_tensor *tensors,
                                  size_t tensor_count, int root,
                                  const rondel_options *options,
                                  rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_GATHER, name, tensors,
                                                  tensor_count, options,
                                                  .root = root},
                              request);
}

rondel_status rondel_scatter(rondel_group *group, const char *name,
                             const rondel_tensor *tensors, size_t tensor_count,
                             int root, const rondel_options *options)
{
    return rondel__call_run(group, &(rondel_arguments){RONDEL_SCATTER, name,
                                                       tensors, tensor_count,
                                                       options, .root = root});
}

rondel_status rondel_scatter_async(rondel_group *group, const char *name,
                                   const rondel_tensor *tensors,
                                   size_t tensor_count, int root,
                                   const rondel_options *options,
                                   rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_SCATTER, name, tensors,
                                                  tensor_count, options,
                                                  .root = root},
                              request);
}

rondel_status rondel_alltoall(rondel_group *group, const char *name,
                              const rondel_tensor *tensors, size_t tensor_count,
                              const int64_t *splits,
                              const rondel_options *options)
{
    return rondel__call_run(
        group, &(rondel_arguments){RONDEL_ALLTOALL, name, tensors, tensor_count,
                                   options, .splits = splits});
}

rondel_status rondel_alltoall_async(rondel_group *group, const char *name,
                                    const rondel_tensor *tensors,
                                    size_t tensor_count, const int64_t *splits,
                                    const rondel_options *options,
                                    rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_ALLTOALL, name,
                                                  tensors, tensor_count,
                                                  options, .splits = splits},
                              request);
}

rondel_status rondel_join(rondel_group *group, int *last_rank)
{
    return rondel__call_run(group,
                            &(rondel_arguments){RONDEL_JOIN, RONDEL_JOIN_NAME,
                                                .local.rank_out = last_rank});
}

rondel_status rondel_join_async(rondel_group *group, int *last_rank,
                                rondel_request **request)
{
    return rondel__call_start(group,
                              &(rondel_arguments){RONDEL_JOIN, RONDEL_JOIN_NAME,
                                                  .local.rank_out = last_rank},
                              request);
}

rondel_status rondel_send(rondel_group *group, const rondel_tensor *tensor,
                          int peer, int64_t tag, const rondel_options *options)
{
    return rondel__call_run(
        group,
        &(rondel_arguments){RONDEL_TRANSFER, NULL, tensor, 1, options,
                            .local = {RONDEL_ROLE_SEND, peer, tag, NULL}});
}

rondel_status rondel_send_async(rondel_group *group,
                                const rondel_tensor *tensor, int peer,
                                int64_t tag, const rondel_options *options,
                                rondel_request **request)
{
    return rondel__call_start(
        group,
        &(rondel_arguments){RONDEL_TRANSFER, NULL, tensor, 1, options,
                            .local = {RONDEL_ROLE_SEND, peer, tag, NULL}},
        request);
}

rondel_status rondel_receive(rondel_group *group, const rondel_tensor *tensor,
                             int peer, int64_t tag, int *sender,
                             const rondel_options *options)
{
    return rondel__call_run(
        group,
        &(rondel_arguments){RONDEL_TRANSFER, NULL, tensor, 1, options,
                            .local = {RONDEL_ROLE_RECEIVE, peer, tag, sender}});
}

rondel_status rondel_receive_async(rondel_group *group,
                                   const rondel_tensor *tensor, int peer,
                                   int64_t tag, int *sender,
                                   const rondel_options *options,
                                   rondel_request **request)
{
    return rondel__call_start(
        group,
        &(rondel_arguments){RONDEL_TRANSFER, NULL, tensor, 1, options,
                            .local = {RONDEL_ROLE_RECEIVE, peer, tag, sender}},
        request);
}
