#include "bootstrap/applicant.h"

#include <inttypes.h>
#include <stdarg.h>

#define APPLICATION_FORMAT UINT64_C(0x747574746a6f0001)

ucc_status_t join_store_open(join_store_t *store, const uccx_store_t *values)
{
    *store = (join_store_t){.status = UCC_OK};
    process_identify(&store->self);
    return launch_open_join_store(values, &store->store);
}

void join_store_close(join_store_t *store)
{
    directory_close(store->store.directory);
}

/* ---- Keys ---- */

static TUTTI_PRINTF_LIKE(1) store_key_t key_of(const char *format, ...)
{
    store_key_t key;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(key.text, sizeof key.text, format, arguments);
    va_end(arguments);
    return key;
}

static store_key_t seat_keys(uint32_t seat)
{
    return key_of("tutti.seat.%u.", seat);
}

static store_key_t own_key(const applicant_t *applicant, const char *name)
{
    return key_of("%s%016" PRIx64 ".%s", seat_keys(applicant->seat).text,
                  applicant->application.nonce, name);
}

static store_key_t value_keys(const applicant_t *applicant)
{
    return own_key(applicant, key_of("%016" PRIx64 ".", applicant->invitation.attempt).text);
}

static store_key_t attempt_keys(uint64_t attempt)
{
    return key_of("tutti.grow.%016" PRIx64 ".", attempt);
}

static store_key_t numbered(store_key_t prefix, uint32_t number)
{
    return key_of("%s%u", prefix.text, number);
}

/* ---- Values ---- */

static void note_status(join_store_t *store, ucc_status_t status)
{
    if (status != UCC_OK) {
        store->status = status < 0 ? status : UCC_ERR_NO_MESSAGE;
        log_error("the store for joining has failed: %s", ucc_status_string(status));
    }
}

static void put(join_store_t *store, store_key_t key, const void *value, size_t size)
{
    const uccx_store_t *values = &store->store.values;

    if (store->status == UCC_OK) {
        note_status(store, values->set(values->data, key.text, value, size));
    }
}

/* The size of the whole value, or -1 if there is none. */
static int64_t look_up(join_store_t *store, store_key_t key, void *value, size_t capacity)
{
    const uccx_store_t *values = &store->store.values;
    size_t size = 0;

    if (store->status != UCC_OK) {
        return -1;
    }
    ucc_status_t status = values->get(values->data, key.text, value, capacity, &size);
    note_status(store, status == UCC_INPROGRESS ? UCC_OK : status);
    return status == UCC_OK ? (int64_t)size : -1;
}

static bool get(join_store_t *store, store_key_t key, void *value, size_t size)
{
    return look_up(store, key, value, size) == (int64_t)size;
}

static bool has(join_store_t *store, store_key_t key)
{
    char byte;
    return look_up(store, key, &byte, 1) >= 0;
}

/* Of keys that are numbered from 0 without a gap. A seat may have had thousands. */
static uint32_t count_keys(join_store_t *store, store_key_t prefix)
{
    uint32_t count = 0, step = 1;

    for (; step <= UINT32_MAX / 4 && has(store, numbered(prefix, count + step - 1)); step *= 2) {
        count += step;
    }
    while (step /= 2) {
        count += has(store, numbered(prefix, count + step - 1)) ? step : 0;
    }
    return count;
}

static void remove_keys(const join_store_t *store, store_key_t prefix)
{
    if (store->store.directory && store->status == UCC_OK) {
        directory_remove_all(store->store.directory, prefix.text);
    }
}

/* ---- Applications ---- */

void applicant_apply(applicant_t *applicant, join_store_t *store, uint32_t seat)
{
    *applicant = (applicant_t){
        store, seat,
        .application = {APPLICATION_FORMAT, process_new_nonce(&store->self), store->self}};
    remove_keys(store, seat_keys(seat));
    put(store, numbered(seat_keys(seat), count_keys(store, seat_keys(seat))),
        &applicant->application, sizeof applicant->application);
}

static bool read_latest(applicant_t *applicant, join_store_t *store, uint32_t seat)
{
    uint32_t count = count_keys(store, seat_keys(seat));

    *applicant = (applicant_t){store, seat};
    return count > 0 &&
           get(store, numbered(seat_keys(seat), count - 1), &applicant->application,
               sizeof applicant->application) &&
           applicant->application.format == APPLICATION_FORMAT;
}

static bool is_latest(const applicant_t *applicant)
{
    applicant_t latest;

    return read_latest(&latest, applicant->store, applicant->seat) &&
           latest.application.nonce == applicant->application.nonce;
}

const char *applicant_fate(const applicant_t *applicant)
{
    join_store_t *store = applicant->store;

    if (process_state(&store->self, &applicant->application.process) == PROCESS_GONE) {
        return "has died";
    }
    if (!is_latest(applicant)) {
        return store->status == UCC_OK ? "has given up, or a later process wants its rank"
                                       : "cannot be reached through the store";
    }
    return has(store, own_key(applicant, "closed")) ? "has given up, or was turned away" : NULL;
}

bool applicant_find(applicant_t *applicant, join_store_t *store, uint32_t seat)
{
    if (!read_latest(applicant, store, seat) || applicant_fate(applicant)) {
        return false;
    }
    applicant->n_invitations = count_keys(store, own_key(applicant, "invited."));
    return true;
}

void applicant_close(const applicant_t *applicant)
{
    join_store_t *store = applicant->store;
    bool is_own = applicant->application.process.pid == store->self.pid &&
                  applicant->application.process.born == store->self.born;

    if (store->store.directory && is_own) {
        remove_keys(store,
                    is_latest(applicant) ? seat_keys(applicant->seat) : own_key(applicant, ""));
    } else if (!has(store, own_key(applicant, "closed"))) {
        put(store, own_key(applicant, "closed"), "", 1);
    }
}

/* ---- Attempts ---- */

void applicant_invite(applicant_t *applicant, invitation_t invitation)
{
    applicant->invitation = invitation;
    put(applicant->store, numbered(own_key(applicant, "invited."), applicant->n_invitations++),
        &invitation, sizeof invitation);
}

bool applicant_is_invited(const applicant_t *applicant)
{
    return has(applicant->store,
               numbered(own_key(applicant, "invited."), applicant->n_invitations));
}

void applicant_accept(applicant_t *applicant)
{
    while (applicant_is_invited(applicant)) {
        store_key_t key = numbered(own_key(applicant, "invited."), applicant->n_invitations++);
        if (!get(applicant->store, key, &applicant->invitation, sizeof applicant->invitation)) {
            applicant->invitation = (invitation_t){0};
        }
    }
}

void applicant_put_value(const applicant_t *applicant, unsigned round, const void *value,
                         size_t size)
{
    put(applicant->store, numbered(value_keys(applicant), round), value, size);
}

bool applicant_get_value(const applicant_t *applicant, unsigned round, void *value, size_t size)
{
    return get(applicant->store, numbered(value_keys(applicant), round), value, size);
}

void attempt_put_values(join_store_t *store, uint64_t attempt, unsigned round, const void *values,
                        size_t size)
{
    put(store, numbered(attempt_keys(attempt), round), values, size);
}

bool attempt_get_values(join_store_t *store, uint64_t attempt, unsigned round, void *values,
                        size_t size)
{
    return get(store, numbered(attempt_keys(attempt), round), values, size);
}

void attempt_forget(const join_store_t *store, uint64_t attempt)
{
    remove_keys(store, attempt_keys(attempt));
}
