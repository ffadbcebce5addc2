#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "schedule/sort/sort_builder.h"

namespace warploom {
namespace {

/// A thread takes the entries that differ in so many bits of their place, and does those steps in registers.
constexpr int held_bits = 3;
constexpr int held_entries = 1 << held_bits;
constexpr std::int64_t fewest_block_entries = 1024;

/// An entry is a key with its index, so no two are equal. They share one word if they fit.
class NetworkBuilder {
 public:
  NetworkBuilder(SortBuilder& builder, std::int64_t network)
      : builder_(builder),
        draft_(builder.draft),
        size_(std::max<std::int64_t>(network, held_entries)),
        levels_(std::countr_zero(static_cast<std::uint64_t>(size_))),
        entries_(std::max(size_, fewest_block_entries)) {
    const int bits = builder.key.width + levels_;
    types_ = {bits < 32 ? Type::i32 : Type::i64};
    if (bits >= 64) types_.push_back(Type::i32);
  }

  void build(const std::string& name) {
    draft_.host.push_back({Check{less_equal(builder_.extent, size_),
                                 fmt::format("this kernel was compiled to sort up to {} keys", size_)}});
    Block body;
    for (const Type type : types_) {
      shared_.push_back(draft_.names.fresh("entries"));
      body.push_back(declare(shared_.back(), type, {entries_ + entries_ / held_entries}, Space::shared));
    }
    append(body, {each_entry(&NetworkBuilder::load_entry), effect("sync_block"), sort(),
                  each_entry(&NetworkBuilder::store_entry)});
    builder_.add_launch(name, ceil_div(builder_.rows, entries_ / size_), threads(), std::move(body));
  }

 private:
  int threads() const { return static_cast<int>(entries_ / held_entries); }

  /// A gap after each thread's entries spreads neighbouring threads over the banks.
  Expr in_shared(std::size_t word, const Expr& place) const {
    return load(shared_[word], types_[word], {place + udiv(place, held_entries)});
  }

  /// Neighbouring threads take neighbouring entries.
  Stmt each_entry(Block (NetworkBuilder::*work)(const Expr&, const Expr&, const Expr&)) {
    const Expr nth = draft_.fresh("nth", Type::i32);
    const Expr place = draft_.fresh("place", Type::i32);
    const Expr row = cast(Type::i64, draft_.geometry().id(Level::grid_x)) * (entries_ / size_) + udiv(place, size_);
    Block body = {let(place, nth * threads() + thread_)};
    append(body, (this->*work)(place, row, cast(Type::i64, umod(place, size_))));
    return unrolled(nth, held_entries, std::move(body));
  }

  Block load_entry(const Expr& place, const Expr& row, const Expr& index) {
    Block real = builder_.at_row(row);
    const Expr bits = cast(types_[0], builder_.key_at(index));
    const int width = builder_.key.width;
    if (types_.size() == 1) {
      real.push_back(assign(in_shared(0, place), entry_of({bits, width}, index, levels_, types_[0])));
    } else {
      // Entries are compared as signed numbers.
      real.push_back(
          assign(in_shared(0, place), width == 64 ? binary(Op::bit_xor, bits, identity_of(Op::max, Type::i64)) : bits));
      real.push_back(assign(in_shared(1, place), index));
    }
    Block padding;
    for (std::size_t word = 0; word < types_.size(); ++word)
      padding.push_back(assign(in_shared(word, place), identity_of(Op::min, types_[word])));
    return {{If{both(less(row, builder_.rows), less(index, builder_.extent)), real, padding}}};
  }

  Block store_entry(const Expr& place, const Expr& row, const Expr& rank) {
    Block body = builder_.at_row(row);
    const Expr index = draft_.fresh("index");
    body.push_back(let(index, binary(Op::bit_and, in_shared(types_.size() - 1, place), size_ - 1)));
    append(body, builder_.put(rank, index));
    return guarded(both(less(row, builder_.rows), less(rank, builder_.sort.limit)), body);
  }

  /// Level `k` merges pairs of sorted stretches into stretches of `2^k`, by a step for each lower bit, highest first.
  Stmt sort() {
    const Expr level = draft_.fresh("level", Type::i32);
    const Expr top = draft_.fresh("top", Type::i32);
    const Expr low = draft_.fresh("low", Type::i32);
    const Expr first = draft_.fresh("first", Type::i32);
    const auto shifted = [](const Expr& value, const Expr& bits) { return binary(Op::shift_left, value, bits); };
    const Expr upper = binary(Op::shift_right, thread_, low);
    Block round = {let(low, maximum(top - held_bits, 0)),
                   let(first, shifted(upper, low + held_bits) + thread_ - shifted(upper, low))};
    const Expr nth = draft_.fresh("nth", Type::i32);
    Block fetch;
    Block put_back;
    for (std::size_t word = 0; word < types_.size(); ++word) {
      held_.push_back(draft_.names.fresh("held"));
      round.push_back(declare(held_.back(), types_[word], {held_entries}));
      fetch.push_back(assign(held(word, nth), in_shared(word, first + shifted(nth, low))));
      put_back.push_back(assign(in_shared(word, first + shifted(nth, low)), held(word, nth)));
    }
    round.push_back(unrolled(nth, held_entries, fetch));
    // Stretches go up and down in turn. At the last level this bit is past the row, so all go up.
    const auto descends = [&](const Expr& place, const Expr& at_level) {
      return binary(Op::not_equal, binary(Op::bit_and, binary(Op::bit_and, place, size_ - 1), shifted(1, at_level)), 0);
    };
    // The levels that lie within a thread's own entries all run in the first round.
    Block within;
    for (int early = 1; early < held_bits; ++early) {
      for (int bit = early - 1; bit >= 0; --bit)
        within.push_back(step(bit, [&](const Expr& entry) { return descends(entry, early); }));
    }
    append(round, guarded(equal(level, held_bits), within));
    for (int bit = held_bits - 1; bit >= 0; --bit)
      append(round, guarded(less(low + bit, top), {step(bit, [&](const Expr&) { return descends(first, level); })}));
    append(round, {unrolled(nth, held_entries, put_back), effect("sync_block")});
    return {loop_over(level, held_bits, levels_ + 1, 1, {{loop_over(top, level, 0, -held_bits, std::move(round))}})};
  }

  Expr held(std::size_t word, const Expr& nth) const { return load(held_[word], types_[word], {nth}); }

  /// Orders each two held entries whose numbers differ in `bit`.
  Stmt step(int bit, const std::function<Expr(const Expr& entry)>& descends) {
    const Expr pair = draft_.fresh("pair", Type::i32);
    const Expr a = udiv(pair, 1 << bit) * (2 << bit) + umod(pair, 1 << bit);
    const Expr b = a + (1 << bit);
    Expr is_greater = less(held(0, b), held(0, a));
    if (types_.size() > 1)
      is_greater =
          binary(Op::logical_or, is_greater, both(equal(held(0, a), held(0, b)), less(held(1, b), held(1, a))));
    const Expr swaps = draft_.fresh("swaps", Type::boolean);
    Block body = {let(swaps, binary(Op::not_equal, is_greater, descends(a)))};
    for (std::size_t word = 0; word < types_.size(); ++word) {
      const Expr old = draft_.fresh("old", types_[word]);
      append(body, {let(old, held(word, a)), assign(held(word, a), select(swaps, held(word, b), old)),
                    assign(held(word, b), select(swaps, old, held(word, b)))});
    }
    return unrolled(pair, held_entries / 2, std::move(body));
  }

  SortBuilder& builder_;
  Draft& draft_;
  std::int64_t size_;
  int levels_;
  std::int64_t entries_;  ///< Of a block: one row or several.
  Expr thread_ = draft_.geometry().id(Level::block_x);
  std::vector<Type> types_;  ///< Of an entry's words.
  std::vector<std::string> shared_;
  std::vector<std::string> held_;
};

}  // namespace

void build_network_sort(SortBuilder& builder, std::int64_t network, const std::string& name) {
  NetworkBuilder(builder, network).build(name);
}

}  // namespace warploom
