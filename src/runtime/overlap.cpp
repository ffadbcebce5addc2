#include "runtime/overlap.h"

#include <cstdlib>
#include <map>
#include <numeric>
#include <vector>

namespace warploom {
namespace {

/// The sums of `step * count` over some steps, where each count runs from 0 to its own limit.
class Sums {
 public:
  void add(std::int64_t step, std::int64_t limit) {
    if (step != 0 && limit > 0) limits_[std::abs(step)] += limit;
  }

  bool may_reach(std::int64_t total) {
    Term smaller;
    for (const auto& [step, limit] : limits_) {
      terms_.push_back(
          {step, limit, smaller.reach_below + smaller.step * smaller.limit, std::gcd(smaller.divisor, step)});
      smaller = terms_.back();
    }
    return search(terms_.size(), total);
  }

 private:
  struct Term {
    std::int64_t step = 0;
    std::int64_t limit = 0;
    std::int64_t reach_below = 0;  ///< The largest sum of the smaller steps.
    std::int64_t divisor = 0;      ///< Of this step and the smaller ones.
  };

  /// Picks the count of the largest of the first `count` steps.
  bool search(std::size_t count, std::int64_t total) {
    if (count == 0 || total < 0) return total == 0;
    const Term& term = terms_[count - 1];
    if (total % term.divisor != 0) return false;
    const std::int64_t fewest = (std::max<std::int64_t>(total - term.reach_below, 0) + term.step - 1) / term.step;
    for (std::int64_t taken = std::min(term.limit, total / term.step); taken >= fewest; --taken) {
      if (--budget_ < 0 || search(count - 1, total - taken * term.step)) return true;
    }
    return false;
  }

  std::map<std::int64_t, std::int64_t> limits_;
  std::vector<Term> terms_;
  int budget_ = 1 << 20;
};

void add_bytes_of(const Tensor& tensor, Sums& sums) {
  const int bytes = bytes_of(tensor.type);
  sums.add(1, bytes - 1);
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    sums.add(tensor.strides[axis] * bytes, tensor.shape[axis] - 1);
  }
}

}  // namespace

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (element_count(a.shape) == 0 || element_count(b.shape) == 0) return false;
  // A shared byte lies some way above a's lowest and some way below b's highest; the two ways make up the distance.
  Sums sums;
  add_bytes_of(a, sums);
  add_bytes_of(b, sums);
  const std::int64_t lowest = reinterpret_cast<std::intptr_t>(a.data) + footprint_of(a).begin;
  const std::int64_t highest = reinterpret_cast<std::intptr_t>(b.data) + footprint_of(b).end - 1;
  return sums.may_reach(highest - lowest);
}

bool may_overlap_itself(const Tensor& tensor) {
  if (element_count(tensor.shape) == 0) return false;
  // Two indices that meet first differ on some axis, by 1 or more; on each later one they differ by any amount.
  for (std::size_t first = 0; first < tensor.shape.size(); ++first) {
    if (tensor.shape[first] == 1) continue;
    Sums sums;
    sums.add(tensor.strides[first], tensor.shape[first] - 2);
    std::int64_t total = -std::abs(tensor.strides[first]);
    for (std::size_t axis = first + 1; axis < tensor.shape.size(); ++axis) {
      sums.add(tensor.strides[axis], 2 * (tensor.shape[axis] - 1));
      total += std::abs(tensor.strides[axis]) * (tensor.shape[axis] - 1);
    }
    if (sums.may_reach(total)) return true;
  }
  return false;
}

}  // namespace warploom
