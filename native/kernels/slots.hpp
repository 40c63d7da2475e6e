// Drawing slots, and converting between slots and coordinates.
#pragma once

#include <vector>

#include "kernels/span.hpp"

namespace relive {

void draw_uniform(int64_t limit, uint64_t seed, Span<int64_t> slots);

// The places from `first` on of a shuffle of range(limit).
void draw_shuffled(int64_t first, int64_t limit, uint64_t seed, Span<int64_t> slots);

void consecutive(int64_t first, int64_t capacity, Span<int64_t> slots);

// Coordinate `d` of slot `i` goes to `coordinates[d][i * stride]`: the row, then one for each lane
// dimension. A negative slot gives -1 throughout.
void unravel(SlotSpan slots, Span<const int64_t> lane_shape, int64_t* const* coordinates, int64_t stride);

// The (row, lane) pairs of the slots from row `first` on, wrapping around at `period`.
void rows_and_lanes(int64_t first, int64_t period, int64_t lanes, Span<int64_t> pairs);

// The inverse of `unravel`, for an array of `shape` and coordinates side by side. Any negative one gives -1.
void ravel(Span<const int64_t> coordinates, Span<const int64_t> shape, Span<int64_t> slots);

}  // namespace relive
