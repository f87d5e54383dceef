#include "call.hpp"

#include "stream_work.hpp"

#include <ATen/MemoryOverlap.h>
#include <ATen/record_function.h>
#include <cstring>
#include <numeric>
#include <torch/csrc/autograd/graph_task.h>

namespace tutti
{

namespace
{

c10::Device common_device(const char *operation, at::TensorList inputs, at::TensorList outputs)
{
    std::optional<c10::Device> device;
    for (const at::TensorList tensors : {inputs, outputs}) {
        for (const at::Tensor &tensor : tensors) {
            TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(), "Tutti: ", operation,
                              " takes CPU and CUDA tensors, not ", tensor.device());
            TORCH_CHECK_VALUE(!device || tensor.device() == *device, "Tutti: ", operation,
                              " was given tensors on both ", *device, " and ", tensor.device());
            device = tensor.device();
        }
    }
    return device.value_or(c10::kCPU);
}

// Tensors that are not dense are written only when the operation has ended.
bool overlaps(const at::Tensor &dense, at::TensorList others)
{
    const uint64_t start = address_of(dense);
    return std::any_of(others.begin(), others.end(), [&](const at::Tensor &other) {
        return is_dense(other) && start < address_of(other) + other.nbytes() &&
               address_of(other) < start + dense.nbytes();
    });
}

std::vector<uint64_t> sizes_in_bytes(at::TensorList tensors)
{
    std::vector<uint64_t> sizes;
    for (const at::Tensor &tensor : tensors) {
        sizes.push_back(tensor.nbytes());
    }
    return sizes;
}

// A new tensor as long as all of these, and the part of it that stands for each.
std::pair<at::Tensor, std::vector<at::Tensor>> flat_like(at::TensorList tensors)
{
    int64_t total = 0;
    for (const at::Tensor &tensor : tensors) {
        total += tensor.numel();
    }
    const at::Tensor flat = at::empty({total}, tensors[0].options());
    std::vector<at::Tensor> parts;
    int64_t offset = 0;
    for (const at::Tensor &tensor : tensors) {
        parts.push_back(flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
        offset += tensor.numel();
    }
    return {flat, parts};
}

// The first bytes of `head`, which is dense, and after them those of `rest`.
at::Tensor completed(const at::Tensor &head, size_t bytes, const at::Tensor &rest)
{
    if (bytes == head.nbytes()) {
        return head;
    }
    at::Tensor whole = at::empty_like(head).copy_(rest);
    std::memcpy(whole.data_ptr(), head.const_data_ptr(), bytes);
    return whole;
}

} // namespace

ucc_coll_buffer_info_v_t Blocks::info()
{
    return {base, counts.data(), displacements.data(), UCC_DT_UINT8, memory};
}

Call::Call(Group &group, Operation operation, at::TensorList inputs, at::TensorList outputs,
           Mode mode, std::chrono::milliseconds timeout)
    : group_(group), mode_(mode),
      timeout_(timeout > kNoTimeout ? Seconds(timeout) : group.timeout.load()),
      device_(common_device(operation.name, inputs, outputs))
{
    std::shared_ptr<Team> team = group.team();
    if (device_.is_cuda()) {
        enter_device(*team);
        engine_ = stream_ ? team->engine(*stream_) : nullptr;
    }
    std::string title;
    std::optional<std::vector<at::Tensor>> profiled;
    if (at::hasCallbacks() && operation.type != c10d::OpType::UNKNOWN) {
        title = group.name + ":" + operation.name;
        profiled = (inputs.empty() ? outputs : inputs).vec();
    }
    work_ = c10::make_intrusive<Work>(std::move(team), operation, outputs.vec(),
                                      profiled ? title.c_str() : nullptr, profiled);
    Work::Ptr(work_).release(); // the reference that the holds share
    group.calls += mode != MESSAGE;
}

Call::~Call()
{
    if (work_) {
        work_->abandon(); // something was refused; what has been posted still has to end
        release();
    }
}

// Processes take turns on a GPU, and one whose stream waits for an event wastes its whole turn.
// So ranks that share one reduce their gradients on the stream that computes them.
void Call::enter_device(Team &team)
{
    device_guard_.reset_device(device_);
    caller_stream_ = current_stream(device_);
    const bool in_backward = torch::autograd::get_current_graph_task_id() >= 0;
    if (mode_ == BLOCKING || (mode_ == ASYNC && in_backward && team.shares_gpu(device_))) {
        stream_ = caller_stream_;
    } else if (mode_ == ASYNC) {
        stream_ = group_.side_stream(device_);
        c10::Event inputs_ready(device_.type());
        inputs_ready.record(*caller_stream_);
        inputs_ready.block(*stream_);
        stream_guard_.reset_stream(*stream_);
    }
}

bool Call::serves_as_is(const at::Tensor &tensor) const
{
    return is_dense(tensor) && (tensor.is_cpu() || stream_);
}

at::Tensor Call::stand_in(const at::Tensor &tensor) const
{
    const bool to_host = tensor.is_cuda() && !stream_;
    return at::empty(tensor.sizes(), to_host ? tensor.options().device(at::kCPU).pinned_memory(true)
                                             : tensor.options());
}

at::Tensor Call::input(const at::Tensor &tensor, at::TensorList written)
{
    work_->keep(tensor);
    if (serves_as_is(tensor) && !overlaps(tensor, written)) {
        return tensor;
    }
    at::Tensor dense = stand_in(tensor).copy_(tensor);
    work_->keep(dense);
    return dense;
}

at::Tensor Call::output(const at::Tensor &tensor)
{
    if (serves_as_is(tensor)) {
        return tensor;
    }
    at::assert_no_internal_overlap(tensor);
    at::Tensor dense = stand_in(tensor);
    copy_back(tensor, dense);
    return dense;
}

at::Tensor Call::partial_output(const at::Tensor &tensor)
{
    if (serves_as_is(tensor)) {
        return tensor;
    }
    at::assert_no_internal_overlap(tensor);
    at::Tensor dense = stand_in(tensor);
    work_->keep(dense);
    work_->add_last_step([tensor, dense, work = work_.get()] {
        tensor.copy_(completed(dense, work->received_bytes(), tensor));
    });
    return dense;
}

at::Tensor Call::input_output(const at::Tensor &tensor)
{
    const at::Tensor dense = output(tensor);
    return dense.is_same(tensor) ? dense : dense.copy_(tensor);
}

void Call::copy_back(const at::Tensor &to, const at::Tensor &from)
{
    work_->keep(from);
    const auto stream = to.is_cuda() ? std::optional(current_stream(device_)) : std::nullopt;
    work_->add_last_step([to, from, stream] {
        const c10::OptionalStreamGuard on_that_stream(stream);
        to.copy_(from);
    });
}

at::Tensor Call::packed(at::TensorList tensors)
{
    const auto [flat, parts] = flat_like(tensors);
    for (size_t i = 0; i < tensors.size(); i++) {
        work_->keep(tensors[i]);
        parts[i].copy_(tensors[i]);
    }
    work_->keep(flat);
    return flat;
}

// Host blocks are used where they lie. Peers map device memory by allocation, so that is packed.
Blocks Call::input_blocks(at::TensorList tensors, at::TensorList written)
{
    if (device_.is_cuda()) {
        return blocks_of(packed(tensors), sizes_in_bytes(tensors));
    }
    Blocks blocks;
    blocks.counts = sizes_in_bytes(tensors);
    for (const at::Tensor &tensor : tensors) {
        blocks.displacements.push_back(address_of(input(tensor, written)));
    }
    return blocks;
}

Blocks Call::output_blocks(at::TensorList tensors)
{
    if (device_.is_cuda()) {
        const auto [flat, parts] = flat_like(tensors);
        for (size_t i = 0; i < tensors.size(); i++) {
            copy_back(tensors[i], parts[i]);
        }
        return blocks_of(flat, sizes_in_bytes(tensors));
    }
    Blocks blocks;
    blocks.counts = sizes_in_bytes(tensors);
    for (const at::Tensor &tensor : tensors) {
        blocks.displacements.push_back(address_of(output(tensor)));
    }
    return blocks;
}

void Call::post(ucc_coll_args_t args)
{
    if (timeout_.count() > 0) {
        args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
        args.timeout = timeout_.count();
    }
    const bool waits_here = !stream_ && mode_ == BLOCKING;
    if (waits_here) {
        args.flags |= UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY; // leaves the progress thread asleep
    }
    work_->post(args, !waits_here, engine_);
}

// A receive from any rank may stand for as long as it likes: only a wait for it is timed.
void Call::post(uccx_message_t message)
{
    if (timeout_.count() > 0 && message.peer == UCCX_ANY_SOURCE) {
        work_->limit_wait(timeout_);
    } else if (timeout_.count() > 0) {
        message.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
        message.timeout = timeout_.count();
    }
    work_->post(message);
}

Work &Call::work()
{
    return *work_;
}

void Call::release()
{
    if (!stream_ && mode_ == BLOCKING) {
        work_->drive();
    }
    std::exchange(work_, nullptr)->release();
}

Work::Ptr Call::finish()
{
    Work::Ptr work = work_;
    release();
    group_.add(work);
    if (mode_ == BLOCKING && !stream_) {
        work->wait();
    }
    return work;
}

c10::intrusive_ptr<c10d::Work> Call::hand_over()
{
    if (!stream_) {
        return finish();
    }
    std::vector<at::Tensor> results = work_->set_stream(*stream_, mode_ == ASYNC);
    auto handle =
        c10::make_intrusive<StreamWork>(finish(), std::move(results), *stream_, *caller_stream_);
    if (mode_ == BLOCKING) {
        handle->synchronize();
    }
    return handle;
}

bool is_dense(const at::Tensor &tensor)
{
    TORCH_CHECK_VALUE(tensor.layout() == c10::kStrided && !tensor.is_nested(),
                      "Tutti: only all_reduce takes sparse tensors, in the COO layout");
    return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

uint64_t address_of(const at::Tensor &tensor)
{
    return reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
}

ucc_coll_args_t collective(ucc_coll_type_t type, uint64_t flags)
{
    ucc_coll_args_t args = {};
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.coll_type = type;
    args.flags = flags | UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    return args;
}

ucc_coll_buffer_info_t bytes_of(const at::Tensor &dense)
{
    return {dense.data_ptr(), dense.nbytes(), UCC_DT_UINT8,
            dense.is_cuda() ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST};
}

Blocks blocks_of(const at::Tensor &dense, std::vector<uint64_t> counts)
{
    const ucc_coll_buffer_info_t whole = bytes_of(dense);
    Blocks blocks = {whole.buffer, std::move(counts), {}, whole.mem_type};
    std::exclusive_scan(blocks.counts.begin(), blocks.counts.end(),
                        std::back_inserter(blocks.displacements), uint64_t{0});
    return blocks;
}

const at::Tensor &only(const std::vector<at::Tensor> &tensors)
{
    TORCH_CHECK_VALUE(tensors.size() == 1, "Tutti: expected one tensor for each process, not ",
                      tensors.size());
    return tensors[0];
}

} // namespace tutti
