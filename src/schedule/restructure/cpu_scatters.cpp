#include <algorithm>

#include "schedule/nest/domain.h"
#include "schedule/restructure/events.h"

namespace warploom {
namespace {

/// With more keys than this for each event, the wide totals belong to events and not to keys.
constexpr std::int64_t most_keys_with_totals = 4;
/// Every thread that owns keys looks at every event, so an event should move at least so many elements.
constexpr std::int64_t shortest_owned_row = 8;

/// Threads share a scatter in one of two ways, and each keeps the order of the events that meet. Where the keys are
/// few, each takes a part of the events, with totals of its own. Else each takes the keys of one residue.
class CpuScatter {
 public:
  CpuScatter(const Events& events, Restructuring& context)
      : events_(events), context_(context), store_(events.store), threads_(context.cpu_threads()) {
    const std::int64_t keys = *context.value_of(events.key_count());
    const std::int64_t count = *context.value_of(events.count());
    const std::int64_t row = *context.value_of(size_of(events.rows));
    const For& outermost = *as<For>(events.nest);
    const bool is_shared = outermost.kind == LoopKind::map && context.iterations_of({&outermost}) >= threads_ &&
                           std::ranges::count(events.rows, outermost.index->name, &Index::name) == 0;
    const bool may_share = threads_ > 1 && !is_shared && !has_loop(events.sure_body) &&
                           context.is_worth_cpu_threads(static_cast<double>(count * row));
    by_parts_ = may_share && store_.combine && store_.target->type != Type::boolean && 2 * keys * threads_ <= count;
    by_owners_ = may_share && !by_parts_ && (row >= shortest_owned_row || context.settings.contains("threads"));
    widens_ = store_.combine == Op::add && store_.target->type == Type::f32;
    is_sparse_ = keys > most_keys_with_totals * count;
  }

  std::optional<Block> run() {
    if (!by_parts_ && !by_owners_ && !widens_) return std::nullopt;
    if (!by_parts_ && !widens_) return shared(events_.sure_body);
    const Type type = widens_ ? Type::f64 : store_.target->type;
    Block host;
    Expr place = events_.key_number();
    if (is_sparse_) {
      const std::string last = context_.add_workspace(stem() + "_last", Type::i32, {events_.key_count()}, host);
      place = load(last, Type::i32, {place});
      append(host, in_order(0, events_.count(), guarded(events_.condition, {assign(place, events_.number())})));
    }
    const Expr slot = context_.fresh("slot");
    const Index parts = {worker_->name, constant(Type::i64, by_parts_ ? threads_ : 1)};
    std::vector<Index> all = {parts, {slot->name, is_sparse_ ? events_.count() : events_.key_count()}};
    all.insert(all.end(), events_.rows.begin(), events_.rows.end());
    std::vector<Expr> shape;
    for (const Index& index : all) shape.push_back(index.extent);
    const std::string totals = context_.add_workspace(stem() + "_totals", type, shape, host);
    const auto total = [&](const Expr& part, const Expr& at) {
      std::vector<Expr> subscripts = {part, cast(Type::i64, at)};
      for (const Index& row : events_.rows) subscripts.push_back(variable(row.name));
      return load(totals, type, subscripts);
    };
    // Adding a negative zero changes nothing, not even the sign of a zero.
    const Expr identity =
        is_float(type) && store_.combine == Op::add ? real_constant(type, -0.0) : identity_of(*store_.combine, type);
    append(host, over_all(all, {assign(total(worker_, slot), identity)}));
    const auto redirected = [&](const Block& block) {
      return rewrite(block, [&](Stmt stmt) -> Block {
        const auto* store = as<Store>(stmt);
        if (store == nullptr || store->target->name != stem()) return {std::move(stmt)};
        return {assign(total(by_parts_ ? worker_ : constant(Type::i64, 0), place), store->value, store->combine)};
      });
    };
    append(host, by_parts_ || by_owners_ ? shared(redirected(events_.sure_body)) : redirected({events_.nest}));

    const Expr target = is_sparse_ ? store_.target : events_.target_of(slot);
    Expr result = cast(type, target);
    for (std::int64_t part = 0; part < parts.extent->integer; ++part)
      result = binary(*store_.combine, result, total(constant(Type::i64, part), is_sparse_ ? events_.number() : slot));
    const Block finish = over_all(events_.rows, {assign(target, result)});
    append(host, is_sparse_ ? over_all(events_.indices,
                                       guarded(both(events_.condition, equal(place, events_.number())), finish))
                            : over_all({all[1]}, finish));
    return host;
  }

 private:
  const std::string& stem() const { return store_.target->name; }

  Block in_order(const Expr& begin, const Expr& end, const Block& body) const {
    const Expr event = context_.fresh("event");
    For loop = loop_over(event, begin, end, 1, simplify(substitute(body, events_.of_number(event))));
    loop.kind = LoopKind::sequential;
    loop.reason = "iterations may meet at a place that is data";
    return {{std::move(loop)}};
  }

  Block shared(const Block& body) const {
    Block each = events_.reports;
    const Expr is_own = by_owners_ ? equal(umod(events_.key_number(), threads_), worker_) : boolean(true);
    append(each, guarded(both(events_.condition, is_own), over_all(events_.rows, body)));
    const auto start_of = [&](const Expr& part) { return udiv(events_.count() * part, threads_); };
    return {map_over(
        worker_, threads_,
        by_owners_ ? in_order(0, events_.count(), each) : in_order(start_of(worker_), start_of(worker_ + 1), each))};
  }

  const Events& events_;
  Restructuring& context_;
  const Store& store_;
  int threads_;
  Expr worker_ = context_.fresh("part");
  bool by_parts_ = false;
  bool by_owners_ = false;
  bool widens_ = false;  ///< A long `f32` sum would drift, so the totals are `f64`.
  bool is_sparse_ = false;
};

}  // namespace

std::optional<Block> scatter_on_cpu(const Events& events, Restructuring& context) {
  return CpuScatter(events, context).run();
}

}  // namespace warploom
