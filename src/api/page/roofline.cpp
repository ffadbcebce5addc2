#include <fmt/format.h>

#include <cmath>

#include "api/explain.h"
#include "api/page/markup.h"
#include "api/page/pictures.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Operations a second: on the matrix units that the kernel uses, else on the ordinary `f32` ones.
double peak_rate(const Kernel& tiles, const Target& target) {
  constexpr double vector_units = 2;
  double products = is_gpu(target) ? 128 : vector_units * target.vector_bytes / sizeof(float);
  visit(tiles.body, [&](const Stmt& stmt) {
    const auto* mma = as<Mma>(stmt);
    if (mma != nullptr && !mma->atom.empty()) products = atom_named(target, mma->atom).products_per_cycle;
  });
  return 2e6 * products * target.multiprocessors * target.cycles_per_us;
}

}  // namespace

std::string roofline_picture(const Kernel& tiles, const Target& target, const Work& work) {
  const double peak = peak_rate(tiles, target);
  const double bandwidth = 1e6 * target.memory_bytes_per_us;
  if (!work.counted || work.operations <= 0 || work.bytes <= 0 || peak <= 0 || bandwidth <= 0) return {};
  const double intensity = work.operations / work.bytes;
  const double ridge = peak / bandwidth;
  const auto roof = [&](double x) { return std::min(peak, bandwidth * x); };

  // Both axes are logarithmic, in whole powers of ten.
  const auto lowest = static_cast<int>(std::floor(std::log10(std::min(intensity, ridge / 10) / 2)));
  const auto highest = static_cast<int>(std::ceil(std::log10(std::max(intensity, ridge) * 3)));
  const auto bottom = static_cast<int>(std::floor(std::log10(roof(std::pow(10, lowest)))));
  const auto top = static_cast<int>(std::ceil(std::log10(peak * 1.3)));
  constexpr double left = 84;
  constexpr double width = 440;
  constexpr double height = 220;
  const auto across = [&](double x) { return left + width * (std::log10(x) - lowest) / (highest - lowest); };
  const auto down = [&](double y) { return 10 + height * (top - std::log10(y)) / (top - bottom); };

  std::string shapes;
  for (int power = lowest; power <= highest; ++power) {
    const double x = across(std::pow(10, power));
    shapes += fmt::format(R"(<path class="rule" d="M{:g} 10v{:g}"/>)", x, height) +
              svg_label(x, height + 22, fmt::format("{:g}", std::pow(10, power)));
  }
  for (int power = bottom; power <= top; ++power) {
    const double y = down(std::pow(10, power));
    shapes += fmt::format(R"(<path class="rule" d="M{:g} {:g}h{:g}"/>)", left, y, width) +
              svg_label(left - 6, y, with_prefix(std::pow(10, power), "FLOP/s"), "end");
  }
  shapes += svg_label(left + width / 2, height + 40, "operations for each byte of the arguments");
  shapes += fmt::format(R"(<path class="roof" d="M{:g} {:g}L{:g} {:g}H{:g}"/><circle cx="{:g}" cy="{:g}" r="6"/>)",
                        left, down(roof(std::pow(10, lowest))), across(ridge), down(peak), left + width,
                        across(intensity), down(roof(intensity)));
  const std::string caption = fmt::format(
      "At {:.4g} operations a byte this kernel is bound by {}: at best {}. The roof is {} and {}, "
      "from the target's table; `warploom bench` measures.",
      intensity, intensity < ridge ? "memory" : "arithmetic", with_prefix(roof(intensity), "FLOP/s"),
      with_prefix(bandwidth, "B/s"), with_prefix(peak, "FLOP/s"));
  return "<h2>Roofline</h2>" + figure(caption, left + width + 24, height + 50, shapes);
}

}  // namespace warploom
