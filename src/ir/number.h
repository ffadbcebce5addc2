#pragma once

#include <cstdint>

#include "ir/type.h"

namespace warploom {

/// The value that a cast to the float `type` gives: the nearest, ties to even. `f8` saturates; the others overflow to
/// infinity.
double round_to(Type type, double value);
/// The value that a cast to the integer or boolean `type` gives: truncated and saturated, with NaN giving 0 (or true).
std::int64_t truncate_to(Type type, double value);
/// The value that a cast from another integer gives: its low bits (or whether any bit is set).
std::int64_t wrap_to(Type type, std::int64_t value);

/// The bit pattern of `round_to(type, value)`.
std::uint64_t encode(Type type, double value);
double decode(Type type, std::uint64_t bits);

/// The bit pattern of one element in memory, aligned or not.
std::uint64_t read_bits(Type type, const void* from);

// One element of any type in memory, aligned or not, converted as by a cast.
double read_real(Type type, const void* from);
std::int64_t read_integer(Type type, const void* from);
void write_real(Type type, void* to, double value);
void write_integer(Type type, void* to, std::int64_t value);

}  // namespace warploom
