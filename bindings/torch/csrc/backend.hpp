// The c10d::Backend that PyTorch calls. It does so without the GIL.
#pragma once

#include "call.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace tutti
{

class Backend final : public c10d::Backend
{
  public:
    using Result = c10::intrusive_ptr<c10d::Work>;
    using Tensors = std::vector<at::Tensor>;
    using TensorLists = std::vector<Tensors>;

    Backend(std::string name, std::shared_ptr<Team> team, Seconds timeout);
    Backend(const Backend &) = delete;
    Backend &operator=(const Backend &) = delete;
    ~Backend() override;

    std::shared_ptr<Team> team();

    // backend.cpp
    const std::string getBackendName() const override;
    c10::intrusive_ptr<Options> getBackendOptions() override;
    void setTimeout(std::chrono::milliseconds timeout) override;
    void setSequenceNumberForGroup() override;
    uint64_t getSequenceNumberForGroup() override;
    c10d::ErrorType getError() override;
    void startCoalescing() override;
    Result endCoalescing() override;
    void abort() override;
    void shutdown() override;
    Result barrier(const c10d::BarrierOptions &options) override;
    void monitoredBarrier(const c10d::BarrierOptions &options, bool wait_all_ranks) override;

    // messages.cpp
    Result send(Tensors &tensors, int peer, int tag) override;
    Result recv(Tensors &tensors, int peer, int tag) override;
    Result recvAnysource(Tensors &tensors, int tag) override;

    // reductions.cpp
    Result allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    Result allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    Result allreduce_coalesced(Tensors &tensors,
                               const c10d::AllreduceCoalescedOptions &options) override;
    Result reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
    Result reduce_scatter(Tensors &outputs, TensorLists &inputs,
                          const c10d::ReduceScatterOptions &options) override;
    Result _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                const c10d::ReduceScatterOptions &options) override;
    Result reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::ReduceScatterOptions &options) override;

    // transfers.cpp
    Result broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
    Result allgather(TensorLists &outputs, Tensors &inputs,
                     const c10d::AllgatherOptions &options) override;
    Result _allgather_base(at::Tensor &output, at::Tensor &input,
                           const c10d::AllgatherOptions &options) override;
    Result allgather_coalesced(TensorLists &outputs, Tensors &inputs,
                               const c10d::AllgatherOptions &options) override;
    Result allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::AllgatherOptions &options) override;
    Result gather(TensorLists &outputs, Tensors &inputs,
                  const c10d::GatherOptions &options) override;
    // Overrides from the PyTorch that has it.
    Result gather_single(at::Tensor &output, at::Tensor &input, const c10d::GatherOptions &options);
    Result scatter(Tensors &outputs, TensorLists &inputs,
                   const c10d::ScatterOptions &options) override;
    Result alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_splits,
                         std::vector<int64_t> &input_splits,
                         const c10d::AllToAllOptions &options) override;
    Result alltoall(Tensors &outputs, Tensors &inputs,
                    const c10d::AllToAllOptions &options) override;

  private:
    int64_t checked_root(int64_t root) const;
    uint32_t checked_peer(int peer) const;
    // A tensor for each rank, of which this rank's is as long as `own`, and all have its type.
    void check_list(at::TensorList list, const at::Tensor &own) const;
    const Tensors &only_list(const TensorLists &lists, const at::Tensor &own) const;
    // Pairs in which each of `wholes` is as long as every rank's `parts` together.
    void check_parts(at::TensorList wholes, at::TensorList parts) const;
    bool is_own_part(const at::Tensor &whole, const at::Tensor &part) const;

    Result allreduce_each(c10d::OpType type, at::TensorList tensors,
                          const c10d::AllreduceOptions &options);
    Result reduce_scatter_each(c10d::OpType type, at::TensorList outputs, at::TensorList inputs,
                               const c10d::ReduceScatterOptions &options);
    Result allgather_each(c10d::OpType type, at::TensorList outputs, at::TensorList inputs,
                          const c10d::AllgatherOptions &options);

    const std::shared_ptr<Group> group_;
};

} // namespace tutti
