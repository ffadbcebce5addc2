#include "schedule/nest/chunks.h"

#include <algorithm>

#include "schedule/nest/streams.h"

namespace warploom {
namespace {

/// The elements by which the anchor's row starts after an aligned place.
Expr lead_of(const Chunks& chunks) {
  const int bytes = bytes_of(chunks.anchor->type);
  const Expr start = substitute(chunks.anchor, {{chunks.indices.back().name, 0}});
  return umod(udiv(misalignment(start, bytes * chunks.width), bytes), chunks.width);
}

}  // namespace

Chunks cut_into_chunks(const Domain& domain, int width, Draft& draft) {
  Chunks chunks = {.indices = domain.indices, .width = width};
  if (domain.indices.empty()) return {.per_row = 1, .count = constant(Type::i64, 1)};
  for (Index& index : chunks.indices) index.extent = draft.on_host(index.name + "_count", index.extent);
  const Index& last = chunks.indices.back();
  std::vector<Stream> streams = width == 1 ? std::vector<Stream>() : streams_along(domain.body, last.name, draft.facts);
  std::erase_if(streams, [&](const Stream& stream) {
    return width * bytes_of(stream.element->type) != access_bytes(stream.element, width, draft.facts);
  });
  const auto store = std::ranges::find_if(streams, &Stream::stored);
  const auto leader = store != streams.end() ? store : streams.begin();
  if (leader != streams.end() && !is_aligned(leader->element, last.name, width, draft.facts))
    chunks.anchor = leader->element;
  chunks.per_row = draft.on_host("row_chunks", ceil_div(last.extent + (chunks.anchor ? width - 1 : 0), width));
  chunks.count = draft.on_host("chunks", size_of({chunks.indices.begin(), chunks.indices.end() - 1}) * chunks.per_row);
  return chunks;
}

bool is_ragged(const Chunks& chunks, const Facts& facts) {
  if (chunks.head) return false;
  return chunks.anchor || range_of(chunks.indices.back().extent, facts.ranges).multiple % chunks.width != 0;
}

Chunks without_ends(Chunks chunks, Draft& draft) {
  if (chunks.width == 1 || chunks.indices.size() != 1 || !is_ragged(chunks, draft.facts)) return chunks;
  const Expr& extent = chunks.indices[0].extent;
  chunks.head = constant(Type::i64, 0);
  if (chunks.anchor) {
    Expr head = minimum(cast(Type::i64, umod(chunks.width - lead_of(chunks), chunks.width)), extent);
    // An empty row's subscripts need not be readable.
    if (has_load(head)) head = select(less(0, extent), head, chunks.head);
    chunks.head = draft.fresh("head");
    chunks.lets.push_back(let(chunks.head, head));
  }
  chunks.count = draft.fresh("whole");
  chunks.lets.push_back(let(chunks.count, udiv(extent - chunks.head, chunks.width)));
  return chunks;
}

Strip ends_of(const Chunks& chunks, const Expr& first, int gap, Draft& draft) {
  const Index& index = chunks.indices[0];
  const Expr slot = draft.fresh("u");
  const Expr number = first + slot * gap;
  const Expr in_tail = number + chunks.count * chunks.width;
  return {.slot = slot,
          .count = static_cast<int>(divide_up((chunks.anchor ? 2 : 1) * (chunks.width - 1), gap)),
          .valid = less(in_tail, index.extent),
          .lets = {
              let(variable(index.name), chunks.anchor ? select(less(number, chunks.head), number, in_tail) : in_tail)}};
}

Strip strip_of(const Chunks& chunks, const Expr& first, int gap, int count, Draft& draft) {
  const Expr slot = draft.fresh("u");
  const Expr number = first + slot * gap;
  Strip strip = {.slot = slot, .count = count, .valid = less(number, chunks.count), .width = chunks.width};
  strip.complete = less(first + (count - 1) * gap, chunks.count);
  if (chunks.width == 1) {
    strip.lets = decode(chunks.indices, number);
    return strip;
  }
  const Index& last = chunks.indices.back();
  const bool one_row = chunks.indices.size() == 1;
  strip.index = last.name;
  strip.first = draft.fresh("first");
  strip.element = draft.fresh("v");
  strip.extent = last.extent;
  strip.anchor = chunks.anchor;
  strip.ragged = is_ragged(chunks, draft.facts);
  strip.lets = decode({chunks.indices.begin(), chunks.indices.end() - 1}, udiv(number, chunks.per_row));
  Expr start = (one_row ? number : umod(number, chunks.per_row)) * chunks.width;
  if (chunks.anchor) start = chunks.head ? start + chunks.head : start - lead_of(chunks);
  strip.lets.push_back(let(strip.first, start));
  return strip;
}

}  // namespace warploom
