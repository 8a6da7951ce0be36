// Warp's built-ins over dual numbers. Include it after builtin.h.
//
// Everything here lives in namespace wp. Warp's templates are already parsed by now, so argument-dependent lookup is
// the only way for them to find these overloads. Most vector, matrix, quaternion and transform built-ins then need no
// code of their own. The emitter adds the other dual_*.h headers to the kernels that need them.
#pragma once

#include "dual_number.h"
#include "dual_scalar.h"
#include "dual_parts.h"
#include "dual_linalg.h"
#include "dual_atomic.h"
