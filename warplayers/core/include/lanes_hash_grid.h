// The sweep of passes/lanes/sweeps.py.
#pragma once

namespace wl {

// Each lane's run of the grid's order goes from `begin` to `end`. This is the first place from `place` on that is in one,
// or `LARGEST_INT` if none is.
WL_LANES int next_in_a_run(mask on, lanes<int> begin, lanes<int> end, int place)
{
    const lanes<int> first = wp::choose(begin > place, begin, lanes<int>(place));
    return __builtin_reduce_min(wp::choose(on && first < end, first, lanes<int>(LARGEST_INT)).v);
}

// Moves all lanes on to their next rows. False if none has any.
template <typename Query> WL_ACCESS bool next_runs(mask on, Each<Query>& queries, lanes<int>& begin, lanes<int>& end)
{
    bool has_more = false;
    int begins[WIDTH] = {}, ends[WIDTH] = {};
    for (int lane : On(on)) {
        GridRows& rows = queries.at[lane].rows;
        // An earlier loop may have left the query within a row.
        if (rows.at < rows.end || rows.next_run()) {
            has_more = true;
            ends[lane] = rows.end - rows.order;
            begins[lane] = least(rows.at - rows.order, ends[lane]);
            rows.at = rows.end;
        }
    }
    memcpy(&begin, begins, sizeof(begins));
    memcpy(&end, ends, sizeof(ends));
    return has_more;
}

// Takes the next point that any lane's query yields. When there is none, all lanes take part, and so leave the loop.
template <typename Query>
WL_ACCESS void sweep(
    mask on, Each<Query>& queries, lanes<int>& begin, lanes<int>& end, int& place, wp::uint64 grid, mask& takes_part,
    bool& has_more, int& point)
{
    has_more = true;
    takes_part = begin <= place && end > place;
    if (!WL_LIKELY(wp::any_of(on && takes_part))) {
        for (; (place = next_in_a_run(on, begin, end, place)) == LARGEST_INT; place = 0) {
            if (!next_runs(on, queries, begin, end)) {
                takes_part = true, has_more = false;
                return;
            }
        }
        takes_part = begin <= place && end > place;
    }
    point = grid_header(grid).order()[place++] & NOT_NEGATIVE;
}

}  // namespace wl
