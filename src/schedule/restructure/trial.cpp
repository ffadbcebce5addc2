#include "schedule/restructure/trial.h"

#include <cmath>

#include "common/facts.h"
#include "schedule/estimate/nest_time.h"
#include "schedule/nest/costs.h"
#include "schedule/nest/nest.h"
#include "schedule/patch/patch.h"
#include "schedule/regions.h"

namespace warploom {
namespace {

class TrialRun {
 public:
  explicit TrialRun(const Restructuring& context)
      : facts_(context.facts), values_(context.values), settings_(context.settings), names_(context.names) {
    values_.insert(context.host_indices.begin(), context.host_indices.end());
    arrays_.buffers = facts_.buffers;
  }

  double run(const Block& host) {
    double total = 0;
    for (const Stmt& stmt : host) {
      const auto* loop = as<For>(stmt);
      if (const auto* launch = as<Launch>(stmt)) {
        total += time_of_nest(*launch, counts_, arrays_, values_, *facts_.target).microseconds;
      } else if (loop != nullptr && loop->kind == LoopKind::map) {
        total += run(scheduled({stmt}));
      } else if (const auto* branch = as<If>(stmt); branch != nullptr && evaluate(branch->condition, values_) == 1) {
        const Facts outside = facts_;
        assume_of_sizes(branch->condition, facts_);
        total += run(branch->then);
        facts_.ranges = outside.ranges;
      } else if (as<Decl>(stmt) != nullptr || as<Let>(stmt) != nullptr || as<Check>(stmt) != nullptr) {
        learn_from(stmt, facts_, values_);
        if (const auto* decl = as<Decl>(stmt)) arrays_.buffers[decl->buffer.name] = decl->buffer;
      } else {
        return INFINITY;
      }
    }
    return total;
  }

 private:
  Block scheduled(const Block& nest) {
    // The counts point into the nest.
    nest_ = nest;
    counts_ = count_work(nest_, facts_.buffers, values_);
    const std::string name = names_.fresh("trial");
    if (const auto patches = choose_patches(nest, facts_, values_, settings_))
      return apply_patches(nest, *patches, facts_, name, names_);
    return apply_nest(nest, choose_nest(nest, facts_, values_, settings_), facts_, name, names_);
  }

  Facts facts_;
  Integers values_;
  const Settings& settings_;
  Names names_;
  KnownArrays arrays_;
  Block nest_;
  WorkCounts counts_;
};

double trips_inside(const Block& block, const Integers& values) {
  double trips = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    for (const Block* inner : blocks_of(stmt)) {
      const double within = trips_inside(*inner, values);
      trips += loop == nullptr ? within
                               : std::max(static_cast<double>(estimate(trip_count(*loop, {}), values)), 1.0) *
                                     std::max(within, 1.0);
    }
  }
  return trips;
}

}  // namespace

double trial_microseconds(const Block& host, const Restructuring& context) {
  try {
    return TrialRun(context).run(host);
  } catch (const Error&) {
    return INFINITY;  // A setting cannot hold for it.
  }
}

double innermost_trips(const Stmt& stmt, const Restructuring& context) {
  Integers values = context.values;
  values.insert(context.host_indices.begin(), context.host_indices.end());
  return trips_inside({stmt}, values);
}

}  // namespace warploom
