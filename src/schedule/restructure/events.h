#pragma once

#include "analysis/graph/graph.h"
#include "schedule/restructure/isolate.h"

namespace warploom {

/// One store of a nest at a place that is data, or that several iterations share. Each iteration of the loops that
/// decide the place is an *event*, and its *key* is that place. The other loops only move the store along axes of their
/// own.
///
///   for t in 0..T { if at[t] >= 0 { for d in 0..D { y[at[t], d] += x[t, d] } } }
struct Events {
  std::vector<Index> indices;  ///< Of the events, in their order. Every loop counts from 0.
  std::vector<Index> rows;     ///< The other loops.
  Store store;
  Expr condition;             ///< Under which an event happens.
  std::vector<Expr> key;      ///< The subscripts that are not `rows`.
  std::vector<Expr> extents;  ///< Of their axes.
  Block sure_body;            ///< What is inside all those loops, for an event that is known to happen.
  Block reports;              ///< What reports an event whose place is out of bounds.
  Stmt nest;                  ///< With its loops counted from 0.

  Expr count() const;
  /// An event's place in their order, and its key's place among all keys.
  Expr number() const;
  Expr key_number() const;
  Expr key_count() const;
  /// The indices of the event with that number.
  Substitution of_number(const Expr& number) const;
  /// The store's target for the key with that number.
  Expr target_of(const Expr& key_number) const;
};

/// Of the only store to `buffer` in `nest`. Absent if ranges vary, or the place depends on what the nest writes.
std::optional<Events> events_of(const Stmt& nest, const std::string& buffer, Restructuring& context);

/// `body` inside a map for each index.
Block over_all(const std::vector<Index>& indices, Block body);

/// The events in the order of their keys. Those with one key keep their order, and those that do not happen come last.
class SortedEvents {
 public:
  /// Adds the nests that sort them to `host`. Those also make the reports.
  SortedEvents(const Events& events, Restructuring& context, Block& host);

  /// The number of the event at a position, and that of its key.
  Expr event_at(const Expr& position) const;
  Expr key_at(const Expr& position) const;
  /// Adds to `block` a binary search, and returns how many events have a lower key.
  Expr count_below(const Expr& key_number, Block& block) const;

 private:
  Restructuring& context_;
  Expr count_;
  int count_bits_;
  std::string keys_;
  std::string order_;
};

/// Reads a guarded row whatever its guard says, from row 0 if need be, so that the loads can be wide and early.
/// `indices` run along the row.
Expr with_rows_read(const Expr& term, const std::vector<Index>& indices, Restructuring& context, Block& lets);

/// Has each element collect the terms of its own events. Empty unless the subscripts can be solved for those.
///
///   before: for f, w { y[4 * f + w] += x[f, w] }
///   after:  for i { y[i] += the sum over b in 0..W / 4 of x[i // 4 - b, i % 4 + 4 * b], where that exists }
std::optional<Block> gather_events(const Events& events, Restructuring& context);

/// On a CPU: shares the events among threads, and carries a sum of `f32` in `f64`. Empty if it would do neither.
std::optional<Block> scatter_on_cpu(const Events& events, Restructuring& context);

/// The buffers from outside the statement that it stores to.
std::set<std::string> arrays_written_by(const Stmt& stmt);
/// Leaves out the stores that `is_dropped` accepts, with their bounds checks.
Block without_stores(const Block& block, const std::function<bool(const Store&)>& is_dropped);
/// Runs `in_order` at the sizes that fail the checks in `shared`, so that exported code serves those too.
Block or_in_order(Block shared, const Block& in_order, const Ranges& ranges);
/// Whether the loop, inside these maps, is long enough and has too little beside it to be left in order.
bool is_worth_sharing(const Stmt& loop, const std::vector<const For*>& maps, const Restructuring& context);
/// The same for a gather, which needs no sort, and so pays however few of the iterations are in order.
bool is_worth_gathering(const Stmt& loop, const std::vector<const For*>& maps, const Restructuring& context);

}  // namespace warploom
