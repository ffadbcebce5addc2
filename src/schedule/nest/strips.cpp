#include "schedule/nest/strips.h"

#include <algorithm>

#include "analysis/statements.h"
#include "common/realign.h"
#include "schedule/nest/conditions.h"
#include "schedule/nest/streams.h"

namespace warploom {
namespace {

constexpr int most_guards = 4;  ///< With more, a thread runs out of predicates and its loads go one after another.

/// How a stream's chunks lie against the widest access.
enum class Fit : std::uint8_t {
  aligned,
  checked,  ///< Probably aligned; a chunk that is not moves element by element.
  shifted,  ///< Probably not: two aligned loads cover the chunk, which is then shifted into place.
};

Expr word(const std::string& buffer, const Expr& slot, const Expr& place) {
  return load(buffer, Type::i32, {slot, place});
}

struct StripCode {
  Block loads;
  Block work;
};

class StripWriter {
 public:
  StripWriter(const Strip& strip, Draft& draft) : strip_(strip), draft_(draft), facts_(draft.facts) {}

  StripCode run(const Block& original, Held* held) {
    const Block body = without_global_updates(original, facts_);
    StripCode code;
    Block wide;
    Block edges;
    Block late;
    for (const Stream& stream : streams(body, held != nullptr)) {
      const auto is_same = [&](const Fetched& old) {
        return old.element == stream.element && old.width == strip_.width;
      };
      if (stream.stored) {
        stores_.push_back(stream.element);
      } else if (is_fetched_late(stream.element)) {
        fetch(stream.element, code.loads, late, late);
      } else if (held == nullptr || mentions_any(stream.element, held->written)) {
        fetch(stream.element, code.loads, wide, edges);
      } else if (const auto found = std::ranges::find_if(held->fetched, is_same); found != held->fetched.end()) {
        loads_.push_back(*found);
      } else {
        fetch(stream.element, held->declarations, wide, edges);
        held->fetched.push_back(loads_.back());
      }
    }
    for (const Expr& element : held != nullptr ? held->early : std::vector<Expr>()) {
      if (std::ranges::count(loads_, element, &Fetched::element) > 0) continue;
      fetch(element, held->declarations, wide, edges);
      held->fetched.push_back(loads_.back());
      loads_.pop_back();
    }
    Block work = std::move(late);
    append(work, strip_.width == 1 ? with_scalars_fetched(body) : run_chunk(body));
    if (strip_.width == 1 && strip_.count > 1 && held == nullptr) edges = take_gathers(work, code.loads);
    if (strip_.count == 1 && held == nullptr) {
      append(wide, std::move(edges));
      append(wide, std::move(work));
      code.work = each_chunk(wide);
      return code;
    }
    // The edges wait for their elements, so they come after every wide load is on its way.
    append(code.loads, each_chunk(wide));
    for (const Block& phase : {edges, work}) append(code.work, each_chunk(phase));
    return code;
  }

 private:
  std::vector<Stream> streams(const Block& body, bool holds) const {
    if (strip_.width > 1) {
      std::vector<Stream> wide = streams_along(body, strip_.index, facts_, strip_.in_order);
      std::erase_if(wide, [&](const Stream& stream) { return chunk_bytes(stream.element) < word_bytes; });
      return wide;
    }
    if (strip_.count == 1 && !holds) return {};
    std::vector<Stream> loads = streams_of(body, facts_, strip_.in_order);
    const std::set<std::string> indices = definitions_in(strip_.lets);
    std::erase_if(loads, [&](const Stream& stream) { return stream.stored || !mentions_any(stream.element, indices); });
    return loads;
  }

  Block each_chunk(const Block& body) const {
    if (body.empty()) return {};
    Block inside = strip_.lets;
    append(inside, body);
    return {unrolled(strip_.slot, strip_.count, guarded(strip_.valid, inside))};
  }

  Stmt each_element(Block body) const {
    body.insert(body.begin(), let(variable(strip_.index), strip_.first + strip_.element));
    return unrolled(strip_.element, strip_.width, std::move(body));
  }

  int chunk_bytes(const Expr& element) const { return strip_.width * bytes_of(element->type); }
  Expr at(const Expr& element, const Expr& index) const { return substitute(element, {{strip_.index, index}}); }
  Expr covers(const Expr& first, int width) const {
    return both(less_equal(0, first), less_equal(first + width, strip_.extent));
  }
  Expr is_whole() const { return strip_.ragged ? covers(strip_.first, strip_.width) : boolean(true); }
  Expr is_inside() const { return strip_.ragged ? covers(variable(strip_.index), 1) : boolean(true); }

  Fit fit_of(const Expr& element, bool stored) const {
    const Expr& anchor = strip_.anchor;
    if (anchor ? element == anchor : is_aligned(element, strip_.index, strip_.width, facts_)) return Fit::aligned;
    const bool in_step =
        anchor && simplify(offset_of(element, facts_) - offset_of(anchor, facts_)) == constant(Type::i64, 0);
    return stored || in_step || chunk_bytes(element) > facts_.target->vector_bytes ? Fit::checked : Fit::shifted;
  }

  /// What every row reads alike is in the cache, and shifted it would take twice its size in registers while it waits.
  bool is_fetched_late(const Expr& element) const {
    const auto same_in_every_row = [&](const Expr& subscript) { return draft_.is_for_host(at(subscript, 0)); };
    return strip_.width > 1 && strip_.count > 1 && fit_of(element, false) == Fit::shifted && draft_.schedule.hold &&
           std::ranges::all_of(element->args, same_in_every_row);
  }

  /// Copies a chunk, in as few accesses as it takes. `to` and `from` give the element so many bytes into it.
  Block copy_chunk(const Expr& element, const std::function<Expr(int)>& to,
                   const std::function<Expr(int)>& from) const {
    const int bytes = access_bytes(element, strip_.width, facts_);
    Block copies;
    for (int done = 0; done < chunk_bytes(element); done += bytes) {
      copies.push_back(effect("copy_bytes", {address_of(to(done)), address_of(from(done))}, {bytes}));
    }
    return copies;
  }
  auto in_memory(const Expr& element, const Expr& first) const {
    return [=, this](int bytes) { return at(element, first + bytes / bytes_of(element->type)); };
  }
  auto in_words(const std::string& words, int skipped = 0) const {
    return [=, this](int bytes) { return word(words, strip_.slot, (skipped + bytes) / word_bytes); };
  }
  static auto in_elements(const std::string& name, Type type) {
    return [=](int bytes) { return load(name, type, {bytes / bytes_of(type)}); };
  }

  /// Chunks are kept as words, so that narrow elements stay packed and a load need not wait for its use.
  void fetch(const Expr& element, Block& declarations, Block& loads, Block& edges) {
    Fetched& fetched =
        loads_.emplace_back(Fetched{element, strip_.width, draft_.names.fresh(element->name + "_chunks"), {}});
    if (strip_.width == 1) {
      declarations.push_back(declare(fetched.words, element->type, {strip_.count}));
      loads.push_back(assign(load(fetched.words, element->type, {strip_.slot}), element));
      return;
    }
    const Fit fit = fit_of(element, false);
    const int bytes = chunk_bytes(element);
    declarations.push_back(
        declare(fetched.words, Type::i32, {strip_.count, (fit == Fit::shifted ? 2 : 1) * bytes / word_bytes}));
    const Expr excess = misalignment(at(element, strip_.first), access_bytes(element, strip_.width, facts_));
    Expr wide = fit == Fit::checked ? both(is_whole(), equal(excess, 0)) : is_whole();
    Block copies = copy_chunk(element, in_words(fetched.words), in_memory(element, strip_.first));
    Block edge = gather(element, fetched.words);
    if (fit == Fit::shifted) {
      fetched.shifts = draft_.names.fresh(element->name + "_shifts");
      declarations.push_back(declare(fetched.shifts, Type::i32, {strip_.count}));
      const Expr shift = load(fetched.shifts, Type::i32, {strip_.slot});
      const Expr start = strip_.first - udiv(excess, bytes_of(element->type));
      wide = both(covers(start, 2 * strip_.width),
                  holds_throughout(strip_.premise, strip_.index, start, 2 * strip_.width));
      copies = copy_chunk(element, in_words(fetched.words), in_memory(element, start));
      append(copies, copy_chunk(element, in_words(fetched.words, bytes), in_memory(element, start + strip_.width)));
      copies.push_back(assign(shift, excess));
      edge.push_back(effect("zero_bytes", {address_of(in_words(fetched.words, bytes)(0))}, {bytes}));
      edge.push_back(assign(shift, 0));
    }
    append(loads, guarded(wide, copies));
    append(edges, guarded(unary(Op::logical_not, wide), edge));
  }

  /// Fills a chunk's words one element at a time.
  Block gather(const Expr& element, const std::string& words) {
    const Type type = element->type;
    const std::string name = draft_.names.fresh(element->name + "_edge");
    Block result = {
        declare(name, type, {strip_.width}),
        each_element({assign(load(name, type, {strip_.element}), select(is_inside(), element, constant(type, 0)))})};
    append(result, copy_chunk(element, in_words(words), in_elements(name, type)));
    return result;
  }

  /// Moves a shifted chunk to the start of a copy of its words.
  Block realign(const Fetched& fetched, const std::string& moved) {
    const int words = chunk_bytes(fetched.element) / word_bytes;
    const Expr shift = load(fetched.shifts, Type::i32, {strip_.slot});
    const Expr place = draft_.fresh("w");
    Block result = {
        declare(moved, Type::i32, {2 * words}),
        unrolled(place, 2 * words, {assign(load(moved, Type::i32, {place}), word(fetched.words, strip_.slot, place))})};
    append(result, shift_words(moved, words, shift, bytes_of(fetched.element->type), place));
    return result;
  }

  /// Replaces the loads of `element` that come before any write to its buffer.
  static Block with_load_replaced(Block body, const Expr& element, const Expr& replacement) {
    const auto replace = [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) { return node == element ? replacement : node; });
    };
    for (Stmt& stmt : body) {
      if (!effects_of(stmt).writes.contains(element->name)) {
        stmt = map_expressions({stmt}, replace)[0];
        continue;
      }
      if (auto* store = as<Store>(stmt)) store->value = replace(store->value);
      break;
    }
    return body;
  }

  Block with_scalars_fetched(Block body) const {
    for (const Fetched& fetched : loads_) {
      body = with_load_replaced(body, fetched.element, load(fetched.words, fetched.element->type, {strip_.slot}));
    }
    return body;
  }

  /// Takes out of the body the loads whose places have just been fetched, so that those of all chunks are on their way
  /// together. The report of a place that is out of bounds stays, since it would hold back the loads behind it.
  Block take_gathers(Block& body, Block& declarations) {
    std::set<std::string> fetched;
    for (const Fetched& each : loads_) fetched.insert(each.words);
    std::set<std::string> changing = definitions_in(body);
    changing.merge(effects_of(body).writes);
    std::vector<Expr> found;
    const auto find = [&](const Expr& node) {
      const bool is_checked =
          node->op == Op::select && contains(node->args[2], [](const Expr& part) { return part->op == Op::call; });
      const Expr element = is_checked ? unwidened(node->args[1]) : node;
      const auto moves = [&](const Expr& part) { return part->op == Op::call || changing.contains(part->name); };
      if (element->op == Op::load && facts_.buffers.contains(element->name) && mentions_any(element, fetched) &&
          !contains(element, moves) && !(is_checked && contains(node->args[0], moves)) &&
          std::ranges::count(found, node) == 0) {
        found.push_back(node);
      }
    };
    for (const Stmt& stmt : body) {
      if (const auto* store = as<Store>(stmt)) visit_certain(store->value, find);
      if (const auto* value = as<Let>(stmt)) visit_certain(value->value, find);
    }
    Block gathers;
    for (const Expr& gather : found) {
      const bool is_checked = gather->op == Op::select;
      const Expr element = is_checked ? unwidened(gather->args[1]) : gather;
      const Expr own = load(draft_.names.fresh(element->name + "_gathered"), element->type, {strip_.slot});
      declarations.push_back(declare(own->name, own->type, {strip_.count}));
      gathers.push_back(assign(own, is_checked ? select(gather->args[0], element, constant(own->type, 0)) : element));
      body = with_load_replaced(body, element, own);
    }
    return gathers;
  }

  /// Takes out of its condition a division by what is the same all through a chunk. The compiler then finds the
  /// reciprocal once, which it does not under a branch.
  Block with_quotients_unconditional(const Block& body) {
    std::set<std::string> varying = definitions_in(body);
    varying.insert({strip_.index, strip_.element->name});
    const auto is_unsafe = [&](const Expr& node) {
      return node->op == Op::call ||
             (node->op == Op::load && !node->args.empty() && node->args != std::vector{strip_.element});
    };
    Block result;
    for (Stmt stmt : body) {
      const auto name_quotient = [&](const Expr& node) {
        if (node->op != Op::div || node->args[1]->op == Op::constant || mentions_any(node->args[1], varying) ||
            contains(node, is_unsafe)) {
          return node;
        }
        const Expr name = draft_.fresh("quotient", node->type);
        result.push_back(let(name, node));
        return name;
      };
      if (auto* store = as<Store>(stmt)) {
        store->value = rewrite(store->value, [&](const Expr& node) {
          if (node->op != Op::select) return node;
          return with_args(
              node, {node->args[0], rewrite(node->args[1], name_quotient), rewrite(node->args[2], name_quotient)});
        });
      }
      result.push_back(std::move(stmt));
    }
    return result;
  }

  /// Takes out of the body the functions that have one value all through a chunk, and returns their lets.
  Block take_steady_functions(Block& body) {
    std::set<std::string> varying = definitions_in(body);
    varying.insert({strip_.index, strip_.element->name});
    const Effects effects = effects_of(body);
    std::vector<Expr> found;
    for (const Stmt& stmt : body) {
      for (const Expr* expr : expressions_of(stmt)) {
        visit_certain(*expr, [&](const Expr& node) {
          if (may_branch(node) && node->op != Op::div && is_steady(node, varying, effects, facts_))
            found.push_back(node);
        });
      }
    }
    Block lets;
    for (const Expr& function : found) {
      if (!any_node(body, [&](const Expr& node) { return node == function; })) continue;
      const Expr name = draft_.fresh(std::string(name_of(function->op)) + "_value", function->type);
      lets.push_back(let(name, function));
      for (Stmt& stmt : body)
        rewrite_expressions(stmt, [&](const Expr& node) { return node == function ? name : node; });
    }
    return lets;
  }

  Block run_chunk(Block body) {
    Block result;
    for (const Fetched& fetched : loads_) {
      const Type type = fetched.element->type;
      const std::string name = draft_.names.fresh(fetched.element->name + "_in");
      result.push_back(declare(name, type, {strip_.width}));
      if (fetched.shifts.empty()) {
        append(result, copy_chunk(fetched.element, in_elements(name, type), in_words(fetched.words)));
      } else {
        const std::string moved = draft_.names.fresh(fetched.element->name + "_moved");
        append(result, realign(fetched, moved));
        append(result, copy_chunk(fetched.element, in_elements(name, type), in_elements(moved, Type::i32)));
      }
      body = with_load_replaced(body, fetched.element, load(name, type, {strip_.element}));
    }
    if (facts_.approximate) body = with_quotients_unconditional(body);
    Block whole;
    Block after;
    Block collecting = body;
    for (const Expr& element : stores_) collect(element, collecting, whole, after);
    append(whole, take_steady_functions(collecting));
    whole.push_back(each_element(collecting));
    append(whole, after);
    result.push_back({If{is_whole(), whole, {each_element(guarded(is_inside(), body))}}});
    return result;
  }

  /// Sends the body's last store to `element` to registers, and has `after` store those as one chunk.
  void collect(const Expr& element, Block& body, Block& before, Block& after) {
    const Type type = element->type;
    Store& store = *as<Store>(*std::find_if(body.rbegin(), body.rend(), [&](const Stmt& stmt) {
      return as<Store>(stmt) != nullptr && as<Store>(stmt)->target == element;
    }));
    const std::string name = draft_.names.fresh(element->name + "_out");
    before.push_back(declare(name, type, {strip_.width}));
    store.target = load(name, type, {strip_.element});
    if ((type == Type::f16 || type == Type::bf16) && store.value->op == Op::cast &&
        store.value->args[0]->type == Type::f32) {
      const std::string wide = draft_.names.fresh(element->name + "_wide");
      before.push_back(declare(wide, Type::f32, {strip_.width}));
      store = {load(wide, Type::f32, {strip_.element}), store.value->args[0], {}};
      const Expr low = strip_.element * 2;
      const Stmt convert = effect(
          "convert_pair", {address(name, type, {low}), load(wide, Type::f32, {low}), load(wide, Type::f32, {low + 1})});
      after.push_back(unrolled(strip_.element, strip_.width / 2, {convert}));
    }
    const Expr excess = misalignment(at(element, strip_.first), access_bytes(element, strip_.width, facts_));
    after.push_back({If{fit_of(element, true) == Fit::aligned ? boolean(true) : equal(excess, 0),
                        copy_chunk(element, in_memory(element, strip_.first), in_elements(name, type)),
                        {each_element({assign(element, load(name, type, {strip_.element}))})}}});
  }

  const Strip& strip_;
  Draft& draft_;
  const Facts& facts_;
  std::vector<Fetched> loads_;
  std::vector<Expr> stores_;
};

}  // namespace

Block run_strip(const Block& body, const Strip& strip, Draft& draft) {
  const auto run = [&](const Strip& each) {
    StripCode code = StripWriter(each, draft).run(body, nullptr);
    append(code.loads, std::move(code.work));
    return code.loads;
  };
  Block guarded_run = run(strip);
  if (!strip.complete || strip.count <= most_guards) return guarded_run;
  Strip unguarded = strip;
  unguarded.valid = boolean(true);
  return {{If{strip.complete, run(unguarded), std::move(guarded_run)}}};
}

Block run_held(const Block& body, const std::vector<Strip>& strips, Draft& draft, Held& held) {
  StripCode all;
  for (const Strip& strip : strips) {
    StripCode code = StripWriter(strip, draft).run(body, &held);
    append(all.loads, std::move(code.loads));
    append(all.work, std::move(code.work));
  }
  held.early.clear();
  append(all.loads, std::move(all.work));
  return all.loads;
}

}  // namespace warploom
