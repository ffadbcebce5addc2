#include "frontend/language/open_nest.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/language/expressions.h"
#include "frontend/language/nests.h"

namespace warploom::frontend {

void OpenNest::push(const ast::Term& index, For loop, Block preamble) {
  loop.index = variable(context_.scope.index_name(index.text));
  context_.bind(index.text, loop, index.span);
  loops_.push_back(std::move(loop));
  preambles_.push_back(std::move(preamble));
}

void OpenNest::add(const ast::Term& index, const Interval& range) {
  push(index, loop_over(index.text, range.begin, range.end), {});
}

void OpenNest::add_stated(const ast::Term& index) {
  Block preamble;
  const Expr begin = integer_of(index.args[0], "the start of a range", context_, preamble);
  For loop = loop_over(index.text, begin, integer_of(index.args[1], "the end of a range", context_, preamble));
  if (index.args.size() > 2) {
    const SourceSpan& span = index.args[2].span;
    loop.step = integer_of(index.args[2], "a step", context_, preamble);
    if (as_integer(loop.step) == 0) throw Error(span, "a step cannot be 0", "leave it out to step by 1");
    if (context_.intervals.is_uniform(loop.step)) {
      context_.require(binary(Op::not_equal, loop.step, 0), fmt::format("the step of '{}' cannot be 0", index.text),
                       span);
    } else {
      // A step that turns out to be 0 runs no iterations.
      const Expr stands_still = equal(context_.again(loop.step, span), 0);
      loop.end = select(stands_still, context_.again(begin, span), loop.end);
      loop.step = select(context_.again(stands_still, span), 1, loop.step);
    }
  }
  push(index, std::move(loop), std::move(preamble));
}

void OpenNest::add_inferred(const ast::Term& index, const std::vector<const ast::Term*>& terms) {
  if (!index.args.empty()) return add_stated(index);
  const auto range = context_.implied_range(index, terms);
  if (!range) {
    throw Error(index.span, fmt::format("'{}' indexes no axis alone, so its range is unknown", index.text),
                fmt::format("state its range: '{} in 0..N'", index.text));
  }
  add(index, *range);
}

bool OpenNest::has_preambles() const {
  return std::ranges::any_of(preambles_, [](const Block& preamble) { return !preamble.empty(); });
}

Block OpenNest::around(Block body, const SourceSpan& span) const {
  for (std::size_t level = loops_.size(); level-- > 0;) {
    Block outer = preambles_[level];
    append(outer, nest({loops_[level]}, std::move(body), span));
    body = std::move(outer);
  }
  return body;
}

}  // namespace warploom::frontend
