#pragma once

#include "schedule/restructure/isolate.h"

namespace warploom {

/// What the model of loop nests expects of some of the host's statements on a GPU, in microseconds: declarations, and
/// maps that become a launch each. Infinite if there is anything else. Each nest is scheduled for this, which takes
/// about a millisecond.
double trial_microseconds(const Block& host, const Restructuring& context);

/// The trips of all the statement's loops that hold no further loop, in this call.
double innermost_trips(const Stmt& stmt, const Restructuring& context);

}  // namespace warploom
