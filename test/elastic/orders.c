/* The lines that a supervisor sends. */
#include "core/elastic/orders.h"

#include "test/support/suite.h"

#include <string.h>

static void an_order_has_its_numbers_and_its_text(void)
{
    rondel_order order;

    REQUIRE(rondel__order_parse("start 7 2 3 4242 rank 1  has left", &order));
    CHECK(order.type == RONDEL_ORDER_START && order.generation == 7 &&
              order.rank == 2 && order.size == 3 && order.job == 4242,
          "the numbers differ");
    CHECK(strcmp(order.text, "rank 1  has left") == 0, "%s", order.text);
    REQUIRE(rondel__order_parse("end 12 100% gone", &order));
    CHECK(order.type == RONDEL_ORDER_END && order.generation == 12 &&
              strcmp(order.text, "100% gone") == 0,
          "%s", order.text);
}

static void a_text_may_be_empty(void)
{
    static const char *const lines[] = {"dismiss", "dismiss ", "change 1",
                                        "start 1 0 1 0", "end 1 "};
    rondel_order order;

    for (size_t i = 0; i < COUNT_OF(lines); i++)
        CHECK(rondel__order_parse(lines[i], &order) && !*order.text, "%s",
              lines[i]);
}

static void other_lines_are_refused(void)
{
    static const char *const lines[] = {"",
                                        "ending 1",
                                        "change",
                                        "change -1",
                                        "change 1x",
                                        "change  1",
                                        "change 99999999999999999999",
                                        "start 1 0 1",
                                        "start 0 0 1 1",
                                        "start 1 3 3 1",
                                        "start 1 0 2147483648 1"};
    rondel_order order;

    for (size_t i = 0; i < COUNT_OF(lines); i++)
        CHECK(!rondel__order_parse(lines[i], &order), "\"%s\"", lines[i]);
}

static void digits_give_exactly_the_bytes(void)
{
    static const char *const wrong[] = {"", "00ff", "00ff5", "00ff5a00",
                                        "00ff5g"};
    const uint8_t bytes[] = {0, 255, 0x5a};
    uint8_t copy[sizeof bytes];
    char text[2 * sizeof bytes + 1];

    rondel__hex_encode(bytes, sizeof bytes, text);
    CHECK(strcmp(text, "00ff5a") == 0, "%s", text);
    CHECK(rondel__hex_decode(text, copy, sizeof copy) &&
              memcmp(copy, bytes, sizeof copy) == 0,
          "the bytes differ");
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK(!rondel__hex_decode(wrong[i], copy, sizeof copy), "%s", wrong[i]);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(an_order_has_its_numbers_and_its_text),
                                TEST(a_text_may_be_empty),
                                TEST(other_lines_are_refused),
                                TEST(digits_give_exactly_the_bytes),
                                {0}};

    return suite_run("orders", tests, argc, argv, false);
}
