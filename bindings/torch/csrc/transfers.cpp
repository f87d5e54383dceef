// The collectives that only move data. They move bytes, and so take every type.
#include "backend.hpp"

namespace tutti
{

namespace
{

// Bytes for each rank of a tensor that is split by rows; evenly if there are no splits.
std::vector<uint64_t> split_bytes(const at::Tensor &tensor, const std::vector<int64_t> &splits,
                                  int ranks)
{
    TORCH_CHECK_VALUE(tensor.dim() > 0, "Tutti: all_to_all_single cannot split a scalar");
    const int64_t rows = tensor.size(0);
    if (splits.empty()) {
        TORCH_CHECK_VALUE(rows % ranks == 0, "Tutti: ", rows, " rows do not divide equally among ",
                          ranks, " ranks");
        return std::vector<uint64_t>(ranks, tensor.nbytes() / ranks);
    }
    const auto fits = [rows](int64_t split) { return split >= 0 && split <= rows; };
    TORCH_CHECK_VALUE(std::ssize(splits) == ranks &&
                          std::all_of(splits.begin(), splits.end(), fits) &&
                          c10::sum_integers(splits) == rows,
                      "Tutti: the split sizes ", at::IntArrayRef(splits), " do not divide ", rows,
                      " rows among ", ranks, " ranks");
    std::vector<uint64_t> counts;
    for (const int64_t split : splits) {
        counts.push_back(rows == 0 ? 0 : tensor.nbytes() / rows * split);
    }
    return counts;
}

void post_gather(Call &call, ucc_coll_args_t args, at::TensorList outputs, const at::Tensor &input)
{
    args.src.info = bytes_of(call.input(input, outputs));
    Blocks blocks = outputs.empty() ? Blocks() : call.output_blocks(outputs);
    args.dst.info_v = blocks.info();
    call.post(args);
}

void post_alltoallv(Call &call, Blocks to, Blocks from)
{
    ucc_coll_args_t args = collective(UCC_COLL_TYPE_ALLTOALLV);
    args.src.info_v = from.info();
    args.dst.info_v = to.info();
    call.post(args);
}

} // namespace

Backend::Result Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options)
{
    const at::Tensor &tensor = only(tensors);
    ucc_coll_args_t args = collective(UCC_COLL_TYPE_BCAST);
    args.root = checked_root(options.rootRank);
    Call call(*group_, {c10d::OpType::BROADCAST, "broadcast"}, tensors, tensors, options);
    args.src.info = bytes_of(options.rootRank == rank_ ? call.input(tensor) : call.output(tensor));
    call.post(args);
    return call.hand_over();
}

Backend::Result Backend::allgather(TensorLists &outputs, Tensors &inputs,
                                   const c10d::AllgatherOptions &options)
{
    const Tensors &list = only_list(outputs, only(inputs));
    Call call(*group_, {c10d::OpType::ALLGATHER, "all_gather"}, inputs, list, options);
    post_gather(call, collective(UCC_COLL_TYPE_ALLGATHERV), list, inputs[0]);
    return call.hand_over();
}

// outputs[r][i] receives rank r's inputs[i].
Backend::Result Backend::allgather_coalesced(TensorLists &outputs, Tensors &inputs,
                                             const c10d::AllgatherOptions &options)
{
    Tensors all;
    TensorLists by_input(inputs.size());
    for (const Tensors &list : outputs) {
        TORCH_CHECK_VALUE(list.size() == inputs.size(), "Tutti: expected ", inputs.size(),
                          " outputs for each rank, not ", list.size());
        for (size_t i = 0; i < list.size(); i++) {
            all.push_back(list[i]);
            by_input[i].push_back(list[i]);
        }
    }
    for (size_t i = 0; i < inputs.size(); i++) {
        check_list(by_input[i], inputs[i]);
    }
    Call call(*group_, {c10d::OpType::ALLGATHER_COALESCED, "all_gather"}, inputs, all, options);
    for (size_t i = 0; i < inputs.size(); i++) {
        post_gather(call, collective(UCC_COLL_TYPE_ALLGATHERV), by_input[i], inputs[i]);
    }
    return call.hand_over();
}

Backend::Result Backend::allgather_each(c10d::OpType type, at::TensorList outputs,
                                        at::TensorList inputs,
                                        const c10d::AllgatherOptions &options)
{
    check_parts(outputs, inputs);
    Call call(*group_, {type, "all_gather"}, inputs, outputs, options);
    for (size_t i = 0; i < inputs.size(); i++) {
        ucc_coll_args_t args = collective(UCC_COLL_TYPE_ALLGATHER);
        if (is_own_part(outputs[i], inputs[i])) {
            args.flags |= UCC_COLL_ARGS_FLAG_IN_PLACE;
        } else {
            args.src.info = bytes_of(call.input(inputs[i], outputs));
        }
        args.dst.info = bytes_of(call.output(outputs[i]));
        call.post(args);
    }
    return call.hand_over();
}

Backend::Result Backend::_allgather_base(at::Tensor &output, at::Tensor &input,
                                         const c10d::AllgatherOptions &options)
{
    return allgather_each(c10d::OpType::_ALLGATHER_BASE, output, input, options);
}

Backend::Result Backend::allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                         const c10d::AllgatherOptions &options)
{
    return allgather_each(c10d::OpType::COALESCED, outputs, inputs, options);
}

Backend::Result Backend::gather(TensorLists &outputs, Tensors &inputs,
                                const c10d::GatherOptions &options)
{
    const at::Tensor &input = only(inputs);
    ucc_coll_args_t args = collective(UCC_COLL_TYPE_GATHERV);
    args.root = checked_root(options.rootRank);
    const Tensors list = options.rootRank == rank_ ? only_list(outputs, input) : Tensors();
    Call call(*group_, {c10d::OpType::GATHER, "gather"}, inputs, list, options);
    post_gather(call, args, list, input);
    return call.hand_over();
}

Backend::Result Backend::gather_single(at::Tensor &output, at::Tensor &input,
                                       const c10d::GatherOptions &options)
{
    ucc_coll_args_t args = collective(UCC_COLL_TYPE_GATHER);
    args.root = checked_root(options.rootRank);
    const bool root = options.rootRank == rank_;
    const at::TensorList outputs = root ? at::TensorList(output) : at::TensorList();
    if (root) {
        check_parts(output, input);
    }
    Call call(*group_, {c10d::OpType::GATHER, "gather"}, input, outputs, options);
    args.src.info = bytes_of(call.input(input, outputs));
    if (root) {
        args.dst.info = bytes_of(call.output(output));
    }
    call.post(args);
    return call.hand_over();
}

Backend::Result Backend::scatter(Tensors &outputs, TensorLists &inputs,
                                 const c10d::ScatterOptions &options)
{
    const at::Tensor &output = only(outputs);
    ucc_coll_args_t args = collective(UCC_COLL_TYPE_SCATTERV);
    args.root = checked_root(options.rootRank);
    const Tensors list = options.rootRank == rank_ ? only_list(inputs, output) : Tensors();
    Call call(*group_, {c10d::OpType::SCATTER, "scatter"}, list, outputs, options);
    Blocks blocks = list.empty() ? Blocks() : call.input_blocks(list, outputs);
    args.src.info_v = blocks.info();
    args.dst.info = bytes_of(call.output(output));
    call.post(args);
    return call.hand_over();
}

// Always the vector form: a rank whose splits are even cannot know that the others' are.
Backend::Result Backend::alltoall_base(at::Tensor &output, at::Tensor &input,
                                       std::vector<int64_t> &output_splits,
                                       std::vector<int64_t> &input_splits,
                                       const c10d::AllToAllOptions &options)
{
    TORCH_CHECK_VALUE(output.dtype() == input.dtype(), "Tutti: expected tensors of one type, not ",
                      input.dtype(), " and ", output.dtype());
    std::vector<uint64_t> received = split_bytes(output, output_splits, size_);
    std::vector<uint64_t> sent = split_bytes(input, input_splits, size_);
    Call call(*group_, {c10d::OpType::ALLTOALL_BASE, "all_to_all"}, input, output, options);
    post_alltoallv(call, blocks_of(call.output(output), std::move(received)),
                   blocks_of(call.input(input, output), std::move(sent)));
    return call.hand_over();
}

Backend::Result Backend::alltoall(Tensors &outputs, Tensors &inputs,
                                  const c10d::AllToAllOptions &options)
{
    TORCH_CHECK_VALUE(std::ssize(inputs) == size_, "Tutti: expected a list of ", size_,
                      " tensors, one for each rank, not of ", inputs.size());
    check_list(outputs, inputs[rank_]);
    check_list(inputs, outputs[rank_]);
    Call call(*group_, {c10d::OpType::ALLTOALL, "all_to_all"}, inputs, outputs, options);
    post_alltoallv(call, call.output_blocks(outputs), call.input_blocks(inputs, outputs));
    return call.hand_over();
}

} // namespace tutti
