/* A store with one file for each key. A value appears whole, by rename. */
#include "bootstrap/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_FLAGS (O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)

struct directory {
    int fd, held_fd;
    uint32_t size;
    uint64_t job_id;
    char prefix[32];
    char path[PATH_MAX - 2 * STORE_KEY_SIZE];
};

static ucc_status_t directory_error(const char *verb, const char *path)
{
    log_error("cannot %s %s (UCC_STORE): %m", verb, path);
    return UCC_ERR_NO_RESOURCE;
}

static void key_path(const directory_t *directory, const char *key, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s%s", directory->path, directory->prefix, key);
}

static bool transfer_all(int fd, char *bytes, size_t size, bool writes)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = TEMP_FAILURE_RETRY(writes ? write(fd, bytes + done, size - done)
                                                  : read(fd, bytes + done, size - done));
        if (moved <= 0) {
            errno = moved == 0 ? EIO : errno;
            return false;
        }
        done += moved;
    }
    return true;
}

ucc_status_t directory_write(directory_t *directory, const char *key, const void *value,
                             size_t size, bool held)
{
    char draft[PATH_MAX], path[PATH_MAX];

    key_path(directory, "draft.XXXXXX", draft);
    key_path(directory, key, path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0) {
        return directory_error("write in", directory->path);
    }
    if (held) {
        /* Where locks do not work, nobody sees this one kept, and so nobody relies on it. */
        fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
    }
    /* Closing a descriptor is what sends the bytes to a network file system's server. */
    int copy = transfer_all(fd, (char *)value, size, true) ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy < 0 || close(copy) != 0 || rename(draft, path) != 0) {
        ucc_status_t status = directory_error("write", path);
        unlink(draft);
        close(fd);
        return status;
    }
    int unwanted = held ? directory->held_fd : fd;
    if (unwanted >= 0) {
        close(unwanted);
    }
    directory->held_fd = held ? fd : directory->held_fd;
    return UCC_OK;
}

static ucc_status_t directory_set(void *data, const char *key, const void *value, size_t size)
{
    return directory_write(data, key, value, size, false);
}

/* Opening the directory also makes NFS forget that a file was missing. */
static ucc_status_t directory_key_is_absent(const directory_t *directory)
{
    int fd = open(directory->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        return directory_error("open", directory->path);
    }
    close(fd);
    return UCC_INPROGRESS;
}

static ucc_status_t directory_get(void *data, const char *key, void *value, size_t capacity,
                                  size_t *size)
{
    char path[PATH_MAX];
    struct stat file;
    ucc_status_t status = UCC_OK;

    key_path(data, key, path);
    int fd = open(path, READ_FLAGS);
    if (fd >= 0 && fstat(fd, &file) == 0 &&
        transfer_all(fd, value, size_min(capacity, file.st_size), false)) {
        *size = file.st_size;
    } else if (errno == ENOENT || errno == ESTALE) {
        status = directory_key_is_absent(data);
    } else {
        status = directory_error("read", path);
    }
    if (fd >= 0) {
        close(fd);
    }
    return status;
}

hold_t directory_hold(const directory_t *directory, const char *key)
{
    char path[PATH_MAX];
    struct flock lock = {.l_type = F_RDLCK};

    key_path(directory, key, path);
    int fd = open(path, READ_FLAGS);
    if (fd < 0) {
        return HOLD_UNKNOWN;
    }
    int failed = fcntl(fd, F_OFD_GETLK, &lock);
    close(fd);
    return failed ? HOLD_UNKNOWN : lock.l_type == F_UNLCK ? HOLD_DROPPED : HOLD_KEPT;
}

void directory_remove_all(const directory_t *directory, const char *key_prefix)
{
    char start[sizeof directory->prefix + STORE_KEY_SIZE];

    int length = snprintf(start, sizeof start, "%s%s", directory->prefix, key_prefix);
    DIR *listing = opendir(directory->path);
    if (!listing) {
        log_warn("cannot clean %s (UCC_STORE): %m", directory->path);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, start, length) == 0) {
            unlinkat(dirfd(listing), entry->d_name, 0);
        }
    }
    closedir(listing);
}

/*
 * A failed rank is marked by a lock on its byte of the directory, which needs no disk space.
 * ucc_run takes the same lock, in job 0, for a rank that has exited.
 */
static off_t failed_byte(const directory_t *directory, uint32_t rank)
{
    return (off_t)(directory->job_id >> 44 << 42 | (uint64_t)directory->size << 21 | rank);
}

void directory_mark_failed(const directory_t *directory, uint32_t rank)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = failed_byte(directory, rank), .l_len = 1};
    fcntl(directory->fd, F_OFD_SETLK, &lock);
}

bool directory_find_failed(const directory_t *directory, uint32_t *rank)
{
    off_t first = failed_byte(directory, 0);
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = directory->size};

    if (fcntl(directory->fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) {
        return false;
    }
    *rank = (uint32_t)(lock.l_start - first);
    return lock.l_start >= first;
}

void directory_close(directory_t *directory)
{
    if (!directory) {
        return;
    }
    close(directory->fd);
    if (directory->held_fd >= 0) {
        close(directory->held_fd);
    }
    free(directory);
}

ucc_status_t store_open_directory(const char *path, uint64_t job_id, uint32_t size, store_t *store)
{
    directory_t *directory;

    if (strlen(path) >= sizeof directory->path) {
        log_error("UCC_STORE is longer than %zu bytes", sizeof directory->path - 1);
        return UCC_ERR_INVALID_PARAM;
    }
    if (mkdir(path, 0700) != 0 && errno != EEXIST) {
        return directory_error("make the directory", path);
    }
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        return directory_error("open", path);
    }
    directory = malloc(sizeof *directory);
    if (!directory) {
        close(fd);
        return UCC_ERR_NO_MEMORY;
    }
    *directory = (directory_t){fd, -1, size, job_id};
    snprintf(directory->path, sizeof directory->path, "%s", path);
    snprintf(directory->prefix, sizeof directory->prefix, "tutti-%016" PRIx64 ".", job_id);
    *store = (store_t){{directory_set, directory_get, directory}, directory};
    return UCC_OK;
}
