// What the calls of one process group share.
#pragma once

#include "work.hpp"

namespace tutti
{

class Group
{
  public:
    Group(std::string backend_name, std::shared_ptr<Team> team, Seconds limit);
    static std::shared_ptr<Group> create(std::string name, std::shared_ptr<Team> team,
                                         Seconds timeout);

    // Throws once the group is closed, and in a forked child.
    std::shared_ptr<Team> team();
    c10::Stream side_stream(c10::Device device);
    void add(const Work::Ptr &work);
    std::vector<Work::Ptr> pending_collectives();
    // Between these two, every call's work is collected.
    void start_batch();
    std::vector<Work::Ptr> end_batch();
    // Gives up the team, or returns null if that has been done or this is a forked child.
    std::shared_ptr<Team> take_team();
    // Takes no more calls, and waits for the pending ones: not for long, given a reason to abort.
    void close(const char *abort_reason = nullptr);
    // Closes every group of this process, the newest first.
    static void close_all(bool abort);

    const Origin origin;
    const std::string name;
    std::atomic<Seconds> timeout;
    std::atomic<uint64_t> calls = 0;

  private:
    // Works in the order of their calls. Those that have ended are dropped now and then.
    struct Pending {
        std::vector<c10::weak_intrusive_ptr<Work>> works;
        size_t prune_at = 0;
    };

    std::vector<Work::Ptr> unfinished(Pending &pending);

    std::mutex mutex_;
    std::shared_ptr<Team> team_;
    std::unordered_map<c10::Device, c10::Stream> side_streams_;
    Pending collectives_, messages_; // apart, since a barrier looks only at the former
    std::optional<std::vector<Work::Ptr>> batch_;
};

} // namespace tutti
