#include "components/tl/cuda/board.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_BYTES 40
#define LOCK_TRIES 2000

/*
 * The ranks find the board by name, with no message, so that even a team's first collective can be
 * put on a stream without waiting. The name goes when all have attached, or when the last one
 * leaves.
 */
static const char *board_name(const tutti_group_t *group, char name[NAME_BYTES])
{
    snprintf(name, NAME_BYTES, "/tutti-cuda-%016" PRIx64, group->key);
    return name;
}

/* Returns an errno value. Every user has a shared lock on the file. */
static int file_open(const char *name, size_t bytes, int *result)
{
    for (;;) {
        struct stat facts;
        int file = shm_open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (file < 0) {
            return errno;
        }
        int error = flock(file, LOCK_SH) != 0 || fstat(file, &facts) != 0 ? errno
                    : facts.st_uid != geteuid()                           ? EPERM
                    : facts.st_nlink == 0                                 ? EINTR
                                          : posix_fallocate(file, 0, (off_t)bytes);
        if (error != EINTR) {
            *result = file;
            return error;
        }
        close(file);
    }
}

static void file_close(const tutti_group_t *group, int file)
{
    char name[NAME_BYTES];

    if (file >= 0) {
        flock(file, LOCK_UN);
        if (flock(file, LOCK_EX | LOCK_NB) == 0) {
            shm_unlink(board_name(group, name));
        }
        close(file);
    }
}

static size_t slots_offset(void)
{
    return size_round_up(sizeof(board_header_t), _Alignof(slot_t));
}

static slot_t *slot_at(const board_t *board, unsigned index)
{
    return (slot_t *)((char *)board->header + slots_offset() + index * board->slot_bytes);
}

ucc_status_t board_attach(board_t *board, const tutti_group_t *group,
                          const tutti_device_call_t *call)
{
    char name[NAME_BYTES];
    size_t member_bytes = size_round_up(
        sizeof(member_t) + SIDES * group->size * sizeof(tutti_block_t), _Alignof(slot_t));
    size_t slot_bytes = sizeof(slot_t) + group->size * member_bytes;
    size_t bytes = size_round_up(slots_offset() + BOARD_SLOTS * slot_bytes, 64 * KIB);
    int file = -1;
    int error = file_open(board_name(group, name), bytes, &file);
    void *memory =
        error ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    if (memory == MAP_FAILED) {
        log_warn("cannot get %zu bytes of /dev/shm: %s; GPU buffers go through the host", bytes,
                 strerror(error ? error : errno));
        goto close_file;
    }
    if (call->streams->pin(call->stream.device, memory, bytes) != UCC_OK) {
        goto unmap;
    }
    *board = (board_t){memory,       group, bytes,         slot_bytes,
                       member_bytes, file,  call->streams, call->stream.device};
    log_debug("a group of %u ranks uses GPU %d", group->size, call->stream.device);
    unsigned mine = 1u << group->rank;
    if ((atomic_fetch_or(&board->header->attached, mine) | mine) == ~0u >> (32 - group->size)) {
        shm_unlink(name);
    }
    return UCC_OK;

unmap:
    munmap(memory, bytes);
close_file:
    file_close(group, file);
    return UCC_ERR_NO_RESOURCE;
}

void board_detach(board_t *board)
{
    if (board->header) {
        file_close(board->group, board->file);
        board->streams->unpin(board->device, board->header, board->bytes);
    }
}

/* Gives up soon, since the holder may be stopped or dead. */
static bool board_try_lock(board_header_t *header)
{
    for (unsigned tries = 0; tries < LOCK_TRIES; tries++) {
        if (!atomic_load_explicit(&header->locked, memory_order_relaxed) &&
            !atomic_exchange(&header->locked, true)) {
            return true;
        }
        cpu_relax();
    }
    return false;
}

static slot_t *slot_find(const board_t *board, uint64_t operation)
{
    for (unsigned i = 0; i < BOARD_SLOTS; i++) {
        if (board->header->index[i].operation == operation &&
            atomic_load(&board->header->index[i].users) > 0) {
            slot_t *slot = slot_at(board, i);
            /* A full one is an earlier try at the same collective. */
            if ((atomic_load(&slot->state) & STATE_ARRIVALS) < slot->size) {
                atomic_fetch_add(&board->header->index[i].users, 1);
                return slot;
            }
        }
    }
    return NULL;
}

/* Each rank opens slots from its own share, so one that runs far ahead cannot starve the others. */
static slot_t *slot_open(const board_t *board, const tutti_task_t *task)
{
    unsigned share = BOARD_SLOTS / board->group->size;

    for (unsigned i = board->group->rank * share; i < (board->group->rank + 1) * share; i++) {
        if (atomic_load(&board->header->index[i].users) == 0) {
            slot_t *slot = slot_at(board, i);
            *slot = (slot_t){.signature = task->signature, .size = task->coll.size};
            board->header->index[i].operation = task->operation;
            atomic_store(&board->header->index[i].users, 1);
            return slot;
        }
    }
    return NULL;
}

ucc_status_t board_join(board_t *board, const tutti_task_t *task, bool may_pass, slot_t **slot)
{
    if (!board_try_lock(board->header)) {
        return UCC_INPROGRESS;
    }
    ucc_status_t status = UCC_OK;
    unsigned lessons = atomic_load(&board->header->lessons);

    /* Lessons apply only where no rank has opened a slot, so that all decide alike. */
    *slot = slot_find(board, task->operation);
    if (!*slot && may_pass && (lessons & LESSON_ONE_EACH)) {
        status = TUTTI_DEVICE_PASS;
    } else if (!*slot && (lessons & LESSON_UNREACHABLE)) {
        status = TUTTI_DEVICE_TO_HOST;
    } else if (!*slot) {
        *slot = slot_open(board, task);
        status = *slot ? UCC_OK : UCC_INPROGRESS;
    }
    atomic_store(&board->header->locked, false);
    return status;
}

void board_leave(board_t *board, slot_t *slot)
{
    size_t index = ((char *)slot - (char *)slot_at(board, 0)) / board->slot_bytes;
    atomic_fetch_sub(&board->header->index[index].users, 1);
}
