// Warp's built-ins and arrays for several threads at once, one in each lane of a vector. passes/lanes says how.
//
// Like a dual, `lanes<float>` is a number type for Warp's templates, so `vec_t<3, lanes<float>>` is three registers.
// Every operation gives each lane the bits that the scalar one would. Nothing here is particular to one processor.
#pragma once

#include "elementary.h"
#include "lanes_number.h"
#include "lanes_values.h"
#include "lanes_functions.h"
#include "lanes_rules.h"
#include "lanes_shuffles.h"
#include "lanes_memory.h"
#include "lanes_guards.h"
#include "lanes_threads.h"
#include "lanes_examples.h"
