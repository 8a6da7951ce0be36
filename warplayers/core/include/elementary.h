// The elementary functions on vectors of `float` or `double`, for the CPU.
#pragma once

namespace wl::elementary {

#define WL_BY_LANE(name)                                                        \
    template <typename V> __attribute__((always_inline)) inline V name(V x)     \
    {                                                                           \
        for (unsigned lane = 0; lane < sizeof(x) / sizeof(x[0]); ++lane)        \
            x[lane] = sizeof(x[0]) == 4 ? __builtin_##name##f(x[lane]) : __builtin_##name(x[lane]); \
        return x;                                                               \
    }
#define WL_BY_LANE_2(name)                                                       \
    template <typename V> __attribute__((always_inline)) inline V name(V x, V y) \
    {                                                                            \
        for (unsigned lane = 0; lane < sizeof(x) / sizeof(x[0]); ++lane)         \
            x[lane] = sizeof(x[0]) == 4 ? __builtin_##name##f(x[lane], y[lane]) : __builtin_##name(x[lane], y[lane]); \
        return x;                                                                \
    }
WL_BY_LANE(sin) WL_BY_LANE(cos) WL_BY_LANE(tan) WL_BY_LANE(asin) WL_BY_LANE(acos) WL_BY_LANE(atan)
WL_BY_LANE(sinh) WL_BY_LANE(cosh) WL_BY_LANE(tanh) WL_BY_LANE(exp) WL_BY_LANE(log) WL_BY_LANE(log2)
WL_BY_LANE(log10) WL_BY_LANE(cbrt) WL_BY_LANE(erf) WL_BY_LANE(erfc)
WL_BY_LANE_2(atan2) WL_BY_LANE_2(pow) WL_BY_LANE_2(fmod)
#undef WL_BY_LANE
#undef WL_BY_LANE_2

}  // namespace wl::elementary
