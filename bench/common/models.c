#include "models.h"

#include "job.h"

/* Each macro lists its tensors in the order of backpropagation. */
#define LINEAR(in, out) (out), ((in) * (out))
#define NORM(width) (width), (width)
#define CONV(in, out, side) NORM(out), ((in) * (out) * (side) * (side))

#define BOTTLENECK(in, mid)                                                    \
    CONV(mid, 4 * (mid), 1), CONV(mid, mid, 3), CONV(in, mid, 1)
#define FIRST_BLOCK(in, mid) CONV(in, 4 * (mid), 1), BOTTLENECK(in, mid)
#define BLOCK(mid) BOTTLENECK(4 * (mid), mid)

#define ENCODER                                                                \
    NORM(768), LINEAR(3072, 768), LINEAR(768, 3072), NORM(768),                \
        LINEAR(768, 768), LINEAR(768, 768), LINEAR(768, 768), LINEAR(768, 768)

/* clang-format off */
static const int32_t resnet50[] = {
    LINEAR(2048, 1000),
    BLOCK(512), BLOCK(512), FIRST_BLOCK(1024, 512),
    BLOCK(256), BLOCK(256), BLOCK(256), BLOCK(256), BLOCK(256),
    FIRST_BLOCK(512, 256),
    BLOCK(128), BLOCK(128), BLOCK(128), FIRST_BLOCK(256, 128),
    BLOCK(64), BLOCK(64), FIRST_BLOCK(64, 64),
    CONV(3, 64, 7)};

static const int32_t bert_base[] = {
    LINEAR(768, 768),
    ENCODER, ENCODER, ENCODER, ENCODER, ENCODER, ENCODER,
    ENCODER, ENCODER, ENCODER, ENCODER, ENCODER, ENCODER,
    /* These embed the segments, the positions and the words. */
    NORM(768), 2 * 768, 512 * 768, 30522 * 768};
/* clang-format on */

static const int32_t tiny[] = {256};

static const bench_model models[] = {
    [MODEL_RESNET50] = {"resnet50", COUNT_OF(resnet50), resnet50,
                        COUNT_OF(resnet50)},
    [MODEL_BERT_BASE] = {"bert-base", COUNT_OF(bert_base), bert_base,
                         COUNT_OF(bert_base)},
    [MODEL_TINY] = {"tiny", 1000, tiny, COUNT_OF(tiny)}};

const bench_model *model_get(bench_model_id id)
{
    return &models[id];
}
