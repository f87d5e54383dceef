#include "components/tl/cuda/control.h"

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

/* The name goes when all ranks have attached, or when the last one leaves. */
static const char *control_name(uint64_t key, char name[NAME_BYTES])
{
    snprintf(name, NAME_BYTES, "/tutti-cuda-%016" PRIx64, key);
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

static void file_close(uint64_t key, int file)
{
    char name[NAME_BYTES];

    if (file >= 0) {
        flock(file, LOCK_UN);
        if (flock(file, LOCK_EX | LOCK_NB) == 0) {
            shm_unlink(control_name(key, name));
        }
        close(file);
    }
}

static size_t slots_offset(void)
{
    return size_round_up(sizeof(control_header_t), _Alignof(slot_t));
}

static slot_t *slot_at(const control_t *control, unsigned index)
{
    return (slot_t *)((char *)control->header + slots_offset() + index * control->slot_bytes);
}

cell_t *control_cell(const control_t *control, tutti_rank_t rank, uint32_t index)
{
    return (cell_t *)slot_at(control, CONTROL_SLOTS) + (size_t)rank * CONTROL_CELLS + index;
}

bool control_attach(control_t *control, const tutti_device_setup_t *setup)
{
    char name[NAME_BYTES];
    size_t size = setup->size;
    size_t member_bytes =
        size_round_up(sizeof(member_t) + SIDES * size * sizeof(tutti_block_t), _Alignof(slot_t));
    size_t slot_bytes = sizeof(slot_t) + size * member_bytes;
    size_t bytes = size_round_up(slots_offset() + CONTROL_SLOTS * slot_bytes +
                                     size * CONTROL_CELLS * sizeof(cell_t),
                                 64 * KIB);
    int file = -1;
    int error = file_open(control_name(setup->key, name), bytes, &file);
    void *memory =
        error ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    if (memory == MAP_FAILED) {
        log_warn("cannot get %zu bytes of /dev/shm: %s; this team does without tl/cuda", bytes,
                 strerror(error ? error : errno));
    } else if (setup->streams->pin(setup->device, memory, bytes) != UCC_OK) {
        munmap(memory, bytes);
        memory = MAP_FAILED;
    }
    if (memory == MAP_FAILED) {
        file_close(setup->key, file);
        return false;
    }
    *control = (control_t){memory,     setup->key,   setup->rank, setup->size,    bytes,
                           slot_bytes, member_bytes, file,        setup->streams, setup->device};
    log_debug("a group of %u ranks uses GPU %d", setup->size, setup->device);
    unsigned mine = 1u << setup->rank;
    if ((atomic_fetch_or(&control->header->attached, mine) | mine) == ~0u >> (32 - size)) {
        shm_unlink(name);
    }
    return true;
}

void control_close_file(control_t *control)
{
    file_close(control->key, control->file);
    control->file = -1;
}

void control_detach(control_t *control)
{
    if (control->header) {
        control_close_file(control);
        control->streams->unpin(control->device, control->header, control->bytes);
    }
}

/* Gives up soon, since the holder may be stopped or dead. */
static bool control_try_lock(control_header_t *header)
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

static slot_t *slot_find(const control_t *control, uint64_t operation)
{
    for (unsigned i = 0; i < CONTROL_SLOTS; i++) {
        if (control->header->index[i].operation == operation &&
            atomic_load(&control->header->index[i].users) > 0) {
            slot_t *slot = slot_at(control, i);
            /* A full one is an earlier try at the same collective. */
            if ((atomic_load(&slot->state) & STATE_ARRIVALS) < control->size) {
                atomic_fetch_add(&control->header->index[i].users, 1);
                return slot;
            }
        }
    }
    return NULL;
}

/* Each rank opens slots from its own share, so one that runs far ahead cannot starve the others. */
static slot_t *slot_open(const control_t *control, const tutti_task_t *task)
{
    unsigned share = CONTROL_SLOTS / control->size;

    for (unsigned i = control->rank * share; i < (control->rank + 1) * share; i++) {
        if (atomic_load(&control->header->index[i].users) == 0) {
            slot_t *slot = slot_at(control, i);
            *slot = (slot_t){.signature = task->signature};
            control->header->index[i].operation = task->operation;
            atomic_store(&control->header->index[i].users, 1);
            return slot;
        }
    }
    return NULL;
}

ucc_status_t control_join(control_t *control, const tutti_task_t *task, slot_t **slot)
{
    if (!control_try_lock(control->header)) {
        return UCC_INPROGRESS;
    }
    *slot = slot_find(control, task->operation);
    *slot = *slot ? *slot : slot_open(control, task);
    atomic_store(&control->header->locked, false);
    return *slot ? UCC_OK : UCC_INPROGRESS;
}

void control_leave(control_t *control, slot_t *slot)
{
    size_t index = ((char *)slot - (char *)slot_at(control, 0)) / control->slot_bytes;
    atomic_fetch_sub(&control->header->index[index].users, 1);
}
