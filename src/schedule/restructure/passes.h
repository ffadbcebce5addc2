#pragma once

#include "schedule/restructure/isolate.h"

namespace warploom {

// The steps of `restructure`, in their order. Each rewrites one block of the host's statements.

/// Gives a triangle of sums the indices of its array, where slices have counted from its diagonal. It may be a product.
///
///   before: for i { for j in 0..N - i { y[i, i + j] = the sum over k of x[k, i] * x[k, i + j] } }
///   after:  for i { for j in i..N { y[i, j] = the sum over k of x[k, i] * x[k, j] } }
Block straighten_triangles(Block host, Restructuring& context);

/// Multiplies neighbouring groups of a batch of tiny, deep products as one, and keeps the blocks on its diagonal. The
/// operands are then read in whole cache lines.
///
///   before: for g, i in 0..4, j in 0..4 { y[g, i, j] = the sum over k of a[k, 4 * g + i] * b[k, 4 * g + j] }
///   after:  the same for 16 groups at once, into all[g // 16, 0..64, 0..64]; then y = the diagonal blocks of all
Block join_small_groups(Block host, Restructuring& context);

/// Where a few padded rows each have much work, runs over their whole room. The chip can then share their positions.
///
///   before: for b { for t in 0..min(n[b], T) { for d { ... } } }
///   after:  for b, t in 0..T { if t < n[b] { for d { ... } } }
Block run_over_padding(Block host, Restructuring& context);

/// Leaves to the host a map whose iterations each have large temporaries and enough work for the whole chip.
Block take_heavy_maps_in_turn(Block host, Restructuring& context);

/// Computes a large temporary where it is read, if it comes cheaply from arrays that are much smaller.
///
///   before: for i, j { r[i, j] = the sum over c in 0..2 of x[i, c] * x[j, c] }; for i, j { y[i] += exp(r[i, j]) }
///   after:  for i, j { let r = x[i, 0] * x[j, 0] + x[i, 1] * x[j, 1]; y[i] += exp(r) }
Block recompute_temporaries(Block host, Restructuring& context);

/// Has one loop run over the entries of all rows, where rows that overlapped would have to run in order. Offsets that
/// ascend give the same iterations in the same order. For any others, the loops still run as written.
///
///   before: for r { for p in start[r]..start[r + 1] { y[column[p]] += a[p] * x[r] } }
///   after:  row_of[p] = a binary search; for p { if 0 <= row_of[p] { y[column[p]] += a[p] * x[row_of[p]] } }
Block run_over_entries(Block host, Restructuring& context);

/// Reduces ahead the aligned stretches of long rows whose ranges are data, so that no row keeps its threads for long.
Block balance_rows(Block host, Restructuring& context);

/// Takes a reduction over a corner of a matrix one axis at a time, so that each can become a running one.
///
///   before: for i, j { s[i, j] = the sum over a in 0..i + 1, b in 0..j + 1 of x[a, b] }
///   after:  for a, j { t[a, j] = the sum over b in 0..j + 1 of x[a, b] }; s[i, j] = the sum over a of t[a, j]
Block separate_corner_sums(Block host, Restructuring& context);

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

/// Runs side by side the iterations of a loop that add to the same arrays, where one alone cannot fill the chip. Each
/// adds to a part of its own, or shares one with a few others if the parts would be too large.
///
///   before: for p reduction { for t { s = f(s, z[p, t]); mean[t] += s } }
///   after:  for p map { for t { s = f(s, z[p, t]); parts[t, p] = s } }; for t { for p { mean[t] += parts[t, p] } }
Block take_totals_in_parts(Block host, Restructuring& context);

/// Where many points each sort a few keys and use that order at once, has each do so by a network in its registers.
Block sort_in_registers(Block host, Restructuring& context);

/// Gives each sort a nest of its own, and leaves out the places that nothing reads. On a CPU, writes it out as loops.
Block shape_sorts(Block host, Restructuring& context);

/// Gives each recurrence that will run as a scan a nest of its own. A copy that it updates in place joins it.
///
///   before: for c in 0..C { y[c] = x[c] }; last = y[0]; for c in 1..C { y[c] += last; last = y[c] }
///   after:  y[0] = x[0]; last = y[0]; for c in 1..C { y[c] = x[c] + last; last = y[c] }
Block isolate_scans(Block host, Restructuring& context);

/// Runs a recurrence in two dimensions by diagonals, whose points are independent.
///
///   before: for i, j { c[i, j] = f(c[i - 1, j], c[i, j - 1]) }
///   after:  for d { for i map { c[i, d - i] = f(c[i - 1, d - i], c[i, d - i - 1]) } }
Block skew_to_wavefronts(Block host, Restructuring& context);

/// On a CPU, cuts a long scan with few points into a part for each thread. Three nests summarise the parts, find their
/// first states, and run them. Empty if the nest is no scan, or would not gain.
std::optional<Block> scan_on_cpu(const Stmt& nest, Restructuring& context);

/// Stores what each long row adds to a total, so that teams share the rows and a second launch adds those up.
///
///   before: for r reduction { s = the sum over c of x[r, c]; loss += log(s) }
///   after:  for r map { s = the sum over c of x[r, c]; rows[r] = log(s) }; for r reduction { loss += rows[r] }
Block separate_row_totals(Block host, Restructuring& context);

/// Gives each pass over the same data a launch of its own, where the points are too few to fill the chip or their rows
/// too long to stay on it. Many blocks can then share each point.
///
///   before: for c { s = 0; for r { s += x[r, c] }; for r { y[r, c] = x[r, c] / s } }
///   after:  for c { s[c] = 0; for r { s[c] += x[r, c] } }; for c, r { y[r, c] = x[r, c] / s[c] }
Block separate_passes(Block host, Restructuring& context);

/// Makes one nest of a batch of small problems, or of an update in place, and gives each point its own arrays.
///
///   before: for k in 0..N { for b, i { a[b, i] = f(a[b, i], a[b, k]) } }
///   after:  for b { decl kept[64] shared; kept = a[b]; for k { for i { ... kept ... } }; a[b] = kept }     if N == 64
Block keep_on_chip(Block host, Restructuring& context);

/// Gives each pass of a nest a launch of its own, where the passes have different shapes and the model finds that
/// faster. One launch shares out only the maps that all its passes have in common.
///
///   before: for d { for t, b { u[t, b, d] = ... }; for n { w[d, n] = the sum over t, b of ... } }
///   after:  for d, t, b { u[t, b, d] = ... }; for d, n { w[d, n] = the sum over t, b of ... }
Block separate_unlike_passes(Block host, Restructuring& context);

/// Readies sums over windows for patches. One that shares its nest with other loops gets a nest of its own. One that
/// has few points and runs over all positions, as the gradient of a filter does, is taken in parts.
///
///   before: for s { for b, q { w[s] += x[b, q + s] * y[b, q] } }
///   after:  for b, s { for q { parts[b, s] += x[b, q + s] * y[b, q] } }; for s { for b { w[s] += parts[b, s] } }
Block separate_windows(Block host, Restructuring& context);

/// Copies a small input into the order of the nest's largest array, where the model finds that faster.
///
///   before: for p, c { y[p, c] = the sum over r of x[p + r, c] * w[c, r] }
///   after:  for r, c { v[r, c] = w[c, r] }; for p, c { y[p, c] = the sum over r of x[p + r, c] * v[r, c] }
Block reorder_small_inputs(Block host, Restructuring& context);

/// Has one point do all iterations of a short map, where those read the same elements of a large array.
///
///   before: for c in 0..2, i { y[c, i] = m[c, 0] * x[0, i] + m[c, 1] * x[1, i] }
///   after:  for i { y[0, i] = m[0, 0] * x[0, i] + m[0, 1] * x[1, i]; y[1, i] = m[1, 0] * x[0, i] + ... }
Block write_out_short_maps(Block host, Restructuring& context);

/// Gives a nest a version for the sizes of this call, where knowing them allows a better patch or partial sums.
Block fix_short_sizes(Block host, Restructuring& context);

/// Sums the columns of an array in the pass that goes along its rows, as a norm's gradient needs.
///
///   before: for r map { ...; for c map { y[r, c] = f(x[r, c]) } }; for c map { w[c] = the sum over r of x[r, c] }
///   after:  for g map { for r in g..R step G { ...; for c map { ...; parts[g, c] += x[r, c] } } }; w = the sum of
///   parts
Block join_column_sums(Block host, Restructuring& context);

/// For one of the host's loops over chunks. Takes a short last chunk apart, so that sizes alone decide each map's
/// range.
///
///   before: for c in 0..(T + 31) // 32 { for t in 0..min(T - 32 * c, 32) map { ... } }
///   after:  for c in 0..T // 32 { for t in 0..32 map { ... } }; if 0 < T % 32 { for t in 0..T % 32 map { ... } }
Block peel_last_chunk(const Stmt& stmt, Restructuring& context);

/// Last, on the whole program: drops the nests whose results nothing reads, and gives the short fills one launch.
Block join_fills(Block host, Restructuring& context);

}  // namespace warploom
