/* What a rank parses before it trusts anyone: the messages of the rendezvous.
 * The same inputs also serve as TF_CONFIG, Slurm's node list and an address. */
#include "core/launch/address.h"
#include "core/launch/tf_config.h"
#include "core/rendezvous/wire.h"
#include "test/fuzz/target.h"

#include <stdlib.h>

static size_t accepted[RONDEL_WIRE_TYPES], refused, addresses, configs;

static void put_message(uint64_t *random, rondel_buffer *out)
{
    rondel_wire_message message = {
        .type = (rondel_wire_type)random_below(random, RONDEL_WIRE_TYPES),
        .size = 1 + (uint32_t)random_below(random, RONDEL_WIRE_MOST_RANKS),
        .bytes = (uint32_t)random_below(random, RONDEL_WIRE_MOST_DATA_BYTES),
        .status = RONDEL_ERR_MISMATCH};
    char text[2 * RONDEL_WIRE_MOST_BYTES] = "";
    rondel_wire_bytes encoded;
    rondel_wire_message parsed;

    message.rank = (uint32_t)random_below(random, message.size);
    for (size_t i = random_below(random, 1U << random_below(random, 11)); i--;)
        text[i] = (char)(1 + random_below(random, 255));
    rondel__wire_set_text(&message, text);
    encoded = rondel__wire_encode(&message);
    REQUIRE(!rondel__wire_parse(encoded.bytes, encoded.length, &parsed).fault);
    fuzz_put(out, encoded.bytes, encoded.length);
}

void fuzz_example(uint64_t *random, rondel_buffer *out)
{
    static const char *const texts[] = {
        "[fd00::1]:29500", "node-1.example:1", "r[1-2]n[07,09-12],login",
        "{\"cluster\": {\"chief\": [\"a:1\"], \"worker\": [\"b:1\", \"c\\\"\"]}"
        ", \"task\": {\"type\": \"worker\", \"index\": 1}, \"x\": [{}, null]}"};

    if (random_below(random, 4) == 0) {
        const char *text = texts[random_below(random, COUNT_OF(texts))];

        fuzz_put(out, text, strlen(text));
        return;
    }
    for (uint64_t i = 1 + random_below(random, 3); i > 0; i--)
        put_message(random, out);
}

/* Returns the length of the first message, or 0 if there is none. */
static size_t check_message(const uint8_t *data, size_t size)
{
    rondel_wire_message message, partial;
    rondel_wire_result result = rondel__wire_parse(data, size, &message);
    rondel_wire_bytes again;

    REQUIRE(result.length < RONDEL_WIRE_MOST_BYTES);
    refused += result.fault != NULL;
    if (result.fault || result.length > size)
        return 0;
    accepted[message.type]++;
    REQUIRE(message.size <= RONDEL_WIRE_MOST_RANKS);
    REQUIRE(message.type != RONDEL_WIRE_HELLO || message.rank < message.size);
    REQUIRE(message.bytes <= RONDEL_WIRE_MOST_DATA_BYTES);
    REQUIRE((message.type == RONDEL_WIRE_FAILED) == (message.status < 0));
    for (const char *at = message.text; *at; at++)
        REQUIRE(*at >= ' ' && *at <= '~');

    /* A proof covers the encoding, so a message must have only one. */
    again = rondel__wire_encode(&message);
    REQUIRE(again.length == result.length);
    REQUIRE(memcmp(again.bytes, data, again.length) == 0);

    /* However it is cut, the parser asks for more, but not for too much. */
    for (size_t cut = 0; cut < result.length; cut += 1 + cut / 8) {
        rondel_wire_result part = rondel__wire_parse(data, cut, &partial);

        REQUIRE(!part.fault && part.length > cut);
        REQUIRE(part.length <= result.length);
    }
    return result.length;
}

static void check_address(const rondel_launch *launch, const char *setting)
{
    rondel_launch_address address;

    if (rondel__launch_address(launch, setting, &address) != RONDEL_OK)
        return;
    REQUIRE(*address.host && address.port > 0 && address.port <= UINT16_MAX);
    addresses++;
}

static void check_text(const char *text)
{
    rondel_launch srun = {.launcher = RONDEL_LAUNCHER_SRUN, .size = 2};
    rondel_tf_config config;

    REQUIRE(setenv("SLURM_STEP_NODELIST", text, 1) == 0);
    check_address(&srun, "");
    check_address(&srun, text);
    if (rondel__tf_config_parse(text, &config))
        return;
    REQUIRE(config.rank >= 0 && config.rank < config.size);
    configs += config.size > 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    size_t length;

    REQUIRE(text);
    check_text(text);
    free(text);
    while ((length = check_message(data, size)) > 0) {
        data += length;
        size -= length;
    }
    return 0;
}

bool fuzz_reached_all(void)
{
    for (size_t i = 0; i < COUNT_OF(accepted); i++)
        if (!accepted[i])
            return false;
    return refused && addresses && configs;
}
