// erf and erfc.
#pragma once

#include "elementary_exponential.h"

namespace wl::elementary {

// erfc(a) for a >= 0, as exp(-a^2) / (1 + a h). As h only goes from 2 / sqrt(pi) to sqrt(pi), the rounding of its
// variable does no harm. That of a^2 would, so the square is exact.
WL_ELEMENTARY V upper_tail(V a)
{
    a = at_most(a, Traits<V>::IS_SINGLE ? 10.1 : 27.3);  // From here on, the result is zero.
    const V t = (a - 3) / (a + 3);
    V h;  // A polynomial in t, for all of that range.
    if constexpr (Traits<V>::IS_SINGLE)
        h = polynomial(t, {
            1.5288521, 0.33617002, -0.0997027, -0.009242155, 0.025255721, -0.007761677, -0.0043799523, 0.0036396002,
            0.00048814173, -0.00067286537 });
    else
        h = polynomial(t, {
            1.5288520835389392, 0.3361699728199946, -0.09969972202013519, -0.009239989996987169, 0.025206521373084306,
            -0.00779668470483529, -0.004104917414333351, 0.003862570988048461, -9.603977674272443e-05,
            -0.0011810467400823691, 0.0004047897196383382, 0.0002508072760817101, -0.00019868641272527797,
            -2.318271715311044e-05, 6.68114068200151e-05, -1.017882877957501e-05, -1.728838154593615e-05,
            7.214512313539786e-06, 3.3989256442032172e-06, -2.767782714742506e-06, -5.184622137470476e-07,
            7.352102025243003e-07, 9.997860087301866e-08, -1.0829759090167072e-07, -2.3641011005523462e-08 });
    const Sum<V> square = exact_product(a, a);
    const Whole<V> n = round_product(square.high, -LOG2_E, 2 * Traits<V>::BIAS);
    const V r = minus_ln_2_times(-square.high, n.value) - square.low;
    return scale((1 + multiply_add(r * r, exp_tail(r), r)) / multiply_add(a, h, 1), n.bits);
}

WL_ELEMENTARY V erfc(V x)
{
    const V tail = upper_tail(magnitude(x));
    return x < 0 ? 2 - tail : tail;
}

// One formula serves the whole range: erf(a) = 1 - exp(-u), where u = -log(erfc(a)) = n ln 2 + r.
WL_ELEMENTARY V single_erf(V a)
{
    a = at_most(a, 3.95);  // From here on, the result is 1.
    // The polynomial is u / a - 1.
    const V u = multiply_add(a, polynomial(a, {
        0.12837921, 0.63661647, 0.102814406, -0.019321725, 0.00020576738, 0.0012516815, -0.00038096818,
        4.0702336e-05 }), a);
    const Whole<V> n = round_product(u, -LOG2_E, Traits<V>::BIAS);
    const V minus_r = multiply_add(n.value, -LN_2, -u), p = power_of_two<V>(n.bits);
    return multiply_add(-p, multiply_add(minus_r * minus_r, exp_tail(minus_r), minus_r), 1 - p);
}

WL_ELEMENTARY V double_erf(V a)
{
    const Mask<V> is_large = a > 1;
    V result = 0;
    if (any(~is_large)) {
        // erf(a) / a - 1 for a <= 1
        const V tail = polynomial(a * a, {
            0.12837916709551256, -0.3761263890318352, 0.11283791670944185, -0.026866170643111566, 0.005223977606119294,
            -0.0008548325929353487, 0.00012055293578051961, -1.4924712323857439e-05, 1.6447131837960638e-06,
            -1.6206315781392386e-07, 1.371098907036361e-08, -7.779484537480619e-10 });
        result = multiply_add(a, tail, a);
    }
    return any(is_large) ? (is_large ? 1 - upper_tail(at_most(a, 6)) : result) : result;
}

WL_ELEMENTARY V erf(V x)
{
    if constexpr (Traits<V>::IS_SINGLE)
        return with_sign_of(x, single_erf(magnitude(x)));
    else
        return with_sign_of(x, double_erf(magnitude(x)));
}

}  // namespace wl::elementary
