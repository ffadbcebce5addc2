#include "common/facts.h"
#include "schedule/scan/block_scan.h"
#include "schedule/sort/sort_builder.h"

namespace warploom {
namespace {

constexpr int most_digit_bits = 8;
constexpr int radix_threads = 1 << most_digit_bits;  ///< One for each value of a digit.
constexpr int radix_thread_bytes = 64;               ///< Of keys.
/// Blocks that move keys should share a multiprocessor, which the compiler must be told so that it spares registers.
constexpr int resident_movers = 3;
constexpr int mover_shared_bytes = 44 << 10;

int keys_each(const SortBuilder& builder) { return radix_thread_bytes / bytes_of(builder.key.bits->type); }
int digit_passes(const SortBuilder& builder) {
  return static_cast<int>(divide_up(std::max(builder.key.width, 1), most_digit_bits));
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

  void build(const ScanSchedule& scan, const std::string& name) {
    Block& host = draft_.host;
    tiles_ = draft_.on_host("tiles", ceil_div(builder_.extent, tile_size_));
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
      append(host, apply_scan(nest, scan, draft_.facts, draft_.names.fresh(name + "_scan"), draft_.names));
      builder_.add_launch(
          draft_.names.fresh(name + "_move"), builder_.rows * tiles_, radix_threads, move_keys(),
          draft_.target().resident_shared_bytes >= resident_movers * mover_shared_bytes ? resident_movers : 0);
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
  Expr own_count() const { return load(counts_, Type::i32, {row_, thread_ * tiles_ + tile_}); }
  Expr is_inside(const Expr& offset) const { return less(tile_ * tile_size_ + offset, builder_.extent); }
  Expr in_tile(const Expr& offset) const { return tile_ * tile_size_ + offset; }
  Block for_own_digit(const Block& body) const { return guarded(less(thread_, digits_), body); }

  /// Declares a buffer, and returns what gives its elements.
  auto add_buffer(const std::string& stem, Type type, std::int64_t size, Space space, Block& block) {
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
    const auto count = add_buffer("counts", Type::i32, radix_threads, Space::shared, body);
    const auto key = add_buffer("own_keys", key_type_, each_, Space::registers, body);
    const Expr offset = nth_ * radix_threads + thread_;
    append(body,
           {assign(count(thread_), 0),
            unrolled(nth_, each_, guarded(is_inside(offset), {assign(key(nth_), key_at(in_tile(offset)))})),
            effect("sync_block"),
            unrolled(nth_, each_,
                     guarded(is_inside(offset), {effect("atomic_add", {address_of(count(digit_of(key(nth_)))), 1})})),
            effect("sync_block")});
    append(body, for_own_digit({assign(own_count(), count(thread_))}));
    return body;
  }

  Block move_keys() {
    const int lanes = draft_.target().lanes;
    const int warps = radix_threads / lanes;
    const Geometry geometry = draft_.geometry();
    Block body = find_tile();
    const auto warp_counts = add_buffer("warp_counts", Type::i32, warps * radix_threads, Space::shared, body);
    const auto shift = add_buffer("shifts", Type::i32, radix_threads, Space::shared, body);
    const auto tile_key = add_buffer("tile_keys", key_type_, tile_size_, Space::shared, body);
    const auto tile_index = add_buffer("tile_indices", Type::i32, tile_size_, Space::shared, body);
    const auto key = add_buffer("own_keys", key_type_, each_, Space::registers, body);
    const auto index = add_buffer("own_indices", Type::i32, each_, Space::registers, body);
    const auto rank = add_buffer("ranks", Type::i32, each_, Space::registers, body);
    const Expr other = draft_.fresh("warp", Type::i32);
    const Expr of_warp = warp_counts(other * radix_threads + thread_);
    const Expr of_key = warp_counts(geometry.id(Level::warp) * radix_threads + digit_of(key(nth_)));

    body.push_back({Note{"A warp takes neighbouring keys. Those past the end have every bit set, and so stay last."}});
    const Expr offset = (geometry.id(Level::warp) * each_ + nth_) * lanes + geometry.id(Level::lane);
    const Expr first_place = draft_.fresh("first_place", Type::i32);
    append(body,
           {unrolled(nth_, each_,
                     {assign(key(nth_), select(is_inside(offset), key_at(in_tile(offset)), constant(key_type_, -1)))}),
            let(first_place, select(less(thread_, digits_), own_count(), 0)),
            unrolled(other, warps, {assign(of_warp, 0)}), effect("sync_block")});

    body.push_back({Note{"Rank each key among those of its warp with its digit."}});
    const Expr equals = draft_.fresh("equals", Type::i32);
    const Expr earlier = draft_.fresh("earlier", Type::i32);
    Block rank_key = {let(equals, call("rank_among_equal", Type::i32, {digit_of(key(nth_))}, {digit_bits_})),
                      let(earlier, of_key), assign(rank(nth_), earlier + umod(equals, 256)), effect("sync_warp")};
    append(rank_key, guarded(equal(umod(equals, 256), 0), {assign(of_key, earlier + udiv(equals, 256))}));
    rank_key.push_back(effect("sync_warp"));
    append(body, {unrolled(nth_, each_, rank_key), effect("sync_block")});

    body.push_back({Note{"Each thread finds where one digit starts, in the tile and in the row."}});
    const Expr total = load(draft_.names.fresh("total"), Type::i32);
    append(body, {declare(total->name, total->type), assign(total, 0),
                  unrolled(other, warps, {assign(total, of_warp, Op::add)})});
    const Summaries sums({{.element = total, .op = Op::add, .term = total}});
    const Expr start = scan_team(sums, {total}, radix_threads, geometry, draft_.names, body).before[0];
    append(body,
           {assign(shift(thread_), first_place - start),
            unrolled(other, warps, {let(earlier, of_warp), assign(of_warp, start), assign(start, earlier, Op::add)}),
            effect("sync_block")});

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
  int each_ = keys_each(builder_);
  int tile_size_ = each_ * radix_threads;
  int pass_ = 0;
  Expr thread_ = draft_.geometry().id(Level::block_x);
  Expr row_ = draft_.fresh("row");
  Expr tile_ = draft_.fresh("tile");
  Expr nth_ = draft_.fresh("nth", Type::i32);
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

void build_radix_sort(SortBuilder& builder, const ScanSchedule& scan, const std::string& name) {
  RadixBuilder(builder).build(scan, name);
}

}  // namespace warploom
