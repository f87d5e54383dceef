#include "bootstrap/channel.h"

#include "utils/clock.h"

#include <stdarg.h>
#include <stdlib.h>

#define LONGEST_NAP (20 * NS_PER_MS)
#define SHORTEST_NAP UINT64_C(20000)

ucc_status_t channel_fail(channel_t *channel, ucc_status_t status, const char *format, ...)
{
    start_failure_t *failure = &channel->failure;
    if (failure->status == UCC_OK) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(failure->text, sizeof failure->text, format, arguments);
        va_end(arguments);
        failure->status = status;
        log_error("rank %u cannot start: %s", channel->rank, failure->text);
    }
    return failure->status;
}

ucc_status_t channel_adopt_failure(channel_t *channel, uint32_t from,
                                   const start_failure_t *failure)
{
    char text[sizeof failure->text] = "";
    for (size_t i = 0; i + 1 < sizeof text && failure->text[i]; i++) {
        text[i] = (unsigned char)failure->text[i] < ' ' ? '?' : failure->text[i];
    }
    bool is_error = failure->status < 0 && failure->status > UCC_ERR_LAST;
    return channel_fail(channel, is_error ? failure->status : UCC_ERR_NO_MESSAGE,
                        "%s (says rank %u)", text, from);
}

ucc_status_t channel_time_out(channel_t *channel, const char *predicate,
                              bool (*came)(channel_t *channel, uint32_t rank))
{
    enum { LONGEST_RANGE = sizeof ", 4294967295-4294967295" };
    char list[160] = "";
    size_t length = 0;
    uint32_t missing = 0, rank = 0;

    for (; rank < channel->size && length + LONGEST_RANGE < sizeof list; rank++) {
        uint32_t first = rank;
        while (rank < channel->size && rank != channel->rank && !came(channel, rank)) {
            rank++;
        }
        if (rank > first) {
            length += sprintf(list + length, "%s%u", missing ? ", " : "", first);
            length += rank > first + 1 ? sprintf(list + length, "-%u", rank - 1) : 0;
            missing += rank - first;
        }
    }
    if (missing == 0) {
        return channel_fail(channel, UCC_ERR_TIMED_OUT,
                            "all %u ranks came, but did not meet within %g s", channel->size,
                            channel->timeout);
    }
    return channel_fail(channel, UCC_ERR_TIMED_OUT, "rank%s %s%s of %u %s (waited %g s)",
                        missing > 1 ? "s" : "", list, rank < channel->size ? ", ..." : "",
                        channel->size, predicate, channel->timeout);
}

void channel_nap(uint64_t start)
{
    uint64_t span = SHORTEST_NAP + (clock_now() - start) / 8;
    nanosleep(&(struct timespec){.tv_nsec = span < LONGEST_NAP ? span : LONGEST_NAP}, NULL);
}

ucc_status_t channel_oob_is_done(void *request)
{
    return UCC_OK;
}

static void alone_close(channel_t *channel)
{
    free(channel);
}

/* A rank that is alone exchanges nothing. */
ucc_status_t channel_open_alone(channel_t **channel)
{
    static const channel_ops_t ops = {.close = alone_close};
    if (!(*channel = malloc(sizeof **channel))) {
        return UCC_ERR_NO_MEMORY;
    }
    **channel = (channel_t){.ops = &ops, .size = 1};
    return UCC_OK;
}
