// Sends and receives, each of which is one request.
#include "backend.hpp"

namespace tutti
{

namespace
{

uccx_message_t message(const at::Tensor &dense, uint32_t peer, int tag)
{
    uccx_message_t result = {};
    result.buffer = bytes_of(dense);
    result.peer = peer;
    result.tag = static_cast<unsigned>(tag);
    return result;
}

Work::Ptr receive(Group &group, Operation operation, const at::Tensor &tensor, uint32_t peer,
                  int tag)
{
    Call call(group, operation, {}, tensor, Call::MESSAGE);
    const bool exact = tensor.is_cuda();
    uccx_message_t wanted =
        message(exact ? call.output(tensor) : call.partial_output(tensor), peer, tag);
    wanted.flags = exact ? UCCX_MESSAGE_FLAG_EXACT : 0;
    call.post(wanted);
    return call.finish();
}

} // namespace

uint32_t Backend::checked_peer(int peer) const
{
    TORCH_CHECK_VALUE(peer >= 0 && peer < size_, "Tutti: rank ", rank_, " of ", size_,
                      " cannot exchange a message with rank ", peer);
    return peer;
}

Backend::Result Backend::send(Tensors &tensors, int peer, int tag)
{
    const at::Tensor &tensor = only(tensors);
    const uint32_t destination = checked_peer(peer);
    Call call(*group_, {c10d::OpType::SEND, "send"}, tensor, tensor, Call::MESSAGE);
    call.post(message(call.input(tensor), destination, tag));
    return call.finish();
}

Backend::Result Backend::recv(Tensors &tensors, int peer, int tag)
{
    return receive(*group_, {c10d::OpType::RECV, "recv"}, only(tensors), checked_peer(peer), tag);
}

Backend::Result Backend::recvAnysource(Tensors &tensors, int tag)
{
    return receive(*group_, {c10d::OpType::RECVANYSOURCE, "recvAnySource"}, only(tensors),
                   UCCX_ANY_SOURCE, tag);
}

} // namespace tutti
