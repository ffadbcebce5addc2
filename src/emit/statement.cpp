#include "emit/statement.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "emit/interrupts.h"
#include "ir/evaluate.h"
#include "ir/exits.h"
#include "ir/primitives.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

std::int64_t element_count(const Buffer& buffer) {
  std::int64_t count = 1;
  for (const Expr& extent : buffer.shape) {
    const auto known = evaluate(extent, {});
    if (!known) internal_error(buffer.name + " is declared inside a launch, but its size is not a constant");
    count *= *known;
  }
  return std::max<std::int64_t>(count, 1);
}

/// Whether evaluating it again later could give another value.
bool may_change(const Expr& expr) {
  return contains(expr, [](const Expr& part) {
    const Primitive* primitive = part->op == Op::call ? find_primitive(part->name) : nullptr;
    return part->op == Op::load || (primitive != nullptr && !primitive->pure);
  });
}

/// The name of the OpenMP reduction that combines as `op` does. Those of `min` and `max` are the prelude's, for NaN.
std::string_view reduction_of(Op op) {
  if (op == Op::min) return "least";
  if (op == Op::max) return "greatest";
  return op == Op::add ? "+" : "*";
}

class BodyWriter {
 public:
  BodyWriter(const Kernel& kernel, const Launch& launch, const Target& target, const std::string& interrupt_flag,
             Identifiers& names, Writer& out)
      : on_gpu_(is_gpu(target)),
        interrupt_flag_(interrupt_flag),
        names_(names),
        out_(out),
        flow_(data_flow_of(launch)),
        // A CPU has no approximate instructions, and its plain functions are as fast as any.
        printer_{
            .names = names, .flow = flow_, .approximate = kernel.approximate && on_gpu_, .dialect = target.dialect},
        non_negative_(kernel.sizes.begin(), kernel.sizes.end()) {}

  void write(const Block& block) {
    for (std::size_t at = 0; at < block.size(); ++at) {
      if (at + 1 < block.size() && write_initialised(block[at], block[at + 1])) {
        ++at;
      } else {
        match(block[at], [&](const auto& node) { write(node); });
      }
    }
    for (const Stmt& stmt : block) {
      if (const auto* decl = as<Decl>(stmt)) printer_.scalars.erase(decl->buffer.name);
      if (const auto* let = as<Let>(stmt)) non_negative_.erase(let->name);
    }
  }

 private:
  template <class Node>
  void write(const Node& /*node*/) {
    internal_error("a launch holds a statement that belongs to the host or to Tiles");
  }

  void write(const Decl& decl) {
    const Buffer& buffer = decl.buffer;
    const std::string type = element_type_name(buffer.type);
    const std::string& name = names_[buffer.name];
    if (on_gpu_ && buffer.space == Space::shared) {
      if (buffer.offset < 0) internal_error("the shared buffer " + buffer.name + " has no offset");
      out_.line(fmt::format("{0}* const {1} = shared_array<{0}>({2}, {3});", type, name, buffer.offset,
                            element_count(buffer)));
    } else if (buffer.shape.empty()) {
      printer_.scalars.insert(buffer.name);
      out_.line(fmt::format("{} {};", type_name(buffer.type), name));
    } else {
      out_.line(fmt::format("alignas({}) {} {}[{}];", on_gpu_ ? 16 : 64, type, name, element_count(buffer)));
    }
  }

  /// `f32 total = 0.0f;`, if the two statements declare a scalar and give it its first value.
  bool write_initialised(const Stmt& first, const Stmt& second) {
    const auto* decl = as<Decl>(first);
    const auto* store = as<Store>(second);
    if (decl == nullptr || store == nullptr || store->combine) return false;
    const Buffer& buffer = decl->buffer;
    if (buffer.space != Space::registers || !buffer.shape.empty() || store->target->name != buffer.name) return false;
    printer_.scalars.insert(buffer.name);
    out_.line(fmt::format("{} {} = {};", type_name(buffer.type), names_[buffer.name],
                          printer_.text(store->value, flow_.to_data.contains(buffer.name))));
    return true;
  }

  void write(const Let& let) {
    if (is_non_negative(let.value)) non_negative_.insert(let.name);
    define(names_[let.name], let.value, flow_.to_data.contains(let.name));
  }

  void write(const Store& store) {
    const std::string target = printer_.target(store.target);
    const bool to_data = flow_.to_data.contains(store.target->name);
    const Type type = store.target->type;
    if (!on_gpu_ && is_float(type) && type != wide(type)) {
      // GCC does not vectorise a loop that assigns whole structs.
      const Code value = printer_.code(store.value, to_data);
      const std::string whole = value.precedence == Precedence::primary ? value.text : "(" + value.text + ")";
      out_.line(fmt::format("{}.bits = {}.bits;", target, whole));
      return;
    }
    const bool has_sign = store.combine == Op::add || (store.combine == Op::mul && !(on_gpu_ && is_float(type)));
    const bool wraps = is_integer(type) && (to_data || flow_.from_data.contains(store.target->name));
    if (has_sign && !wraps && type != Type::boolean) {
      out_.line(fmt::format("{} {}= {};", target, reduction_of(*store.combine), printer_.text(store.value, to_data)));
      return;
    }
    const Expr value =
        store.combine ? Expr({.op = *store.combine, .type = type, .args = {store.target, store.value}}) : store.value;
    out_.line(fmt::format("{} = {};", target, printer_.text(value, to_data)));
  }

  void write(const If& first) {
    out_.open(fmt::format("if ({})", printer_.text(first.condition)));
    const If* branch = &first;
    write(branch->then);
    while (branch->otherwise.size() == 1 && as<If>(branch->otherwise[0]) != nullptr) {
      branch = as<If>(branch->otherwise[0]);
      out_.reopen(fmt::format("else if ({})", printer_.text(branch->condition)));
      write(branch->then);
    }
    if (!branch->otherwise.empty()) {
      out_.reopen("else");
      write(branch->otherwise);
    } else if (&first == exit_test_) {
      out_.reopen("else");
      out_.line("break;");
    }
    out_.close();
  }

  void write(const For& loop) {
    const Polling polling = interrupt_flag_.empty() || in_lanes_ ? Polling::never : polling_for(loop);
    const bool was_in_lanes = std::exchange(in_lanes_, in_lanes_ || loop.level == Level::lane);
    if (polling == Polling::each_strip) {
      write_strips(loop);
    } else {
      write_loop(loop, polling == Polling::each_iteration);
    }
    in_lanes_ = was_in_lanes;
  }

  void write_strips(const For& loop) {
    constexpr int strip = 1 << 16;
    const std::string& index = names_[loop.index->name];
    const std::string end = evaluated_once(loop.end, index + "_end");
    const std::string first = names_.fresh(index + "_first");
    const std::string last = names_.fresh(index + "_last");
    const std::string type = type_name(loop.index->type);
    out_.open(fmt::format("for ({0} {1} = {2}, {3}; {1} < {4} && !*{5}; {1} = {3})", type, first,
                          printer_.text(loop.begin), last, end, interrupt_flag_));
    out_.line(fmt::format("{0} = {1} - {2} > {3} ? {2} + {3} : {1};", last, end, first, strip));
    write_pragma(loop);
    out_.open(fmt::format("for ({0} {1} = {2}; {1} < {3}; ++{1})", type, index, first, last));
    write(loop.body);
    out_.close();
    out_.close();
  }

  void write_loop(const For& loop, bool polls) {
    const std::string& index = names_[loop.index->name];
    // GCC forgets a loop's `ivdep` if its test has a branch.
    const bool branches = loop.level == Level::lane && contains(loop.end, [](const Expr& part) {
                            return part->op == Op::min || part->op == Op::max || part->op == Op::select;
                          });
    const std::string end = evaluated_once(loop.end, index + "_end", branches);
    const std::string step = evaluated_once(loop.step, index + "_step");
    const auto known_step = as_integer(loop.step);
    std::string test = fmt::format("{} {} {}", index, known_step.value_or(0) < 0 ? ">" : "<", end);
    const bool is_canonical = known_step || is_non_negative(loop.step);
    if (!is_canonical) test = fmt::format("{0} > 0 ? {1} : {0} < 0 && {2} > {3}", step, test, index, end);
    std::string advance = fmt::format("{} += {}", index, step);
    if (known_step == 1) advance = "++" + index;
    if (known_step == -1) advance = "--" + index;
    if (is_canonical) write_pragma(loop);
    out_.open(fmt::format("for ({} {} = {}; {}; {})", type_name(loop.index->type), index, printer_.text(loop.begin),
                          test, advance));
    // OpenMP lets no thread break out of a parallel loop.
    if (polls)
      out_.line(fmt::format("if (*{}) {};", interrupt_flag_, loop.level == Level::grid_x ? "continue" : "break"));
    const If* outer_test = std::exchange(exit_test_, loop.level == Level::none ? exit_test_of(loop) : nullptr);
    if (is_endless(loop) && exit_test_ == nullptr) throw Error("a 'while' loop has nothing that could end it");
    write(loop.body);
    exit_test_ = outer_test;
    out_.close();
  }

  void write(const Note& note) {
    out_.gap();
    out_.comment(note.text);
  }

  void write(const Call& call) { out_.line(printer_.text(call.call) + ";"); }

  void define(const std::string& name, const Expr& value, bool to_data) {
    out_.line(fmt::format("const {} {} = {};", type_name(value->type), name, printer_.text(value, to_data)));
  }

  /// A loop's bound, ready to stand beside a comparison.
  std::string evaluated_once(const Expr& bound, const std::string& stem, bool always = false) {
    if (always || may_change(bound)) {
      std::string name = names_.fresh(stem);
      define(name, bound, false);
      return name;
    }
    const std::string text = printer_.text(bound);
    return printer_.code(bound).precedence < Precedence::sum ? "(" + text + ")" : text;
  }

  bool is_non_negative(const Expr& expr) const {
    if (!is_integer(expr->type)) return false;
    switch (expr->op) {
      case Op::constant: return expr->integer >= 0;
      case Op::variable: return non_negative_.contains(expr->name);
      case Op::call: return expr->name == "block_count";
      case Op::udiv:
      case Op::umod: return true;
      case Op::cast:
      case Op::add:
      case Op::mul:
      case Op::min:
      case Op::max: return std::ranges::all_of(expr->args, [&](const Expr& arg) { return is_non_negative(arg); });
      default: return false;
    }
  }

  void write_pragma(const For& loop) {
    if (on_gpu_) {
      if (loop.unrolled) out_.directive("#pragma unroll");
    } else if (loop.level == Level::grid_x) {
      out_.directive("#pragma omp parallel for schedule(static)" + reduction_clauses(loop));
    } else if (loop.level == Level::lane) {
      // Under `omp simd`, GCC keeps each narrow float in memory, and then cannot vectorise a copy of one.
      const std::string clauses = reduction_clauses(loop);
      out_.directive(clauses.empty() ? "#pragma GCC ivdep" : "#pragma omp simd" + clauses);
    } else if (loop.unrolled) {
      out_.directive("#pragma GCC unroll 64");
    }
  }

  /// For the scalars from outside the loop that it accumulates into.
  std::string reduction_clauses(const For& loop) const {
    std::map<std::string, Op> accumulators;
    visit(loop.body, [&](const Stmt& stmt) {
      const auto* store = as<Store>(stmt);
      if (store == nullptr || !printer_.scalars.contains(store->target->name)) return;
      const bool adds_product = store->value->op == Op::fma && store->value->args[2] == store->target;
      if (store->combine || adds_product) accumulators.emplace(store->target->name, store->combine.value_or(Op::add));
    });
    std::string clauses;
    for (const auto& [name, op] : accumulators) {
      clauses += fmt::format(" reduction({} : {})", reduction_of(op), names_[name]);
    }
    return clauses;
  }

  bool on_gpu_;
  const std::string& interrupt_flag_;
  bool in_lanes_ = false;
  const If* exit_test_ = nullptr;  ///< Of the innermost loop.
  Identifiers& names_;
  Writer& out_;
  DataFlow flow_;
  ExpressionPrinter printer_;
  std::set<std::string> non_negative_;
};

}  // namespace

void write_body(const Kernel& kernel, const Launch& launch, const Target& target, const std::string& interrupt_flag,
                Identifiers& names, Writer& out) {
  BodyWriter(kernel, launch, target, interrupt_flag, names, out).write(launch.body);
}

}  // namespace warploom
