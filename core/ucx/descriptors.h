/*
 * UCX opens its descriptors without O_CLOEXEC, and does not tell which they
 * are. A child of a rank would keep the rank's connections
 * open, and so hide its death. Without Linux's /proc, these calls do nothing.
 */
#ifndef RONDEL_CORE_UCX_DESCRIPTORS_H
#define RONDEL_CORE_UCX_DESCRIPTORS_H

#include <stddef.h>

/* A zeroed list is empty. One that memory was short for is incomplete. */
typedef struct rondel_descriptors {
    int *at;
    size_t count;
} rondel_descriptors;

/* List those that an exec would keep, but for the ones in `except`. */
rondel_descriptors rondel__descriptors_list(rondel_descriptors except);

/* Append the sockets that the epoll sets among `sets` watch. */
void rondel__descriptors_add_sockets(rondel_descriptors *list,
                                     rondel_descriptors sets);

/* Set FD_CLOEXEC on each, and on all that it watches if it is an epoll set. */
void rondel__descriptors_close_on_exec(rondel_descriptors list);

#endif
