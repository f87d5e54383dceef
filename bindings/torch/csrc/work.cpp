#include "work.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace tutti
{

namespace
{
// The work that this thread is waiting for, and will finish itself.
thread_local const Work *awaited = nullptr;
} // namespace

Work::Requests::Requests(std::shared_ptr<Team> owner) : team(std::move(owner))
{
}

Work::Requests::~Requests()
{
    for (ucc_coll_req_h request : handles) {
        ucc_collective_finalize(request);
    }
}

Work::Work(std::shared_ptr<Team> team, Operation operation, std::vector<at::Tensor> results,
           const char *profiler_title, const std::optional<std::vector<at::Tensor>> &profiled)
    : c10d::Work(static_cast<int>(uccx_team_rank(team->handle())), operation.type, profiler_title,
                 profiled),
      name_(operation.name), completer_(team->completer()), results_(std::move(results)),
      requests_(std::make_shared<Requests>(std::move(team)))
{
}

void Work::post(ucc_coll_args_t &args, bool with_callback, ucc_ee_h engine)
{
    const Team &team = *requests_->team;
    if (with_callback) {
        args.mask |= UCC_COLL_ARGS_FIELD_CB;
        args.cb = {on_request_end, this};
    }
    requests_->handles.reserve(requests_->handles.size() + 1);
    ucc_coll_req_h request = nullptr;
    if (const auto status = ucc_collective_init(&args, &request, team.handle()); status != UCC_OK) {
        team.raise(name_, status, true);
    }
    start(request, with_callback, engine);
}

void Work::post(uccx_message_t &message)
{
    const Team &team = *requests_->team;
    const auto init =
        opType_ == c10d::OpType::SEND ? uccx_message_send_init : uccx_message_recv_init;
    message.cb = {on_request_end, this};
    ucc_coll_req_h request = nullptr;
    if (const ucc_status_t status = init(&message, &request, team.handle()); status != UCC_OK) {
        team.raise(name_, status, true);
    }
    if (opType_ == c10d::OpType::RECV) {
        source_rank_ = static_cast<int>(message.peer);
    }
    start(request, true, nullptr);
}

void Work::start(ucc_coll_req_h request, bool with_callback, ucc_ee_h engine)
{
    holds_ += with_callback;
    ucc_ev_t trigger = {UCC_EVENT_COMPUTE_COMPLETE, nullptr, 0, request};
    const ucc_status_t status =
        engine ? ucc_collective_triggered_post(engine, &trigger) : ucc_collective_post(request);
    if (status < 0) {
        holds_ -= with_callback;
        ucc_collective_finalize(request);
        requests_->team->raise(name_, status);
    }
    requests_->handles.push_back(request);
    for (ucc_ev_t *event = nullptr; engine && ucc_ee_get_event(engine, &event) == UCC_OK;) {
        ucc_ee_ack_event(engine, event);
    }
}

void Work::include(Ptr earlier)
{
    included_.push_back(earlier);
    holds_++;
    earlier->then([this, other = earlier.get()] { release(other->exception()); });
}

void Work::keep(std::any memory)
{
    kept_.push_back(std::move(memory));
}

void Work::add_last_step(std::function<void()> step)
{
    last_steps_.push_back(std::move(step));
}

void Work::abandon()
{
    last_steps_.clear();
}

std::vector<at::Tensor> Work::set_stream(c10::Stream stream, bool with_event)
{
    stream_ = stream;
    for (const auto &step : std::exchange(last_steps_, {})) {
        step();
    }
    if (with_event) {
        event_.emplace(stream.device_type());
        event_->record(stream);
    }
    keep(results_);
    return std::exchange(results_, {});
}

void Work::limit_wait(Seconds limit)
{
    wait_limit_ = limit;
}

// The holds share one reference to the work, which goes to whoever releases the last.
void Work::release(std::exception_ptr error)
{
    if (error) {
        const std::lock_guard lock(mutex_);
        released_error_ = std::move(error);
    }
    if (--holds_ == 0) {
        Ptr::reclaim(this)->settle();
    }
}

// Not under the lock: dropping a tensor may take the GIL.
void Work::let_go()
{
    std::unique_lock lock(mutex_);
    const auto kept = std::exchange(kept_, {});
    lock.unlock();
}

// The group's weak reference puts off the destructor.
void Work::release_resources()
{
    results_.clear();
    included_.clear();
    future_.reset();
    event_.reset();
}

void Work::on_request_end(void *data, ucc_status_t /*status*/)
{
    auto *work = static_cast<Work *>(data);
    if (--work->holds_ != 0) {
        return;
    }
    Ptr last = Ptr::reclaim(work);
    if (work != awaited) {
        const std::shared_ptr<Completer> completer = work->completer_;
        completer->push([last = std::move(last)] { last->settle(); });
    }
}

std::shared_ptr<Work::Requests> Work::requests() const
{
    const std::lock_guard lock(mutex_);
    return requests_;
}

std::vector<Work::Ptr> Work::included() const
{
    const std::lock_guard lock(mutex_);
    return included_;
}

void Work::drive()
{
    if (const auto pending = requests()) {
        awaited = this;
        for (ucc_coll_req_h request : pending->handles) {
            uccx_wait(request);
        }
        awaited = nullptr;
    }
}

std::exception_ptr Work::conclude(const Requests &requests)
{
    try {
        for (ucc_coll_req_h request : requests.handles) {
            if (const ucc_status_t status = ucc_collective_test(request); status != UCC_OK) {
                requests.team->raise(name_, status);
            }
            if (is_message() && opType_ != c10d::OpType::SEND) {
                uint32_t source = 0;
                uccx_recv_result(request, &source, &received_bytes_);
                source_rank_ = static_cast<int>(source);
            }
        }
        if (!released_error_ && !last_steps_.empty()) {
            const at::AutoDispatchBelowADInplaceOrView no_autograd;
            for (const auto &step : last_steps_) {
                step();
            }
        }
        return released_error_;
    } catch (...) {
        return std::current_exception();
    }
}

void Work::settle()
{
    if (settling_.exchange(true)) {
        return;
    }
    auto ended = requests();
    const std::exception_ptr error = conclude(*ended);
    last_steps_.clear();
    let_go();
    std::unique_lock lock(mutex_);
    requests_.reset();
    auto earlier = included_; // to be dropped without the lock
    std::erase_if(included_, [](const Ptr &work) { return !work->on_stream(); });
    lock.unlock();
    earlier.clear();
    ended.reset();
    finish(error);

    lock.lock();
    announced_ = true;
    const auto continuations = std::exchange(continuations_, {});
    const auto future = future_;
    lock.unlock();
    for (const auto &next : continuations) {
        next();
    }
    if (future) {
        complete_future(*future, results_);
    }
}

void Work::then(std::function<void()> next)
{
    std::unique_lock lock(mutex_);
    if (!announced_) {
        continuations_.push_back(std::move(next));
        return;
    }
    lock.unlock();
    next();
}

bool Work::join(std::chrono::milliseconds timeout)
{
    if (timeout <= kNoTimeout && !wait_limit_) {
        for (const Ptr &earlier : included()) {
            earlier->join();
        }
        drive();
        while (holds_ != 0) {
            std::this_thread::yield(); // another thread is about to run the callback
        }
        settle();
    }
    std::unique_lock lock(mutex_);
    const auto done = [this] { return completed_; };
    if (timeout > kNoTimeout) {
        return cv_.wait_for(lock, timeout, done);
    }
    if (wait_limit_ && !cv_.wait_for(lock, *wait_limit_, done)) {
        const auto pending = requests_;
        lock.unlock();
        if (pending) {
            uccx_team_abort(pending->team->handle(), "no message came within the timeout");
        }
        lock.lock();
    }
    cv_.wait(lock, done);
    return true;
}

bool Work::wait(std::chrono::milliseconds timeout)
{
    origin.check();
    if (!stream_ || timeout > kNoTimeout) {
        TORCH_CHECK_WITH(DistBackendError, join(timeout), "Tutti: ", name_,
                         " was still running when the timeout of wait() expired");
    }
    std::unique_lock lock(mutex_);
    if (exception_) {
        std::rethrow_exception(exception_);
    }
    const auto future = future_;
    lock.unlock();
    if (future) {
        future->wait();
    }
    synchronize();
    return true;
}

void Work::synchronize()
{
    origin.check();
    if (event_) {
        event_->block(current_stream(stream_->device()));
    }
    for (const Ptr &earlier : included()) {
        earlier->synchronize();
    }
    if (c10d::allow_inflight_collective_as_graph_input()) {
        c10d::Work::synchronize();
    }
}

int Work::rank() const
{
    return rank_;
}

bool Work::ended() const
{
    const std::lock_guard lock(mutex_);
    return completed_;
}

bool Work::isCompleted()
{
    origin.check();
    return ended() && (!event_ || event_->query());
}

bool Work::is_message() const
{
    return c10d::isP2POp(opType_);
}

bool Work::on_stream() const
{
    return stream_.has_value();
}

void Work::abort()
{
    origin.check();
    if (const auto pending = requests()) {
        uccx_team_abort(pending->team->handle(), "the application aborted a work");
    }
}

size_t Work::received_bytes() const
{
    return received_bytes_;
}

int Work::sourceRank() const
{
    TORCH_CHECK(source_rank_ >= 0, "Tutti: only a receive that has been matched has a source rank");
    return source_rank_;
}

std::vector<at::Tensor> Work::result()
{
    origin.check();
    TORCH_CHECK(ended(), "Tutti: wait for the work before asking for its result");
    return results_;
}

void Work::complete_future(c10::ivalue::Future &future,
                           const std::vector<at::Tensor> &results) const
{
    if (const auto error = exception()) {
        future.setError(error);
    } else {
        future.markCompleted(results);
    }
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture()
{
    origin.check();
    std::unique_lock lock(mutex_);
    if (!future_) {
        future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
        if (announced_) {
            lock.unlock();
            complete_future(*future_, results_);
        }
    }
    return future_;
}

c10::Stream current_stream(c10::Device device)
{
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

} // namespace tutti
