#pragma once

#include "api/explain.h"

namespace warploom {

/// One self-contained page, with no script: the math beside the code, the decisions, and pictures.
std::string to_html(const Pipeline& pipeline, const Explanation& explanation);

}  // namespace warploom
