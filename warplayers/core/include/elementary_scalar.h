// Makes Warp's scalar code give the same bits as elementary.h, by defining the C functions that it calls.
//
// Clang lets an `always_inline, gnu_inline` definition stand in for a function of the C library, also in calls that it
// has already parsed. `__builtin_sin` and the like still reach the library.
#pragma once

#include "elementary.h"

namespace wl::elementary {
using OneFloat = float __attribute__((ext_vector_type(1)));
using OneDouble = double __attribute__((ext_vector_type(1)));
}  // namespace wl::elementary

#define WL_STAND_IN extern "C" inline __attribute__((always_inline, gnu_inline))
#define WL_UNARY(name)                                                                                   \
    WL_STAND_IN float name##f(float x) { return wl::elementary::name<wl::elementary::OneFloat>(x)[0]; } \
    WL_STAND_IN double name(double x) { return wl::elementary::name<wl::elementary::OneDouble>(x)[0]; }
#define WL_BINARY(name)                                                                                              \
    WL_STAND_IN float name##f(float x, float y) { return wl::elementary::name<wl::elementary::OneFloat>(x, y)[0]; } \
    WL_STAND_IN double name(double x, double y) { return wl::elementary::name<wl::elementary::OneDouble>(x, y)[0]; }

// Each costs the compiler a millisecond or two, used or not. A program may define a shorter list before this header.
#ifndef WL_SCALAR_FUNCTIONS
#define WL_SCALAR_FUNCTIONS                                                                                  \
    WL_UNARY(sin) WL_UNARY(cos) WL_UNARY(tan) WL_UNARY(asin) WL_UNARY(acos) WL_UNARY(atan) WL_BINARY(atan2)  \
    WL_UNARY(exp) WL_UNARY(sinh) WL_UNARY(cosh) WL_UNARY(tanh) WL_UNARY(log) WL_UNARY(log2) WL_UNARY(log10)  \
    WL_BINARY(pow) WL_UNARY(cbrt) WL_BINARY(fmod) WL_UNARY(erf) WL_UNARY(erfc)
#endif

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wgnu-inline-cpp-without-extern"
WL_SCALAR_FUNCTIONS
#pragma clang diagnostic pop

#undef WL_STAND_IN
#undef WL_UNARY
#undef WL_BINARY
