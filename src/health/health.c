/* Keeps a context's own board. */
#include "health/health.h"

#include <string.h>
#include <sys/shm.h>

_Static_assert(sizeof(health_t) <= BOARD_SEGMENT_BYTES, "it must fit its segment");

/* Removed at once, so that it goes with the process. Without a segment it is merely unseen. */
health_t *health_new(void)
{
    int id = shmget(IPC_PRIVATE, BOARD_SEGMENT_BYTES, IPC_CREAT | 0600);
    health_t *health = id < 0 ? NULL : shmat(id, NULL, 0);

    if (id >= 0) {
        shmctl(id, IPC_RMID, NULL);
    }
    if (!health || (intptr_t)health == -1) {
        id = -1;
        health = calloc(1, sizeof *health);
    }
    if (health) {
        health->segment_id = id;
    }
    return health;
}

void health_free(health_t *health)
{
    if (health->segment_id < 0) {
        free(health);
    } else {
        shmdt(health);
    }
}

/* A team that waits or has failed takes the row of one that does neither. */
static board_team_t *find_row(board_t *board, uint64_t key, bool has_news)
{
    const board_team_t *row = board_find_team(board, key);

    row = row ? row : board_find_team(board, 0);
    for (unsigned i = BOARD_TEAMS; !row && has_news && i-- > 0;) {
        row = board->teams[i].since || board->teams[i].has_failed ? NULL : &board->teams[i];
    }
    return (board_team_t *)row;
}

static void write_row(board_t *board, board_team_t *row, const board_team_t *content)
{
    board->edits++;
    *row = *content;
    board->edits++;
}

void health_show_team(const team_t *team, const board_team_t *wait)
{
    board_t *board = &team->context->health->board;
    const failure_t *failure = team->health->failure;
    board_team_t *row = team->group ? find_row(board, team->key, wait || failure) : NULL;

    if (!row) {
        return;
    }
    board_team_t content = wait ? *wait : (board_team_t){0};
    content.key = team->key;
    content.number = team->number;
    content.rank = team->rank;
    content.size = team->size;
    content.has_failed = failure != NULL;
    if (failure) {
        memcpy(content.cause, failure->reason, sizeof content.cause);
    }
    write_row(board, row, &content);
}

void health_hide_team(const team_t *team)
{
    board_t *board = &team->context->health->board;
    board_team_t *row = (board_team_t *)board_find_team(board, team->key);

    if (row) {
        row->key = 0;
    }
}
