// The number type and its operators.
#pragma once

#pragma clang diagnostic ignored "-Wpsabi"
#pragma clang diagnostic ignored "-Wbit-int-extension"
#pragma clang diagnostic ignored "-Wpass-failed"

// Clang inlines what it is forced to before it has simplified any of it, which takes ten times as long in a large kernel.
// So only a small kernel forces it, and only for the accesses to memory, which would look too large to it.
#define WL_LANES inline
#if WL_FORCES_INLINING
#define WL_ACCESS inline __attribute__((always_inline))
#else
#define WL_ACCESS inline
#endif
#define WL_UNROLLED _Pragma("clang loop unroll(full)")

namespace wl {

// It need not be that of the processor's registers. Clang gives a value as many of those as it takes.
constexpr int WIDTH = WL_WIDTH;

template <typename T, int Count = WIDTH> using Vector = T __attribute__((ext_vector_type(Count)));

template <bool Condition> struct Enable { };
template <> struct Enable<true> { using type = int; };
template <bool Condition> using enable_if = typename Enable<Condition>::type;

template <typename T> struct Exactly { using type = T; };
template <typename T> using exactly = typename Exactly<T>::type;  // Keeps an argument out of deduction.

}  // namespace wl

namespace wp {

template <typename T> struct lanes;

// All bits of a lane are set, or none. It does not convert to bool, so code that would branch on it fails to compile.
template <> struct lanes<bool> {
    wl::Vector<int> v;

    lanes() = default;
    WL_LANES lanes(bool same) : v(-static_cast<int>(same)) { }
    template <typename U> explicit WL_LANES lanes(lanes<U> x) : v(of(x.v != U(0)).v) { }

    template <typename Comparison> static WL_LANES lanes of(Comparison holds)
    {
        lanes result;
        result.v = __builtin_convertvector(holds, wl::Vector<int>);
        return result;
    }

    WL_LANES wl::Vector<bool> flags() const { return __builtin_convertvector(v < 0, wl::Vector<bool>); }

    WL_LANES unsigned bits() const { return __builtin_bit_cast(unsigned _BitInt(wl::WIDTH), flags()); }

    friend WL_LANES lanes operator!(lanes a) { return of(~a.v); }
    friend WL_LANES lanes operator&&(lanes a, lanes b) { return of(a.v & b.v); }
    friend WL_LANES lanes operator||(lanes a, lanes b) { return of(a.v | b.v); }
    friend WL_LANES lanes operator!=(lanes a, lanes b) { return of(a.v ^ b.v); }
    friend WL_LANES lanes operator==(lanes a, lanes b) { return !(a != b); }
};

using mask = lanes<bool>;

WL_LANES bool any_of(mask m) { return m.bits() != 0; }
WL_LANES bool all_of(mask m) { return m.bits() == (1ull << wl::WIDTH) - 1; }

template <typename T> struct lanes {
    wl::Vector<T> v;

    lanes() = default;
    template <typename U, wl::enable_if<__is_arithmetic(U)> = 0> WL_LANES lanes(U same) : v(static_cast<T>(same)) { }
    template <typename U> explicit WL_LANES lanes(lanes<U> x) : v(__builtin_convertvector(x.v, wl::Vector<T>)) { }
    explicit WL_LANES lanes(mask x) : v(__builtin_convertvector(x.v & 1, wl::Vector<T>)) { }

    // Warp converts a matrix by assigning its entries.
    template <typename U> WL_LANES lanes& operator=(lanes<U> x) { return *this = lanes(x); }

    template <typename Bits> static WL_LANES lanes of(Bits bits)
    {
        lanes result;
        result.v = __builtin_bit_cast(wl::Vector<T>, bits);
        return result;
    }

    // Integers wrap.
    WL_LANES auto wrapping() const
    {
        if constexpr (__is_integral(T))
            return __builtin_bit_cast(wl::Vector<__make_unsigned(T)>, v);
        else
            return v;
    }

    friend WL_LANES lanes operator-(lanes a) { return of(-a.wrapping()); }
    friend WL_LANES lanes operator+(lanes a, lanes b) { return of(a.wrapping() + b.wrapping()); }
    friend WL_LANES lanes operator-(lanes a, lanes b) { return of(a.wrapping() - b.wrapping()); }
    friend WL_LANES lanes operator*(lanes a, lanes b) { return of(a.wrapping() * b.wrapping()); }
    friend WL_LANES lanes operator/(lanes a, lanes b) { return quotient(a, b); }
    friend WL_LANES lanes operator&(lanes a, lanes b) { return of(a.v & b.v); }
    friend WL_LANES lanes operator|(lanes a, lanes b) { return of(a.v | b.v); }
    friend WL_LANES lanes operator^(lanes a, lanes b) { return of(a.v ^ b.v); }
    friend WL_LANES lanes operator~(lanes a) { return of(~a.v); }

    WL_LANES lanes& operator+=(lanes b) { return *this = *this + b; }
    WL_LANES lanes& operator-=(lanes b) { return *this = *this - b; }
    WL_LANES lanes& operator*=(lanes b) { return *this = *this * b; }
    WL_LANES lanes& operator/=(lanes b) { return *this = *this / b; }
};

// Numbers of different types are compared in the type of their sum, as scalars are.
#define WL_LANES_COMPARISON(op) \
    template <typename A, typename B> WL_LANES mask operator op(lanes<A> a, lanes<B> b) \
    { \
        using Common = lanes<decltype(A() + B())>; \
        return mask::of(Common(a).v op Common(b).v); \
    } \
    template <typename A, typename B, wl::enable_if<__is_arithmetic(B)> = 0> WL_LANES mask operator op(lanes<A> a, B b) \
    { \
        return a op lanes<decltype(A() + B())>(b); \
    } \
    template <typename A, typename B, wl::enable_if<__is_arithmetic(A)> = 0> WL_LANES mask operator op(A a, lanes<B> b) \
    { \
        return lanes<decltype(A() + B())>(a) op b; \
    }

WL_LANES_COMPARISON(==)
WL_LANES_COMPARISON(!=)
WL_LANES_COMPARISON(<)
WL_LANES_COMPARISON(<=)
WL_LANES_COMPARISON(>)
WL_LANES_COMPARISON(>=)

#undef WL_LANES_COMPARISON

template <typename T> WL_LANES lanes<T> choose(mask which, lanes<T> a, wl::exactly<lanes<T>> b)
{
    if constexpr (__is_same(T, bool))
        return (which && a) || (!which && b);
    else
        return lanes<T>::of(which.flags() ? a.v : b.v);
}

// No processor divides vectors of integers, but a double holds the quotient of two 32-bit ones closely enough. A lane
// that is switched off may hold any divisor.
template <typename T> WL_LANES lanes<T> quotient(lanes<T> a, lanes<T> b)
{
    if constexpr (!__is_integral(T)) {
        return lanes<T>::of(a.v / b.v);
    } else {
        static_assert(sizeof(T) <= 4);
        const T least = __builtin_reduce_min(b.v);
        if (__builtin_constant_p(least) && least > 0)
            return lanes<T>::of(a.v / b.v);
        const mask negates = mask(wl::is_signed<T>) && b == static_cast<T>(-1);
        const lanes<T> safe = choose(b == 0 || negates, lanes<T>(1), b);
        return choose(negates, -a, lanes<T>(lanes<double>(a) / lanes<double>(safe)));
    }
}

}  // namespace wp

namespace wl {

using wp::lanes;
using wp::mask;

WL_LANES lanes<int> lane_numbers()
{
    lanes<int> numbers = 0;
    WL_UNROLLED for (int lane = 0; lane < WIDTH; ++lane)
        numbers.v[lane] = lane;
    return numbers;
}

WL_LANES lanes<int> counting_from(int first) { return first + lane_numbers(); }
WL_LANES mask first_lanes(int count) { return lane_numbers() < count; }

// The lanes that are on, in the order of their threads: `for (int lane : On { mask })`.
struct On {
    unsigned left;

    WL_LANES On(mask m) : left(m.bits()) { }
    WL_LANES On begin() const { return *this; }
    WL_LANES int end() const { return 0; }
    WL_LANES bool operator!=(int) const { return left != 0; }
    WL_LANES int operator*() const { return WL_LANES_RUN_BACKWARDS ? 31 - __builtin_clz(left) : __builtin_ctz(left); }
    WL_LANES void operator++() { left = WL_LANES_RUN_BACKWARDS ? left ^ (1u << **this) : left & (left - 1); }
};

}  // namespace wl
