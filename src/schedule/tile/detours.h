#pragma once

#include "schedule/tile/launch_builder.h"

namespace warploom {

// Launches around a product, which move its operands and results through aligned workspace.

/// A loop for each index, the first innermost.
Block loops_over(const Group& indices, Block body, LoopKind kind = LoopKind::map);
/// Host statements that run plain loops, in a launch named after the builder's and the job.
Block launch_nest(LaunchBuilder& builder, const std::string& job, const Block& nest, const Facts& facts,
                  const Integers& values);

/// Adds a launch that writes the operand to workspace, and returns the element that then stands for it.
View repack(LaunchBuilder& builder, const TileForm& form, const Operand& operand, const Fetch& fetch,
            const Integers& values);

/// Whether 32-bit offsets reach all that `results_in_workspace` declares.
bool may_finish_apart(const TileForm& form, int parts);
/// Stores to new workspace that stand in for the form's results. With several parts, they are part `part` of each sum.
std::vector<Store> results_in_workspace(LaunchBuilder& builder, const TileForm& form, const Expr& part, int parts);
/// Host statements that finish the form's results from those stores.
Block finish_apart(LaunchBuilder& builder, const TileForm& form, const std::vector<Store>& stored, int parts,
                   const Integers& values);

}  // namespace warploom
