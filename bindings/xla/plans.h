/* Keeps plans for the lists that graphs reduce in every step. A compiled
 * program has nowhere to keep one, and in eager mode many calls share a kernel,
 * so the process keeps the latest plans and finds them by their arguments. */
#ifndef RONDEL_BINDINGS_XLA_PLANS_H
#define RONDEL_BINDINGS_XLA_PLANS_H

#include "bindings/common/calls.h"
#include "bindings/common/process.h"

/** As call_start(), from any thread, and through a plan if that suits the call.
 */
rondel_status rondel__graph_start(const rondel_set *set, const call_spec *call,
                                  rondel_request **request);

#endif
