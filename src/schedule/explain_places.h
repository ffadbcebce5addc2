#pragma once

#include "analysis/graph/graph.h"
#include "common/problem.h"

namespace warploom {

// The lines of `explain` that say where a loop went, in the words that every kind of schedule shares.

inline constexpr const char* not_worth_sharing = "it could be shared, but that would cost more than it gains";

inline Decision placed(const std::string& index, std::string place, std::string reason) {
  return {"for " + index, std::move(place), std::move(reason)};
}

inline Decision placed(const For& loop, std::string place, std::string reason) {
  return placed(loop.index->name, std::move(place), std::move(reason));
}

inline void add_placed(std::vector<Decision>& lines, const std::vector<Index>& group, const std::string& place,
                       const std::string& reason) {
  for (const Index& index : group) lines.push_back(placed(index.name, place, reason));
}

}  // namespace warploom
