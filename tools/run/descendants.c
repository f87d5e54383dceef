#include "descendants.h"

#include <dirent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    char state;
    pid_t parent;
} process_t;

static bool read_process(pid_t pid, process_t *process)
{
    char path[32], text[256] = "";

    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file) {
        return false;
    }
    size_t length = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    const char *name_end = memrchr(text, ')', length);
    if (!name_end || strlen(name_end) < sizeof ") S 1") {
        return false;
    }
    *process = (process_t){name_end[2], (pid_t)strtol(name_end + 3, NULL, 10)};
    return true;
}

static bool is_descendant(process_t process, pid_t of)
{
    while (process.parent != of) {
        if (process.parent <= 1 || !read_process(process.parent, &process)) {
            return false;
        }
    }
    return true;
}

int descendants_signal(int signal, pid_t spared, pid_t also_spared)
{
    char shown[32] = "";
    pid_t self = getpid();
    int count = 0;

    if (readlink("/proc/self", shown, sizeof shown - 1) < 0 || strtol(shown, NULL, 10) != self) {
        return -1;
    }
    DIR *listing = opendir("/proc");
    if (!listing) {
        return -1;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        process_t process;
        if (pid > 0 && read_process(pid, &process) && is_descendant(process, self)) {
            pid_t group = getpgid(pid);
            bool is_spared = group > 0 && (group == spared || group == also_spared);
            count += !is_spared && kill(pid, signal) == 0 && process.state != 'Z';
        }
    }
    closedir(listing);
    return count;
}
