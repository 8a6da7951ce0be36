// The dual number and its operators. dual<dual<T>> carries second derivatives.
#pragma once

#define WL_DUAL inline CUDA_CALLABLE

// The emitter puts this before short loops.
#if defined(__CUDACC__)
#define WL_UNROLL
#else
#define WL_UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

namespace wp {

template <typename T> struct dual;
template <typename T> struct lanes;

// The rules branch through these two, which lanes_number.h has for masks too.
template <typename T> WL_DUAL T choose(bool which, const T& a, const T& b) { return which ? a : b; }
WL_DUAL bool all_of(bool holds) { return holds; }

// Kernels are compiled without a standard library.
template <bool Condition, typename T = void> struct only_if { };
template <typename T> struct only_if<true, T> { using type = T; };
template <bool Condition, typename T = void> using only_if_t = typename only_if<Condition, T>::type;

template <typename T, typename = void> struct plain_depth { static constexpr int value = -1; };
template <typename T> struct plain_depth<T, decltype(void(static_cast<float>(*static_cast<const T*>(nullptr))))> {
    static constexpr int value = 0;
};

template <typename T> struct plain_depth<lanes<T>, void> { static constexpr int value = 0; };

// How many duals are nested in T: 0 for a plain number, and -1 for what is no number.
template <typename T> struct dual_depth : plain_depth<T> { };
template <typename T> struct dual_depth<dual<T>> { static constexpr int value = dual_depth<T>::value + 1; };

// The plain number at the bottom of x. Comparisons, and so branches, see nothing else.
template <typename T> WL_DUAL T primal(const T& x) { return x; }
template <typename T> WL_DUAL auto primal(const dual<T>& x) { return primal(x.value); }

// Whether x and all its derivatives are zero.
template <typename T> WL_DUAL auto is_zero(const T& x) { return x == T(0); }
template <typename T> WL_DUAL auto is_zero(const dual<T>& x) { return is_zero(x.value) && is_zero(x.tangent); }

// tangent * slope, where a zero tangent gives zero even if the slope is infinite or NaN. Constants and inputs that
// are not differentiated have zero tangents, and JAX would not multiply by their slopes at all. The test also lets the
// compiler drop the term of a constant, which IEEE rules forbid for a bare `0 * x`.
template <typename T> WL_DUAL T chain(T tangent, T slope)
{
    return choose(is_zero(tangent), T(0), T(tangent * slope));
}

template <typename T> WL_DUAL dual<T> chain(dual<T> tangent, dual<T> slope)
{
    const T bend = chain(tangent.value, slope.tangent);
    return { chain(tangent.value, slope.value),
             chain(tangent.tangent, slope.value) + choose(is_zero(slope.tangent), T(0), bend) };
}

template <typename T> struct dual {
    T value;
    T tangent;

    dual() = default;
    dual(const dual&) = default;
    dual& operator=(const dual&) = default;

#if !defined(__CUDACC__)
    // Without this, x86 passes both parts in one SIMD register. That type outlives inlining, and LLVM does not
    // vectorise a loop over threads that holds it.
    dual(dual&& other) : value(other.value), tangent(other.tangent) { }
#endif

    WL_DUAL dual(T value, T tangent) : value(value), tangent(tangent) { }

    // A constant.
    template <typename U, only_if_t<dual_depth<U>::value == 0, int> = 0>
    WL_DUAL dual(U constant) : value(T(constant)), tangent(T(0)) { }

    // A change of width.
    template <typename U, only_if_t<dual_depth<U>::value == dual_depth<T>::value, int> = 0>
    WL_DUAL dual(const dual<U>& other) : value(T(other.value)), tangent(T(other.tangent)) { }

    // Explicit, so that a template which computes in plain floats fails to compile instead of dropping the tangent.
    template <typename U, only_if_t<dual_depth<U>::value == 0, int> = 0> explicit WL_DUAL operator U() const
    {
        return U(value);
    }

    friend WL_DUAL dual operator-(dual a) { return { -a.value, -a.tangent }; }
    friend WL_DUAL dual operator+(dual a, dual b) { return { a.value + b.value, a.tangent + b.tangent }; }
    friend WL_DUAL dual operator-(dual a, dual b) { return { a.value - b.value, a.tangent - b.tangent }; }

    friend WL_DUAL dual operator*(dual a, dual b)
    {
        if constexpr (dual_depth<T>::value == 0) {
            // Products are most of the work, and one branch that is never taken costs less than the tests in `chain`.
            const T tangent = a.tangent * b.value + b.tangent * a.value;
            if (WL_LIKELY(all_of(tangent == tangent)))
                return { a.value * b.value, tangent };
            const T mended = chain(a.tangent, b.value) + chain(b.tangent, a.value);
            return { a.value * b.value, choose(tangent == tangent, tangent, mended) };
        } else {
            return { a.value * b.value, chain(a.tangent, b.value) + chain(b.tangent, a.value) };
        }
    }

    friend WL_DUAL dual operator/(dual a, dual b)
    {
        const T quotient = a.value / b.value;
        return { quotient, chain(a.tangent - chain(b.tangent, quotient), T(1) / b.value) };
    }

    WL_DUAL dual& operator+=(const dual& b) { return *this = *this + b; }
    WL_DUAL dual& operator-=(const dual& b) { return *this = *this - b; }
    WL_DUAL dual& operator*=(const dual& b) { return *this = *this * b; }
    WL_DUAL dual& operator/=(const dual& b) { return *this = *this / b; }
};

// Kernels may compare numbers of different types, so these take any pair that holds a dual.
template <typename A, typename B> using dual_comparison
    = only_if_t<(dual_depth<A>::value >= 0 && dual_depth<B>::value >= 0
                 && dual_depth<A>::value + dual_depth<B>::value > 0), int>;

// Warp's 16-bit floats compare only with their own kind.
template <typename T> WL_DUAL auto comparable(T x)
{
    if constexpr (sizeof(T) == 2)
        return static_cast<float>(x);
    else
        return x;
}

#define WL_DUAL_COMPARISON(op) \
    template <typename A, typename B, dual_comparison<A, B> = 0> WL_DUAL auto operator op(const A& a, const B& b) \
    { \
        return comparable(primal(a)) op comparable(primal(b)); \
    }

WL_DUAL_COMPARISON(==)
WL_DUAL_COMPARISON(!=)
WL_DUAL_COMPARISON(<)
WL_DUAL_COMPARISON(<=)
WL_DUAL_COMPARISON(>)
WL_DUAL_COMPARISON(>=)

#undef WL_DUAL_COMPARISON

template <typename T> struct range_safe_compute_type<dual<T>> {
    using type = dual<typename range_safe_compute_type<T>::type>;
};

}  // namespace wp
