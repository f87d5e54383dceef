/*
 * Open MPI 5's Fortran bindings take the request of a nonblocking or persistent collective for a
 * larger struct of their own, and store in it the arrays that they have converted. That would
 * overrun ours. So they are given a stand-in, and the real request's number when they ask for the
 * stand-in's, which they do next.
 */
#pragma once

#include "call.h"

void fortran_disguise_request(MPI_Request *request, form_t form);
