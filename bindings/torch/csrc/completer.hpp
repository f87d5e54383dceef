// Threads that finish asynchronous work, so that PyTorch code never runs inside the library.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace tutti
{

// A future's callback may wait for another future, so no job ever waits for a free thread.
class Completer : public std::enable_shared_from_this<Completer>
{
  public:
    void push(std::function<void()> job);
    // Waits until no job is left. Does nothing inside a job.
    void drain();
    // Lets the threads end.
    void close();

  private:
    void wake_or_start_thread();
    void serve();

    std::mutex mutex_;
    std::condition_variable wanted_, drained_;
    std::deque<std::function<void()>> jobs_;
    unsigned idle_ = 0, running_ = 0;
    bool closed_ = false;
};

} // namespace tutti
