// Builds the work for one call: makes its tensors dense, picks its stream, and posts its requests.
#pragma once

#include "group.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace tutti
{

// One side of a vector collective, in bytes.
struct Blocks {
    ucc_coll_buffer_info_v_t info();

    void *base = nullptr;
    std::vector<uint64_t> counts, displacements;
    ucc_memory_type_t memory = UCC_MEMORY_TYPE_HOST;
};

class Call
{
  public:
    enum Mode {
        BLOCKING, // host work ends before finish() returns; CUDA work is on the current stream
        ASYNC,    // CUDA work is on the group's stream, after what is on the current one
        MESSAGE,  // asynchronous, and in host memory: a message that held a stream could deadlock
    };

    Call(Group &group, Operation operation, at::TensorList inputs, at::TensorList outputs,
         Mode mode, std::chrono::milliseconds timeout = c10d::kUnsetTimeout);
    template <typename Options>
    Call(Group &group, Operation operation, at::TensorList inputs, at::TensorList outputs,
         const Options &options)
        : Call(group, operation, inputs, outputs, options.asyncOp ? ASYNC : BLOCKING,
               options.timeout)
    {
    }
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;
    ~Call();

    // Dense tensors that stand for the caller's. An input shares no memory with `written`.
    at::Tensor input(const at::Tensor &tensor, at::TensorList written = {});
    at::Tensor output(const at::Tensor &tensor);
    // For a receive on the host: what a short message does not reach is left as it was.
    at::Tensor partial_output(const at::Tensor &tensor);
    at::Tensor input_output(const at::Tensor &tensor);
    Blocks input_blocks(at::TensorList tensors, at::TensorList written);
    Blocks output_blocks(at::TensorList tensors);
    // The tensors end to end.
    at::Tensor packed(at::TensorList tensors);

    void post(ucc_coll_args_t args);
    // A send or a receive, as the call's operation says.
    void post(uccx_message_t message);
    Work &work();
    // Ends the building of a message, or of other work that is on no stream.
    Work::Ptr finish();
    // Ends the building of any work, and returns the handle for PyTorch.
    c10::intrusive_ptr<c10d::Work> hand_over();

  private:
    void enter_device(Team &team);
    bool serves_as_is(const at::Tensor &tensor) const;
    at::Tensor stand_in(const at::Tensor &tensor) const;
    void copy_back(const at::Tensor &to, const at::Tensor &from);
    void release();

    const at::AutoDispatchBelowADInplaceOrView no_autograd_;
    Group &group_;
    const Mode mode_;
    const Seconds timeout_;
    const c10::Device device_;
    c10::OptionalDeviceGuard device_guard_;
    c10::OptionalStreamGuard stream_guard_;
    std::optional<c10::Stream> stream_, caller_stream_;
    ucc_ee_h engine_ = nullptr;
    Work::Ptr work_;
};

bool is_dense(const at::Tensor &tensor);
uint64_t address_of(const at::Tensor &tensor);
ucc_coll_args_t collective(ucc_coll_type_t type, uint64_t flags = 0);
ucc_coll_buffer_info_t bytes_of(const at::Tensor &dense);
// Consecutive blocks of a dense tensor, of so many bytes each.
Blocks blocks_of(const at::Tensor &dense, std::vector<uint64_t> counts);
const at::Tensor &only(const std::vector<at::Tensor> &tensors);

} // namespace tutti
