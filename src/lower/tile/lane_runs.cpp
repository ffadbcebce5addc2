#include <algorithm>

#include "analysis/terms.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

constexpr int run_length = 4;

/// Whether the copy reads a column of an array into registers, and the loop's next trip reads the next column.
bool walks_along_rows(const Copy& copy, const For& loop, const TileLaunch& tiles) {
  const Buffer& vector = buffer_of(tiles, copy.target.element);
  const Expr& source = copy.source.element;
  const Buffer& array = buffer_of(tiles, source);
  if (vector.space != Space::registers || vector.layout.dimensions.size() != 1 || bytes_of(vector.type) != 4 ||
      array.space != Space::global || array.strides.size() < 2 || as_integer(array.strides.back()) != 1 ||
      as_integer(loop.step) != 1 || source->args.back() != loop.index || copy.target.where) {
    return false;
  }
  std::set<std::string> moving = definitions_in(loop.body);
  moving.insert(loop.index->name);
  const auto moves = [&](const Expr& expr) { return expr && mentions_any(expr, moving); };
  const auto parts_neighbours = [](const Digit& digit) {
    return digit.place == Place::lane && digit.stride < run_length;
  };
  return !moves(copy.source.where) && std::none_of(source->args.begin(), source->args.end() - 1, moves) &&
         std::ranges::none_of(vector.layout.dimensions[0], parts_neighbours) &&
         !effects_of(tiles.launch.body).writes.contains(array.name);
}

}  // namespace

void load_runs_by_lanes(TileLaunch& tiles) {
  Block body = rewrite(tiles.launch.body, [&](Stmt stmt) -> Block {
    auto* loop = as<For>(stmt);
    Block result;
    for (std::size_t at = 0; loop != nullptr && at < loop->body.size(); ++at) {
      const auto* found = as<Copy>(loop->body[at]);
      if (found == nullptr || !walks_along_rows(*found, *loop, tiles)) continue;
      const Copy copy = *found;
      Buffer runs = buffer_of(tiles, copy.target.element);
      runs.name += "_run";
      result.push_back(declare(tiles, runs));
      const Expr run = load(runs.name, runs.type, copy.target.element->args);
      const Expr turn = umod(loop->index - loop->begin, run_length);
      const Expr own = loop->index + umod(tiles.lane, run_length);
      const Expr exists = copy.source.where ? both(copy.source.where, less(own, loop->end)) : less(own, loop->end);
      const Expr element = substitute(copy.source.element, {{loop->index->name, own}});
      const Expr holder = udiv(tiles.lane, run_length) * run_length + turn;
      loop->body[at] = {Map{copy.target, call("shuffle_from", runs.type, {run, holder})}};
      loop->body.insert(loop->body.begin(), only_if(equal(turn, 0), {{Copy{{run}, {element, exists}}}}));
      ++at;
    }
    result.push_back(std::move(stmt));
    return result;
  });
  tiles.launch.body = std::move(body);
}

}  // namespace warploom
