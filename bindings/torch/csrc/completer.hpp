// Threads that finish asynchronous work, so that PyTorch code never runs inside the library.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace tutti
{

// A future's callback may wait for another future, so there is no limit to the threads. But a job
// may also just be waiting for the GIL, so beyond the first few they are put to work slowly.
class Completer : public std::enable_shared_from_this<Completer>
{
  public:
    void push(std::function<void()> job);
    // Waits until no job is left. Does nothing inside a job.
    void drain();
    // Lets the threads end.
    void close();

  private:
    using Clock = std::chrono::steady_clock;

    void wake_or_start_thread();
    bool await_job(std::unique_lock<std::mutex> &lock);
    void serve();

    std::mutex mutex_;
    std::condition_variable wanted_, drained_;
    std::deque<std::function<void()>> jobs_;
    unsigned idle_ = 0, running_ = 0;
    Clock::time_point last_start_; // of the latest job, while that runs
    bool closed_ = false;
};

} // namespace tutti
