#include "survey.h"

#include "utils/clock.h"

#include <errno.h>
#include <error.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

#define SAMPLE_MICROSECONDS 100000
#define COPY_ATTEMPTS 100 /* its owner may be stopped in the middle of an edit */

const char *const state_names[] = {
    [RANK_IDLE] = "idle",       [RANK_ACTIVE] = "active",   [RANK_WAITING] = "waiting",
    [RANK_STALLED] = "stalled", [RANK_STOPPED] = "stopped", [RANK_FAILED] = "failed",
};

static void *allocate(void *old, size_t count, size_t size)
{
    void *memory = reallocarray(old, count + 1, size);

    if (!memory) {
        error(EXIT_FAILURE, errno, "cannot list the jobs");
    }
    return memory;
}

/* Names come from other processes, and go to a terminal or into JSON. */
static void make_printable(char *text, size_t room)
{
    text[room - 1] = '\0';
    for (; *text; text++) {
        *text = (unsigned char)*text < ' ' || (unsigned char)*text > '~' ? '?' : *text;
    }
}

static bool copy_board(process_t *process)
{
    const board_t *board = board_attach(process->segment_id);

    for (unsigned attempt = 0; board && attempt < COPY_ATTEMPTS; attempt++) {
        uint64_t edits = board->edits;
        memcpy(&process->board, board, sizeof *board);
        atomic_thread_fence(memory_order_acquire);
        if (edits % 2 == 0 && edits == board->edits) {
            break;
        }
    }
    if (!board) {
        return false;
    }
    shmdt(board);
    for (board_team_t *team = process->board.teams; team < process->board.teams + BOARD_TEAMS;
         team++) {
        make_printable(team->cause, sizeof team->cause);
        team->n_late = size_min(team->n_late, LISTED_LATE_RANKS);
        for (unsigned i = 0; i < team->n_late; i++) {
            make_printable(team->late[i].host, sizeof team->late[i].host);
        }
    }
    return true;
}

/* False if it has ended; a forked child may keep its board. In another pid namespace the pid is 0.
 */
static bool read_process(process_t *process)
{
    char path[32], line[512] = "";

    snprintf(path, sizeof path, "/proc/%d/stat", process->pid);
    FILE *file = fopen(path, "re");
    if (file) {
        line[fread(line, 1, sizeof line - 1, file)] = '\0';
        fclose(file);
    }
    const char *name = strchr(line, '('), *end = strrchr(line, ')');
    if (!name || !end) {
        strcpy(process->command, "?");
        return process->pid == 0;
    }
    snprintf(process->command, sizeof process->command, "%.*s", (int)(end - name - 1), name + 1);
    make_printable(process->command, sizeof process->command);
    process->is_stopped = end[2] == 'T' || end[2] == 't';
    return end[2] != 'Z' && end[2] != 'X';
}

static void find_processes(survey_t *survey)
{
    struct shm_info totals;
    struct shmid_ds facts;
    int last = shmctl(0, SHM_INFO, (struct shmid_ds *)&totals);
    size_t found = 0;

    if (last < 0) {
        error(EXIT_FAILURE, errno, "cannot list System V shared memory");
    }
    for (int index = 0; index <= last; index++) {
        int id = shmctl(index, SHM_STAT, &facts);
        if (id >= 0 && facts.shm_segsz == BOARD_SEGMENT_BYTES) {
            survey->processes = allocate(survey->processes, found, sizeof(process_t));
            survey->processes[found] = (process_t){.segment_id = id, .pid = facts.shm_cpid};
            found += copy_board(&survey->processes[found]);
        }
    }
    usleep(found ? SAMPLE_MICROSECONDS : 0);
    for (size_t i = 0; i < found; i++) {
        process_t *process = memmove(&survey->processes[survey->n_processes], &survey->processes[i],
                                     sizeof *process);
        uint64_t n_posts = process->board.n_posts;
        survey->n_processes += copy_board(process) && read_process(process);
        process->is_posting = process->board.n_posts != n_posts;
    }
}

static member_t describe_member(const process_t *process, const board_team_t *team, uint64_t now)
{
    const board_t *board = &process->board;
    const history_entry_t *last = board_find_entry(board, team->key, 0);
    member_t member = {process, team, .is_in_call = team->since != 0};

    member.state = process->is_stopped  ? RANK_STOPPED
                   : team->has_failed   ? RANK_FAILED
                   : !member.is_in_call ? (process->is_posting ? RANK_ACTIVE : RANK_IDLE)
                   : now < board->ticked_at + STALL_NS ? RANK_WAITING
                                                       : RANK_STALLED;
    member.seconds =
        member.is_in_call && now > team->since ? 1e-9 * (double)(now - team->since) : 0;
    if (member.is_in_call || last) {
        entry_describe(member.is_in_call ? &team->call : last, true, NULL, member.call,
                       sizeof member.call);
    }
    return member;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_keys(const void *a, const void *b)
{
    const member_t *left = a, *right = b;
    int by_key = compare(left->team->key, right->team->key);

    return by_key ? by_key : compare(left->team->rank, right->team->rank);
}

static int compare_places(const void *a, const void *b)
{
    const member_t *left = a, *right = b;
    int by_job = compare(left->process->job, right->process->job);
    int by_number = compare(left->team_number, right->team_number);

    return by_job ? by_job : by_number ? by_number : compare_keys(a, b);
}

static void merge_jobs(survey_t *survey, size_t one, size_t other)
{
    for (size_t i = 0; one != other && i < survey->n_processes; i++) {
        if (survey->processes[i].job == size_max(one, other)) {
            survey->processes[i].job = size_min(one, other);
        }
    }
}

/* Contexts are one job if they were made together, are in one process, or share a team. */
static void group_jobs(survey_t *survey)
{
    process_t *processes = survey->processes;

    for (size_t i = 0; i < survey->n_processes; i++) {
        processes[i].job = i;
    }
    for (size_t i = 0; i < survey->n_processes; i++) {
        for (size_t j = 0; j < i; j++) {
            if (processes[i].board.job == processes[j].board.job ||
                (processes[i].pid == processes[j].pid && processes[i].pid != 0)) {
                merge_jobs(survey, processes[i].job, processes[j].job);
            }
        }
    }
    qsort(survey->members, survey->n_members, sizeof(member_t), compare_keys);
    for (member_t *member = survey->members; member < survey->members + survey->n_members;
         member++) {
        bool follows = member > survey->members && member[-1].team->key == member->team->key;
        member->team_number = follows ? member[-1].team_number : member->team->number;
        if (follows) {
            merge_jobs(survey, member[-1].process->job, member->process->job);
        }
    }
    qsort(survey->members, survey->n_members, sizeof(member_t), compare_places);
}

survey_t survey_take(void)
{
    survey_t survey = {0};

    find_processes(&survey);
    uint64_t now = clock_now();
    survey.members = allocate(NULL, survey.n_processes * BOARD_TEAMS, sizeof(member_t));
    for (size_t i = 0; i < survey.n_processes; i++) {
        for (unsigned row = 0; row < BOARD_TEAMS; row++) {
            const board_team_t *team = &survey.processes[i].board.teams[row];
            if (team->key) {
                survey.members[survey.n_members++] =
                    describe_member(&survey.processes[i], team, now);
            }
        }
    }
    group_jobs(&survey);
    return survey;
}

void survey_free(survey_t *survey)
{
    free(survey->processes);
    free(survey->members);
}
