/*
 * TF_GetStream() serves only pluggable devices. A kernel in C++ calls
 * context->eigen_gpu_device().stream(), and so does this file, through the
 * functions that TensorFlow exports for such kernels. It assumes only that an
 * Eigen::GpuDevice starts with a pointer to its StreamInterface, and checks
 * that against the object's table of virtual functions.
 */
#include "stream.h"

/* OpKernelContext::eigen_device<Eigen::GpuDevice>() const */
#define GET_DEVICE                                                             \
    "_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen9GpuDeviceEEERKT_" \
    "v"
/* EigenGpuStreamDevice::stream() const, and the virtual table of that class */
#define GET_STREAM "_ZNK10tensorflow20EigenGpuStreamDevice6streamEv"
#define VIRTUAL_TABLE "_ZTVN10tensorflow20EigenGpuStreamDeviceE"

/* An object points past its table's offset and type information. */
enum { VIRTUAL_TABLE_HEADER = 2 };

typedef struct stream_interface {
    void *const *virtual_functions;
} stream_interface;

typedef struct eigen_device {
    const stream_interface *interface;
} eigen_device;

/* This is written once. A TensorFlow without CUDA lacks these symbols. */
static struct {
    const eigen_device *(*get_device)(const tf_context *);
    void *const *(*get_stream)(const stream_interface *);
    void *const *virtual_table;
} eigen;

void rondel__tf_stream_open(void)
{
    *(void **)&eigen.get_device = rondel__tf_symbol(GET_DEVICE);
    *(void **)&eigen.get_stream = rondel__tf_symbol(GET_STREAM);
    eigen.virtual_table = rondel__tf_symbol(VIRTUAL_TABLE);
}

/* Such a device may be called "GPU" too, but has no Eigen device. */
static bool is_pluggable(tf_context *context)
{
    tf_status *status = tf.NewStatus();
    bool has_stream;

    tf.GetStream(context, status);
    has_stream = tf_ok(status);
    tf.DeleteStatus(status);
    return has_stream;
}

static const stream_interface *find_interface(tf_context *context)
{
    const stream_interface *found;

    if (!eigen.get_device || !eigen.get_stream || !eigen.virtual_table ||
        is_pluggable(context))
        return NULL;
    found = eigen.get_device(context)->interface;
    return found->virtual_functions ==
                   eigen.virtual_table + VIRTUAL_TABLE_HEADER
               ? found
               : NULL;
}

void *rondel__tf_stream(tf_context *context, graph_status *status)
{
    const stream_interface *interface = find_interface(context);

    if (interface)
        return *eigen.get_stream(interface);
    rondel__graph_fail(status, GRAPH_INVALID_ARGUMENT,
                       "Rondel cannot find a CUDA stream for this GPU of "
                       "TensorFlow's: make the call under tf.device(\"CPU\")");
    return NULL;
}
