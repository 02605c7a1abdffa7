#include "core/launch/tf_config.h"

#include "core/util/util.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A value is a pointer to its first byte. NULL is a value that is missing, and
 * every function here accepts it. */

#define SPACE " \t\r\n"

static const char *skip_space(const char *at)
{
    return at + strspn(at, SPACE);
}

static const char *skip_string(const char *at)
{
    for (at++; *at && *at != '"'; at++)
        at += *at == '\\' && at[1];
    return *at ? at + 1 : NULL;
}

/* Returns what follows the value, or NULL if it has no end. */
static const char *skip_value(const char *at)
{
    size_t depth = 0;

    if (at && !strchr("\"[{", *at))
        return skip_space(at + strcspn(at, ",:]}" SPACE));
    while (at && *at) {
        depth += *at == '[' || *at == '{';
        depth -= *at == ']' || *at == '}';
        at = *at == '"' ? skip_string(at) : at + 1;
        if (at && depth == 0)
            return skip_space(at);
    }
    return NULL;
}

/* The first item of an array, or the first key of an object. */
static const char *first_in(const char *value, char bracket)
{
    if (!value || *value != bracket)
        return NULL;
    value = skip_space(value + 1);
    return strchr("]}", *value) ? NULL : value;
}

static const char *after(const char *value, char separator)
{
    const char *end = skip_value(value);

    return end && *end == separator ? skip_space(end + 1) : NULL;
}

static bool equals(const char *value, const char *text)
{
    return value && *value == '"' &&
           strncmp(value + 1, text, strlen(text)) == 0 &&
           value[1 + strlen(text)] == '"';
}

static const char *member(const char *object, const char *name)
{
    const char *key = first_in(object, '{');

    while (key && !equals(key, name))
        key = after(after(key, ':'), ',');
    return after(key, ':');
}

static int count_items(const char *array)
{
    int count = 0;

    for (const char *at = first_in(array, '['); at; at = after(at, ','))
        count++;
    return count;
}

/* Some programs write the index as a string. */
static long read_index(const char *value)
{
    if (!value)
        return 0;
    value += *value == '"';
    return isdigit((unsigned char)*value) ? strtol(value, NULL, 10) : -1;
}

const char *rondel__tf_config_parse(const char *text, rondel_tf_config *config)
{
    static const char *const roles[] = {"chief", "master", "worker"};
    const char *top = skip_space(text);
    const char *end = skip_value(top);
    const char *task = member(top, "task");
    long index = read_index(member(task, "index"));

    *config = (rondel_tf_config){.rank = -1};
    if (*top != '{' || !end || *end)
        return "is not a JSON object";
    for (size_t i = 0; i < RONDEL_COUNT_OF(roles); i++) {
        const char *tasks = member(member(top, "cluster"), roles[i]);
        const char *first = first_in(tasks, '[');
        int count = count_items(tasks);

        if (config->size == 0 && first && *first == '"')
            snprintf(config->address, sizeof config->address, "%.*s",
                     (int)strcspn(first + 1, "\""), first + 1);
        if (equals(member(task, "type"), roles[i]) && index >= 0 &&
            index < count)
            config->rank = config->size + (int)index;
        config->size += count;
    }
    if (config->size <= 1 || equals(member(task, "type"), "evaluator"))
        *config = (rondel_tf_config){.size = 1};
    return config->rank < 0 ? "has a task that is not its cluster's chief or "
                              "one of its workers"
                            : NULL;
}
