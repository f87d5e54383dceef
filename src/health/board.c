#include "health/board.h"

#include "core/signature.h"

#include <inttypes.h>
#include <sys/shm.h>
#include <unistd.h>

const board_t *board_attach(int segment_id)
{
    struct shmid_ds facts;

    if (shmctl(segment_id, IPC_STAT, &facts) != 0 || facts.shm_segsz != BOARD_SEGMENT_BYTES ||
        facts.shm_perm.cuid != geteuid()) {
        return NULL;
    }
    const board_t *board = shmat(segment_id, NULL, SHM_RDONLY);
    if ((intptr_t)board == -1) {
        return NULL;
    }
    if (board->magic != BOARD_MAGIC) {
        shmdt(board);
        return NULL;
    }
    return board;
}

const board_team_t *board_find_team(const board_t *board, uint64_t key)
{
    for (unsigned i = 0; i < BOARD_TEAMS; i++) {
        if (board->teams[i].key == key) {
            return &board->teams[i];
        }
    }
    return NULL;
}

const history_entry_t *board_find_entry(const board_t *board, uint64_t team_key, uint64_t operation)
{
    for (uint64_t age = 1; age <= board_history_length(board); age++) {
        const history_entry_t *entry = board_entry(board, age);
        if (operation ? entry->operation == operation : entry->team_key == team_key) {
            return entry;
        }
    }
    return NULL;
}

void entry_describe(const history_entry_t *entry, bool with_arguments, const char *team, char *text,
                    size_t room)
{
    tutti_coll_kind_t kind = tutti_signature_kind(entry->signature);
    uint64_t number = LABEL_NUMBER(entry->label);
    const char *on = team ? " on " : "", *owner = team ? team : "";
    char call[NAME_BYTES];

    if (with_arguments) {
        signature_describe(entry->signature, call, sizeof call);
    } else {
        snprintf(call, sizeof call, "%s", tutti_coll_kind_names[kind]);
    }
    if (tutti_coll_kind_is_message(kind)) {
        snprintf(text, room, "%s with tag %" PRIu64 "%s%s", call, entry->label, on, owner);
    } else if (entry->label & LABEL_INTERNAL) {
        snprintf(text, room, "%s of %s", number ? "split" : "creation", team ? team : "the team");
    } else if (!(entry->label & LABEL_TAGGED)) {
        snprintf(text, room, "%s #%" PRIu64 "%s%s", call, number, on, owner);
    } else if (number == LABEL_NO_TAG) {
        snprintf(text, room, "%s in an active set%s%s", call, on, owner);
    } else {
        snprintf(text, room, "%s with tag %" PRIu64 "%s%s", call, number, on, owner);
    }
}
