/*
 * The ops' definitions, shape functions and registration. Saved models depend
 * on the names here, and on what the attributes mean.
 */
#include "bindings/xla/custom_call.h"
#include "invocation.h"
#include "kernel.h"
#include "stream.h"

#include <stdlib.h>

#define ASSERT_OP "RondelAssert"
#define BACKWARD_END_OP "RondelBackwardEnd"
#define QUERY_OP "RondelQuery"
#define STEP_OP "RondelStep"
#define UNKNOWN_EXTENT ((size_t)-1)

/* ---- Shapes ---- */

static void put_extent_in_front(tf_inference *context, size_t extent,
                                tf_shape *shape, tf_status *status)
{
    tf_shape *front = tf.ShapeInferenceContextVectorFromSize(context, extent);

    tf.ShapeInferenceContextConcatenateShapes(context, front, shape, shape,
                                              status);
    tf.DeleteShapeHandle(front);
}

static void infer_tensor(tf_inference *context, int index, bool same_rows,
                         tf_status *status)
{
    tf_shape *shape = tf.NewShapeHandle();

    tf.ShapeInferenceContextGetInput(context, index, shape, status);
    if (!same_rows && tf_ok(status))
        tf.ShapeInferenceContextSubshape(context, shape, 1, INT64_MAX, shape,
                                         status);
    if (!same_rows && tf_ok(status))
        put_extent_in_front(context, UNKNOWN_EXTENT, shape, status);
    if (tf_ok(status))
        tf.ShapeInferenceContextSetOutput(context, index, shape, status);
    tf.DeleteShapeHandle(shape);
}

static void infer_rows(tf_inference *context, int count, tf_status *status)
{
    tf_shape *shape =
        tf.ShapeInferenceContextVectorFromSize(context, UNKNOWN_EXTENT);

    put_extent_in_front(context, count, shape, status);
    if (tf_ok(status))
        tf.ShapeInferenceContextSetOutput(context, count, shape, status);
    tf.DeleteShapeHandle(shape);
}

static void infer_scalar(tf_inference *context, tf_status *status)
{
    tf_shape *shape = tf.ShapeInferenceContextScalar(context);

    tf.ShapeInferenceContextSetOutput(context, 0, shape, status);
    tf.DeleteShapeHandle(shape);
}

static void infer_nothing(tf_inference *context, tf_status *status)
{
    (void)context;
    (void)status;
}

static void infer(tf_inference *context, call_kind collective,
                  tf_status *status)
{
    unsigned traits = call_traits(collective);
    int count = (int)tf.ShapeInferenceContextNumInputs(context) -
                rondel__tf_extra_inputs(collective);

    for (int i = 0; i < count && tf_ok(status); i++)
        infer_tensor(context, i, !(traits & (ALLOCATES | SHARES)), status);
    if (traits & ALLOCATES && tf_ok(status))
        infer_rows(context, count, status);
    if (collective == CALL_JOIN)
        infer_scalar(context, status);
}

/* ---- The table of collectives ---- */

#define TF_COLLECTIVES(X)                                                      \
    X(ALLREDUCE, "RondelAllreduce")                                            \
    X(BROADCAST, "RondelBroadcast")                                            \
    X(ALLGATHER, "RondelAllgather")                                            \
    X(ALLTOALL, "RondelAlltoall")                                              \
    X(REDUCE_SCATTER, "RondelReducescatter")                                   \
    X(BARRIER, "RondelBarrier")                                                \
    X(JOIN, "RondelJoin")                                                      \
    X(REDUCE, "RondelReduce")                                                  \
    X(GATHER, "RondelGather")                                                  \
    X(SCATTER, "RondelScatter")

/* Each op needs functions of its own, since TensorFlow passes them no op. */
#define TF_COLLECTIVE_FUNCTIONS(name, op)                                      \
    static void infer_##name(tf_inference *context, tf_status *status)         \
    {                                                                          \
        infer(context, CALL_##name, status);                                   \
    }                                                                          \
    static void *create_cpu_##name(tf_construction *construction)              \
    {                                                                          \
        return rondel__tf_kernel_create(construction, CALL_##name, false);     \
    }                                                                          \
    static void *create_gpu_##name(tf_construction *construction)              \
    {                                                                          \
        return rondel__tf_kernel_create(construction, CALL_##name, true);      \
    }
TF_COLLECTIVES(TF_COLLECTIVE_FUNCTIONS)

static const struct {
    const char *op;
    tf_shape_function *infer;
    tf_create_function *create_cpu, *create_gpu;
} collectives[] = {
#define TF_COLLECTIVE_ENTRY(name, op)                                          \
    [CALL_##name] = {op, infer_##name, create_cpu_##name, create_gpu_##name},
    TF_COLLECTIVES(TF_COLLECTIVE_ENTRY)};

/* ---- Registration ---- */

/* Stateless ops would be folded, merged and pruned, on some ranks alone. */
static tf_op *begin_op(const char *name, tf_shape_function *infer_shapes)
{
    tf_op *op = tf.NewOpDefinitionBuilder(name);

    tf.OpDefinitionBuilderSetIsStateful(op, true);
    tf.OpDefinitionBuilderSetShapeInferenceFunction(op, infer_shapes);
    tf.OpDefinitionBuilderAddAttr(op, "process_set_id: int = 0");
    return op;
}

/* A value that may change in each step is an input, because eager mode keeps a
 * kernel for every value that an attribute has ever had. */
static void define_collective(call_kind collective, tf_status *status)
{
    unsigned traits = call_traits(collective);
    tf_op *op =
        begin_op(collectives[collective].op, collectives[collective].infer);

    tf.OpDefinitionBuilderAddAttr(op, "ignore_name_scope: bool = false");
    tf.OpDefinitionBuilderAddAttr(op, "urgent: bool = false");
    if (traits & READS) {
        tf.OpDefinitionBuilderAddAttr(op, "T: list(type)");
        tf.OpDefinitionBuilderAddInput(op, "tensors: T");
        tf.OpDefinitionBuilderAddOutput(op, "results: T");
    }
    tf.OpDefinitionBuilderAddInput(op, "label: uint8");
    if (traits & REDUCES) {
        tf.OpDefinitionBuilderAddInput(op, "scales: double");
        tf.OpDefinitionBuilderAddAttr(op, "reduction: int = 0");
        tf.OpDefinitionBuilderAddAttr(op, "compression: int = 0");
    }
    if (traits & ROOTED)
        tf.OpDefinitionBuilderAddAttr(op, "root_rank: int = 0");
    if (traits & SPLITS)
        tf.OpDefinitionBuilderAddInput(op, "splits: int64");
    if (traits & ALLOCATES) {
        tf.OpDefinitionBuilderAddAttr(op, "word: {int32, int64} = DT_INT64");
        tf.OpDefinitionBuilderAddOutput(op, "rows: word");
    }
    if (collective == CALL_ALLREDUCE) {
        tf.OpDefinitionBuilderAddAttr(op, "backward_pass: int = 0");
        tf.OpDefinitionBuilderAddAttr(op, "feedback: bool = false");
    }
    if (rondel__tf_may_run_alone(collective))
        tf.OpDefinitionBuilderAddAttr(op, "may_run_alone: bool = false");
    if (collective == CALL_JOIN)
        tf.OpDefinitionBuilderAddOutput(op, "last_rank: int32");
    tf.RegisterOpDefinition(op, status);
}

/* TensorFlow copies these arguments between the GPU and the host for us. */
static void declare_host_memory(tf_kernel *kernel, call_kind collective)
{
    unsigned traits = call_traits(collective);

    tf.KernelBuilder_HostMemory(kernel, "label");
    if (traits & REDUCES)
        tf.KernelBuilder_HostMemory(kernel, "scales");
    if (traits & SPLITS)
        tf.KernelBuilder_HostMemory(kernel, "splits");
    if (traits & ALLOCATES)
        tf.KernelBuilder_HostMemory(kernel, "rows");
    if (collective == CALL_JOIN)
        tf.KernelBuilder_HostMemory(kernel, "last_rank");
}

static void register_collective(call_kind collective, tf_status *status)
{
    const char *op = collectives[collective].op;

    define_collective(collective, status);
    for (int gpu = 0; gpu <= 1 && tf_ok(status); gpu++) {
        tf_kernel *kernel =
            tf.NewAsyncKernelBuilder(op, gpu ? "GPU" : "CPU",
                                     gpu ? collectives[collective].create_gpu
                                         : collectives[collective].create_cpu,
                                     rondel__tf_kernel_run, free);

        if (gpu)
            declare_host_memory(kernel, collective);
        tf.RegisterKernelBuilder(op, kernel, status);
    }
}

/* Register an op whose kernel runs on the host, also when TensorFlow places it
 * on a GPU. The list of its arguments ends with NULL. */
static void register_host_op(const char *name, tf_op *op,
                             const char *const *arguments,
                             tf_create_function *create,
                             tf_compute_function *run, tf_status *status)
{
    tf.RegisterOpDefinition(op, status);
    for (int gpu = 0; gpu <= 1 && tf_ok(status); gpu++) {
        tf_kernel *kernel =
            tf.NewKernelBuilder(name, gpu ? "GPU" : "CPU", create, run, free);

        for (size_t i = 0; arguments[i]; i++)
            tf.KernelBuilder_HostMemory(kernel, arguments[i]);
        tf.RegisterKernelBuilder(name, kernel, status);
    }
}

static void register_query(tf_status *status)
{
    tf_op *op = begin_op(QUERY_OP, infer_scalar);

    tf.OpDefinitionBuilderAddAttr(op, "question: int");
    tf.OpDefinitionBuilderAddOutput(op, "answer: int32");
    register_host_op(QUERY_OP, op, (const char *[]){"answer", NULL},
                     rondel__tf_query_create, rondel__tf_query_run, status);
}

static void register_mark(const char *name, tf_compute_function *run,
                          tf_status *status)
{
    tf_op *op = begin_op(name, infer_nothing);

    tf.OpDefinitionBuilderAddAttr(op, "source: int");
    register_host_op(name, op, (const char *[]){NULL}, rondel__tf_mark_create,
                     run, status);
}

static void register_assertion(tf_status *status)
{
    tf_op *op = begin_op(ASSERT_OP, infer_nothing);

    tf.OpDefinitionBuilderAddInput(op, "description: uint8");
    tf.OpDefinitionBuilderAddInput(op, "values: double");
    register_host_op(ASSERT_OP, op,
                     (const char *[]){"description", "values", NULL}, NULL,
                     rondel__tf_assertion_run, status);
}

static const char *problem;

/* tf.load_op_library() takes the ops that are registered while this loads. */
__attribute__((constructor)) static void register_ops(void)
{
    tf_status *status;

    problem = rondel__tf_open();
    if (problem)
        return;
    rondel__tf_done_probe();
    rondel__tf_stream_open();
    status = tf.NewStatus();
    register_query(status);
    if (tf_ok(status))
        register_mark(STEP_OP, rondel__tf_step_run, status);
    if (tf_ok(status))
        register_mark(BACKWARD_END_OP, rondel__tf_backward_end_run, status);
    if (tf_ok(status))
        register_assertion(status);
    for (size_t i = 0;
         i < sizeof collectives / sizeof *collectives && tf_ok(status); i++)
        register_collective((call_kind)i, status);
    if (tf_ok(status))
        tf.DeleteStatus(status);
    else
        problem = tf.Message(status);
}

const char *rondel_tensorflow_problem(void)
{
    return problem;
}

const char *rondel_tensorflow_open_xla_ffi(void)
{
    const void *(*get_api)(void);

    /* xla::ffi::GetXlaFfiApi() */
    *(void **)&get_api = rondel__tf_symbol("_ZN3xla3ffi12GetXlaFfiApiEv");
    return get_api ? rondel__xla_register_ffi(get_api())
                   : "it does not export XLA's foreign function interface";
}
