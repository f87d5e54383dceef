#include "completer.hpp"

#include <pthread.h>
#include <system_error>
#include <thread>

namespace tutti
{

namespace
{
constexpr unsigned max_idle_threads = 2;
thread_local bool inside_job = false;
} // namespace

void Completer::push(std::function<void()> job)
{
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    wake_or_start_thread();
}

void Completer::drain()
{
    std::unique_lock lock(mutex_);
    drained_.wait(lock, [this] { return inside_job || (jobs_.empty() && running_ == 0); });
}

void Completer::close()
{
    const std::lock_guard lock(mutex_);
    closed_ = true;
    wanted_.notify_all();
}

void Completer::wake_or_start_thread()
{
    if (idle_ > 0) {
        wanted_.notify_one();
        return;
    }
    try {
        std::thread([self = shared_from_this()] { self->serve(); }).detach();
        idle_++;
    } catch (const std::system_error &) {
        // The job stays queued for a running thread, or for the next attempt.
    }
}

void Completer::serve()
{
    pthread_setname_np(pthread_self(), "tutti_complete");
    inside_job = true;
    std::unique_lock lock(mutex_);
    while (!jobs_.empty() || (!closed_ && idle_ <= max_idle_threads)) {
        if (jobs_.empty()) {
            wanted_.wait(lock);
            continue;
        }
        auto job = std::move(jobs_.front());
        jobs_.pop_front();
        idle_--;
        running_++;
        if (!jobs_.empty()) {
            wake_or_start_thread();
        }
        lock.unlock();
        job();
        job = nullptr; // dropping a tensor may take the GIL
        lock.lock();
        idle_++;
        running_--;
        drained_.notify_all();
    }
    idle_--;
}

} // namespace tutti
