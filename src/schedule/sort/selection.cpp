#include <fmt/format.h>

#include "schedule/sort/sort_builder.h"

namespace warploom {
namespace {

constexpr int selection_threads = 128;

/// Each lane keeps the least of its entries in order, and the lanes of a row then merge theirs.
class SelectionBuilder {
 public:
  SelectionBuilder(SortBuilder& builder, const SortSchedule& schedule)
      : builder_(builder),
        draft_(builder.draft),
        kept_(schedule.kept),
        team_(schedule.team),
        index_bits_(builder.key.width <= 16 ? 15 : 31),
        type_(builder.key.width <= 16 ? Type::i32 : Type::i64) {}

  void build(const std::string& name) {
    draft_.host.push_back({Check{less(builder_.extent, index_mask()),
                                 fmt::format("this kernel was compiled to sort up to {} keys", index_mask() - 1)}});
    const Expr thread = cast(Type::i64, draft_.geometry().id(Level::block_x));
    const Expr row = draft_.fresh("row");
    const Expr lane = draft_.fresh("lane");
    const Expr nth = draft_.fresh("nth");
    const Expr first = draft_.fresh("first");
    const int rows_in_a_block = selection_threads / team_;
    // Every lane must reach the shuffles, so those past the last row repeat it.
    Block body = {
        let(row, cast(Type::i64, draft_.geometry().id(Level::grid_x)) * rows_in_a_block + udiv(thread, team_)),
        let(lane, umod(thread, team_))};
    append(body, builder_.at_row(minimum(row, builder_.rows - 1)));
    append(body, {declare(least_, type_, {kept_}),
                  unrolled(nth, kept_, {assign(least(nth), padding())}),
                  {loop_over(first, lane, builder_.extent, kept_ * team_, take_entries(first))}});
    for (int mask = 1; mask < team_; mask *= 2) {
      std::vector<Expr> others;
      for (int place = 0; place < kept_; ++place) {
        others.push_back(draft_.fresh("other", type_));
        body.push_back(let(others.back(), call("shuffle_xor", type_, {least(place), constant(Type::i32, mask)})));
      }
      merge(others, body);
    }
    const Expr index = cast(Type::i64, binary(Op::bit_and, least(nth), constant(type_, index_mask())));
    append(body, guarded(less(row, builder_.rows),
                         {unrolled(nth, kept_, guarded(equal(lane, umod(nth, team_)), builder_.put(nth, index)))}));
    builder_.add_launch(name, ceil_div(builder_.rows, rows_in_a_block), selection_threads, std::move(body));
  }

 private:
  std::int64_t index_mask() const { return (std::int64_t{1} << index_bits_) - 1; }
  Expr padding() const { return identity_of(Op::min, type_); }
  Expr least(const Expr& place) const { return load(least_, type_, {place}); }

  /// Neighbouring lanes take neighbouring keys.
  Block take_entries(const Expr& first) {
    Block block;
    std::vector<Expr> entries;
    for (int place = 0; place < kept_; ++place) {
      const Expr index = first + place * team_;
      // A key that is read whatever its test says need not wait for the keys before it.
      const Expr bits = draft_.fresh("bits", builder_.key.bits->type);
      block.push_back(let(bits, builder_.key_at(minimum(index, builder_.extent - 1))));
      entries.push_back(draft_.fresh("entry", type_));
      block.push_back(
          let(entries.back(), select(less(index, builder_.extent),
                                     entry_of({bits, builder_.key.width}, index, index_bits_, type_), padding())));
    }
    sort_entries(entries, block, draft_.names);
    merge(entries, block);
    return block;
  }

  /// The lesser of each pair of opposite ends are the least half of both lists, and a bitonic sequence.
  void merge(const std::vector<Expr>& sorted, Block& block) {
    std::vector<Expr> entries;
    for (auto other = sorted.rbegin(); other != sorted.rend(); ++other) {
      const Expr lesser = minimum(least(std::ssize(entries)), *other);
      entries.push_back(draft_.fresh("entry", type_));
      block.push_back(let(entries.back(), lesser));
    }
    for (std::size_t gap = entries.size() / 2; gap > 0; gap /= 2) {
      for (std::size_t low = 0; low < entries.size(); ++low) {
        if ((low & gap) == 0) order_entries(entries[low], entries[low + gap], block, draft_.names);
      }
    }
    for (int place = 0; place < kept_; ++place)
      block.push_back(assign(least(place), entries[static_cast<std::size_t>(place)]));
  }

  SortBuilder& builder_;
  Draft& draft_;
  int kept_;
  int team_;
  int index_bits_;
  Type type_;
  std::string least_ = draft_.names.fresh("least");
};

}  // namespace

void build_selection(SortBuilder& builder, const SortSchedule& schedule, const std::string& name) {
  SelectionBuilder(builder, schedule).build(name);
}

}  // namespace warploom
