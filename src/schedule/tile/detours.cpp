#include "schedule/tile/detours.h"

#include <algorithm>

#include "common/facts.h"
#include "schedule/nest/nest.h"
#include "schedule/tile/packing.h"

namespace warploom {
namespace {

constexpr int result_row_elements = 16;

/// Declares workspace over the indices, with the first one's extent padded to a multiple of `line`, and returns its
/// element at them.
Expr declare_over(LaunchBuilder& builder, const std::string& stem, Type type, const Group& indices, std::int64_t line) {
  std::vector<Expr> shape;
  std::vector<Expr> subscripts;
  for (auto index = indices.rbegin(); index != indices.rend(); ++index) {
    shape.push_back(index + 1 == indices.rend() ? ceil_div(index->extent, line) * line : index->extent);
    subscripts.push_back(variable(index->name));
  }
  const Buffer& buffer = declare_workspace(builder, stem, type, shape);
  builder.host.push_back(check_small(buffer));
  return load(buffer.name, buffer.type, subscripts);
}

Group points_of(const TileForm& form) {
  Group indices = form.sides[1];
  for (const Group* group : {form.sides.data(), &form.batch})
    indices.insert(indices.end(), group->begin(), group->end());
  return indices;
}

Expr in_part(const Expr& element, const Expr& part) {
  std::vector<Expr> subscripts = element->args;
  subscripts[0] = part;
  return with_args(element, std::move(subscripts));
}

/// Adds each sum's parts up, then runs the epilogue.
Block add_parts(Names& names, const TileForm& form, const std::vector<Store>& stored, int parts) {
  const FormIndex part = {names.fresh("part"), parts};
  Block block;
  Block additions;
  Substitution sums;
  for (std::size_t at = 0; at < stored.size(); ++at) {
    const Expr& sum = form.products[at].sum;
    const Expr total = sums[sum->name] = load(names.fresh("total"), sum->type);
    block.push_back({Decl{{.name = total->name, .type = total->type, .space = Space::registers}}});
    block.push_back({Store{total, constant(total->type, 0)}});
    additions.push_back({Store{total, in_part(stored[at].target, variable(part.name)), Op::add}});
  }
  append(block, loops_over({part}, std::move(additions), LoopKind::reduction));
  Block stores;
  for (const Store& result : form.results) {
    const Expr value = variable(names.fresh(result.target->name + "_value"), result.value->type);
    block.push_back({Let{value->name, substitute(result.value, sums)}});
    stores.push_back({Store{result.target, value}});
  }
  append(block, std::move(stores));
  return block;
}

/// The loop that gives each block one trip, if a launch is no more than that and takes no shared memory.
For* loop_over_blocks(Launch& launch) {
  bool is_plain = launch.cluster == 1 && as_integer(launch.grid[1]) == 1 && as_integer(launch.grid[2]) == 1 &&
                  std::ranges::count_if(launch.body, [](const Stmt& stmt) { return !as<Call>(stmt); }) == 1;
  visit(launch.body,
        [&](const Stmt& stmt) { is_plain &= !as<Decl>(stmt) || as<Decl>(stmt)->buffer.space != Space::shared; });
  For* loop = is_plain ? as<For>(launch.body.back()) : nullptr;
  return loop != nullptr && loop->level == Level::grid_x && loop->end == launch.grid[0] ? loop : nullptr;
}

/// Repacks are independent, so the last two share a launch if their blocks are alike. That saves the gap between them.
void join_last_repacks(LaunchBuilder& builder) {
  Block& host = builder.host;
  const auto is_launch = [](const Stmt& stmt) { return as<Launch>(stmt) != nullptr; };
  const auto last = std::find_if(host.rbegin(), host.rend(), is_launch);
  const auto before = last == host.rend() ? last : std::find_if(last + 1, host.rend(), is_launch);
  if (before == host.rend()) return;
  Launch& first = *as<Launch>(*before);
  Launch& second = *as<Launch>(*last);
  For* early = loop_over_blocks(first);
  For* late = loop_over_blocks(second);
  if (early == nullptr || late == nullptr || first.block != second.block || first.dependent != second.dependent) return;
  const Expr block = variable(builder.names->fresh("any_block"), late->index->type);
  early->body.insert(early->body.begin(), {Let{early->index->name, cast(early->index->type, block)}});
  late->body.insert(late->body.begin(), {Let{late->index->name, block - early->end}});
  late->body = {{If{less(block, early->end), std::move(early->body), std::move(late->body)}}};
  late->index = block;
  late->end = second.grid[0] = first.grid[0] + second.grid[0];
  const std::string name = builder.launch.name + "_pack";
  second.name = first.name == name ? name : builder.names->fresh(name);
  host.erase(before.base() - 1);
}

}  // namespace

Block loops_over(const Group& indices, Block body, LoopKind kind) {
  for (const FormIndex& index : indices) {
    body = {{For{variable(index.name), constant(Type::i64, 0), cast(Type::i64, index.extent), constant(Type::i64, 1),
                 body, kind}}};
  }
  return body;
}

Block launch_nest(LaunchBuilder& builder, const std::string& job, const Block& nest, const Facts& facts,
                  const Integers& values) {
  const std::string name = builder.names->fresh(builder.launch.name + "_" + job);
  return apply_nest(nest, choose_nest(nest, facts, values, {}), facts, name, *builder.names);
}

View repack(LaunchBuilder& builder, const TileForm& form, const Operand& operand, const Fetch& fetch,
            const Integers& values) {
  const Packing packing =
      packing_of(form, operand, fetch.depth_inner, fetch.pitch_bytes / bytes_of(form.type), builder.facts);
  const auto outermost_first = [](const std::vector<Expr>& list) { return std::vector(list.rbegin(), list.rend()); };
  const Buffer& buffer = declare_workspace(builder, operand.name + "_packed", form.type, outermost_first(packing.shape),
                                           outermost_first(packing.strides));
  if (fetch.has_small_offsets) builder.host.push_back(check_small(buffer));
  Facts facts = builder.facts;
  facts.small_offsets = facts.small_offsets && fetch.has_small_offsets;
  const Block nest = loops_over(
      packing.loops, {{Store{load(buffer.name, buffer.type, outermost_first(packing.written)), packing.value}}});
  append(builder.host, launch_nest(builder, "pack_" + operand.name, nest, facts, values));
  join_last_repacks(builder);
  return {load(buffer.name, buffer.type, outermost_first(packing.read)), packing.where};
}

bool may_finish_apart(const TileForm& form, int parts) {
  Group indices = points_of(form);
  indices[0].size = round_up(indices[0].size, result_row_elements);
  double elements = parts;
  for (const FormIndex& index : indices) elements *= static_cast<double>(index.size);
  return !form.rounds && pool_of(form) == 1 && 2 * elements < small_limit;
}

std::vector<Store> results_in_workspace(LaunchBuilder& builder, const TileForm& form, const Expr& part, int parts) {
  Group indices = points_of(form);
  std::vector<Store> stores;
  const auto add = [&](const std::string& stem, const Expr& value) {
    const Expr element = declare_over(builder, stem, value->type, indices, result_row_elements);
    stores.push_back({parts == 1 ? element : in_part(element, part), value});
  };
  if (parts == 1) {
    for (const Store& result : form.results) add(result.target->name + "_packed", result.value);
    return stores;
  }
  indices.push_back({"part", parts});
  for (const FormProduct& product : form.products) add("shares", product.sum);
  return stores;
}

Block finish_apart(LaunchBuilder& builder, const TileForm& form, const std::vector<Store>& stored, int parts,
                   const Integers& values) {
  Block body = parts == 1 ? Block() : add_parts(*builder.names, form, stored, parts);
  for (std::size_t at = 0; parts == 1 && at < stored.size(); ++at)
    body.push_back({Store{form.results[at].target, stored[at].target}});
  if (form.stored) body = {{If{form.stored, std::move(body)}}};
  return launch_nest(builder, "finish", loops_over(points_of(form), std::move(body)), builder.facts, values);
}

}  // namespace warploom
