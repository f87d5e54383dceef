// A group's life, its barriers, and the checks that the collectives share.
#include "backend.hpp"

namespace tutti
{

Backend::Backend(std::string name, std::shared_ptr<Team> team, Seconds timeout)
    : c10d::Backend(static_cast<int>(uccx_team_rank(team->handle())),
                    static_cast<int>(uccx_team_size(team->handle()))),
      group_(Group::create(std::move(name), std::move(team), timeout))
{
    init();
}

// This may run under the GIL, and so waits for nothing: pending work keeps the team alive.
Backend::~Backend()
{
    group_->take_team();
}

std::shared_ptr<Team> Backend::team()
{
    return group_->team();
}

const std::string Backend::getBackendName() const
{
    return group_->name;
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions()
{
    return c10::make_intrusive<Options>(
        group_->name, std::chrono::round<std::chrono::milliseconds>(group_->timeout.load()));
}

void Backend::setTimeout(std::chrono::milliseconds timeout)
{
    group_->timeout = timeout;
}

void Backend::setSequenceNumberForGroup()
{
    // Every rank counts from zero.
}

uint64_t Backend::getSequenceNumberForGroup()
{
    return group_->calls;
}

c10d::ErrorType Backend::getError()
{
    return uccx_team_error(team()->handle()) ? c10d::ErrorType::COMM_ERROR
                                             : c10d::ErrorType::SUCCESS;
}

void Backend::startCoalescing()
{
    group_->start_batch();
}

Backend::Result Backend::endCoalescing()
{
    std::vector<Work::Ptr> batch = group_->end_batch();
    Call call(*group_, {c10d::OpType::COALESCED, "coalesced"}, {}, {}, Call::ASYNC);
    for (Work::Ptr &work : batch) {
        call.work().include(std::move(work));
    }
    return call.hand_over();
}

void Backend::abort()
{
    group_->close("the application aborted the process group");
}

void Backend::shutdown()
{
    group_->close();
}

// As with Gloo and NCCL, a rank's earlier collectives have ended when its barrier has.
Backend::Result Backend::barrier(const c10d::BarrierOptions &options)
{
    std::vector<c10::Device> devices = team()->devices_used();
    if (const auto bound = getBoundDeviceId(); bound && bound->is_cuda()) {
        devices.push_back(*bound);
    }
    Call call(*group_, {c10d::OpType::BARRIER, "barrier"}, {}, {}, options);
    for (Work::Ptr &earlier : group_->pending_collectives()) {
        if (earlier->on_stream()) {
            earlier->join();
        } else {
            call.work().include(std::move(earlier));
        }
    }
    for (const c10::Device device : devices) {
        current_stream(device).synchronize();
    }
    call.post(collective(UCC_COLL_TYPE_BARRIER));
    return call.hand_over();
}

// The library's message for a timeout names the ranks that it was waiting for.
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool /*wait_all_ranks*/)
{
    c10d::BarrierOptions limited = options;
    if (limited.timeout == kNoTimeout) {
        limited.timeout = std::chrono::milliseconds(1); // here, as with Gloo, zero is no time
    }
    const auto start = std::chrono::steady_clock::now();
    try {
        barrier(limited)->wait();
    } catch (const c10::DistBackendError &error) {
        const bool late = limited.timeout > kNoTimeout &&
                          std::chrono::steady_clock::now() - start >= limited.timeout;
        TORCH_CHECK_WITH(DistBackendError, !late, "Rank ", rank_,
                         " timed out in monitoredBarrier. ", error.what_without_backtrace());
        throw;
    }
}

int64_t Backend::checked_root(int64_t root) const
{
    TORCH_CHECK_VALUE(root >= 0 && root < size_, "Tutti: invalid root rank ", root,
                      " in a group of ", size_);
    return root;
}

void Backend::check_list(at::TensorList list, const at::Tensor &own) const
{
    TORCH_CHECK_VALUE(std::ssize(list) == size_, "Tutti: expected a list of ", size_,
                      " tensors, one for each rank, not of ", list.size());
    for (const at::Tensor &tensor : list) {
        TORCH_CHECK_VALUE(tensor.dtype() == own.dtype(),
                          "Tutti: expected tensors of one type, not ", own.dtype(), " and ",
                          tensor.dtype());
    }
    TORCH_CHECK_VALUE(list[rank_].numel() == own.numel(), "Tutti: this rank's tensor has ",
                      own.numel(), " elements, but its place in the list has ",
                      list[rank_].numel());
}

const Backend::Tensors &Backend::only_list(const TensorLists &lists, const at::Tensor &own) const
{
    TORCH_CHECK_VALUE(lists.size() == 1, "Tutti: expected one list of tensors, not ", lists.size());
    check_list(lists[0], own);
    return lists[0];
}

void Backend::check_parts(at::TensorList wholes, at::TensorList parts) const
{
    TORCH_CHECK_VALUE(wholes.size() == parts.size(), "Tutti: expected as many inputs as outputs");
    for (size_t i = 0; i < parts.size(); i++) {
        TORCH_CHECK_VALUE(wholes[i].dtype() == parts[i].dtype(),
                          "Tutti: expected tensors of one type, not ", parts[i].dtype(), " and ",
                          wholes[i].dtype());
        TORCH_CHECK_VALUE(wholes[i].numel() == size_ * parts[i].numel(), "Tutti: ", size_,
                          " ranks' tensors of ", parts[i].numel(), " elements do not make one of ",
                          wholes[i].numel());
    }
}

bool Backend::is_own_part(const at::Tensor &whole, const at::Tensor &part) const
{
    return is_dense(whole) && is_dense(part) &&
           address_of(part) == address_of(whole) + rank_ * part.nbytes();
}

} // namespace tutti
