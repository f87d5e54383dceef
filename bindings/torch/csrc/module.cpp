// The Python module tutti_torch._backend.
#include "backend.hpp"

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

namespace tutti
{

namespace
{

// The library is C, so the store's exceptions are carried around it.
struct StoreAccess {
    template <typename Function> static ucc_status_t guarded(void *data, Function function)
    {
        auto &access = *static_cast<StoreAccess *>(data);
        try {
            return function(*access.store);
        } catch (...) {
            access.error = std::current_exception();
            return UCC_ERR_IO_ERROR;
        }
    }

    c10::intrusive_ptr<c10d::Store> store;
    std::exception_ptr error;
};

ucc_status_t store_set(void *data, const char *key, const void *value, size_t size)
{
    return StoreAccess::guarded(data, [&](c10d::Store &store) {
        const auto *bytes = static_cast<const uint8_t *>(value);
        store.set(key, std::vector<uint8_t>(bytes, bytes + size));
        return UCC_OK;
    });
}

ucc_status_t store_get(void *data, const char *key, void *value, size_t capacity, size_t *size)
{
    return StoreAccess::guarded(data, [&](c10d::Store &store) {
        if (!store.check({key})) {
            return UCC_INPROGRESS;
        }
        const std::vector<uint8_t> bytes = store.get(key);
        std::copy_n(bytes.begin(), std::min(capacity, bytes.size()), static_cast<uint8_t *>(value));
        *size = bytes.size();
        return UCC_OK;
    });
}

int64_t count_gpu_users(c10d::Store &store, c10::Device device, int64_t added)
{
    std::string key;
    {
        const py::gil_scoped_acquire gil;
        const py::object properties =
            py::module_::import("torch.cuda")
                .attr("get_device_properties")(static_cast<int>(device.index()));
        key = "gpu/" + py::str(properties.attr("uuid")).cast<std::string>();
    }
    return store.add(key, added);
}

c10::intrusive_ptr<Backend> connect(std::string name, const c10::intrusive_ptr<c10d::Store> &store,
                                    int rank, int size, Seconds timeout)
{
    StoreAccess access = {store, nullptr};
    const GpuCensus census = [store](c10::Device device, int64_t added) {
        return count_gpu_users(*store, device, added);
    };
    try {
        auto team = std::make_shared<Team>(uccx_store_t{store_set, store_get, &access}, census,
                                           rank, size, timeout);
        return c10::make_intrusive<Backend>(std::move(name), std::move(team), timeout);
    } catch (const c10::DistBackendError &) {
        if (access.error) {
            std::rethrow_exception(access.error);
        }
        throw;
    }
}

c10::intrusive_ptr<Backend> subgroup(Backend &world, std::string name,
                                     std::vector<uint64_t> members, int rank, uint64_t id,
                                     Seconds timeout)
{
    auto team = std::make_shared<Team>(world.team(), std::move(members), rank, id, timeout);
    return c10::make_intrusive<Backend>(std::move(name), std::move(team), timeout);
}

} // namespace

// Through Python, so that one build serves PyTorch with and without CUDA's headers.
void *native_stream(c10::Stream stream)
{
    using namespace pybind11::literals;
    const py::gil_scoped_acquire gil;
    const py::object wrapper =
        py::module_::import("torch.cuda")
            .attr("Stream")("stream_id"_a = stream.id(),
                            "device_index"_a = static_cast<int>(stream.device_index()),
                            "device_type"_a = static_cast<int>(stream.device_type()));
    return PyLong_AsVoidPtr(wrapper.attr("cuda_stream").ptr());
}

} // namespace tutti

PYBIND11_MODULE(_backend, module)
{
    const py::object base = py::module_::import("torch._C._distributed_c10d").attr("Backend");
    py::class_<tutti::Backend, c10::intrusive_ptr<tutti::Backend>>(module, "Backend", base)
        .def("subgroup", torch::wrap_pybind_function_no_gil(tutti::subgroup));
    module.def("connect", torch::wrap_pybind_function_no_gil(tutti::connect));
    module.def("close_all", torch::wrap_pybind_function_no_gil(tutti::Group::close_all));
}
