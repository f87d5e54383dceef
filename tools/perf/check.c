#include "check.h"

#include "memory.h"
#include "values.h"

#include <stdarg.h>
#include <string.h>

#define CHUNK_BYTES ((size_t)256 << 10)
#define EVERY_OWNER UINT64_MAX
#define LATE_ARRIVAL_NS 2000000

/* A run of elements that should hold an owner's input from `first` on, or the reduction of all. */
typedef struct {
    char *start;
    size_t count;
    uint64_t owner;
    size_t first;
} piece_t;

/* Buffers may be on a GPU, so that they are read and written through these. */
static char actual[CHUNK_BYTES], wanted[CHUNK_BYTES];

__attribute__((noreturn, format(printf, 2, 3))) static void reject(const problem_t *problem,
                                                                   const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fail("wrong result of %s with count %zu on rank %u: %s", problem->options->operation->name,
         problem->load.count, problem->rank, text);
}

static size_t chunk_count(const problem_t *problem, size_t left)
{
    size_t most = CHUNK_BYTES / problem->element_size;
    return left < most ? left : most;
}

static piece_t input_piece(const problem_t *problem, unsigned i)
{
    uint64_t owner = (uint64_t)problem->rank * problem->n_inputs + i;
    return (piece_t){problem->inputs[i], problem->input_count, owner, 0};
}

static void fill(const problem_t *problem, const values_t *values, piece_t piece)
{
    for (size_t done = 0, count; (count = chunk_count(problem, piece.count - done));
         done += count) {
        values_write(values, piece.owner, piece.first + done, count, wanted);
        memory_copy(piece.start + done * problem->element_size, wanted,
                    count * problem->element_size);
    }
}

static void verify(const problem_t *problem, const values_t *values, piece_t piece,
                   const char *side)
{
    size_t size = problem->element_size;

    for (size_t done = 0, count; (count = chunk_count(problem, piece.count - done));
         done += count) {
        memory_copy(actual, piece.start + done * size, count * size);
        if (piece.owner == EVERY_OWNER) {
            double found, expected;
            size_t wrong = values_find_wrong_result(values, piece.first + done, count, actual,
                                                    &found, &expected);
            if (wrong < count) {
                reject(problem, "element %zu of the %s is %.15g, not %.15g", done + wrong, side,
                       found, expected);
            }
            continue;
        }
        values_write(values, piece.owner, piece.first + done, count, wanted);
        for (size_t i = 0; i < count * size; i++) {
            if (actual[i] != wanted[i]) {
                reject(problem, "the %s differs from element %zu of what rank %zu passed", side,
                       piece.first + done + i / size, (size_t)(piece.owner / problem->n_inputs));
            }
        }
    }
}

/* Where in the sender's input this rank's part begins. */
static size_t offset_at_sender(const problem_t *problem, uint32_t sender)
{
    size_t offset = 0;
    for (uint32_t rank = 0; problem->traits & OPERATION_SPLITS && rank < problem->rank; rank++) {
        offset += problem_count(problem, sender, rank);
    }
    return offset;
}

static void verify_output(const problem_t *problem, const values_t *values, char *output)
{
    unsigned traits = problem->traits;

    if (!(traits & OPERATION_COLLECTS)) {
        uint64_t owner = traits & OPERATION_REDUCES     ? EVERY_OWNER
                         : traits & OPERATION_FROM_ROOT ? problem->root
                         : traits & OPERATION_EXCHANGE  ? problem_partner(problem)
                                                        : problem->rank;
        piece_t all = {output, problem->output_count, owner, offset_at_sender(problem, 0)};
        verify(problem, values, all, "output");
        return;
    }
    for (uint32_t sender = 0; sender < problem->size; sender++) {
        piece_t block = {output, problem_count(problem, sender, problem->rank), sender,
                         offset_at_sender(problem, sender)};
        verify(problem, values, block, "output");
        output += block.count * problem->element_size;
    }
}

static void verify_guards(const problem_t *problem, const buffer_t *buffer)
{
    memory_copy(actual, buffer->base - GUARD_BYTES, GUARD_BYTES);
    memory_copy(actual + GUARD_BYTES, buffer->base + buffer->bytes, GUARD_BYTES);
    memset(wanted, POISON, 2 * GUARD_BYTES);
    if (memcmp(actual, wanted, 2 * GUARD_BYTES) != 0) {
        reject(problem, "bytes outside a buffer were written");
    }
}

static void set_buffers(const problem_t *problem, unsigned char byte)
{
    for (unsigned i = 0; i < problem->n_buffers; i++) {
        memory_set(problem->buffers[i].base, byte, problem->buffers[i].bytes);
    }
}

static void check_data(runner_t *runner, uint64_t round)
{
    const problem_t *problem = runner->problem;
    bool is_local = problem->traits & OPERATION_LOCAL;
    const values_t values = {
        .datatype = problem->options->datatype,
        .are_numbers = problem->traits & OPERATION_REDUCES,
        .op = problem->options->op,
        .first_owner = is_local ? input_piece(problem, 0).owner : 0,
        .n_owners = (uint64_t)problem->n_inputs * (is_local ? 1 : problem->size),
        .seed = scramble(problem->options->seed, round),
    };
    unsigned n_inputs = problem_has_input(problem) ? problem->n_inputs : 0;

    set_buffers(problem, POISON);
    for (unsigned i = 0; i < n_inputs; i++) {
        fill(problem, &values, input_piece(problem, i));
    }
    runner_start(runner);
    runner_finish(runner);
    for (unsigned i = 0; problem_has_output(problem) && i < problem->n_outputs; i++) {
        verify_output(problem, &values, problem->outputs[i]);
    }
    for (unsigned i = 0; !problem->is_in_place && i < n_inputs; i++) {
        verify(problem, &values, input_piece(problem, i), "input");
    }
    for (unsigned i = 0; i < problem->n_buffers; i++) {
        verify_guards(problem, &problem->buffers[i]);
    }
    set_buffers(problem, 0);
}

/*
 * One rank holds back. A rank that must wait for it, and that was there before the team's last
 * barrier ended, cannot be done sooner than the delay. Each reads only its own clock.
 */
static void check_waiting(runner_t *runner)
{
    const problem_t *problem = runner->problem;
    uint32_t late =
        problem->traits & OPERATION_FROM_ROOT ? problem->root : (problem->root + 1) % problem->size;
    double start = seconds_on(CLOCK_MONOTONIC);

    team_barrier(runner->team);
    if (problem->rank == late) {
        struct timespec delay = {.tv_nsec = LATE_ARRIVAL_NS};
        while (nanosleep(&delay, &delay) != 0) {
        }
    }
    runner_start(runner);
    runner_finish(runner);
    if (problem_has_output(problem) &&
        seconds_on(CLOCK_MONOTONIC) - start < 0.9e-9 * LATE_ARRIVAL_NS) {
        reject(problem, "it ended before rank %u had entered it", late);
    }
}

void check_run(runner_t *runner)
{
    static uint64_t round;

    if (runner->problem->traits & OPERATION_NO_DATA) {
        check_waiting(runner);
    } else {
        check_data(runner, round++);
    }
    problem_shift_root(runner->problem);
}
