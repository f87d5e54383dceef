/* Collectives that are captured into a CUDA graph. */
#pragma once

#include "components/tl/cuda/team.h"

/* The task's advance during a capture. */
ucc_status_t graph_advance(tutti_task_t *task);
/* For a cell that no graph has taken over. NO_CELL is ignored. */
void graph_give_back(cuda_team_t *team, uint32_t cell);
bool graphs_watch(void *data, bool failed);
void graphs_close(cuda_team_t *team);
