/* Finds out whether Tutti or the MPI is faster between this job's hosts. */
#pragma once

#include "interposer.h"

/* Collective over `comm`, whose ranks are those of `team`. All get the same answer. */
bool trial_favours_tutti(ucc_team_h team, MPI_Comm comm);
