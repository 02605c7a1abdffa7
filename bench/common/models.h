/* Lists the sizes of the gradient tensors of some well-known models. */
#ifndef BENCH_COMMON_MODELS_H
#define BENCH_COMMON_MODELS_H

#include <stddef.h>
#include <stdint.h>

typedef enum bench_model_id {
    MODEL_NONE,
    MODEL_RESNET50,
    MODEL_BERT_BASE,
    MODEL_TINY
} bench_model_id;

typedef struct bench_model {
    const char *name;
    size_t tensor_count;
    /* These count elements, from the last layer to the first. A list that is
     * shorter than tensor_count repeats. */
    const int32_t *sizes;
    size_t size_count;
} bench_model;

const bench_model *model_get(bench_model_id id);

#endif
