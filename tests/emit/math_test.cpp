// The functions that device/ defines itself, measured on the host against long double.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <random>

#include "emit/prelude.h"
#include "runtime/library.h"
#include "runtime/toolchain.h"

namespace warploom {
namespace {

using Exact = long double;
using Reference = Exact (*)(Exact, Exact);

Exact sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }

const std::map<std::string, Reference>& references() {
  static const std::map<std::string, Reference> all = {
      {"exp", [](Exact x, Exact) { return std::exp(x); }},
      {"exp2", [](Exact x, Exact) { return std::exp2(x); }},
      {"expm1", [](Exact x, Exact) { return std::expm1(x); }},
      {"log", [](Exact x, Exact) { return std::log(x); }},
      {"log1p", [](Exact x, Exact) { return std::log1p(x); }},
      {"rsqrt", [](Exact x, Exact) { return 1 / std::sqrt(x); }},
      {"tanh", [](Exact x, Exact) { return std::tanh(x); }},
      {"erf", [](Exact x, Exact) { return std::erf(x); }},
      {"sin", [](Exact x, Exact) { return std::sin(x); }},
      {"cos", [](Exact x, Exact) { return std::cos(x); }},
      {"pow", [](Exact x, Exact y) { return std::pow(x, y); }},
      {"fmod", [](Exact x, Exact y) { return std::fmod(x, y); }},
      {"sigmoid", [](Exact x, Exact) { return sigmoid(x); }},
      {"silu", [](Exact x, Exact) { return x * sigmoid(x); }},
      {"gelu", [](Exact x, Exact) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Exact>); }},
      {"gelu_tanh", [](Exact x, Exact) {
         return x * sigmoid(std::sqrt(8 / std::numbers::pi_v<Exact>) * (x + 0.044715L * x * x * x));
       }}};
  return all;
}

/// Exports each function as `double test_NAME(double, double)`.
Library compile_functions(const std::vector<std::string>& names, Dialect dialect) {
  std::string code;
  for (const std::string& name : names) {
    code += fmt::format("extern \"C\" f64 test_{0}(f64 x, f64 y) {{ return {0}({1}(x){2}); }}\n", name,
                        name.ends_with("_f64") ? "f64" : "f32",
                        name.starts_with("pow") || name.starts_with("fmod") ? ", y" : "");
  }
  const std::string source = prelude_for(code, dialect) + "namespace wl {\n" + code + "}\n";
  // The host's compiler does not know the pragma by which HIP's functions ask for unfused arithmetic.
  return Library::from_image(
      dialect == Dialect::cpp
          ? compile_cpu(source, Artifact::binary)
          : compile_for_host(source, {"-std=c++20", "-O1", "-w", "-ffp-contract=off", "-shared", "-fPIC"}));
}

/// Pairs of special values, then values of ordinary size and of any size.
template <class Float>
std::vector<std::pair<Float, Float>> samples() {
  using Limits = std::numeric_limits<Float>;
  std::vector<Float> special = {
      0, 0.5, 1, 2, 3, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::denorm_min()};
  for (std::size_t at = special.size(); at-- > 0;) special.push_back(-special[at]);
  std::vector<std::pair<Float, Float>> pairs;
  for (const Float x : special) {
    for (const Float y : special) pairs.emplace_back(x, y);
  }
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::uniform_real_distribution<Float> unit(-1, 1);
  const auto scaled = [&](int low, int high) {
    return std::ldexp(unit(random), std::uniform_int_distribution(low, high)(random));
  };
  for (int count = 0; count < 10'000; ++count) {
    pairs.emplace_back(scaled(-2, 10), scaled(-2, 8));
    pairs.emplace_back(scaled(0, 4), std::round(scaled(0, 11)));
    pairs.emplace_back(scaled(Limits::min_exponent - 20, Limits::max_exponent), scaled(-4, 2));
  }
  return pairs;
}

template <class Float>
Exact error_in_ulps(Float actual, Exact exact) {
  using Limits = std::numeric_limits<Float>;
  const auto rounded = static_cast<Float>(exact);
  if (actual == rounded || (std::isnan(actual) && std::isnan(rounded))) return 0;
  if (!std::isfinite(actual) || !std::isfinite(rounded)) return HUGE_VALL;
  // An activation's exponential becomes subnormal, and loses digits, a little before its result does.
  const Exact size = std::max<Exact>(std::abs(exact), 1024 * Limits::min());
  return std::abs(actual - exact) / std::ldexp(Exact{Limits::epsilon()}, std::ilogb(size));
}

template <class Float>
void expect_within_four_ulps(Dialect dialect, const std::string& suffix) {
  std::vector<std::string> names;
  for (const auto& [name, reference] : references()) names.push_back(name + suffix);
  const Library library = compile_functions(names, dialect);
  const auto pairs = samples<Float>();
  for (const auto& [name, reference] : references()) {
    double (*function)(double, double) = nullptr;
    library.bind(function, fmt::format("test_{}{}", name, suffix));
    std::tuple<Exact, Float, Float> worst = {0, 0, 0};
    for (const auto& [x, y] : pairs) {
      const Exact error = error_in_ulps(static_cast<Float>(function(x, y)), reference(x, y));
      if (error > std::get<0>(worst)) worst = {error, x, y};
    }
    EXPECT_LE(std::get<0>(worst), 4) << fmt::format("{}({}, {})", name, std::get<1>(worst), std::get<2>(worst));
    testing::Test::RecordProperty(name + suffix, fmt::format("{:.1f}", std::get<0>(worst)));
  }
}

TEST(Math, CpuFunctionsAreWithinFourUlps) {
  expect_within_four_ulps<float>(Dialect::cpp, "");
  expect_within_four_ulps<double>(Dialect::cpp, "_f64");
}

TEST(Math, HipFunctionsAreWithinFourUlps) {
  expect_within_four_ulps<float>(Dialect::hip, "");
  expect_within_four_ulps<double>(Dialect::hip, "_f64");
}

TEST(Math, FastFunctionsKeepSmallArguments) {
  const Library library = compile_functions({"fast_expm1", "fast_log1p"}, Dialect::cpp);
  for (const std::string name : {"expm1", "log1p"}) {
    double (*function)(double, double) = nullptr;
    library.bind(function, "test_fast_" + name);
    for (int step = -800; step <= 48; ++step) {
      const double size = static_cast<float>(std::exp2(step / 8.0));
      for (const double x : {size, size < 1 ? -size : 0}) {
        const auto exact = static_cast<double>(references().at(name)(x, 0));
        ASSERT_NEAR(function(x, 0), exact, 2e-5 * std::abs(exact)) << name << " of " << x;
      }
    }
  }
}

TEST(Math, FastFunctionsAreGoodForSixteenBits) {
  const std::vector<std::string> names = {"fast_exp", "fast_sigmoid", "fast_silu", "fast_gelu", "fast_gelu_tanh"};
  const Library library = compile_functions(names, Dialect::cpp);
  for (const std::string& name : names) {
    double (*function)(double, double) = nullptr;
    library.bind(function, "test_" + name);
    for (int step = -1200; step <= 1200; ++step) {
      const double x = step / 64.0;
      const auto exact = static_cast<double>(references().at(name.substr(name.find('_') + 1))(x, 0));
      ASSERT_NEAR(function(x, 0), exact, 1e-6 + 1e-5 * std::abs(exact)) << name << " of " << x;
    }
  }
}

}  // namespace
}  // namespace warploom
