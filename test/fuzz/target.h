/*
 * What a fuzz target has. Linked with main.c it is a seeded test, and linked
 * with libFuzzer a longer search: see search.sh. A finding ends the process.
 */
#ifndef RONDEL_TEST_FUZZ_TARGET_H
#define RONDEL_TEST_FUZZ_TARGET_H

#include "core/containers/buffer.h"
#include "test/support/random.h"
#include "test/support/suite.h"

/* Append a well-formed input, as a start for mutations. */
void fuzz_example(uint64_t *random, rondel_buffer *out);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whether the inputs so far have reached all that the target is meant to try.
 */
bool fuzz_reached_all(void);

static inline void fuzz_put(rondel_buffer *out, const void *data, size_t bytes)
{
    REQUIRE(rondel__buffer_reserve(out, bytes + 1));
    rondel__buffer_put(out, data, bytes);
}

#endif
