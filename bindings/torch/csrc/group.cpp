#include "group.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <pthread.h>

namespace tutti
{

namespace
{

// How long a group that is being closed waits for a message that nobody waited for.
constexpr std::chrono::milliseconds message_grace(1000);

std::mutex registry_mutex;
std::vector<std::weak_ptr<Group>> registry;
// A forked child may make groups of its own, and closes those when it exits.
const int guards_registry =
    pthread_atfork([] { registry_mutex.lock(); }, [] { registry_mutex.unlock(); },
                   [] { registry_mutex.unlock(); });

} // namespace

Group::Group(std::string backend_name, std::shared_ptr<Team> team, Seconds limit)
    : name(std::move(backend_name)), timeout(limit), team_(std::move(team))
{
}

std::shared_ptr<Group> Group::create(std::string name, std::shared_ptr<Team> team, Seconds timeout)
{
    auto group = std::make_shared<Group>(std::move(name), std::move(team), timeout);
    const std::lock_guard lock(registry_mutex);
    std::erase_if(registry, [](const auto &entry) { return entry.expired(); });
    registry.push_back(group);
    return group;
}

std::shared_ptr<Team> Group::team()
{
    origin.check();
    const std::lock_guard lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, team_, "Tutti: this process group has been destroyed");
    return team_;
}

c10::Stream Group::side_stream(c10::Device device)
{
    const std::lock_guard lock(mutex_);
    auto found = side_streams_.find(device);
    if (found == side_streams_.end()) {
        // PyTorch hands out the same few streams again and again; programs seldom take urgent ones.
        const c10::impl::VirtualGuardImpl runtime(device.type());
        found = side_streams_.emplace(device, runtime.getStreamFromGlobalPool(device, true)).first;
    }
    return found->second;
}

void Group::add(const Work::Ptr &work)
{
    const bool ended = work->ended();
    const std::lock_guard lock(mutex_);
    if (batch_) {
        batch_->push_back(work);
    }
    if (ended) {
        return;
    }
    Pending &pending = work->is_message() ? messages_ : collectives_;
    if (pending.works.size() >= pending.prune_at) {
        std::erase_if(pending.works, [](const auto &entry) { return entry.expired(); });
        pending.prune_at = 2 * pending.works.size() + 1;
    }
    pending.works.emplace_back(work);
}

std::vector<Work::Ptr> Group::unfinished(Pending &pending)
{
    std::vector<Work::Ptr> works, ended; // outlive the lock: dropping a work may take the GIL
    const std::lock_guard lock(mutex_);
    for (const auto &entry : pending.works) {
        if (Work::Ptr work = entry.lock()) {
            (work->ended() ? ended : works).push_back(std::move(work));
        }
    }
    pending.works = std::vector<c10::weak_intrusive_ptr<Work>>(works.begin(), works.end());
    return works;
}

std::vector<Work::Ptr> Group::pending_collectives()
{
    return unfinished(collectives_);
}

void Group::start_batch()
{
    origin.check();
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(!batch_, "Tutti: this group is already coalescing");
    batch_.emplace();
}

std::vector<Work::Ptr> Group::end_batch()
{
    origin.check();
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(batch_, "Tutti: this group is not coalescing");
    return *std::exchange(batch_, std::nullopt);
}

std::shared_ptr<Team> Group::take_team()
{
    if (!origin.is_this_process()) {
        return nullptr;
    }
    const std::lock_guard lock(mutex_);
    return std::move(team_);
}

void Group::close(const char *abort_reason)
{
    const auto team = take_team();
    if (!team) {
        return;
    }
    if (abort_reason) {
        uccx_team_abort(team->handle(), abort_reason);
    }
    for (const Work::Ptr &work : unfinished(collectives_)) {
        work->join();
    }
    for (const Work::Ptr &work : unfinished(messages_)) {
        if (!work->join(message_grace)) {
            uccx_team_abort(team->handle(), "the group was destroyed with a message unmatched");
            work->join();
        }
    }
    team->completer()->drain();
}

void Group::close_all(bool abort)
{
    std::unique_lock lock(registry_mutex);
    const auto groups = std::exchange(registry, {});
    lock.unlock();
    for (auto entry = groups.rbegin(); entry != groups.rend(); entry++) {
        if (const auto group = entry->lock()) {
            group->close(abort ? "the process is exiting with an exception" : nullptr);
        }
    }
}

} // namespace tutti
