// The elementary functions, on Clang's vectors of `float` or `double`, for the CPU.
//
// Each is within 4 ulp, and a lane's result depends neither on the other lanes nor on the width. Only the sign and
// payload of a NaN are left open. Targets with and without FMA round differently.
#pragma once

// The functions count on each rounding as it is written, whatever the compiler's flags. So include no part on its own.
#pragma float_control(precise, on, push)
#pragma clang fp contract(off)

#include "elementary_exponential.h"
#include "elementary_logarithm.h"
#include "elementary_power.h"
#include "elementary_trigonometric.h"
#include "elementary_error_function.h"

#pragma float_control(pop)
