/*
 * Loading this library replaces ATen's CUDA kernels by one boxed kernel. That
 * finds the shapes of the results, allocates them, and queues the CPU kernel on
 * the current stream. Like a real kernel, the queued work knows only addresses,
 * and keeps no device memory alive.
 */
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

extern "C" void *standin_host_address(unsigned long long address);

namespace
{

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;
using Conversion = std::function<Tensor(const Tensor &)>;

/* ---- Queueing ------------------------------------------------------------ */

struct Task {
    std::function<void()> work;
    bool in_graph; /* A graph may run it again, so it is never freed. */
};

void run(void *argument)
{
    auto *task = static_cast<Task *>(argument);
    at::AutoDispatchBelowADInplaceOrView below_autograd;

    /* An exception ends the process with its message, as nothing catches it. */
    task->work();
    if (!task->in_graph)
        delete task;
}

void queue(std::function<void()> work)
{
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    cudaStreamCaptureStatus status;

    C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
    auto *task =
        new Task{std::move(work), status != cudaStreamCaptureStatusNone};
    C10_CUDA_CHECK(cudaLaunchHostFunc(stream, run, task));
}

/* ---- Arguments ----------------------------------------------------------- */

Tensor empty_like(const Tensor &tensor, c10::Device device)
{
    return at::empty_strided(tensor.sizes(), tensor.strides(),
                             tensor.options().device(device));
}

Tensor on_meta(const Tensor &tensor)
{
    return tensor.is_cuda() ? empty_like(tensor, at::kMeta) : tensor;
}

/* A device tensor becomes a view. A host tensor is passed by value. */
Tensor on_host(const Tensor &tensor)
{
    if (!tensor.is_cuda()) {
        Tensor copy = empty_like(tensor, at::kCPU).copy_(tensor);

        if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
            copy.unsafeGetTensorImpl()->set_wrapped_number(true);
        return copy;
    }
    if (tensor.numel() == 0)
        return empty_like(tensor, at::kCPU);
    Tensor view = at::from_blob(
        standin_host_address(uintptr_t(tensor.const_data_ptr())),
        tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
    view._set_conj(tensor.is_conj());
    view._set_neg(tensor.is_neg());
    return view;
}

IValue convert(const IValue &value, const Conversion &conversion,
               c10::Device device)
{
    if (value.isTensor())
        return value.toTensor().defined() ? conversion(value.toTensor())
                                          : Tensor();
    if (value.isDevice())
        return device;
    if (!value.isList())
        return value;
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue &element : value.toListRef())
        list.push_back(convert(element, conversion, device));
    return list;
}

Stack convert(const Stack &values, const Conversion &conversion,
              c10::Device device)
{
    Stack converted;

    for (const IValue &value : values)
        converted.push_back(convert(value, conversion, device));
    return converted;
}

std::vector<Tensor> tensors_in(const Stack &values)
{
    std::vector<Tensor> tensors;

    convert(
        values, [&](const Tensor &each) { return tensors.emplace_back(each); },
        at::kCPU);
    return tensors;
}

c10::Device device_of(const Stack &arguments)
{
    c10::Device device(at::kCUDA);

    for (const IValue &argument : arguments)
        if (argument.isDevice() && argument.toDevice().is_cuda())
            device = argument.toDevice();
    for (const Tensor &tensor : tensors_in(arguments)) {
        if (!tensor.is_cuda())
            continue;
        TORCH_CHECK(!device.has_index() || device == tensor.device(),
                    "Expected all tensors to be on the same device, but found ",
                    device, " and ", tensor.device());
        device = tensor.device();
    }
    return device.has_index()
               ? device
               : c10::Device(at::kCUDA, c10::cuda::current_device());
}

/* Random numbers must follow from the GPU's generator as it is at the launch.
 */
void fix_random_numbers(const OperatorHandle &op, Stack &arguments,
                        c10::Device device)
{
    std::optional<int> index = op.schema().argumentIndexWithName("generator");

    if (!index)
        return;
    IValue &argument = arguments[*index];
    at::Generator source = argument.isGenerator()
                               ? argument.toGenerator()
                               : at::globalContext().defaultGenerator(device);
    uint64_t offset = source.get_offset();
    source.set_offset(offset + 4);
    argument = at::detail::createCPUGenerator(
        c10::hash_combine(source.current_seed(), offset));
}

/* ---- Kernels ------------------------------------------------------------- */

/* A call on meta or host tensors, which shows the shapes of the results. */
struct Trial {
    Stack arguments, results;
    bool has_values;
};

Trial try_out(const OperatorHandle &op, const Stack &arguments)
{
    Stack values = convert(arguments, on_meta, at::kMeta);
    Trial trial{values, values, false};

    try {
        op.callBoxed(&trial.results);
        return trial;
    } catch (const std::exception &) {
        /* The shapes depend on the data, so a real kernel would wait too. */
        c10::cuda::getCurrentCUDAStream().synchronize();
    }
    values = convert(arguments, on_host, at::kCPU);
    trial = {values, values, true};
    op.callBoxed(&trial.results);
    return trial;
}

/* Resizes the `out` arguments, and allocates the other results. */
Stack make_results(const Stack &arguments, const Trial &trial,
                   c10::Device device)
{
    std::vector<Tensor> real = tensors_in(arguments);
    std::vector<Tensor> tried = tensors_in(trial.arguments);

    for (size_t i = 0; i < real.size(); i++)
        if (real[i].sizes() != tried[i].sizes())
            real[i].resize_(tried[i].sizes());
    auto make = [&](const Tensor &result) {
        for (size_t i = 0; i < real.size(); i++)
            if (result.is_same(tried[i]))
                return real[i];
        return empty_like(result, device);
    };
    return convert(trial.results, make, device);
}

/* A CPU kernel may leave out a result that only another device's needs. */
void store(const IValue &to, const IValue &from)
{
    std::vector<Tensor> targets = tensors_in({to});
    std::vector<Tensor> sources = tensors_in({from});

    for (size_t i = 0; i < std::min(targets.size(), sources.size()); i++)
        if (targets[i].data_ptr() != sources[i].data_ptr() &&
            targets[i].numel() == sources[i].numel())
            targets[i].copy_(sources[i].reshape(targets[i].sizes()));
}

Stack launch(const OperatorHandle &op, const Stack &arguments,
             c10::Device device)
{
    Trial trial = try_out(op, arguments);
    Stack results = make_results(arguments, trial, device);
    bool has_values = trial.has_values;
    Stack given =
        has_values ? trial.results : convert(arguments, on_host, at::kCPU);
    Stack targets = convert(results, on_host, at::kCPU);

    queue([op, has_values, given, targets] {
        Stack values = given;

        if (!has_values)
            op.callBoxed(&values);
        for (size_t i = 0; i < targets.size(); i++)
            store(targets[i], values[i]);
    });
    return results;
}

/* This needs no trial, many of which are slow as they are written in Python. */
Stack launch_in_place(const OperatorHandle &op, const Stack &arguments)
{
    queue([op, given = convert(arguments, on_host, at::kCPU)] {
        Stack values = given;

        op.callBoxed(&values);
    });
    return op.schema().returns().empty() ? Stack() : Stack{arguments[0]};
}

bool works_in_place(const c10::FunctionSchema &schema)
{
    return schema.returns().empty() ||
           (schema.returns().size() == 1 && schema.name().back() == '_' &&
            schema.returns()[0].alias_info());
}

void kernel(const OperatorHandle &op, Stack *stack)
{
    Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    c10::Device device = device_of(arguments);
    c10::cuda::CUDAGuard on_device(device);
    at::AutoDispatchBelowADInplaceOrView below_autograd;

    fix_random_numbers(op, arguments, device);
    for (IValue &result : works_in_place(op.schema())
                              ? launch_in_place(op, arguments)
                              : launch(op, arguments, device))
        stack->push_back(std::move(result));
}

/* ATen's own code makes the copies to and from the host. */
Tensor &copy(Tensor &to, const Tensor &from, bool non_blocking)
{
    if (!to.is_cuda() || to.device() != from.device())
        return at::native::copy_(to, from, non_blocking);
    c10::cuda::CUDAGuard on_device(to.device());
    queue([to = on_host(to), from = on_host(from)] { to.copy_(from); });
    return to;
}

/* ---- Registering --------------------------------------------------------- */

bool launches_a_kernel(std::string_view name)
{
    /* These allocate, make views or call the runtime. */
    for (const char *start :
         {"empty", "resize", "set_", "record_stream", "is_set_to", "is_pinned",
          "_pin_memory", "_local_scalar_dense", "view", "_reshape_alias"})
        if (name.starts_with(start))
            return false;
    return name != "as_strided" && name != "unfold";
}

/* PyTorch warns when a kernel is replaced. */
struct IgnoreWarnings : c10::WarningHandler {
    void process(const c10::Warning &) override
    {
    }
};

} // namespace

TORCH_LIBRARY_IMPL(aten, CUDA, library)
{
    constexpr std::string_view prefix = "aten::";
    c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
    IgnoreWarnings ignore;
    c10::WarningUtils::WarningHandlerGuard quiet(&ignore);

    for (const c10::OperatorName &op : dispatcher.getAllOpNames())
        if (op.name.starts_with(prefix) &&
            launches_a_kernel(op.name.substr(prefix.size())) &&
            dispatcher.findOp(op)->hasKernelForDispatchKey(
                c10::DispatchKey::CUDA))
            library.impl(toString(op).c_str(),
                         torch::CppFunction::makeFromBoxedFunction<&kernel>());
    library.impl("copy_", TORCH_FN(copy));
}
