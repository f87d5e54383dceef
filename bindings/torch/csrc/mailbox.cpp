#include "mailbox.hpp"

namespace tutti
{

namespace
{

constexpr ucc_coll_id_t envelope_bit = 0x8000;
constexpr Operation inner_receive = {c10d::OpType::UNKNOWN, "recv"};

ucc_coll_id_t data_tag(int tag)
{
    return static_cast<unsigned>(tag) % envelope_bit;
}

ucc_coll_id_t envelope_tag(int tag)
{
    return data_tag(tag) | envelope_bit;
}

ucc_coll_buffer_info_t envelope_buffer(const std::shared_ptr<int> &envelope)
{
    return {envelope.get(), sizeof(int), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
}

} // namespace

Mailbox::Mailbox(std::shared_ptr<Group> group, int rank, int size)
    : group_(std::move(group)), rank_(rank), size_(size)
{
}

void Mailbox::check_peer(int peer) const
{
    TORCH_CHECK_VALUE(peer >= 0 && peer < size_ && peer != rank_, "Tutti: rank ", rank_, " of ",
                      size_, " cannot exchange a message with rank ", peer);
}

// As a broadcast between two ranks, which unlike uccx_send_init() takes a callback and a timeout.
ucc_coll_args_t Mailbox::message(ucc_coll_buffer_info_t buffer, int from, int to, ucc_coll_id_t tag)
{
    ucc_coll_args_t args = collective(UCC_COLL_TYPE_BCAST);
    args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
    args.src.info = buffer;
    args.root = from;
    args.tag = tag;
    args.active_set = {static_cast<uint64_t>(from), to - from, 2};
    return args;
}

Work::Ptr Mailbox::send(const at::Tensor &tensor, int peer, int tag)
{
    check_peer(peer);
    Call call(*group_, {c10d::OpType::SEND, "send"}, tensor, tensor, Call::MESSAGE);
    const at::Tensor data = call.input(tensor);
    const auto envelope = std::make_shared<int>(tag);
    call.work().keep(envelope);
    const std::lock_guard lock(mutex_);
    call.post(message(envelope_buffer(envelope), rank_, peer, envelope_tag(tag)));
    call.post(message(bytes_of(data), rank_, peer, data_tag(tag)));
    return call.finish();
}

Work::Ptr Mailbox::post_receive(Operation operation, const at::Tensor &tensor, int peer, int tag)
{
    Call call(*group_, operation, {}, tensor, Call::MESSAGE);
    const at::Tensor data = call.output(tensor);
    std::shared_ptr<int> envelope;
    if (auto listener = listeners_.extract({peer, envelope_tag(tag)})) {
        envelope = listener.mapped().envelope;
        call.work().include(listener.mapped().work);
    } else {
        envelope = std::make_shared<int>();
        call.work().keep(envelope);
        call.post(message(envelope_buffer(envelope), peer, rank_, envelope_tag(tag)));
    }
    call.post(message(bytes_of(data), peer, rank_, data_tag(tag)));
    call.work().set_source_rank(peer);
    call.work().add_last_step([envelope, peer, tag] {
        TORCH_CHECK_WITH(DistBackendError, *envelope == tag, "Tutti: rank ", peer, " sent tag ",
                         *envelope, " where tag ", tag,
                         " was expected. Tags that are equal modulo ", envelope_bit,
                         " must be received in the order of sending.");
    });
    return call.finish();
}

Work::Ptr Mailbox::receive(const at::Tensor &tensor, int peer, int tag)
{
    check_peer(peer);
    std::unique_lock lock(mutex_);
    Work::Ptr work = post_receive({c10d::OpType::RECV, "recv"}, tensor, peer, tag);
    if (!seekers_.empty()) {
        lock.unlock();
        serve_seekers(); // this may have taken their listener
    }
    return work;
}

Work::Ptr Mailbox::receive_any(const at::Tensor &tensor, int tag)
{
    TORCH_CHECK_VALUE(size_ > 1, "Tutti: there is no other rank to receive from");
    Call call(*group_, {c10d::OpType::RECVANYSOURCE, "recvAnySource"}, {}, tensor, Call::MESSAGE);
    const at::Tensor data = call.output(tensor);
    call.work().hold(group_->timeout);
    Work::Ptr work = call.finish();
    {
        const std::lock_guard lock(mutex_);
        seekers_.push_back({work, data, tag});
    }
    serve_seekers();
    return work;
}

// Returns a peer whose envelope has come, or -1 with a listener posted for every peer.
int Mailbox::find_sender(int tag, std::vector<Work::Ptr> &new_listeners)
{
    for (int step = 1; step <= size_; step++) {
        const int peer = (last_sender_ + step) % size_;
        if (peer == rank_) {
            continue;
        }
        const Channel channel = {peer, envelope_tag(tag)};
        auto found = listeners_.find(channel);
        if (found == listeners_.end()) {
            Call call(*group_, inner_receive, {}, {}, Call::MESSAGE);
            const auto envelope = std::make_shared<int>();
            call.work().keep(envelope);
            call.post_untimed(message(envelope_buffer(envelope), peer, rank_, channel.second));
            found = listeners_.emplace(channel, Listener{call.finish(), envelope}).first;
            new_listeners.push_back(found->second.work);
        }
        if (found->second.work->ended()) {
            return last_sender_ = peer;
        }
    }
    return -1;
}

// A listener that stayed would fail the group when its peer left.
void Mailbox::withdraw_idle_listeners()
{
    std::erase_if(listeners_, [this](const auto &entry) {
        const auto needs_it = [&](const Seeker &seeker) {
            return envelope_tag(seeker.tag) == entry.first.second;
        };
        return std::none_of(seekers_.begin(), seekers_.end(), needs_it) &&
               entry.second.work->withdraw();
    });
}

void Mailbox::serve_seekers()
{
    std::vector<Work::Ptr> new_listeners;
    std::vector<std::function<void()>> unlocked; // these can run the application's callbacks
    std::unique_lock lock(mutex_);
    std::erase_if(seekers_, [&](const Seeker &seeker) {
        try {
            const int peer = find_sender(seeker.tag, new_listeners);
            if (peer < 0) {
                return false;
            }
            seeker.work->set_source_rank(peer);
            const Work::Ptr inner = post_receive(inner_receive, seeker.tensor, peer, seeker.tag);
            unlocked.emplace_back([inner, outer = seeker.work] {
                inner->then([outer, ended = inner.get()] { outer->release(ended->exception()); });
            });
        } catch (...) {
            unlocked.emplace_back(
                [outer = seeker.work, error = std::current_exception()] { outer->release(error); });
        }
        return true;
    });
    withdraw_idle_listeners();
    lock.unlock();
    for (const Work::Ptr &listener : new_listeners) {
        listener->then([self = shared_from_this()] { self->serve_seekers(); });
    }
    for (const auto &step : unlocked) {
        step();
    }
}

} // namespace tutti
