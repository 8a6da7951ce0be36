// Perlin noise and random numbers over duals. Warp has them in plain floats only.
#pragma once

namespace wp {

template <typename T> WL_DUAL dual<T> randf(uint32& state, dual<T> low, dual<T> high)
{
    return (high - low) * dual<T>(randf(state)) + low;
}

template <typename T> WL_DUAL int sample_cdf(uint32& state, const array_t<dual<T>>& cdf)
{
    return lower_bound(cdf, dual<T>(randf(state)));
}

template <unsigned N> WL_DUAL vec_t<N, float> lattice_gradient(uint32 state, const vec_t<N, int>& at)
{
    if constexpr (N == 1)
        return vec_t<1, float>(random_gradient_1d(state, at[0]));
    else if constexpr (N == 2)
        return random_gradient_2d(state, at[0], at[1]);
    else if constexpr (N == 3)
        return random_gradient_3d(state, at[0], at[1], at[2]);
    else
        return random_gradient_4d(state, at[0], at[1], at[2], at[3]);
}

// Each corner of the cell round x has a linear ramp, and the ramps are blended by a quintic along each axis.
// `period` is zero along an axis that does not repeat.
template <unsigned N, typename D> WL_DUAL D perlin(uint32 state, const vec_t<N, D>& x, const vec_t<N, int>& period)
{
    D sum = 0.0f;
    for (unsigned corner = 0; corner < (1u << N); ++corner) {
        vec_t<N, int> at;
        vec_t<N, D> offset;
        D weight = 1.0f;
        for (unsigned axis = 0; axis < N; ++axis) {
            const int upper = (corner >> axis) & 1, cell = int(floor(x[axis])), repeat = period[axis];
            at[axis] = repeat ? (cell % repeat + upper) % repeat : cell + upper;
            const D t = x[axis] - floor(x[axis]), blend = t * t * t * (t * (t * 6.0f - 15.0f) + 10.0f);
            offset[axis] = t - upper;
            weight *= upper ? blend : 1.0f - blend;
        }
        sum += weight * dot(offset, vec_t<N, D>(lattice_gradient(state, at)));
    }
    return sum;
}

template <typename X, typename... Periods>
WL_DUAL only_if_t<holds_duals<X>, scalar_of<X>> pnoise(uint32 state, const X& x, Periods... periods)
{
    constexpr unsigned N = components<X>::size;
    return perlin(state, vec_t<N, scalar_of<X>>(x), vec_t<N, int>(periods...));
}

template <typename X> WL_DUAL only_if_t<holds_duals<X>, scalar_of<X>> noise(uint32 state, const X& x)
{
    return pnoise(state, x);
}

template <typename X, typename T, typename... Periods>
WL_DUAL void pull_back_noise(uint32 state, const X& x, X& adj_x, dual<T> adj_y, Periods... periods)
{
    pull_back([&](auto point) { return pnoise(state, point, periods...); }, x, adj_x, adj_y);
}

template <typename X, typename T> WL_DUAL void adj_noise(uint32 state, const X& x, uint32&, X& adj_x, dual<T> adj_y)
{
    pull_back_noise(state, x, adj_x, adj_y);
}

template <typename X, typename T>
WL_DUAL void adj_pnoise(uint32 state, const X& x, int px, uint32&, X& adj_x, int&, dual<T> adj_y)
{
    pull_back_noise(state, x, adj_x, adj_y, px);
}

template <typename X, typename T>
WL_DUAL void adj_pnoise(uint32 state, const X& x, int px, int py, uint32&, X& adj_x, int&, int&, dual<T> adj_y)
{
    pull_back_noise(state, x, adj_x, adj_y, px, py);
}

template <typename X, typename T>
WL_DUAL void adj_pnoise(
    uint32 state, const X& x, int px, int py, int pz, uint32&, X& adj_x, int&, int&, int&, dual<T> adj_y)
{
    pull_back_noise(state, x, adj_x, adj_y, px, py, pz);
}

template <typename X, typename T>
WL_DUAL void adj_pnoise(
    uint32 state, const X& x, int px, int py, int pz, int pt, uint32&, X& adj_x, int&, int&, int&, int&, dual<T> adj_y)
{
    pull_back_noise(state, x, adj_x, adj_y, px, py, pz, pt);
}

// The curl of a potential made of noise: one field in the plane, and three in space.
template <unsigned N, typename T>
WL_DUAL vec_t<N == 2 ? 2 : 3, dual<T>> curlnoise(
    uint32 state, const vec_t<N, dual<T>>& x, uint32 octaves, dual<T> lacunarity, dual<T> gain)
{
    constexpr int fields = N == 2 ? 1 : 3;
    vec_t<N, dual<T>> gradient[fields];
    dual<T> frequency = 1.0f, amplitude = 1.0f;
    for (uint32 octave = 0; octave < octaves; ++octave) {
        for (int field = 0; field < fields; ++field) {
            // Warp's seeds, without which this would be another noise.
            if (field > 0)
                state = rand_init(state, field == 1 ? 10019689 : 13112221);
            pull_back_noise(state, x * frequency, gradient[field], amplitude);
        }
        frequency *= lacunarity;
        amplitude *= gain;
    }
    if constexpr (N == 2)
        return { -gradient[0][1], gradient[0][0] };
    else
        return { gradient[2][1] - gradient[1][2], gradient[0][2] - gradient[2][0], gradient[1][0] - gradient[0][1] };
}

// Reverse mode refuses a gradient for the lacunarity and the gain.
template <typename X, typename Y, typename T>
WL_DUAL void adj_curlnoise(
    uint32 state, const X& x, uint32 octaves, dual<T> lacunarity, dual<T> gain,
    uint32&, X& adj_x, uint32&, dual<T>&, dual<T>&, const Y& adj_y)
{
    const auto ratio = as_constant(lacunarity), decay = as_constant(gain);
    pull_back([&](auto point) { return curlnoise(state, point, octaves, ratio, decay); }, x, adj_x, adj_y);
}

}  // namespace wp
