// The collectives that combine values.
#include "backend.hpp"

#include <c10/util/hash.h>

namespace tutti
{

namespace
{

ucc_datatype_t element_type(at::ScalarType type)
{
    switch (type) {
    case at::kBool:
    case at::kByte:
        return UCC_DT_UINT8;
    case at::kUInt16:
        return UCC_DT_UINT16;
    case at::kUInt32:
        return UCC_DT_UINT32;
    case at::kUInt64:
        return UCC_DT_UINT64;
    case at::kChar:
        return UCC_DT_INT8;
    case at::kShort:
        return UCC_DT_INT16;
    case at::kInt:
        return UCC_DT_INT32;
    case at::kLong:
        return UCC_DT_INT64;
    case at::kHalf:
        return UCC_DT_FLOAT16;
    case at::kBFloat16:
        return UCC_DT_BFLOAT16;
    case at::kFloat:
        return UCC_DT_FLOAT32;
    case at::kDouble:
        return UCC_DT_FLOAT64;
    case at::kComplexFloat:
        return UCC_DT_FLOAT32_COMPLEX;
    case at::kComplexDouble:
        return UCC_DT_FLOAT64_COMPLEX;
    default:
        TORCH_CHECK_TYPE(false, "Tutti: cannot reduce tensors of type ", type);
    }
}

ucc_coll_buffer_info_t elements_of(const at::Tensor &dense)
{
    ucc_coll_buffer_info_t info = bytes_of(dense);
    info.count = dense.numel();
    info.datatype = element_type(dense.scalar_type());
    return info;
}

// A sum or product of booleans stays 0 or 1.
ucc_reduction_op_t operation_for(const c10d::ReduceOp &op, at::ScalarType type)
{
    const bool boolean = type == at::kBool;
    switch (op.op_) {
    case c10d::ReduceOp::SUM:
        return boolean ? UCC_OP_MAX : UCC_OP_SUM;
    case c10d::ReduceOp::PRODUCT:
        return boolean ? UCC_OP_MIN : UCC_OP_PROD;
    case c10d::ReduceOp::MIN:
        return UCC_OP_MIN;
    case c10d::ReduceOp::MAX:
        return UCC_OP_MAX;
    case c10d::ReduceOp::BAND:
        return UCC_OP_BAND;
    case c10d::ReduceOp::BOR:
        return UCC_OP_BOR;
    case c10d::ReduceOp::BXOR:
        return UCC_OP_BXOR;
    case c10d::ReduceOp::AVG:
        TORCH_CHECK_TYPE(!boolean, "Tutti: cannot average booleans");
        return UCC_OP_AVG;
    case c10d::ReduceOp::PREMUL_SUM:
        TORCH_CHECK_TYPE(op.supplement_ && !at::isIntegralType(type, true),
                         "Tutti: PREMUL_SUM needs a factor and floating-point tensors");
        return UCC_OP_SUM;
    default:
        TORCH_CHECK_VALUE(false, "Tutti: unknown reduction ", static_cast<int>(op.op_));
    }
}

// What this rank contributes: `dense` itself, or for PREMUL_SUM a scaled copy.
at::Tensor contribution(Call &call, const at::Tensor &dense, const c10d::ReduceOp &op)
{
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM) {
        return dense;
    }
    const auto &factor = static_cast<const c10d::NCCLPreMulSumSupplement &>(*op.supplement_);
    return call.input(factor.tensor_factor.defined() ? dense * factor.tensor_factor.reshape({})
                                                     : dense * factor.double_factor);
}

// Reduces into `result`; in place if that holds the input.
ucc_coll_args_t reduction(Call &call, ucc_coll_type_t type, const at::Tensor &input,
                          const at::Tensor &result, const c10d::ReduceOp &op)
{
    ucc_coll_args_t args = collective(type);
    args.op = operation_for(op, input.scalar_type());
    const at::Tensor source = contribution(call, input, op);
    args.flags |= source.is_same(result) ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0;
    args.src.info = elements_of(source);
    args.dst.info = elements_of(result);
    return args;
}

// Gathers `own` from every rank, where rank r has rows[r] rows of it.
at::Tensor gather_rows(Call &call, const at::Tensor &own, const at::Tensor &rows)
{
    std::vector<int64_t> shape = own.sizes().vec();
    const int64_t row_bytes = c10::multiply_integers(own.sizes().slice(1)) * own.element_size();
    std::vector<uint64_t> counts;
    for (int64_t rank = 0; rank < rows.numel(); rank++) {
        counts.push_back(rows[rank].item<int64_t>() * row_bytes);
    }
    shape[0] = rows.sum().item<int64_t>();
    at::Tensor all = at::empty(shape, own.options());
    call.work().keep(all);
    Blocks blocks = blocks_of(all, std::move(counts));
    ucc_coll_args_t args = collective(UCC_COLL_TYPE_ALLGATHERV);
    args.src.info = bytes_of(call.input(own));
    args.dst.info_v = blocks.info();
    call.post(args);
    return all;
}

} // namespace

Backend::Result Backend::allreduce_each(c10d::OpType type, at::TensorList tensors,
                                        const c10d::AllreduceOptions &options)
{
    Call call(*group_, {type, "all_reduce"}, tensors, tensors, options);
    for (const at::Tensor &tensor : tensors) {
        const at::Tensor dense = call.input_output(tensor);
        call.post(reduction(call, UCC_COLL_TYPE_ALLREDUCE, dense, dense, options.reduceOp));
    }
    return call.hand_over();
}

Backend::Result Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    return only(tensors).is_sparse() ? allreduce_sparse(tensors, options)
                                     : allreduce_each(c10d::OpType::ALLREDUCE, tensors, options);
}

Backend::Result Backend::allreduce_coalesced(Tensors &tensors,
                                             const c10d::AllreduceCoalescedOptions &options)
{
    return allreduce_each(c10d::OpType::ALLREDUCE_COALESCED, tensors, options);
}

// Every rank gathers all entries and adds them up. It first waits to learn how many there are.
Backend::Result Backend::allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    const at::Tensor &tensor = only(tensors);
    TORCH_CHECK_VALUE(tensor.is_sparse() && options.reduceOp.op_ == c10d::ReduceOp::SUM,
                      "Tutti: a sparse all_reduce takes a COO tensor and ReduceOp.SUM");
    Call call(*group_, {c10d::OpType::_ALLREDUCE_SPARSE, "sparse_all_reduce"}, tensors, tensors,
              options.asyncOp && tensor.is_cpu() ? Call::ASYNC : Call::BLOCKING, options.timeout);
    const at::Tensor own = tensor.coalesce();
    const auto form = static_cast<int64_t>(
        c10::get_hash(own.sizes().vec(), own.sparse_dim(), static_cast<int>(own.scalar_type())));
    const at::Tensor summaries = at::empty({size_, 2}, at::kLong);
    c10d::AllgatherOptions blocking;
    blocking.asyncOp = false;
    blocking.timeout = options.timeout;
    allgather_each(c10d::OpType::UNKNOWN, summaries, at::tensor({own._nnz(), form}), blocking)
        ->wait();
    TORCH_CHECK_WITH(DistBackendError, summaries.select(1, 1).eq(form).all().item<bool>(),
                     "Tutti: the ranks' sparse tensors differ in shape or type");

    const at::Tensor indices = gather_rows(call, own._indices().t(), summaries.select(1, 0));
    const at::Tensor values = gather_rows(call, own._values(), summaries.select(1, 0));
    call.work().add_last_step([tensor, indices, values] {
        tensor.copy_(
            at::_sparse_coo_tensor_unsafe(indices.t(), values, tensor.sizes(), tensor.options())
                .coalesce());
    });
    return call.hand_over();
}

Backend::Result Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &options)
{
    const at::Tensor &tensor = only(tensors);
    const int64_t root = checked_root(options.rootRank);
    Call call(*group_, {c10d::OpType::REDUCE, "reduce"}, tensors, tensors, options);
    const at::Tensor dense = root == rank_ ? call.input_output(tensor) : call.input(tensor);
    ucc_coll_args_t args = reduction(call, UCC_COLL_TYPE_REDUCE, dense, dense, options.reduceOp);
    args.root = root;
    call.post(args);
    return call.hand_over();
}

Backend::Result Backend::reduce_scatter(Tensors &outputs, TensorLists &inputs,
                                        const c10d::ReduceScatterOptions &options)
{
    const Tensors &list = only_list(inputs, only(outputs));
    Call call(*group_, {c10d::OpType::REDUCE_SCATTER, "reduce_scatter"}, list, outputs, options);
    ucc_coll_args_t args = reduction(call, UCC_COLL_TYPE_REDUCE_SCATTERV, call.packed(list),
                                     call.output(outputs[0]), options.reduceOp);
    std::vector<uint64_t> counts;
    for (const at::Tensor &tensor : list) {
        counts.push_back(tensor.numel());
    }
    const ucc_coll_buffer_info_t own = args.dst.info;
    args.dst.info_v = {own.buffer, counts.data(), nullptr, own.datatype, own.mem_type};
    call.post(args);
    return call.hand_over();
}

Backend::Result Backend::reduce_scatter_each(c10d::OpType type, at::TensorList outputs,
                                             at::TensorList inputs,
                                             const c10d::ReduceScatterOptions &options)
{
    check_parts(inputs, outputs);
    Call call(*group_, {type, "reduce_scatter"}, inputs, outputs, options);
    for (size_t i = 0; i < inputs.size(); i++) {
        const bool in_place = options.reduceOp.op_ != c10d::ReduceOp::PREMUL_SUM &&
                              is_own_part(inputs[i], outputs[i]);
        const at::Tensor input = call.input(inputs[i], in_place ? at::TensorList() : outputs);
        const at::Tensor result = in_place ? input : call.output(outputs[i]);
        call.post(reduction(call, UCC_COLL_TYPE_REDUCE_SCATTER, input, result, options.reduceOp));
    }
    return call.hand_over();
}

Backend::Result Backend::_reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                              const c10d::ReduceScatterOptions &options)
{
    return reduce_scatter_each(c10d::OpType::_REDUCE_SCATTER_BASE, output, input, options);
}

Backend::Result Backend::reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                         const c10d::ReduceScatterOptions &options)
{
    return reduce_scatter_each(c10d::OpType::COALESCED, outputs, inputs, options);
}

} // namespace tutti
