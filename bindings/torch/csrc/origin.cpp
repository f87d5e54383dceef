#include "origin.hpp"

#include <c10/util/Exception.h>
#include <pthread.h>

namespace tutti
{

namespace
{
// Changes only in a new child, which has one thread.
unsigned process_generation = 0;
const int counts_generations = pthread_atfork(nullptr, nullptr, [] { process_generation++; });
} // namespace

Origin::Origin() : generation_(process_generation)
{
}

bool Origin::is_this_process() const
{
    return generation_ == process_generation;
}

void Origin::check() const
{
    TORCH_CHECK_WITH(DistBackendError, is_this_process(),
                     "Tutti: this process is a forked child, such as a DataLoader worker, and "
                     "cannot use its parent's process group");
}

} // namespace tutti
