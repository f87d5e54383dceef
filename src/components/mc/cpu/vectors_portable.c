/* The kernels for any processor, in vectors that the compiler maps to what there is. */
#include "components/mc/cpu/vectors.h"
