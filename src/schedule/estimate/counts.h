#pragma once

#include "ir/evaluate.h"
#include "ir/stmt.h"

namespace warploom {

/// A sum whose term multiplies two factors that are both read from arrays.
struct CountedProduct {
  SourceSpan span;
  std::array<Type, 2> types = {};    ///< Of the factors, before they are widened.
  std::array<double, 2> sides = {};  ///< The points of the independent loops that only one factor depends on.
  double depth = 1;                  ///< The terms of each sum.
  double multiply_adds = 0;          ///< Without those that a mask may discard.
  bool is_masked = false;            ///< A condition surrounds the term.
  std::string uneven_index;          ///< Of a loop around it whose range depends on data or on another index.
};

struct CountedLoop {
  const For* loop = nullptr;
  SourceSpan span;
  double trips = 0;  ///< The mean.
  bool has_data_bounds = false;
};

/// What an integer array that bounds a loop is taken to hold: `first + step * i` at element `i`.
struct GuessedBounds {
  double first = 0;
  double step = 0;
};

/// What analysed Loops must do at given sizes. Ranges between neighbouring elements of an array are taken to share an
/// axis evenly, and other ranges and masks that come from data to cover half of it.
struct WorkCounts {
  std::map<std::string, double> bytes_read;  ///< Each element counts once. Arrays that the block declares are left out.
  std::map<std::string, double> bytes_written;
  std::vector<CountedProduct> products;
  double other_operations = 0;
  std::vector<CountedLoop> loops;
  std::map<std::string, GuessedBounds> guesses;
  bool depends_on_data = false;
};

/// The result points into `block`.
WorkCounts count_work(const Block& block, const std::map<std::string, Buffer>& buffers, const Integers& values);

/// Of a dense array of the buffer's shape.
double bytes_in(const Buffer& buffer, const Integers& values);

/// How often a loop runs from `begin` to `end`.
double trips_between(std::int64_t begin, std::int64_t end, std::int64_t step);

/// Whether a usual call never takes the branch: it is marked so, or does nothing but report a bad access.
bool is_unusual(const If& branch);

}  // namespace warploom
