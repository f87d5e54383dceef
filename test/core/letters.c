#include "core/letters.h"

static unsigned char content(int sender, unsigned seed, size_t index)
{
    return (index * 2654435761u + seed * 40503u + sender * 7919u) >> 11 ^ index ^ seed;
}

static letter_t letter_new(uint32_t peer, uint64_t tag, size_t bytes)
{
    return (letter_t){{{test_alloc(bytes), bytes, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST}, peer, tag}};
}

letter_t letter_send(const test_rank_t *self, int peer, uint64_t tag, size_t bytes, unsigned seed)
{
    letter_t letter = letter_new(peer, tag, bytes);
    unsigned char *data = letter.message.buffer.buffer;

    for (size_t i = 0; i < bytes; i++) {
        data[i] = content(self->rank, seed, i);
    }
    CHECK_OK(uccx_message_send_init(&letter.message, &letter.request, self->team));
    CHECK_OK(ucc_collective_post(letter.request));
    return letter;
}

letter_t letter_recv(const test_rank_t *self, uint32_t peer, uint64_t tag, size_t room)
{
    letter_t letter = letter_new(peer, tag, room);

    CHECK_OK(uccx_message_recv_init(&letter.message, &letter.request, self->team));
    CHECK_OK(ucc_collective_post(letter.request));
    return letter;
}

ucc_status_t letter_end(letter_t letter)
{
    ucc_status_t status = uccx_wait(letter.request);

    CHECK_OK(ucc_collective_finalize(letter.request));
    test_free(letter.message.buffer.buffer);
    return status;
}

void letter_expect(letter_t letter, int source, size_t bytes, unsigned seed)
{
    const unsigned char *data = letter.message.buffer.buffer;
    uint32_t got_source;
    size_t got_bytes;

    CHECK_OK(uccx_wait(letter.request));
    CHECK_OK(uccx_recv_result(letter.request, &got_source, &got_bytes));
    CHECK_EQ(got_source, source);
    CHECK_EQ(got_bytes, bytes);
    for (size_t i = 0; i < letter.message.buffer.count; i++) {
        CHECKF(data[i] == (i < bytes ? content(source, seed, i) : TEST_POISON),
               "byte %zu of message %u, of %zu bytes, is wrong", i, seed, bytes);
    }
    letter_end(letter);
}

void on_each_transport(test_job_t job, test_rank_fn *body)
{
    static const char *const settings[] = {
        "shm",
#ifdef HAVE_UCX
        "ucp",
#endif
#ifdef HAVE_OFI
        "ofi",
#endif
    };

    for (size_t i = 0; i < TEST_LENGTH(settings); i++) {
        test_note("%s", settings[i]);
        setenv("UCC_TLS", settings[i], 1);
        test_team(&job, body);
    }
    unsetenv("UCC_TLS");
}
