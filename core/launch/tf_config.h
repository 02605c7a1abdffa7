/*
 * Reads TF_CONFIG, the JSON by which a TFJob tells each task its place:
 *
 *     {"cluster": {"chief": ["a:2222"], "worker": ["b:2222", "c:2222"]},
 *      "task": {"type": "worker", "index": 1}}
 */
#ifndef RONDEL_CORE_LAUNCH_TF_CONFIG_H
#define RONDEL_CORE_LAUNCH_TF_CONFIG_H

/* The ranks are the chief, and then the workers. An evaluator is alone. */
typedef struct rondel_tf_config {
    int rank, size;
    char address[300]; /* of rank 0 */
} rondel_tf_config;

/* Returns NULL, or what is wrong, as in "is not JSON". */
const char *rondel__tf_config_parse(const char *text, rondel_tf_config *config);

#endif
