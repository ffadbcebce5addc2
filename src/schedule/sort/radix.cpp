#include "common/facts.h"
#include "schedule/scan/block_scan.h"
#include "schedule/sort/sort_builder.h"

namespace warploom {
namespace {

constexpr int usual_digit_bits = 8;
constexpr int radix_threads = 1 << usual_digit_bits;  ///< One for each value of such a digit.
constexpr std::int64_t most_tiles_looked_back_at = 256;
constexpr int counts_read_at_once = 64;
constexpr int radix_thread_bytes = 64;  ///< Of keys.
/// Blocks that move keys should share a multiprocessor, which the compiler must be told so that it spares registers.
constexpr int resident_movers = 3;
constexpr int mover_shared_bytes = 44 << 10;
constexpr int wide_mover_shared_bytes = 72 << 10;

/// Ranks move no keys, so their tiles can be smaller, which reaches more multiprocessors.
int keys_each(const SortBuilder& builder) {
  return radix_thread_bytes / bytes_of(builder.key.bits->type) / (builder.ranking ? 2 : 1);
}
int digit_passes(const SortBuilder& builder) {
  // Wider digits scatter a tile's keys further, and pay only where they save one pass of two or three.
  const int width = std::max(builder.key.width, 1);
  const bool has_room = builder.draft.target().shared_bytes >= wide_mover_shared_bytes;
  const bool is_wide = builder.ranking || (has_room && width <= 2 * most_digit_bits);
  return static_cast<int>(divide_up(width, is_wide ? most_digit_bits : usual_digit_bits));
}
int digit_width(const SortBuilder& builder) {
  return static_cast<int>(divide_up(std::max(builder.key.width, 1), digit_passes(builder)));
}

/// Turns each row of counts into the sum of those before it. `facts` learns of the buffer.
Block scan_of_counts(const std::string& counts, const Expr& rows, const Expr& length, Facts& facts, Names& names) {
  Buffer& buffer = facts.buffers[counts] = {counts, Type::i32, {rows, length}};
  buffer.alignment = alignment_of(buffer, facts.ranges);
  const Expr row = variable(names.fresh("row"));
  const Expr place = variable(names.fresh("place"));
  const Expr count = variable(names.fresh("count"), Type::i32);
  const Expr sum = load(names.fresh("sum"), Type::i32);
  const Expr element = load(counts, Type::i32, {row, place});
  const Stmt loop =
      across(Level::none, place, length, {let(count, element), assign(element, sum), assign(sum, count, Op::add)},
             LoopKind::sequential);
  return {across(Level::none, row, rows, {declare(sum->name, sum->type), assign(sum, 0), loop})};
}

/// Each pass sorts stably by one digit, from the lowest up. A block counts the digits in its tile of keys, a scan of
/// those counts gives each tile's share of each digit its first place, and the block moves its keys there.
class RadixBuilder {
 public:
  explicit RadixBuilder(SortBuilder& builder) : builder_(builder), draft_(builder.draft) {
    draft_.launch.block = {radix_threads, 1, 1};
  }

  void build(const SortSchedule& schedule, const std::string& name) {
    Block& host = draft_.host;
    tiles_ = draft_.on_host("tiles", ceil_div(builder_.extent, tile_size_));
    if (schedule.looks_back) return builder_.add_launch(name, tiles_, radix_threads, rank_by_looking_back());
    const Expr length = draft_.on_host("counts_in_a_row", tiles_ * digits_);
    counts_ = draft_.names.fresh("digit_counts");
    host.push_back(declare(counts_, Type::i32, {builder_.rows, length}, Space::global));
    for (int side = 0; side < std::min(passes_ - 1, 2); ++side) {
      keys_.push_back(draft_.names.fresh("keys"));
      indices_.push_back(draft_.names.fresh("indices"));
      host.push_back(declare(keys_.back(), key_type_, {builder_.rows, builder_.extent}, Space::global));
      host.push_back(declare(indices_.back(), Type::i32, {builder_.rows, builder_.extent}, Space::global));
    }
    for (pass_ = 0; pass_ < passes_; ++pass_) {
      builder_.add_launch(draft_.names.fresh(name + "_count"), builder_.rows * tiles_, radix_threads, count_digits());
      const Block nest = scan_of_counts(counts_, builder_.rows, length, draft_.facts, draft_.names);
      append(host, apply_scan(nest, schedule.scan, draft_.facts, draft_.names.fresh(name + "_scan"), draft_.names));
      if (builder_.ranking) return builder_.add_launch(name, tiles_, radix_threads, rank_after_scan());
      const int bytes = own_digits_ > 1 ? wide_mover_shared_bytes : mover_shared_bytes;
      builder_.add_launch(draft_.names.fresh(name + "_move"), builder_.rows * tiles_, radix_threads, move_keys(),
                          draft_.target().resident_shared_bytes >= resident_movers * bytes ? resident_movers : 0);
    }
  }

 private:
  Expr digit_of(const Expr& key) const {
    const int left = std::min(digit_bits_, std::max(builder_.key.width, 1) - pass_ * digit_bits_);
    return cast(Type::i32, binary(Op::bit_and, binary(Op::shift_right, key, pass_ * digit_bits_), (1 << left) - 1));
  }
  Expr key_at(const Expr& place) const {
    return pass_ == 0 ? builder_.key_at(place) : load(keys_[(pass_ - 1) % 2], key_type_, {row_, place});
  }
  Expr index_at(const Expr& place) const {
    return pass_ == 0 ? place : load(indices_[(pass_ - 1) % 2], Type::i32, {row_, place});
  }
  Expr count_of(const Expr& digit, const Expr& tile) const {
    return load(counts_, Type::i32, {row_, digit * tiles_ + tile});
  }
  Expr is_inside(const Expr& offset) const { return less(tile_ * tile_size_ + offset, builder_.extent); }
  Expr in_tile(const Expr& offset) const { return tile_ * tile_size_ + offset; }
  /// Where a warp's `nth_` keys lie in the tile: a warp takes neighbouring ones.
  Expr warp_offset() const {
    const Geometry geometry = draft_.geometry();
    return (geometry.id(Level::warp) * each_ + nth_) * geometry.lanes + geometry.id(Level::lane);
  }
  /// `digit_` stands for each digit that the thread looks after.
  Stmt for_own_digits(Block body) const { return unrolled(turn_, own_digits_, std::move(body)); }
  Block if_digit_exists(const Block& body) const { return guarded(less(digit_, digits_), body); }

  /// Declares a buffer, and returns what gives its elements.
  auto add_buffer(const std::string& stem, Type type, const Expr& size, Space space, Block& block) {
    const std::string name = draft_.names.fresh(stem);
    block.push_back(declare(name, type, {size}, space));
    return [name, type](const Expr& place) { return load(name, type, {place}); };
  }

  Block find_tile() const {
    const Expr block = cast(Type::i64, draft_.geometry().id(Level::grid_x));
    Block body = {let(row_, udiv(block, tiles_)), let(tile_, umod(block, tiles_))};
    append(body, builder_.at_row(row_));
    return body;
  }

  Block count_digits() {
    Block body = find_tile();
    const auto count = add_buffer("counts", Type::i32, slots_, Space::shared, body);
    const auto key = add_buffer("own_keys", key_type_, each_, Space::registers, body);
    const Expr offset = nth_ * radix_threads + thread_;
    append(body,
           {for_own_digits({assign(count(digit_), 0)}),
            unrolled(nth_, each_, guarded(is_inside(offset), {assign(key(nth_), key_at(in_tile(offset)))})),
            effect("sync_block"),
            unrolled(nth_, each_,
                     guarded(is_inside(offset), {effect("atomic_add", {address_of(count(digit_of(key(nth_)))), 1})})),
            effect("sync_block")});
    body.push_back(for_own_digits(if_digit_exists({assign(count_of(digit_, tile_), count(digit_))})));
    return body;
  }

  /// A tile's keys, each ranked among those of its warp with its digit.
  struct RankedKeys {
    std::function<Expr(const Expr&)> key;
    std::function<Expr(const Expr&)> rank;
    Expr of_warp;  ///< The count of `digit_` in the warp `other_`.
    Expr of_key;   ///< That of the digit of the thread's `nth_` key, in its own warp.
  };

  /// `meanwhile` runs while the keys are on their way.
  RankedKeys rank_in_warps(const Block& meanwhile, Block& body) {
    const auto warp_counts = add_buffer("warp_counts", Type::i32, warps_ * slots_, Space::shared, body);
    const auto key = add_buffer("own_keys", key_type_, each_, Space::registers, body);
    const auto rank = add_buffer("ranks", Type::i32, each_, Space::registers, body);
    const Expr of_warp = warp_counts(other_ * slots_ + digit_);
    const Expr of_key = warp_counts(draft_.geometry().id(Level::warp) * slots_ + digit_of(key(nth_)));

    body.push_back({Note{"A warp takes neighbouring keys. Those past the end have every bit set, and so stay last."}});
    const Expr offset = warp_offset();
    const Stmt load_key =
        assign(key(nth_), select(is_inside(offset), key_at(in_tile(offset)), constant(key_type_, -1)));
    // A rank's key has conditions of its own. Under one more, its loads would wait for each other.
    const Stmt load_some_key = assign(key(nth_), key_at(minimum(in_tile(offset), builder_.extent - 1)));
    body.push_back(unrolled(nth_, each_, {builder_.ranking ? load_some_key : load_key}));
    if (builder_.ranking)
      body.push_back(
          unrolled(nth_, each_, {assign(key(nth_), select(is_inside(offset), key(nth_), constant(key_type_, -1)))}));
    append(body, meanwhile);
    append(body, {for_own_digits({unrolled(other_, warps_, {assign(of_warp, 0)})}), effect("sync_block")});

    body.push_back({Note{"Rank each key among those of its warp with its digit."}});
    const Expr equals = draft_.fresh("equals", Type::i32);
    const Expr earlier = draft_.fresh("earlier", Type::i32);
    Block rank_key = {let(equals, call("rank_among_equal", Type::i32, {digit_of(key(nth_))}, {digit_bits_})),
                      let(earlier, of_key), assign(rank(nth_), earlier + umod(equals, 256)), effect("sync_warp")};
    append(rank_key, guarded(equal(umod(equals, 256), 0), {assign(of_key, earlier + udiv(equals, 256))}));
    rank_key.push_back(effect("sync_warp"));
    append(body, {unrolled(nth_, each_, rank_key), effect("sync_block")});
    return {key, rank, of_warp, of_key};
  }

  /// Turns the warps' counts of `digit_` into where each warp's keys start, counting on from `start`.
  Stmt count_on(const RankedKeys& ranked, const Expr& start) {
    const Expr count = draft_.fresh("count", Type::i32);
    return unrolled(other_, warps_,
                    {let(count, ranked.of_warp), assign(ranked.of_warp, start), assign(start, count, Op::add)});
  }

  /// `before` holds, for each of the thread's digits, how many keys of earlier tiles have it.
  Block store_ranks(const RankedKeys& ranked, const Expr& before) {
    const auto for_own_keys = [&](const Block& body) {
      const Block own = substitute(body, {{builder_.sort.index->name, in_tile(warp_offset())}});
      return unrolled(nth_, each_, guarded(is_inside(warp_offset()), own));
    };
    return {for_own_digits({count_on(ranked, before)}), effect("sync_block"),
            for_own_keys({assign(builder_.sort.target, ranked.rank(nth_) + ranked.of_key)}),
            for_own_keys(*builder_.ranking)};
  }

  Block rank_after_scan() {
    Block body = find_tile();
    const Expr before = add_buffer("before", Type::i32, own_digits_, Space::registers, body)(turn_);
    const Expr earlier = select(less(digit_, digits_), count_of(digit_, tile_) - count_of(digit_, 0), 0);
    const RankedKeys ranked = rank_in_warps({for_own_digits({assign(before, earlier)})}, body);
    append(body, store_ranks(ranked, before));
    return body;
  }

  /// Each block publishes its counts, and adds up those of all before it. Blocks take tiles in the order in which they
  /// start, so none waits for one that has not.
  Block rank_by_looking_back() {
    const auto flag = add_buffer("flags", Type::i32, tiles_ + 2, Space::counters, draft_.host);
    counts_ = draft_.names.fresh("digit_counts");
    draft_.host.push_back(declare(counts_, Type::i32, {tiles_, slots_}, Space::global));
    const auto published = [&](const Expr& tile) { return load(counts_, Type::i32, {tile, digit_}); };
    const Expr is_first = equal(thread_, 0);
    Block body;
    const Expr ticket = add_buffer("ticket", Type::i32, 1, Space::shared, body)(0);
    append(body, guarded(is_first, {assign(ticket, call("take_ticket", Type::i32,
                                                        {address_of(flag(tiles_)), cast(Type::i32, tiles_)}))}));
    append(body, {effect("sync_block"), let(tile_, minimum(maximum(ticket, 0), small_limit / tile_size_))});
    const Expr sum = add_buffer("sums", Type::i32, own_digits_, Space::registers, body)(turn_);
    const RankedKeys ranked = rank_in_warps({}, body);
    append(body, {for_own_digits({assign(sum, 0), unrolled(other_, warps_, {assign(sum, ranked.of_warp, Op::add)}),
                                  assign(published(tile_), sum), assign(sum, 0)}),
                  effect("sync_block")});
    append(body, guarded(is_first, {effect("raise_flag", {address_of(flag(tile_))})}));

    const Expr earlier = draft_.fresh("earlier");
    const int at_once = counts_read_at_once / own_digits_;
    const Expr count = add_buffer("earlier_counts", Type::i32, at_once, Space::registers, body)(nth_);
    const Block add_tiles = {
        unrolled(nth_, at_once, {assign(count, select(less(earlier + nth_, tile_), published(earlier + nth_), 0))}),
        unrolled(nth_, at_once, {assign(sum, count, Op::add)})};
    const Block lower_flags = {{loop_over(earlier, thread_, tiles_, radix_threads, {assign(flag(earlier), 0)})}};
    append(body,
           {{Note{"Look back at the tiles before this one."}},
            {loop_over(earlier, thread_, tile_, radix_threads, {effect("wait_for_flag", {address_of(flag(earlier))})})},
            effect("sync_block"),
            {loop_over(earlier, 0, tile_, at_once, {for_own_digits(add_tiles)})}});
    // An arrival waits for the block's stores, so it comes before them.
    body.push_back({Arrival{address_of(flag(tiles_ + 1)), tiles_, lower_flags}});
    append(body, store_ranks(ranked, sum));
    return body;
  }

  Block move_keys() {
    Block body = find_tile();
    const auto shift = add_buffer("shifts", Type::i32, slots_, Space::shared, body);
    const auto tile_key = add_buffer("tile_keys", key_type_, tile_size_, Space::shared, body);
    const auto tile_index = add_buffer("tile_indices", Type::i32, tile_size_, Space::shared, body);
    const auto index = add_buffer("own_indices", Type::i32, each_, Space::registers, body);
    const Expr first_place = add_buffer("first_places", Type::i32, own_digits_, Space::registers, body)(turn_);
    const RankedKeys ranked = rank_in_warps(
        {for_own_digits({assign(first_place, select(less(digit_, digits_), count_of(digit_, tile_), 0))})}, body);
    const auto& [key, rank, of_warp, of_key] = ranked;
    const Expr offset = warp_offset();

    body.push_back({Note{"Each thread finds where its digits start, in the tile and in the row."}});
    std::vector<CarriedState> states;
    Summary totals;
    for (int turn = 0; turn < own_digits_; ++turn) {
      const Expr& total = totals.emplace_back(load(draft_.names.fresh("total"), Type::i32));
      append(body, {declare(total->name, total->type), assign(total, 0),
                    unrolled(other_, warps_, {assign(total, substitute(of_warp, {{turn_->name, turn}}), Op::add)})});
      states.push_back({.element = total, .op = Op::add, .term = total});
    }
    const TeamScan scan = scan_team(Summaries(states), totals, radix_threads, draft_.geometry(), draft_.names, body);
    for (int turn = 0; turn < own_digits_; ++turn) {
      const Expr& start = scan.before[static_cast<std::size_t>(turn)];
      for (int lower = 0; lower < turn; ++lower)
        body.push_back(assign(start, scan.total[static_cast<std::size_t>(lower)], Op::add));
      append(body,
             substitute({assign(shift(digit_), first_place - start), count_on(ranked, start)}, {{turn_->name, turn}}));
    }
    body.push_back(effect("sync_block"));

    body.push_back(
        {Note{"Sort the tile in shared memory, so that neighbouring threads store to neighbouring places."}});
    const Expr place = draft_.fresh("place");
    append(body,
           {unrolled(nth_, each_, {assign(rank(nth_), of_key, Op::add), assign(tile_key(rank(nth_)), key(nth_))}),
            unrolled(nth_, each_,
                     {assign(index(nth_), select(is_inside(offset), cast(Type::i32, index_at(in_tile(offset))), 0))}),
            unrolled(nth_, each_, {assign(tile_index(rank(nth_)), index(nth_))}), effect("sync_block")});
    const Expr sorted = nth_ * radix_threads + thread_;
    Block move = {let(place, shift(digit_of(tile_key(sorted))) + sorted)};
    if (pass_ + 1 == passes_) {
      append(move, builder_.put(place, tile_index(sorted)));
    } else {
      move.push_back(assign(load(keys_[pass_ % 2], key_type_, {row_, place}), tile_key(sorted)));
      move.push_back(assign(load(indices_[pass_ % 2], Type::i32, {row_, place}), tile_index(sorted)));
    }
    body.push_back(unrolled(nth_, each_, guarded(is_inside(sorted), move)));
    return body;
  }

  SortBuilder& builder_;
  Draft& draft_;
  Type key_type_ = builder_.key.bits->type;
  int passes_ = digit_passes(builder_);
  int digit_bits_ = digit_width(builder_);
  int digits_ = 1 << digit_bits_;
  int own_digits_ = std::max(digits_ / radix_threads, 1);
  int slots_ = own_digits_ * radix_threads;
  int warps_ = radix_threads / draft_.target().lanes;
  int each_ = keys_each(builder_);
  int tile_size_ = each_ * radix_threads;
  int pass_ = 0;
  Expr thread_ = draft_.geometry().id(Level::block_x);
  Expr row_ = draft_.fresh("row");
  Expr tile_ = draft_.fresh("tile");
  Expr nth_ = draft_.fresh("nth", Type::i32);
  Expr turn_ = draft_.fresh("turn", Type::i32);
  Expr digit_ = turn_ * radix_threads + thread_;
  Expr other_ = draft_.fresh("warp", Type::i32);
  Expr tiles_;
  std::string counts_;
  std::vector<std::string> keys_;  ///< The passes write these in turn, as they do `indices_`.
  std::vector<std::string> indices_;
};

}  // namespace

ScanSchedule choose_scan_of_counts(const SortBuilder& builder, const Integers& values) {
  Facts facts = builder.draft.facts;
  Names names = builder.draft.names;
  const Expr length = ceil_div(builder.extent, keys_each(builder) * radix_threads) * (1 << digit_width(builder));
  const Block nest = scan_of_counts(names.fresh("digit_counts"), builder.rows, length, facts, names);
  return choose_scan(nest, facts, values, {}).value_or(choose_scan(nest, facts, values, {{"scan", "walk"}}).value());
}

bool has_few_tiles(const SortBuilder& builder, const Integers& values) {
  return evaluate(builder.extent, values) <= most_tiles_looked_back_at * keys_each(builder) * radix_threads;
}

void build_radix_sort(SortBuilder& builder, const SortSchedule& schedule, const std::string& name) {
  RadixBuilder(builder).build(schedule, name);
}

}  // namespace warploom
