// Neighbouring threads in lanes.
#pragma once

namespace wl {

// Like `Rows::each`, but along `LanesAxis` it calls `body(thread, on)` once for a group, with the first lane's index.
// With `TellsFull`, the body is compiled a second time for the groups that are full.
template <int Axes, bool Backwards, int LanesAxis, bool TellsFull, int Axis = 0, typename Body>
WL_INLINE void each_group(Rows rows, const Grid& grid, const Body& body, Thread thread = {}, mask on = true)
{
    if constexpr (Axis == Axes) {
        body(thread, on);
    } else {
        const auto run = [&](int index, mask group) WL_INLINE_LAMBDA {
            // Parts begin at whole groups. The mask lets the compiler know.
            thread.index[Axis] = Axis == LanesAxis ? index & -WIDTH : index;
            each_group<Axes, Backwards, LanesAxis, TellsFull, Axis + 1>(rows, grid, body, thread, group);
        };
        const int first = Axis == 0 ? rows.begin & NOT_NEGATIVE : 0, last = Axis == 0 ? rows.end : grid.dim[Axis];
        if constexpr (Axis != LanesAxis) {
            for (int i = first; i < last; ++i)
                run(Backwards ? first + (last - 1 - i) : i, on);
        } else if constexpr (TellsFull && !Backwards) {
            int i = first;
            for (; i <= last - WIDTH; i += WIDTH)
                run(i, true);
            if (i < last)
                run(i, first_lanes(last - i));
        } else {
            const int groups = (last - first - 1) / WIDTH + 1;
            for (int group = 0; group < groups; ++group) {
                const int i = first + WIDTH * (Backwards ? groups - 1 - group : group);
                run(i, first_lanes(last - i));
            }
        }
    }
}

}  // namespace wl
