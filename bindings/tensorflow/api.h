/*
 * The part of TensorFlow's C interface that the ops use, found at run time in
 * the TensorFlow that is loaded. So one build serves every release.
 */
#ifndef RONDEL_BINDINGS_TENSORFLOW_API_H
#define RONDEL_BINDINGS_TENSORFLOW_API_H

#include "bindings/xla/call.h"

typedef struct tf_status tf_status;
typedef struct tf_tensor tf_tensor;
typedef struct tf_op tf_op;                     /* TF_OpDefinitionBuilder */
typedef struct tf_inference tf_inference;       /* TF_ShapeInferenceContext */
typedef struct tf_shape tf_shape;               /* TF_ShapeHandle */
typedef struct tf_kernel tf_kernel;             /* TF_KernelBuilder */
typedef struct tf_construction tf_construction; /* TF_OpKernelConstruction */
typedef struct tf_context tf_context;           /* TF_OpKernelContext */

typedef void tf_shape_function(tf_inference *, tf_status *);
typedef void *tf_create_function(tf_construction *);
typedef void tf_compute_function(void *, tf_context *);
typedef void tf_async_function(void *, tf_context *, void *done);
typedef void tf_delete_function(void *);

/* clang-format off */
#define TF_FUNCTIONS(X)                                                        \
    X(tf_status *, NewStatus, void)                                            \
    X(void, DeleteStatus, tf_status *)                                         \
    X(void, SetStatus, tf_status *, graph_code, const char *)                     \
    X(graph_code, GetCode, const tf_status *)                                     \
    X(const char *, Message, const tf_status *)                                \
                                                                               \
    X(size_t, DataTypeSize, graph_dtype)                                          \
    X(void, DeleteTensor, tf_tensor *)                                         \
    X(int, NumDims, const tf_tensor *)                                         \
    X(int64_t, Dim, const tf_tensor *, int)                                    \
    X(void *, TensorData, const tf_tensor *)                                   \
    X(int64_t, TensorElementCount, const tf_tensor *)                          \
                                                                               \
    X(tf_op *, NewOpDefinitionBuilder, const char *)                           \
    X(void, OpDefinitionBuilderAddAttr, tf_op *, const char *)                 \
    X(void, OpDefinitionBuilderAddInput, tf_op *, const char *)                \
    X(void, OpDefinitionBuilderAddOutput, tf_op *, const char *)               \
    X(void, OpDefinitionBuilderSetIsStateful, tf_op *, bool)                   \
    X(void, OpDefinitionBuilderSetShapeInferenceFunction, tf_op *,             \
      tf_shape_function *)                                                     \
    X(void, RegisterOpDefinition, tf_op *, tf_status *)                        \
                                                                               \
    X(tf_shape *, NewShapeHandle, void)                                        \
    X(void, DeleteShapeHandle, tf_shape *)                                     \
    X(int64_t, ShapeInferenceContextNumInputs, tf_inference *)                 \
    X(void, ShapeInferenceContextGetInput, tf_inference *, int, tf_shape *,    \
      tf_status *)                                                             \
    X(void, ShapeInferenceContextSetOutput, tf_inference *, int, tf_shape *,   \
      tf_status *)                                                             \
    X(tf_shape *, ShapeInferenceContextScalar, tf_inference *)                 \
    X(tf_shape *, ShapeInferenceContextVectorFromSize, tf_inference *, size_t) \
    X(void, ShapeInferenceContextSubshape, tf_inference *, tf_shape *,         \
      int64_t, int64_t, tf_shape *, tf_status *)                               \
    X(void, ShapeInferenceContextConcatenateShapes, tf_inference *,            \
      tf_shape *, tf_shape *, tf_shape *, tf_status *)                         \
                                                                               \
    X(tf_kernel *, NewKernelBuilder, const char *, const char *,               \
      tf_create_function *, tf_compute_function *, tf_delete_function *)       \
    X(tf_kernel *, NewAsyncKernelBuilder, const char *, const char *,          \
      tf_create_function *, tf_async_function *, tf_delete_function *)         \
    X(void, KernelBuilder_HostMemory, tf_kernel *, const char *)               \
    X(void, RegisterKernelBuilder, const char *, tf_kernel *, tf_status *)     \
                                                                               \
    X(void, OpKernelConstruction_GetAttrInt32, tf_construction *,              \
      const char *, int32_t *, tf_status *)                                    \
    X(void, OpKernelConstruction_GetAttrBool, tf_construction *, const char *, \
      unsigned char *, tf_status *)                                            \
    X(void, OpKernelConstruction_Failure, tf_construction *, tf_status *)      \
                                                                               \
    X(graph_text, GetOpKernelName, tf_context *)                                  \
    X(int64_t, GetStepId, tf_context *)                                        \
    X(int64_t, GetIterId, tf_context *)                                        \
    X(void *, GetStream, tf_context *, tf_status *)                            \
    X(int, NumInputs, tf_context *)                                            \
    X(void, GetInput, tf_context *, int, tf_tensor **, tf_status *)            \
    X(graph_dtype, ExpectedOutputDataType, tf_context *, int)                     \
    X(tf_tensor *, AllocateOutput, tf_context *, int, graph_dtype,                \
      const int64_t *, int, size_t, tf_status *)                               \
    X(tf_tensor *, ForwardInputOrAllocateOutput, tf_context *, const int *,    \
      int, int, const int64_t *, int, int *, tf_status *)                      \
    X(void, OpKernelContext_Failure, tf_context *, tf_status *)                \
    X(void, RunAsyncOpKernelDoneCallback, void *)

/* Each field is the function of that name with TF_ in front. */
typedef struct tf_api {
#define TF_FIELD(result, name, ...) result (*name)(__VA_ARGS__); /* NOLINT */
    TF_FUNCTIONS(TF_FIELD)
#undef TF_FIELD
} tf_api;
/* clang-format on */

/* This is written once, before any op is registered. */
extern tf_api tf;

/** Fill in `tf`. Return NULL, or a static message that says what is lacking. */
const char *rondel__tf_open(void);

/** Find a symbol of TensorFlow or of its libraries, or return NULL. */
void *rondel__tf_symbol(const char *name);

/* Python calls these. Each returns NULL, or a message that says why the ops or
 * XLA cannot be used. Only one of XLA's two interfaces is opened, once. */
RONDEL_API const char *rondel_tensorflow_problem(void);
RONDEL_API const char *rondel_tensorflow_open_xla_ffi(void);
RONDEL_API const char *rondel_tensorflow_open_xla_legacy(void);

static inline bool tf_ok(const tf_status *status)
{
    return tf.GetCode(status) == GRAPH_OK;
}

#endif
