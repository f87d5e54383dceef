// Sends and receives. The library has 16-bit tags and no receive from any rank, so each message
// follows an envelope that holds its whole tag, and a receive from any rank listens for envelopes.
#pragma once

#include "call.hpp"

#include <list>
#include <map>

namespace tutti
{

class Mailbox : public std::enable_shared_from_this<Mailbox>
{
  public:
    Mailbox(std::shared_ptr<Group> group, int rank, int size);

    Work::Ptr send(const at::Tensor &tensor, int peer, int tag);
    Work::Ptr receive(const at::Tensor &tensor, int peer, int tag);
    Work::Ptr receive_any(const at::Tensor &tensor, int tag);

  private:
    // The receive of a peer's next envelope, posted before anyone knew who would want it.
    struct Listener {
        Work::Ptr work;
        std::shared_ptr<int> envelope;
    };
    struct Seeker {
        Work::Ptr work;
        at::Tensor tensor;
        int tag;
    };
    using Channel = std::pair<int, ucc_coll_id_t>; // a peer, and an envelope's tag

    void check_peer(int peer) const;
    ucc_coll_args_t message(ucc_coll_buffer_info_t buffer, int from, int to, ucc_coll_id_t tag);
    Work::Ptr post_receive(Operation operation, const at::Tensor &tensor, int peer, int tag);
    int find_sender(int tag, std::vector<Work::Ptr> &new_listeners);
    void withdraw_idle_listeners();
    void serve_seekers();

    const std::shared_ptr<Group> group_;
    const int rank_, size_;
    std::mutex mutex_;
    std::map<Channel, Listener> listeners_;
    std::list<Seeker> seekers_;
    int last_sender_ = 0;
};

} // namespace tutti
