/* ucc_run: starts the ranks of a job on this host. */
#include "job.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_USAGE 2
#define LONGEST_KILL_AFTER 86400

static const char usage[] =
    "Usage: ucc_run -n N [OPTION...] PROGRAM [ARGUMENT...]\n"
    "Starts N ranks of PROGRAM on this host, with UCC_RANK, UCC_SIZE and UCC_STORE set.\n"
    "\n"
    "  -n, --ranks N     how many ranks to start, from 1 to 4096\n"
    "      --no-bind     do not bind each rank to a core of its own\n"
    "      --keep-going  let the other ranks run on when one fails\n"
    "      --restart N   start a replacement for a rank that fails, at most N times in all\n"
    "      --kill-after S\n"
    "                    how many seconds ranks have to end after a signal; by default 2\n"
    "  -h, --help        print this and exit\n"
    "      --version     print the version and exit\n"
    "\n"
    "The exit status is that of the first rank to fail, or 128 plus the signal that killed it.\n";

static int refuse(const char *problem)
{
    if (problem) {
        fprintf(stderr, "ucc_run: %s\n", problem);
    }
    fputs("Try 'ucc_run --help'.\n", stderr);
    return EXIT_USAGE;
}

static bool read_number(const char *option, long least, long most, unsigned *number)
{
    char *end;
    long value = strtol(optarg, &end, 10);
    if (end == optarg || *end || value < least || value > most) {
        fprintf(stderr, "ucc_run: %s takes a number from %ld to %ld, not '%s'\n", option, least,
                most, optarg);
        return false;
    }
    *number = (unsigned)value;
    return true;
}

int main(int argc, char **argv)
{
    enum { NO_BIND = 256, KEEP_GOING, KILL_AFTER, RESTART, VERSION };
    static const struct option options[] = {
        {"ranks", required_argument, NULL, 'n'},
        {"no-bind", no_argument, NULL, NO_BIND},
        {"keep-going", no_argument, NULL, KEEP_GOING},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, VERSION},
        {"kill-after", required_argument, NULL, KILL_AFTER},
        {"restart", required_argument, NULL, RESTART},
        {0},
    };
    job_options_t job = {.bind = true, .kill_after = 2};

    for (int option; (option = getopt_long(argc, argv, "+n:h", options, NULL)) != -1;) {
        switch (option) {
        case 'n':
            if (!read_number("-n", 1, JOB_MAX_RANKS, &job.size)) {
                return refuse(NULL);
            }
            break;
        case KILL_AFTER:
            if (!read_number("--kill-after", 0, LONGEST_KILL_AFTER, &job.kill_after)) {
                return refuse(NULL);
            }
            break;
        case RESTART:
            if (!read_number("--restart", 0, INT_MAX, &job.restarts)) {
                return refuse(NULL);
            }
            break;
        case NO_BIND:
            job.bind = false;
            break;
        case KEEP_GOING:
            job.keep_going = true;
            break;
        case 'h':
            return fputs(usage, stdout) < 0;
        case VERSION:
            return puts("ucc_run (Tutti) " PACKAGE_VERSION) < 0;
        default:
            return refuse(NULL);
        }
    }
    if (job.size == 0) {
        return refuse("say how many ranks to start with -n");
    }
    if (optind == argc) {
        return refuse("name the program to run");
    }
    job.command = argv + optind;
    return job_run(&job);
}
