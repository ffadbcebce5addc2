#include "schedule/patch/fetches.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "common/realign.h"
#include "ir/linear.h"
#include "schedule/nest/streams.h"

namespace warploom {
namespace {

/// Shared memory answers soon, so few registers need wait for it.
constexpr int shared_lookahead = 8;
/// A run that reads more bytes than this cannot keep them all. It is cut into phases, which share no fetch.
constexpr int most_kept_bytes = 1024;
constexpr int bytes_in_a_phase = 384;

struct HashOfExpr {
  std::size_t operator()(const Expr& expr) const { return expr->hash; }
};
template <class Value>
using ByExpr = std::unordered_map<Expr, Value, HashOfExpr>;

/// Narrow elements wait as words, since taking a word apart would wait for its load.
bool is_packed(const PatchFetch& fetch) { return fetch.width > 1 && bytes_of(fetch.first->type) < word_bytes; }

Expr fill_word(const Expr& fill) {
  if (!is_float(fill->type) || fill->real == 0) return 0;
  const std::uint32_t half = (fill->type == Type::f16 ? 0x7C00U : 0x7F80U) | (fill->real < 0 ? 0x8000U : 0U);
  return static_cast<std::int32_t>(half << 16U | half);
}

/// The constant as an element of that type; absent unless `fill_word` can spell it.
Expr as_fill(const Expr& value, Type type) {
  if (value->op != Op::constant) return {};
  if (value->type == type && !is_narrow(type)) return value;
  if (value == constant(value->type, 0)) return constant(type, 0);
  return (type == Type::f16 || type == Type::bf16) && std::isinf(value->real) ? real_constant(type, value->real)
                                                                              : Expr();
}

/// An element as the start of its row's stretch, and a constant distance from there.
std::pair<Expr, std::int64_t> split_offset(const Expr& element, const Buffer& buffer) {
  const auto axis = unit_axis(buffer);
  if (!axis) return {element, 0};
  std::vector<Expr> subscripts = element->args;
  Linear form = linear_form(cast(Type::i64, subscripts[*axis]));
  const std::int64_t offset = std::exchange(form.constant, 0);
  subscripts[*axis] = to_expr(form, Type::i64);
  return {with_args(element, subscripts), offset};
}

Expr moved_by(const Expr& base, std::int64_t offset, const Buffer& buffer) {
  std::vector<Expr> subscripts = base->args;
  if (const auto axis = unit_axis(buffer)) subscripts[*axis] = simplify(subscripts[*axis] + offset);
  return with_args(base, subscripts);
}

int widest_from(const Expr& base, const Facts& facts) {
  const Buffer& buffer = facts.buffers.at(base->name);
  const auto axis = unit_axis(buffer);
  return axis ? widest_access(buffer, range_of(base->args[*axis], facts.ranges).multiple, *facts.target) : 1;
}

std::int64_t round_down(std::int64_t value, int unit) { return value - (value % unit + unit) % unit; }

bool is_plain_access(const Expr& node, const std::set<std::string>& locals, const Facts& facts) {
  return node->op == Op::load && facts.buffers.contains(node->name) &&
         std::ranges::none_of(node->args, [&](const Expr& subscript) {
           return contains(subscript, [&](const Expr& part) {
             return part->op == Op::load || part->op == Op::call || locals.contains(part->name);
           });
         });
}

/// Finds the loads of a run, covers them by fetches, and gives the run that reads those.
class LoadFinder {
 public:
  LoadFinder(const Block& run, const RunContext& context)
      : run_(run), context_(context), facts_(context.draft.facts), locals_(definitions_in(run)) {
    if (find_phases(std::numeric_limits<int>::max()) > most_kept_bytes) find_phases(bytes_in_a_phase);
    map_run([&](const Expr& element, bool certain) {
      const auto [base, offset] = split_offset(element, facts_.buffers.at(element->name));
      Use& use = row_of(base).uses.try_emplace(offset, Use{position_}).first->second;
      use.certain = use.certain || certain;
      return element;
    });
  }

  std::vector<PatchFetch> cover(const std::function<Expr(const Expr&)>& slot_of) {
    for (const auto& [phase, base] : bases_) {
      Row& row = rows_.at(phase).at(base);
      const int width = widest_from(base, facts_);
      for (auto use = row.uses.begin(); use != row.uses.end();) {
        const std::int64_t start = round_down(use->first, width);
        cover(base, row, start, width, slot_of(base));
        use = row.uses.lower_bound(start + width);
      }
    }
    std::ranges::stable_sort(fetches_, {}, &PatchFetch::first_use);
    return fetches_;
  }

  std::vector<Block> steps() {
    const Block run = map_run([&](const Expr& element, bool) {
      const auto [base, offset] = split_offset(element, facts_.buffers.at(element->name));
      return row_of(base).uses.at(offset).held;
    });
    std::vector<Block> result(run.size());
    for (std::size_t position = 0; position < run.size(); ++position) {
      result[position] = std::move(unpacking_[position]);
      result[position].push_back(run[position]);
    }
    return result;
  }

 private:
  struct Use {
    std::size_t position = 0;
    bool certain = false;
    Expr held;
  };
  struct Row {
    std::map<std::int64_t, Use> uses;
    Expr fill;
  };
  using Rule = std::function<Expr(const Expr& element, bool certain)>;

  Row& row_of(const Expr& base) {
    const int phase = phases_[position_];
    if (!rows_[phase].contains(base)) bases_.emplace_back(phase, base);
    return rows_[phase][base];
  }

  /// Returns the bytes of the last phase.
  int find_phases(int most_bytes) {
    phases_.assign(run_.size(), 0);
    ByExpr<bool> seen;
    int phase = 0;
    int bytes = 0;
    for (std::size_t position = 0; position < run_.size(); ++position) {
      if (bytes >= most_bytes) {
        seen.clear();
        bytes = 0;
        ++phase;
      }
      phases_[position] = phase;
      visit_expressions(run_[position], [&](const Expr& node) {
        if (is_global_access(node, facts_) && seen.emplace(node, true).second) bytes += bytes_of(node->type);
      });
    }
    return bytes;
  }

  /// What must not be negative for the element to be inside its array.
  std::vector<Expr> margins_of(const Expr& element) const {
    std::vector<Expr> margins;
    const Buffer& buffer = facts_.buffers.at(element->name);
    for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      const Expr subscript = cast(Type::i64, element->args[axis]);
      margins.push_back(subscript);
      margins.push_back(simplify(cast(Type::i64, buffer.shape[axis]), facts_.ranges) - 1 - subscript);
    }
    return margins;
  }

  static std::optional<std::int64_t> gap_between(const Expr& a, const Expr& b) {
    const Linear form = linear_form(a - b);
    return form.terms.empty() ? std::optional(form.constant) : std::nullopt;
  }

  Expr is_inside(const Expr& element) const {
    Expr inside = boolean(true);
    for (const Expr& margin : margins_of(element)) {
      const auto implies = [&](const Expr& known) { return gap_between(margin, known) >= 0; };
      if (std::ranges::none_of(context_.not_negative, implies))
        inside = both(inside, simplify(less_equal(0, margin), facts_.ranges));
    }
    return inside;
  }

  /// Whether the choice is a `pad` whose fetch can bring the value for outside too.
  bool is_fetched_pad(const Expr& choice) {
    const Expr element = unwidened(choice->args[1]);
    const Expr fill = is_movable(element) ? as_fill(choice->args[2], element->type) : Expr();
    if (!fill) return false;
    const std::vector<Expr> margins = margins_of(element);
    const auto is_bound = [&](const Expr& term) {
      if ((term->op != Op::less && term->op != Op::less_equal) || term->args[0]->type != Type::i64) return false;
      const Expr tested = term->args[1] - term->args[0] - (term->op == Op::less ? 1 : 0);
      return std::ranges::any_of(margins, [&](const Expr& margin) { return gap_between(margin, tested) == 0; });
    };
    if (!std::ranges::all_of(conjuncts(choice->args[0]), is_bound)) return false;
    Row& row = row_of(split_offset(element, facts_.buffers.at(element->name)).first);
    if (!row.fill) row.fill = fill;
    return row.fill == fill;
  }

  bool is_movable(const Expr& node) const {
    return is_plain_access(node, locals_, facts_) && !written_.contains(node->name);
  }

  Expr map_loads(const Expr& expr, bool certain, const Rule& rule) {
    if (is_movable(expr)) return rule(expr, certain);
    if (expr->args.empty()) return expr;
    if (expr->op == Op::select && is_fetched_pad(expr)) return map_loads(expr->args[1], false, rule);
    const bool lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(map_loads(arg, certain && (!lazy || args.empty()), rule));
    return with_args(expr, std::move(args));
  }

  void map_statement(Stmt& stmt, bool certain, const Rule& rule) {
    auto* store = as<Store>(stmt);
    for (Expr* expr : expressions_of(stmt)) {
      if (store == nullptr || expr != &store->target) *expr = map_loads(*expr, certain, rule);
    }
    for (Block* inner : blocks_of(stmt)) {
      for (Stmt& each : *inner) map_statement(each, false, rule);
    }
    if (store != nullptr || as<Call>(stmt) != nullptr) written_.merge(effects_of(stmt).writes);
  }

  Block map_run(const Rule& rule) {
    Block run = run_;
    written_.clear();
    for (position_ = 0; position_ < run.size(); ++position_) map_statement(run[position_], true, rule);
    return run;
  }

  void cover(const Expr& base, Row& row, std::int64_t start, int width, const Expr& slot) {
    const auto first = row.uses.lower_bound(start);
    const auto end = row.uses.lower_bound(start + width);
    if (first == end) return;
    const Buffer& buffer = facts_.buffers.at(base->name);
    const auto certain = std::count_if(first, end, [](const auto& use) { return use.second.certain; });
    if (width > 1) {
      const auto middle = row.uses.lower_bound(start + width / 2);
      // Such a fetch is then either all inside its array or all outside.
      const bool tiles_row = range_of(buffer.shape[*unit_axis(buffer)], facts_.ranges).multiple % width == 0;
      if (middle == first || middle == end || (!tiles_row && certain < width) ||
          width * bytes_of(base->type) < word_bytes) {
        cover(base, row, start, width / 2, slot);
        cover(base, row, start + width / 2, width / 2, slot);
        return;
      }
    }
    Names& names = context_.draft.names;
    PatchFetch fetch = {.first = moved_by(base, start, buffer), .width = width, .first_use = run_.size(), .slot = slot};
    fetch.guard = certain > 0 ? boolean(true) : is_inside(fetch.first);
    fetch.fill = row.fill ? row.fill : constant(base->type, 0);
    fetch.registers = names.fresh(base->name + (is_packed(fetch) ? "_words" : "_in"));
    const std::string elements = is_packed(fetch) ? names.fresh(base->name + "_in") : "";
    for (auto use = first; use != end; ++use) {
      fetch.first_use = std::min(fetch.first_use, use->second.position);
      use->second.held = is_packed(fetch) ? load(elements, base->type, {use->first - start})
                                          : load(fetch.registers, base->type, {slot, use->first - start});
    }
    if (is_packed(fetch)) {
      append(unpacking_[fetch.first_use],
             {declare(elements, base->type, {width}),
              effect("copy_bytes", {address(elements, base->type, {0}), address(fetch.registers, Type::i32, {slot, 0})},
                     {fetch.words() * word_bytes})});
    }
    fetches_.push_back(std::move(fetch));
  }

  const Block& run_;
  const RunContext& context_;
  const Facts& facts_;
  std::set<std::string> locals_;
  std::set<std::string> written_;
  std::size_t position_ = 0;
  std::vector<int> phases_;
  std::vector<std::pair<int, Expr>> bases_;
  std::map<int, ByExpr<Row>> rows_;
  std::vector<PatchFetch> fetches_;
  std::map<std::size_t, Block> unpacking_;
};

/// Collects in registers the run's stores of neighbouring elements, and stores them together after the last.
class StoreMerger {
 public:
  StoreMerger(Block run, Draft& draft) : run_(std::move(run)), draft_(draft), locals_(definitions_in(run_)) {}

  Block run() {
    std::map<std::string, std::vector<std::size_t>> stores;
    std::set<std::string> tangled;
    for (std::size_t position = 0; position < run_.size(); ++position) {
      const auto* store = as<Store>(run_[position]);
      const bool plain = store != nullptr && !store->combine && is_plain_access(store->target, locals_, draft_.facts);
      visit_expressions(run_[position], [&](const Expr& node) {
        if (stores.contains(node->name) && !(plain && &node == &store->target)) tangled.insert(node->name);
      });
      if (plain) stores[store->target->name].push_back(position);
    }
    for (const auto& [name, positions] : stores) {
      if (!tangled.contains(name) && are_distinct(positions)) merge(positions);
    }
    return interleaved(std::move(before_), std::move(run_), std::move(after_));
  }

 private:
  Store& store_at(std::size_t position) { return *as<Store>(run_[position]); }

  bool are_distinct(const std::vector<std::size_t>& positions) {
    const std::vector<Expr>& first = store_at(positions[0]).target->args;
    std::set<std::vector<std::int64_t>> seen;
    for (const std::size_t position : positions) {
      std::vector<std::int64_t> distance;
      for (const Expr& subscript : store_at(position).target->args) {
        const Linear form = linear_form(cast(Type::i64, subscript) - first[distance.size()]);
        if (!form.terms.empty()) return false;
        distance.push_back(form.constant);
      }
      if (!seen.insert(distance).second) return false;
    }
    return true;
  }

  void merge(const std::vector<std::size_t>& positions) {
    std::vector<Expr> bases;
    ByExpr<std::map<std::int64_t, std::size_t>> rows;
    for (const std::size_t position : positions) {
      const Expr& target = store_at(position).target;
      const auto [base, offset] = split_offset(target, draft_.facts.buffers.at(target->name));
      if (!rows.contains(base)) bases.push_back(base);
      rows[base][offset] = position;
    }
    for (const Expr& base : bases) {
      const auto& row = rows.at(base);
      for (auto at = row.begin(); at != row.end();) {
        int width = widest_from(base, draft_.facts);
        while (at->first % width != 0 || std::distance(at, row.lower_bound(at->first + width)) < width) width /= 2;
        std::vector<std::size_t> chunk;
        for (int element = 0; element < width; ++element) chunk.push_back((at++)->second);
        if (width > 1 && width * bytes_of(base->type) >= word_bytes) store_together(chunk);
      }
    }
  }

  void store_together(const std::vector<std::size_t>& chunk) {
    const Expr first = store_at(chunk[0]).target;
    const Type type = first->type;
    const auto width = static_cast<std::int64_t>(chunk.size());
    const bool in_pairs = (type == Type::f16 || type == Type::bf16) && std::ranges::all_of(chunk, [&](auto position) {
                            const Expr& value = store_at(position).value;
                            return value->op == Op::cast && value->args[0]->type == Type::f32;
                          });
    const std::string out = draft_.names.fresh(first->name + "_out");
    const std::string wide = in_pairs ? draft_.names.fresh(first->name + "_wide") : "";
    Block& before = before_[std::ranges::min(chunk)];
    Block& after = after_[std::ranges::max(chunk)];
    before.push_back(declare(out, type, {width}));
    if (in_pairs) before.push_back(declare(wide, Type::f32, {width}));
    for (std::int64_t element = 0; element < width; ++element) {
      Store& store = store_at(chunk[static_cast<std::size_t>(element)]);
      store = in_pairs ? Store{load(wide, Type::f32, {element}), store.value->args[0]}
                       : Store{load(out, type, {element}), store.value};
      if (!in_pairs || element % 2 != 0) continue;
      after.push_back(
          effect("convert_pair", {address(out, type, {element}), store.target, load(wide, Type::f32, {element + 1})}));
    }
    after.push_back(effect("copy_bytes", {address_of(first), address(out, type, {0})}, {width * bytes_of(type)}));
  }

  Block run_;
  Draft& draft_;
  std::set<std::string> locals_;
  std::map<std::size_t, Block> before_;
  std::map<std::size_t, Block> after_;
};

}  // namespace

int PatchFetch::words() const { return static_cast<int>(divide_up(width * bytes_of(first->type), word_bytes)); }

Stmt PatchFetch::declaration(int slots) const {
  return is_packed(*this) ? declare(registers, Type::i32, {slots, words()})
                          : declare(registers, first->type, {slots, width});
}

Block PatchFetch::code() const {
  const Type type = is_packed(*this) ? Type::i32 : first->type;
  if (width == 1) return {assign(load(registers, type, {slot, 0}), select(guard, first, fill))};
  Block result;
  for (int place = 0; as_integer(guard) != 1 && place < (is_packed(*this) ? words() : width); ++place)
    result.push_back(assign(load(registers, type, {slot, place}), is_packed(*this) ? fill_word(fill) : fill));
  append(result, guarded(guard, {effect("copy_bytes", {address(registers, type, {slot, 0}), address_of(first)},
                                        {words() * word_bytes})}));
  return result;
}

FetchedRun::FetchedRun(const Block& run, const RunContext& context, const std::function<Expr(const Expr&)>& slot_of)
    : context_(context) {
  const Block plain = without_global_updates(run, context.draft.facts);
  LoadFinder finder(plain, context);
  fetches_ = finder.cover(slot_of);
  steps_ = finder.steps();
}

Block FetchedRun::code(const std::function<bool(const PatchFetch&)>& is_inside, int lookahead) const {
  std::vector<Block> early(steps_.size());
  for (const bool shared : {false, true}) {
    std::vector<const PatchFetch*> queue;
    for (const PatchFetch& fetch : fetches_) {
      const bool is_shared = context_.draft.facts.buffers.at(fetch.first->name).space == Space::shared;
      if (is_shared == shared && is_inside(fetch)) queue.push_back(&fetch);
    }
    // A fetch goes out once those before it that are still unused leave it room.
    std::size_t position = 0;
    std::size_t oldest = 0;
    int waiting = 0;
    for (const PatchFetch* fetch : queue) {
      waiting += fetch->words();
      for (; waiting > (shared ? shared_lookahead : lookahead) && queue[oldest] != fetch; ++oldest) {
        waiting -= queue[oldest]->words();
        position = queue[oldest]->first_use;
      }
      early[position].push_back(fetch->declaration(1));
      append(early[position], fetch->code());
    }
  }
  Block result;
  for (std::size_t position = 0; position < steps_.size(); ++position) {
    append(result, std::move(early[position]));
    append(result, steps_[position]);
  }
  return StoreMerger(std::move(result), context_.draft).run();
}

}  // namespace warploom
