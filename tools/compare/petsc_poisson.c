/*
 * Solves Poisson's equation on a cube with PETSc, whose options choose the grid and the solver.
 * Prints the iterations, the solution's norm, and the seconds from making the grid to the end.
 */
#include <petscdmda.h>
#include <petscksp.h>

static PetscErrorCode fill_matrix(DM grid, Mat matrix)
{
    const PetscScalar weights[] = {6, -1, -1, -1, -1, -1, -1};
    DMDALocalInfo own;

    PetscCall(DMDAGetLocalInfo(grid, &own));
    for (PetscInt k = own.zs; k < own.zs + own.zm; k++) {
        for (PetscInt j = own.ys; j < own.ys + own.ym; j++) {
            for (PetscInt i = own.xs; i < own.xs + own.xm; i++) {
                const MatStencil star[] = {{k, j, i},     {k - 1, j, i}, {k + 1, j, i},
                                           {k, j - 1, i}, {k, j + 1, i}, {k, j, i - 1},
                                           {k, j, i + 1}};
                PetscCall(MatSetValuesStencil(matrix, 1, star, 7, star, weights, INSERT_VALUES));
            }
        }
    }
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    return MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY);
}

/* Implicit steps in time: each solution, scaled, is the next right-hand side. */
static PetscErrorCode solve(PetscInt steps, PetscInt *iterations, PetscReal *norm)
{
    DM grid;
    Mat matrix;
    Vec source, solution;
    KSP solver;

    PetscCall(DMDACreate3d(PETSC_COMM_WORLD, DM_BOUNDARY_GHOSTED, DM_BOUNDARY_GHOSTED,
                           DM_BOUNDARY_GHOSTED, DMDA_STENCIL_STAR, 8, 8, 8, PETSC_DECIDE,
                           PETSC_DECIDE, PETSC_DECIDE, 1, 1, NULL, NULL, NULL, &grid));
    PetscCall(DMSetFromOptions(grid));
    PetscCall(DMSetUp(grid));
    PetscCall(DMCreateMatrix(grid, &matrix));
    PetscCall(fill_matrix(grid, matrix));
    PetscCall(DMCreateGlobalVector(grid, &source));
    PetscCall(VecDuplicate(source, &solution));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetErrorIfNotConverged(solver, PETSC_TRUE));
    PetscCall(KSPSetFromOptions(solver));
    PetscCall(VecSet(source, 1));
    for (PetscInt step = 0; step < steps; step++) {
        PetscCall(KSPSolve(solver, source, solution));
        PetscCall(VecNorm(solution, NORM_2, norm));
        PetscCall(VecAXPBY(source, 1 / *norm, 0.5, solution));
        PetscCall(VecShift(source, 0.1));
    }
    PetscCall(KSPGetTotalIterations(solver, iterations));
    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&solution));
    PetscCall(VecDestroy(&source));
    PetscCall(MatDestroy(&matrix));
    return DMDestroy(&grid);
}

int main(int argc, char **argv)
{
    PetscInt steps = 1, iterations = 0;
    PetscReal norm = 0;

    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-steps", &steps, NULL));
    double start = MPI_Wtime();
    PetscCall(solve(steps, &iterations, &norm));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%d %.17g %.6f\n", (int)iterations, (double)norm,
                          MPI_Wtime() - start));
    return PetscFinalize();
}
