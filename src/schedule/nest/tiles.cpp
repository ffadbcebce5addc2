#include "schedule/nest/tiles.h"

#include <algorithm>
#include <bit>

#include "schedule/nest/streams.h"
#include "schedule/nest/strips.h"

namespace warploom {
namespace {

constexpr std::int64_t widest_halo = 16;
constexpr std::size_t fewest_neighbours = 3;

std::optional<std::int64_t> distance(const Expr& a, const Expr& b) { return as_integer(simplify(a - b)); }

/// The one axis whose subscript is `index` plus something that stays the same over a tile.
std::optional<std::size_t> axis_of(const Expr& element, const std::string& index, const std::string& other) {
  const auto uses = [&](const Expr& subscript) { return mentions(subscript, index); };
  const auto found = std::ranges::find_if(element->args, uses);
  if (std::ranges::count_if(element->args, uses) != 1) return std::nullopt;
  const Expr rest = simplify(*found - variable(index));
  if (mentions(rest, index) || mentions(rest, other)) return std::nullopt;
  return found - element->args.begin();
}

/// Widens the box to hold one more load, if that is a near neighbour.
bool try_to_add(Staged& box, const Expr& element) {
  if (element->name != box.corner->name) return false;
  Staged wider = box;
  std::vector<Expr> corner = box.corner->args;
  for (std::size_t axis = 0; axis < corner.size(); ++axis) {
    const auto gap = distance(element->args[axis], corner[axis]);
    const auto side = static_cast<std::size_t>(std::ranges::find(box.axes, axis) - box.axes.begin());
    if (!gap || (side == 2 && *gap != 0)) return false;
    if (side == 2) continue;
    std::int64_t& halo = wider.halo.at(side);
    halo = *gap < 0 ? halo - *gap : std::max(halo, *gap);
    if (halo > widest_halo) return false;
    if (*gap < 0) corner[axis] = element->args[axis];
  }
  wider.corner = with_args(box.corner, corner);
  wider.loads.push_back(element);
  box = std::move(wider);
  return true;
}

/// How many turns the banks need for one warp's accesses, lane `l` being at element `place(l)`.
int bank_turns(const Target& target, int bytes, const std::function<std::int64_t(int)>& place) {
  std::map<std::int64_t, std::set<std::int64_t>> words;
  for (int lane = 0; lane < target.banks; ++lane) {
    const std::int64_t word = place(lane) * bytes / target.bank_bytes;
    words[word % target.banks].insert(word);
  }
  std::size_t turns = 0;
  for (const auto& [bank, distinct] : words) turns = std::max(turns, distinct.size());
  return static_cast<int>(turns);
}

/// The row of a box's `number`th chunk, and its place in that row. Wide chunks go to a warp as a patch of 8 by 4, so
/// that one element of each can lie in a bank of its own.
std::array<Expr, 2> chunk_at(const Expr& number, std::int64_t per_row, std::int64_t rows, int width) {
  constexpr int across = 8;
  constexpr int down = 4;
  if (width == 1 || per_row % across != 0 || rows % down != 0) return {udiv(number, per_row), umod(number, per_row)};
  const Expr patch = udiv(number, across * down);
  return {udiv(patch, per_row / across) * down + umod(udiv(number, across), down),
          umod(patch, per_row / across) * across + umod(number, across)};
}

int tile_rows(const NestSchedule& schedule) {
  const auto points = std::bit_ceil(static_cast<unsigned>(schedule.threads * schedule.unroll * schedule.vector));
  return std::max(static_cast<int>(points) / schedule.columns, schedule.vector);
}

class TileWriter {
 public:
  TileWriter(Domain domain, Draft& draft) : domain_(std::move(domain)), draft_(draft) {
    const std::size_t count = domain_.indices.size();
    indices_ = {domain_.indices[count - 2], domain_.indices[count - 1]};
    boxes_ = loads_to_stage(domain_, draft.facts);
    has_halo_ = std::ranges::any_of(boxes_, [](const Staged& box) { return !box.transposed; });
    const NestSchedule& schedule = draft.schedule;
    sides_ = {tile_rows(schedule), schedule.columns};
    origins_ = {draft.fresh(indices_[0].name + "_tile"), draft.fresh(indices_[1].name + "_tile")};
  }

  void build() {
    std::vector<Index> tiles = domain_.indices;
    Block body;
    for (std::size_t side = 0; side < 2; ++side) {
      Index& index = tiles[tiles.size() - 2 + side];
      index = {draft_.names.fresh(index.name + "_block"),
               draft_.on_host(index.name + "_blocks", ceil_div(index.extent, sides_.at(side)))};
      // The bound changes nothing, but tells later passes that the origin is small.
      const Expr origin = variable(index.name) * sides_.at(side);
      body.push_back(let(origins_.at(side), side == 0 ? minimum(origin, indices_[0].extent) : origin));
    }
    const Expr block = draft_.fresh("block");
    const Block numbers = decode(tiles, block);
    body.insert(body.begin(), numbers.begin(), numbers.end());

    const int width = has_halo_ ? 1 : width_along(domain_.body, 1);
    append(body, read_constants());
    body.push_back({Note{"Stage the tile."}});
    for (const Staged& box : boxes_) append(body, stage(box, width));
    body.push_back(effect("sync_block"));
    body.push_back({Note{"Compute it."}});
    body.push_back(sweep(domain_.body, 1, width, {0, 0}));
    if (draft_.schedule.most_blocks != 0) body.push_back(effect("sync_block"));
    draft_.launch.block = {draft_.schedule.threads, 1, 1};
    draft_.launch.body = {draft_.over_grid(Level::grid_x, block, size_of(tiles), body)};
  }

 private:
  int width_along(const Block& body, std::size_t side) const {
    const std::string& index = indices_.at(side).name;
    const int width = draft_.schedule.vector;
    const auto aligned = [&](const Stream& stream) { return is_aligned(stream.element, index, width, draft_.facts); };
    return std::ranges::all_of(streams_along(body, index, draft_.facts), aligned) ? width : 1;
  }

  /// Reads once what is the same for the whole tile, such as a stencil's weights.
  Block read_constants() {
    const std::set<std::string> written = effects_of(domain_.body).writes;
    Block lets;
    for (const Stream& stream : streams_of(domain_.body, draft_.facts)) {
      const Expr& element = stream.element;
      if (written.contains(element->name) || mentions_any(element, {indices_[0].name, indices_[1].name})) continue;
      const Expr value = draft_.fresh(element->name + "_read", element->type);
      lets.push_back(let(value, element));
      domain_.body = map_accesses(domain_.body, element->name,
                                  [&](const Expr& other) { return other == element ? value : other; });
    }
    return lets;
  }

  /// The block's threads run `body` over the tile and a halo, with lanes along the index `fast`.
  Stmt sweep(const Block& body, std::size_t fast, int width, const std::array<std::int64_t, 2>& halo) {
    const std::size_t slow = 1 - fast;
    const int threads = draft_.schedule.threads;
    const std::int64_t per_row = divide_up(sides_.at(fast) + halo.at(fast), width);
    const std::int64_t count = per_row * (sides_.at(slow) + halo.at(slow));
    const Expr thread = draft_.fresh("thread");
    Strip strip = {.slot = draft_.fresh("u"), .count = static_cast<int>(divide_up(count, threads)), .width = width};
    const Expr number = strip.slot * threads + thread;
    const std::array<Expr, 2> place = chunk_at(number, per_row, count / per_row, width);
    // Down a column, a thread meets again the neighbours that it has just read.
    const bool downwards = has_halo_ && width == 1 && threads % per_row == 0 && count % threads == 0;
    const Expr row = origins_.at(slow) + (downwards ? udiv(thread, per_row) * strip.count + strip.slot : place[0]);
    const Expr column = origins_.at(fast) + place[1] * width;
    strip.index = indices_.at(fast).name;
    strip.first = width == 1 ? variable(strip.index) : draft_.fresh("first");
    strip.element = draft_.fresh("v");
    strip.extent = simplify(indices_.at(fast).extent + halo.at(fast), draft_.facts.ranges);
    strip.ragged = range_of(strip.extent, draft_.facts.ranges).multiple % width != 0;
    strip.valid =
        all_of({less(number, count), less(row, indices_.at(slow).extent + halo.at(slow)), less(column, strip.extent)});
    if (count % threads == 0) {
      strip.complete = both(less_equal(origins_.at(slow) + sides_.at(slow), indices_.at(slow).extent),
                            less_equal(origins_.at(fast) + per_row * width, strip.extent));
    }
    strip.lets = {let(variable(indices_.at(slow).name), row), let(strip.first, column)};
    const Substitution within = {{indices_.at(slow).name, row},
                                 {strip.index, width == 1 ? column : column + strip.element}};
    Block local = body;
    for (const std::string& tile : tiles_) {
      local = map_accesses(local, tile, [&](const Expr& access) { return simplify(substitute(access, within)); });
    }
    return across(Level::block_x, thread, threads, run_strip(local, strip, draft_));
  }

  /// The length of a transposed box's rows at which writing along them and reading across them conflict least.
  std::int64_t padded(std::int64_t length, int bytes, int write_width, int read_width) const {
    const auto turns = [&](std::int64_t pitch) {
      const auto written = [&](int lane) {
        const auto [row, chunk] = chunk_at(lane, length / write_width, sides_[1], write_width);
        return row->integer * pitch + chunk->integer * write_width;
      };
      const auto read = [&](int lane) {
        const auto [column, chunk] = chunk_at(lane, sides_[1] / read_width, sides_[0], read_width);
        return chunk->integer * read_width * pitch + column->integer;
      };
      return bank_turns(draft_.target(), bytes, written) + bank_turns(draft_.target(), bytes, read);
    };
    std::int64_t best = length;
    for (std::int64_t pitch = length; pitch <= length + widest_halo; ++pitch) {
      if (turns(pitch) < turns(best)) best = pitch;
    }
    return best;
  }

  /// Copies a box to shared memory, and has the domain's body read it there.
  Block stage(const Staged& box, int read_width) {
    const std::size_t fast = box.transposed ? 0 : 1;
    const std::size_t slow = 1 - fast;
    const Type type = box.corner->type;
    const std::string name = draft_.names.fresh(box.corner->name + "_tile");
    tiles_.push_back(name);
    const auto in_tile = [&](const Expr& element) {
      const auto place = [&](std::size_t side) {
        const std::size_t axis = box.axes.at(side);
        return variable(indices_.at(side).name) - origins_.at(side) +
               distance(element->args[axis], box.corner->args[axis]).value();
      };
      return load(name, type, {place(slow), place(fast)});
    };
    const Block copy = {assign(in_tile(box.corner), box.corner)};
    const int width = width_along(copy, fast);
    std::int64_t pitch = round_up(sides_.at(fast) + box.halo.at(fast), width);
    if (box.transposed) pitch = padded(pitch, bytes_of(type), width, read_width);
    domain_.body = map_accesses(domain_.body, box.corner->name, [&](const Expr& element) {
      return std::ranges::find(box.loads, element) != box.loads.end() ? in_tile(element) : element;
    });
    Stmt tile = declare(name, type, {sides_.at(slow) + box.halo.at(slow), pitch}, Space::shared);
    as<Decl>(tile)->buffer.alignment = bytes_of(type);
    return {tile, sweep(copy, fast, width, box.halo)};
  }

  Domain domain_;
  Draft& draft_;
  std::array<Index, 2> indices_;
  std::vector<Staged> boxes_;
  std::vector<std::string> tiles_;
  bool has_halo_ = false;
  std::array<int, 2> sides_ = {1, 1};
  std::array<Expr, 2> origins_;
};

}  // namespace

std::vector<Staged> loads_to_stage(const Domain& domain, const Facts& facts) {
  const std::size_t count = domain.indices.size();
  if (count < 2 || has_loop(domain.body)) return {};
  const std::string& slow = domain.indices[count - 2].name;
  const std::string& fast = domain.indices[count - 1].name;
  const std::set<std::string> written = effects_of(domain.body).writes;
  std::vector<Staged> boxes;
  for (const auto& [element, stored] : streams_of(domain.body, facts)) {
    const auto row = axis_of(element, slow, fast);
    const auto column = axis_of(element, fast, slow);
    if (!row || !column || written.contains(element->name)) continue;
    const auto along = as_integer(stride_along(element, fast, facts));
    const bool transposed = as_integer(stride_along(element, slow, facts)) == 1 && along != 0 && along != 1;
    const Expr load = element;
    if ((!transposed && along != 1) || std::ranges::any_of(boxes, [&](Staged& box) { return try_to_add(box, load); }))
      continue;
    boxes.push_back({.corner = element, .loads = {element}, .axes = {*row, *column}, .transposed = transposed});
  }
  std::erase_if(boxes, [](const Staged& box) {
    return !box.transposed && (box.loads.size() < fewest_neighbours || box.halo[0] == 0);
  });
  return boxes;
}

void build_tiles(const Block& nest, Draft& draft) { TileWriter(outer_domain(nest, Level::none, draft), draft).build(); }

}  // namespace warploom
