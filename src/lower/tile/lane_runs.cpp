#include <algorithm>

#include "analysis/terms.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

constexpr int run_length = 4;

/// Whether the expression may be worked out for any trip of the loop, at any time.
bool depends_on_trip_alone(const Expr& expr, const For& loop, const TileLaunch& tiles) {
  const std::set<std::string> written = effects_of(tiles.launch.body).writes;
  return !expr || (!mentions_any(expr, definitions_in(loop.body)) && !contains(expr, [&](const Expr& node) {
    return node->op == Op::call ||
           (node->op == Op::load && (buffer_of(tiles, node).space != Space::global || written.contains(node->name)));
  }));
}

/// Whether the statement reads a number, or one for each row of a tile, that is new in each trip.
bool reads_for_each_trip(const Stmt& stmt, const For& loop, const TileLaunch& tiles) {
  if (const auto* let = as<Let>(stmt)) {
    return let->value->type == Type::f32 && has_load(let->value) && mentions(let->value, loop.index->name) &&
           depends_on_trip_alone(let->value, loop, tiles);
  }
  const auto* copy = as<Copy>(stmt);
  if (copy == nullptr || copy->target.where) return false;
  const Buffer& vector = buffer_of(tiles, copy->target.element);
  const auto parts_neighbours = [](const Digit& digit) {
    return digit.place == Place::lane && digit.stride < run_length;
  };
  return vector.space == Space::registers && vector.layout.dimensions.size() == 1 && bytes_of(wide(vector.type)) == 4 &&
         std::ranges::none_of(vector.layout.dimensions[0], parts_neighbours) &&
         mentions(copy->source.element, loop.index->name) && depends_on_trip_alone(copy->source.element, loop, tiles) &&
         depends_on_trip_alone(copy->source.where, loop, tiles);
}

/// Makes `stmt` take its value from the lane that has read it, and appends the reading to `before` and `each_run`.
void read_ahead(Stmt& stmt, const For& loop, TileLaunch& tiles, Block& before, Block& each_run) {
  auto* let = as<Let>(stmt);
  const Copy* copy = as<Copy>(stmt);
  const auto declare_run = [&](const char* suffix) {
    Buffer run = let != nullptr ? Buffer{.name = let->name, .type = Type::f32, .space = Space::registers}
                                : buffer_of(tiles, copy->target.element);
    run.name += suffix;
    before.push_back(declare(tiles, run));
    return load(run.name, run.type, let != nullptr ? std::vector<Expr>() : copy->target.element->args);
  };
  const Expr run = declare_run("_run");
  const Expr next = declare_run("_next");
  const auto read_from = [&](const Expr& first) -> Stmt {
    const Substitution own = {{loop.index->name, minimum(first + umod(tiles.lane, run_length), loop.end - 1)}};
    if (let != nullptr) return {Store{next, substitute(let->value, own)}};
    return {Copy{{next}, {substitute(copy->source.element, own), substitute(copy->source.where, own)}}};
  };
  before.push_back(only_if(simplify(less(loop.begin, loop.end), tiles.scope.ranges), {read_from(loop.begin)}));
  append(each_run,
         {let != nullptr ? Stmt{Store{run, next}} : Stmt{Map{{run}, next}}, read_from(loop.index + run_length)});
  const Expr holder = udiv(tiles.lane, run_length) * run_length + umod(loop.index - loop.begin, run_length);
  const Expr value = cast(run->type, call("shuffle_from", wide(run->type), {cast(wide(run->type), run), holder}));
  stmt = let != nullptr ? Stmt{Let{let->name, value}} : Stmt{Map{copy->target, value}};
}

}  // namespace

void load_runs_by_lanes(TileLaunch& tiles) {
  Block body = rewrite(tiles.launch.body, [&](Stmt stmt) -> Block {
    auto* loop = as<For>(stmt);
    const auto multiplies = [](const Stmt& inner) { return as<Mma>(inner) != nullptr; };
    if (loop == nullptr || as_integer(loop->step) != 1 || !any_statement(loop->body, multiplies))
      return {std::move(stmt)};
    Block result;
    Block each_run;
    Substitution lets;
    for (Stmt& inner : loop->body) {
      Stmt whole = as<Copy>(inner) != nullptr ? substitute({inner}, lets)[0] : inner;
      if (const auto* let = as<Let>(inner); let != nullptr && is_integer(let->value->type))
        lets[let->name] = substitute(let->value, lets);
      if (!reads_for_each_trip(whole, *loop, tiles)) continue;
      read_ahead(whole, *loop, tiles, result, each_run);
      inner = std::move(whole);
    }
    const Expr starts_run = equal(umod(loop->index - loop->begin, run_length), 0);
    if (!each_run.empty()) loop->body.insert(loop->body.begin(), only_if(starts_run, std::move(each_run)));
    result.push_back(std::move(stmt));
    return result;
  });
  tiles.launch.body = std::move(body);
}

}  // namespace warploom
