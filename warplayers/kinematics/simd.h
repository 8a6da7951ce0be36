// Warp's float vec3 and quat arithmetic in SIMD registers, for the kinematics kernels on the CPU.
//
// Left to itself, Clang keeps this arithmetic scalar and fuses no multiply with an add, which takes twice as long. These
// overloads are preferred to Warp's templates, and agree with them to rounding. The kernels are right without them:
// the arithmetic of doubles and of dual numbers, and everything on CUDA, is Warp's own.

#define WL_SIMD static inline __attribute__((always_inline))
#define WL_FUSED _Pragma("clang fp contract(fast)")

namespace wp {
namespace simd {

typedef float Lanes __attribute__((ext_vector_type(4), aligned(4)));
using Vector = vec_t<3, float>;
using Quaternion = quat_t<float>;

// A vector's last lane is left undefined, so that it can stay in its register from one operation to the next.
WL_SIMD Lanes lanes(const Vector& v)
{
    typedef float Three __attribute__((ext_vector_type(3)));
    const Three three = { v.c[0], v.c[1], v.c[2] };
    return __builtin_shufflevector(three, three, 0, 1, 2, -1);
}
WL_SIMD Lanes lanes(const Quaternion& q) { return Lanes { q.x, q.y, q.z, q.w }; }
WL_SIMD Vector vector(Lanes l) { return Vector(l.x, l.y, l.z); }
WL_SIMD Quaternion quaternion(Lanes l) { return Quaternion(l.x, l.y, l.z, l.w); }

WL_SIMD Lanes read(const void* address)
{
    Lanes l;
    __builtin_memcpy(&l, address, sizeof(l));
    return l;
}

WL_SIMD Lanes cross(Lanes a, Lanes b) { WL_FUSED return (a * b.yzxw - a.yzxw * b).yzxw; }

// The quaternion of a half angle of at most 1.6, by Chebyshev fits: exact to float, and far cheaper than the C library.
WL_SIMD Lanes turn(Lanes axis, float half)
{
    WL_FUSED const Lanes t = (Lanes)half * half;
    const auto pair = [](float sine, float cosine) { return Lanes { sine, sine, sine, cosine }; };
    Lanes fit = pair(-2.4044434e-8f, -2.6251312e-7f);
    fit = fit * t + pair(2.753489e-6f, 2.4772546e-5f);
    fit = fit * t + pair(-1.9841065e-4f, -1.3888624e-3f);
    fit = fit * t + pair(8.3333327e-3f, 4.1666658e-2f);
    fit = fit * t + pair(-0.16666667f, -0.5f);
    Lanes first = half * axis;
    first.w = 1.0f;
    return first + first * t * fit;
}

static __attribute__((noinline, cold)) Lanes many_turns(Lanes axis, float half)
{
    Lanes result = sinf(half) * axis;
    result.w = cosf(half);
    return result;
}

}  // namespace simd

// These kernels use no negative index, and their arrays are contiguous.
template <typename T> WL_SIMD T* address(const array_t<T>& array, int i) { return array.data + i; }
template <typename T> WL_SIMD void array_store(const array_t<T>& array, int i, T value) { array.data[i] = value; }

// One read of all four numbers, where Clang would make two and then shuffle them together.
WL_SIMD simd::Quaternion load(simd::Quaternion* address, const array_t<simd::Quaternion>&, int)
{
    return simd::quaternion(simd::read(address));
}

WL_SIMD simd::Vector add(simd::Vector a, simd::Vector b)
{
    WL_FUSED return simd::vector(simd::lanes(a) + simd::lanes(b));
}

WL_SIMD simd::Vector sub(simd::Vector a, simd::Vector b)
{
    WL_FUSED return simd::vector(simd::lanes(a) - simd::lanes(b));
}

WL_SIMD simd::Vector mul(float s, simd::Vector v) { WL_FUSED return simd::vector(s * simd::lanes(v)); }

WL_SIMD simd::Vector cross(simd::Vector a, simd::Vector b)
{
    return simd::vector(simd::cross(simd::lanes(a), simd::lanes(b)));
}

WL_SIMD simd::Quaternion mul(const simd::Quaternion& left, const simd::Quaternion& right)
{
    WL_FUSED const simd::Lanes a = simd::lanes(left), b = simd::lanes(right), flip = { 1, 1, 1, -1 };
    return simd::quaternion((a.wwww * b - a.zxyz * b.yzxz) + flip * (a.xyzx * b.wwwx + a.yzxy * b.zxyy));
}

// For a unit quaternion.
WL_SIMD simd::Vector quat_rotate(const simd::Quaternion& rotation, const simd::Vector& vector)
{
    WL_FUSED const simd::Lanes q = simd::lanes(rotation), v = simd::lanes(vector);
    const simd::Lanes inner = q.wwww * v + simd::cross(q, v);
    return simd::vector(v + 2.0f * simd::cross(q, inner));
}

WL_SIMD simd::Quaternion quat_from_axis_angle(const simd::Vector& axis, float angle)
{
    constexpr double pi = 3.14159265358979323846;
    const float half = 0.5f * angle, square = half * half;
    if (__builtin_expect(square < 2.56f, 1))
        return simd::quaternion(simd::turn(simd::lanes(axis), half));
    if (!(square < 1e12f))
        return simd::quaternion(simd::many_turns(simd::lanes(axis), half));
    const int turns = static_cast<int>(half * (1 / pi) + __builtin_copysign(0.5, half));
    const float sign = 1 - 2 * (turns & 1);
    return simd::quaternion(sign * simd::turn(simd::lanes(axis), half - turns * pi));
}

}  // namespace wp

#undef WL_SIMD
#undef WL_FUSED
