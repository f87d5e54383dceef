#include "stream_work.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace tutti
{

StreamWork::StreamWork(tutti::Work::Ptr work, std::vector<at::Tensor> results, c10::Stream stream,
                       c10::Stream caller)
    : c10d::Work(work->rank(), work->retrieveOpType()), work_(std::move(work)),
      results_(std::move(results)), stream_(stream), caller_(caller)
{
}

// Copies into the results may outlast the requests, and with them the work's references.
StreamWork::~StreamWork()
{
    if (!ordered_ && work_->origin.is_this_process()) {
        const c10::impl::VirtualGuardImpl runtime(stream_.device_type());
        for (const at::Tensor &result : results_) {
            runtime.recordDataPtrOnStream(result.storage().data_ptr(), stream_);
        }
    }
}

bool StreamWork::isCompleted()
{
    return work_->isCompleted();
}

bool StreamWork::isSuccess() const
{
    return work_->isSuccess();
}

std::exception_ptr StreamWork::exception() const
{
    return work_->exception();
}

bool StreamWork::wait(std::chrono::milliseconds timeout)
{
    work_->wait(timeout);
    note_ordered();
    return true;
}

void StreamWork::synchronize()
{
    work_->synchronize();
    note_ordered();
}

// The current stream has been made to wait for the work.
void StreamWork::note_ordered()
{
    if (caller_ == current_stream(stream_.device())) {
        ordered_ = true;
        work_->let_go();
    }
    if (c10d::allow_inflight_collective_as_graph_input()) {
        c10d::Work::synchronize();
    }
}

void StreamWork::abort()
{
    work_->abort();
}

std::vector<at::Tensor> StreamWork::result()
{
    return results_;
}

// As with NCCL, the future is complete at once, and its users' streams wait.
c10::intrusive_ptr<c10::ivalue::Future> StreamWork::getFuture()
{
    work_->origin.check();
    const std::lock_guard lock(mutex_);
    if (!future_) {
        future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                           std::vector{stream_.device()});
        const c10::StreamGuard on_its_stream(stream_);
        work_->complete_future(*future_, results_);
    }
    return future_;
}

} // namespace tutti
