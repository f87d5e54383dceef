// A team of the library, with its stream engines. Requests keep it alive.
#pragma once

#include "completer.hpp"
#include "origin.hpp"

#include <c10/core/Stream.h>
#include <chrono>
#include <string>
#include <ucc/api/uccx.h>
#include <unordered_map>
#include <vector>

namespace tutti
{

using Seconds = std::chrono::duration<double>;

// Adds to the number of the job's ranks that use a GPU, and returns that number.
using GpuCensus = std::function<int64_t(c10::Device device, int64_t added)>;

class Team
{
  public:
    // With a context of its own.
    Team(const uccx_store_t &store, GpuCensus census, int rank, int size, Seconds timeout);
    // Over the parent's context, of which only `members` call this.
    Team(std::shared_ptr<Team> parent, std::vector<uint64_t> members, int rank, uint64_t id,
         Seconds timeout);
    Team(const Team &) = delete;
    Team &operator=(const Team &) = delete;
    ~Team();

    ucc_team_h handle() const
    {
        return handle_;
    }
    const std::shared_ptr<Completer> &completer() const
    {
        return completer_;
    }
    ucc_ee_h engine(c10::Stream stream);
    std::vector<c10::Device> devices_used();
    // Whether another rank of the job is known to use this GPU too.
    bool shares_gpu(c10::Device device);

    // Throws DistBackendError with the library's message. `refused`: by ucc_collective_init().
    [[noreturn]] void raise(const char *operation, ucc_status_t status, bool refused = false) const;

  private:
    struct GpuUse {
        unsigned queries = 0;
        bool shared = false;
    };

    const std::shared_ptr<Team> parent_;
    const std::shared_ptr<Completer> completer_;
    const Origin origin_;
    std::vector<uint64_t> members_;
    ucc_team_h handle_ = nullptr;
    std::mutex mutex_;
    std::unordered_map<c10::Stream, ucc_ee_h> engines_;
    const GpuCensus census_;
    std::unordered_map<c10::Device, GpuUse> gpus_;
};

// The cudaStream_t of a stream. Takes the GIL.
void *native_stream(c10::Stream stream);

} // namespace tutti
