// The caller's handle on work that is on a CUDA stream.
#pragma once

#include "work.hpp"

namespace tutti
{

// A Work lives until the GPU has run it, and the host may be many training steps ahead by then.
// So the results belong to this handle, and the Work keeps its tensors only until the stream of the
// call has been ordered behind it. PyTorch's allocator reuses memory in the order of that stream.
class StreamWork final : public c10d::Work
{
  public:
    // The work is on `stream`, and `caller` was current at the call.
    StreamWork(tutti::Work::Ptr work, std::vector<at::Tensor> results, c10::Stream stream,
               c10::Stream caller);
    ~StreamWork() override;

    bool isCompleted() override;
    bool isSuccess() const override;
    std::exception_ptr exception() const override;
    bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
    void synchronize() override;
    void abort() override;
    std::vector<at::Tensor> result() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  private:
    void note_ordered();

    const tutti::Work::Ptr work_;
    const std::vector<at::Tensor> results_;
    const c10::Stream stream_, caller_;
    std::atomic<bool> ordered_ = false;              // caller_ waits for the work
    c10::intrusive_ptr<c10::ivalue::Future> future_; // under mutex_
};

} // namespace tutti
