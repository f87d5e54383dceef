#include "runner.h"

#include "memory.h"

static void must(const runner_t *runner, ucc_status_t status)
{
    require(status, runner->problem->options->operation->name);
}

static void init_exchange(runner_t *runner)
{
    const problem_t *problem = runner->problem;
    size_t bytes = problem->load.count * problem->element_size;
    ucc_coll_buffer_info_t message = problem->args.src.info;
    uint32_t partner = problem_partner(problem);

    message.count = problem->load.count;
    for (unsigned i = 0; i < problem->options->n_buffers; i++) {
        message.buffer = (char *)problem->outputs[0] + i * bytes;
        must(runner, uccx_recv_init(&message, partner, i, &runner->requests[runner->n_requests++],
                                    runner->team));
        message.buffer = (char *)problem->inputs[0] + i * bytes;
        must(runner, uccx_send_init(&message, partner, i, &runner->requests[runner->n_requests++],
                                    runner->team));
    }
}

static void init_requests(runner_t *runner)
{
    problem_t *problem = runner->problem;

    if (problem->traits & OPERATION_EXCHANGE) {
        init_exchange(runner);
        return;
    }
    must(runner, problem->options->n_inputs
                     ? uccx_allreduce_multi_init(&problem->args, problem->inputs, problem->n_inputs,
                                                 runner->requests, runner->team)
                     : ucc_collective_init(&problem->args, runner->requests, runner->team));
    runner->n_requests = 1;
}

static void finalize_requests(runner_t *runner)
{
    for (unsigned i = 0; i < runner->n_requests; i++) {
        must(runner, ucc_collective_finalize(runner->requests[i]));
    }
    runner->n_requests = 0;
}

void runner_open(runner_t *runner, problem_t *problem, ucc_team_h team)
{
    *runner = (runner_t){.problem = problem, .team = team};
    if (problem->options->triggered) {
        ucc_ee_params_t params = {UCC_EE_CUDA_STREAM, memory_stream(), sizeof(void *)};
        require(ucc_ee_create(team, &params, &runner->engine), "making an execution engine");
    }
}

void runner_close(runner_t *runner)
{
    finalize_requests(runner);
    if (runner->engine) {
        require(ucc_ee_destroy(runner->engine), "destroying an execution engine");
    }
}

static void run_locally(const runner_t *runner)
{
    const problem_t *problem = runner->problem;
    size_t bytes = problem->load.count * problem->element_size;

    if (problem->traits & OPERATION_REDUCES) {
        must(runner,
             uccx_reduce_local(&problem->args.dst.info, (const void *const *)problem->inputs,
                               problem->n_inputs, problem->args.op));
        return;
    }
    for (unsigned i = 0; i < problem->options->n_buffers; i++) {
        memory_copy((char *)problem->outputs[0] + i * bytes, (char *)problem->inputs[0] + i * bytes,
                    bytes);
    }
}

void runner_start(runner_t *runner)
{
    if (runner->problem->traits & OPERATION_LOCAL) {
        run_locally(runner);
        return;
    }
    if (runner->n_requests == 0) {
        init_requests(runner);
    }
    for (unsigned i = 0; i < runner->n_requests; i++) {
        ucc_ev_t trigger = {.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = runner->requests[i]};
        must(runner, runner->engine ? ucc_collective_triggered_post(runner->engine, &trigger)
                                    : ucc_collective_post(runner->requests[i]));
    }
}

void runner_finish(runner_t *runner)
{
    for (unsigned i = 0; i < runner->n_requests; i++) {
        must(runner, uccx_wait(runner->requests[i]));
    }
    if (runner->engine) {
        memory_wait_for_stream();
        for (ucc_ev_t *event; ucc_ee_get_event(runner->engine, &event) == UCC_OK;) {
            must(runner, ucc_ee_ack_event(runner->engine, event));
        }
    }
    if (!runner->problem->options->persistent) {
        finalize_requests(runner);
    }
}

void runner_find_choice(runner_t *runner, char choice[CHOICE_SIZE])
{
    const char *component = NULL, *algorithm = NULL;

    runner_start(runner);
    if (runner->n_requests > 0) {
        uccx_request_choice(runner->requests[0], &component, &algorithm);
    }
    choice[0] = '\0';
    if (component && algorithm) {
        snprintf(choice, CHOICE_SIZE, "%s @%s", component, algorithm);
    }
    runner_finish(runner);
}
