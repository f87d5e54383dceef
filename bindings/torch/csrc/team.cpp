#include "team.hpp"

#include <algorithm>
#include <c10/util/Exception.h>
#include <thread>

namespace tutti
{

namespace
{

// Ranks come to a GPU at about the same time, so the store is asked only at first.
constexpr unsigned max_census_queries = 16;

ucc_status_t await_team(ucc_team_h team, ucc_context_h context, Seconds timeout)
{
    const auto start = std::chrono::steady_clock::now();
    ucc_status_t status = UCC_INPROGRESS;
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
        const Seconds waited = std::chrono::steady_clock::now() - start;
        if (waited > timeout) {
            return UCC_ERR_TIMED_OUT;
        }
        ucc_context_progress(context);
        std::this_thread::sleep_for(std::min(waited / 8, Seconds(0.002)));
    }
    return status;
}

} // namespace

Team::Team(const uccx_store_t &store, GpuCensus census, int rank, int size, Seconds timeout)
    : completer_(std::make_shared<Completer>()), census_(std::move(census))
{
    static const char *const settings[] = {"WAIT=sleep", "PROGRESS_THREAD=y", nullptr};
    uccx_params_t params = {};
    params.mask = UCCX_PARAM_FIELD_RANK | UCCX_PARAM_FIELD_STORE | UCCX_PARAM_FIELD_THREAD_MODE |
                  UCCX_PARAM_FIELD_ENV_PREFIX | UCCX_PARAM_FIELD_CONNECT_TIMEOUT |
                  UCCX_PARAM_FIELD_SETTINGS;
    params.rank = rank;
    params.size = size;
    params.store = store;
    params.thread_mode = UCC_THREAD_MULTIPLE;
    params.env_prefix = "TORCH";
    params.connect_timeout = timeout.count();
    params.settings = settings;
    const ucc_status_t status = uccx_init_with(&params, &handle_);
    TORCH_CHECK_WITH(DistBackendError, status == UCC_OK, "Tutti: rank ", rank, " of ", size,
                     " could not start: ", ucc_status_string(status), " (the log says why)");
}

Team::Team(std::shared_ptr<Team> parent, std::vector<uint64_t> members, int rank, uint64_t id,
           Seconds timeout)
    : parent_(std::move(parent)), completer_(parent_->completer_), members_(std::move(members))
{
    ucc_context_h context = uccx_team_context(parent_->handle_);
    ucc_team_params_t params = {};
    params.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE |
                  UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID;
    params.ep = rank;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    params.ep_map.type = UCC_EP_MAP_ARRAY;
    params.ep_map.ep_num = members_.size();
    params.ep_map.array = {members_.data(), sizeof(uint64_t)};
    params.id = id;
    ucc_status_t status = ucc_team_create_post(&context, 1, &params, &handle_);
    std::string cause = "the log says why";
    if (status == UCC_OK && (status = await_team(handle_, context, timeout)) != UCC_OK) {
        const char *message = uccx_team_error(handle_);
        cause = message ? message : "not every member called new_group";
        ucc_team_destroy(handle_);
    }
    TORCH_CHECK_WITH(DistBackendError, status == UCC_OK,
                     "Tutti: could not make a group: ", ucc_status_string(status), " (", cause,
                     ")");
}

Team::~Team()
{
    if (!origin_.is_this_process()) {
        return; // a forked child must not tell the peers that this rank has left
    }
    for (const auto &[stream, engine] : engines_) {
        ucc_ee_destroy(engine);
    }
    if (parent_) {
        ucc_team_destroy(handle_);
    } else {
        uccx_finalize(handle_);
        completer_->close();
    }
}

ucc_ee_h Team::engine(c10::Stream stream)
{
    std::unique_lock lock(mutex_);
    if (const auto known = engines_.find(stream); known != engines_.end()) {
        return known->second;
    }
    lock.unlock();
    const ucc_ee_params_t params = {UCC_EE_CUDA_STREAM, native_stream(stream), sizeof(void *)};
    ucc_ee_h engine = nullptr;
    const ucc_status_t status = ucc_ee_create(handle_, &params, &engine);
    TORCH_CHECK_WITH(DistBackendError, status == UCC_OK,
                     "Tutti: cannot use CUDA tensors: ", ucc_status_string(status),
                     ". tutti-torch has CUDA only if nvcc was found when it was installed.");
    lock.lock();
    const auto [entry, added] = engines_.emplace(stream, engine);
    if (!added) {
        ucc_ee_destroy(engine);
    }
    return entry->second;
}

std::vector<c10::Device> Team::devices_used()
{
    const std::lock_guard lock(mutex_);
    std::vector<c10::Device> devices;
    for (const auto &[stream, engine] : engines_) {
        if (std::find(devices.begin(), devices.end(), stream.device()) == devices.end()) {
            devices.push_back(stream.device());
        }
    }
    return devices;
}

bool Team::shares_gpu(c10::Device device)
{
    if (parent_) {
        return parent_->shares_gpu(device);
    }
    std::unique_lock lock(mutex_);
    GpuUse &use = gpus_[device];
    if (!use.shared && use.queries < max_census_queries) {
        const bool first = use.queries++ == 0;
        lock.unlock();
        const bool shared = census_(device, first ? 1 : 0) > 1;
        lock.lock();
        use.shared |= shared;
    }
    return use.shared;
}

void Team::raise(const char *operation, ucc_status_t status, bool refused) const
{
    const char *message = uccx_team_error(handle_);
    if (!message) {
        message = refused ? uccx_last_error() : ucc_status_string(status);
    }
    const char *outcome =
        status == UCC_ERR_TIMED_OUT ? " ended in a timeout on rank " : " failed on rank ";
    C10_THROW_ERROR(DistBackendError, c10::str("Tutti: ", operation, outcome,
                                               uccx_team_rank(handle_), ": ", message));
}

} // namespace tutti
