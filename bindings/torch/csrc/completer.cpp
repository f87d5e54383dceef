#include "completer.hpp"

#include <pthread.h>
#include <system_error>
#include <thread>

namespace tutti
{

namespace
{
constexpr unsigned max_idle_threads = 2;
constexpr unsigned prompt_threads = 4;
constexpr std::chrono::milliseconds patience(1);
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

// False if this thread should end instead.
bool Completer::await_job(std::unique_lock<std::mutex> &lock)
{
    while (jobs_.empty() || (running_ >= prompt_threads && Clock::now() < last_start_ + patience)) {
        if (idle_ > max_idle_threads || (closed_ && jobs_.empty())) {
            wanted_.notify_one(); // this one may have been woken for a job
            return false;
        }
        if (jobs_.empty()) {
            wanted_.wait(lock);
        } else {
            wanted_.wait_until(lock, last_start_ + patience);
        }
    }
    return true;
}

void Completer::serve()
{
    pthread_setname_np(pthread_self(), "tutti_complete");
    inside_job = true;
    std::unique_lock lock(mutex_);
    while (await_job(lock)) {
        const Clock::time_point start = last_start_ = Clock::now();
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
        if (last_start_ == start) {
            last_start_ = {};
        }
        drained_.notify_all();
    }
    idle_--;
}

} // namespace tutti
