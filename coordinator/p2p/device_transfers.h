/*
 * Takes matched sends and receives of device tensors to their end.
 *
 * The first match between two ranks sets up their pair. If that is direct, the
 * receiver answers an RTS with its proposal for the turn of the launch, and the
 * sender with the agreed turn. Both then launch, and neither waits for its GPU.
 *
 * If it is staged, the CTS and the data each wait until their stream has
 * reached the call. So no frame that has arrived waits for the application's
 * GPU work.
 */
#ifndef RONDEL_COORDINATOR_P2P_DEVICE_TRANSFERS_H
#define RONDEL_COORDINATOR_P2P_DEVICE_TRANSFERS_H

#include "coordinator/p2p/frame.h"

/* Reads a SETUP, a PROPOSAL or an AGREEMENT. */
rondel_status rondel__transfers_read(rondel_p2p *p2p, int rank,
                                     const rondel_frame_header *head,
                                     rondel_bytes body);

/* Returns RONDEL_PENDING while anything is left, which must then be polled. */
rondel_status rondel__transfers_step(rondel_p2p *p2p, const rondel_notice *end,
                                     bool *moved);

/* Fails all of them. It returns false, or waits, while kernels are left. */
bool rondel__transfers_fail_all(rondel_p2p *p2p, const rondel_notice *why,
                                bool wait);

/* Unless `wait` is set, repeat this until it returns true. */
bool rondel__transfers_close(rondel_p2p *p2p, bool wait);

#endif
