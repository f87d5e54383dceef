// Tells the process that made an object from its forked children.
#pragma once

namespace tutti
{

// A child has none of its parent's other threads, and a lock that one of them held stays locked.
// So this is asked before any lock is taken, and makes no system call.
class Origin
{
  public:
    Origin();
    bool is_this_process() const;
    // Throws DistBackendError in a child.
    void check() const;

  private:
    const unsigned generation_;
};

} // namespace tutti
