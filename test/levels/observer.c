/* Appends a line to the file $TRAFFIC_LOG for each record, so the file is in causal order. */
#ifndef SHM_OBSERVED
#define SHM_OBSERVED
#endif
#include "components/tl/shm/channel.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static void log_record(const char *event, pid_t writer, const shm_record_t *record)
{
    static const char *const places[] = {
        [SHM_IN_RECORD] = "record", [SHM_IN_TAIL] = "tail",      [SHM_IN_EAGER] = "eager",
        [SHM_IN_RING] = "ring",     [SHM_ANNOUNCED] = "nowhere", [SHM_IN_BOUNCE] = "bounce",
        [SHM_IN_SENDER] = "sender"};
    const char *path = getenv("TRAFFIC_LOG");
    bool whole = record->where == SHM_IN_RECORD;

    if (!path) {
        return;
    }
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (dprintf(file, "%s %d %d %" PRIx64 "/%u/%u/%" PRIu64 " %s %" PRIu64 "\n", event, writer,
                getpid(), record->operation, record->slot, whole ? 0 : record->stream,
                whole ? 0 : record->offset, places[record->where],
                record->where == SHM_IN_SENDER ? record->total : record->bytes) < 0) {
        abort();
    }
    close(file);
}

void shm_observe_write(const shm_record_t *record)
{
    log_record("write", getpid(), record);
}

void shm_observe_read(const tutti_peer_t *writer, const shm_record_t *record, bool in_slot)
{
    log_record(in_slot ? "read-slot" : "read", writer->place.pid, record);
}
