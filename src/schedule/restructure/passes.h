#pragma once

#include "schedule/restructure/isolate.h"

namespace warploom {

// The steps of `restructure`, in their order. Each rewrites one block of the host's statements.

/// Carries a reduction from one iteration of a map to the next, where its range only grows.
///
///   before: for i in 0..N map { s = 0; for j in 0..i + 1 { s += x[j] }; y[i] = s }
///   after:  s = 0; for i in 0..N sequential { s += x[i]; y[i] = s }
Block carry_running_reductions(Block host, Restructuring& context);

/// Works out ahead what each iteration would read from a counter that data picks, by sorting the iterations.
///
///   before: for t in 0..T { place[t] = n[e[t]]; n[e[t]] += 1 }
///   after:  seen[t] = n[e[t]] + the number of earlier t with this e[t]; place[t] = seen[t]; n[e[t]] += 1
Block rank_counters(Block host, Restructuring& context);

/// Lets threads share a loop that stores or adds floats at places that are data.
///
///   before: for t in 0..T { y[at[t]] = x[t] }       for t in 0..T { y[at[t]] += x[t] }
///   after:  last[at[t]] max= t                      sort t by at[t]
///           if last[at[t]] == t { y[at[t]] = x[t] } y[n] += the sum of x over the stretch of that order with the key n
Block share_scatters(Block host, Restructuring& context);

/// Gives each sort a nest of its own, and leaves out the places that nothing reads. On a CPU, writes it out as loops.
Block shape_sorts(Block host, Restructuring& context);

/// Gives each recurrence that will run as a scan a nest of its own. A copy that it updates in place joins it.
///
///   before: for c in 0..C { y[c] = x[c] }; last = y[0]; for c in 1..C { y[c] += last; last = y[c] }
///   after:  y[0] = x[0]; last = y[0]; for c in 1..C { y[c] = x[c] + last; last = y[c] }
Block isolate_scans(Block host, Restructuring& context);

}  // namespace warploom
