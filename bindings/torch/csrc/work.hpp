// One torch.distributed call in flight: its requests, its tensors, and its future.
#pragma once

#include "team.hpp"

#include <any>
#include <c10/core/Event.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

namespace tutti
{

struct Operation {
    c10d::OpType type;
    const char *name; // as the profiler shows it, after the backend's
};

// A work ends when its last hold is released. Its builder has the first hold, and each request
// with a callback and each earlier work that it includes has another.
class Work final : public c10d::Work
{
  public:
    using Ptr = c10::intrusive_ptr<Work>;

    Work(std::shared_ptr<Team> team, Operation operation, std::vector<at::Tensor> results,
         const char *profiler_title, const std::optional<std::vector<at::Tensor>> &profiled);

    // For the builder, before it releases its hold.
    void post(ucc_coll_args_t &args, bool with_callback, ucc_ee_h engine);
    void post(uccx_message_t &message);
    void include(Ptr earlier);
    void keep(std::any memory);
    void add_last_step(std::function<void()> step);
    // Forgets the last steps, so that the caller's tensors get nothing half-made.
    void abandon();
    // The stream already has the whole operation. With an event, other streams can wait for it.
    // Returns the results, which the work from now on only keeps, like its other memory.
    std::vector<at::Tensor> set_stream(c10::Stream stream, bool with_event);
    // If a wait without a timeout of its own lasts longer than this, it fails the team.
    void limit_wait(Seconds limit);

    void release(std::exception_ptr error = nullptr);
    // Gives up what it keeps. Before the work has ended, a stream's order must protect that.
    void let_go();
    // Drives the requests on this thread until they have ended.
    void drive();
    // Blocks this thread, for CUDA work too. False if the time ran out. Does not throw.
    bool join(std::chrono::milliseconds timeout = kNoTimeout);
    int rank() const;
    bool ended() const;
    bool is_message() const;
    bool on_stream() const;
    // For the last steps of a receive.
    size_t received_bytes() const;
    void complete_future(c10::ivalue::Future &future, const std::vector<at::Tensor> &results) const;

    bool isCompleted() override;
    bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
    void synchronize() override;
    void abort() override;
    int sourceRank() const override;
    std::vector<at::Tensor> result() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
    void release_resources() override;

    const Origin origin;

  private:
    // Shared with the threads that wait, so that none of them is left with a finalized request.
    struct Requests {
        explicit Requests(std::shared_ptr<Team> owner);
        Requests(const Requests &) = delete;
        Requests &operator=(const Requests &) = delete;
        ~Requests();

        std::shared_ptr<Team> team;
        c10::SmallVector<ucc_coll_req_h, 2> handles;
    };

    static void on_request_end(void *data, ucc_status_t status);
    void start(ucc_coll_req_h request, bool with_callback, ucc_ee_h engine);
    // Runs `next` once the work has ended, before the future's callbacks.
    void then(std::function<void()> next);
    std::shared_ptr<Requests> requests() const;
    std::vector<Ptr> included() const;
    std::exception_ptr conclude(const Requests &requests);
    void settle();

    const char *const name_;
    const std::shared_ptr<Completer> completer_;
    std::atomic<int> holds_ = 1;
    std::atomic<int> source_rank_ = -1;
    std::atomic<bool> settling_ = false;
    size_t received_bytes_ = 0;

    // Fixed once the builder is done.
    std::vector<at::Tensor> results_;
    std::vector<std::function<void()>> last_steps_;
    std::optional<c10::Stream> stream_;
    std::optional<c10::Event> event_;
    std::optional<Seconds> wait_limit_;

    // Under mutex_, once the builder is done.
    std::vector<Ptr> included_; // until it ends, but for those on streams
    c10::SmallVector<std::any, 2> kept_;
    std::shared_ptr<Requests> requests_; // until it ends
    std::exception_ptr released_error_;
    std::vector<std::function<void()>> continuations_;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    bool announced_ = false; // the continuations and the future have been taken
};

c10::Stream current_stream(c10::Device device);

} // namespace tutti
