#include "report/dump.h"

#include "health/history.h"
#include "health/late.h"

#include <inttypes.h>

enum { DUMPED_ENTRIES = 16 };

void dump_context(const context_t *context, FILE *stream)
{
    const board_t *board = &context->health->board;
    char text[2 * NAME_BYTES];

    fprintf(stream, "rank %u on %s has posted %" PRIu64 " operations, %u of them pending\n",
            context->rank, context->self.peer.place.host_name, board->n_posts, context->n_pending);
    for (uint64_t age = size_min(board->n_posts, DUMPED_ENTRIES); age > 0; age--) {
        history_describe(context, board_entry(board, age), DESTROYED_TEAM, text, sizeof text);
        fprintf(stream, "  posted: %s\n", text);
    }
    tutti_list_for_each(link, &context->pending) {
        request_t *request = container_of(link, request_t, link);
        history_entry_t entry = history_entry(request);
        late_text_t late = late_describe(request);
        history_describe(context, &entry, DESTROYED_TEAM, text, sizeof text);
        fprintf(stream, "  pending: %s, waiting for %s%s%s\n", text, late.ranks,
                late.doing[0] ? "; " : "", late.doing);
    }
}
