#include "analysis/graph/lone_product.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "analysis/harness.h"
#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const Integers sizes = {{"B", 2}, {"M", 3}, {"N", 4}, {"K", 5}, {"n", 3}, {"p", 2}};

/// A body that only updates `d` has no result, which would have to be zeroed by a nest of its own.
std::string kernel_with(const std::string& body, const std::string& results = "c: bf16[M, N]") {
  return fmt::format(
      "kernel k(alpha: f32, n: i64, p: i64, a: bf16[M, K], b: bf16[K, N], u: bf16[N, K], x: bf16[B, M, K], "
      "rows: i32[M], bias: f32[N], inout d: f32[M, N]) {} {{\n{}\n}}",
      body.find(results.substr(0, 1) + "[") == std::string::npos ? "" : "-> (" + results + ")", body);
}

void add_products(const Block& block, std::vector<LoneProduct>& found) {
  for (const Stmt& stmt : block) {
    if (is_matrix_product(stmt)) {
      found.push_back(*lone_product_in(stmt));
      continue;
    }
    for (const Block* inner : blocks_of(stmt)) add_products(*inner, found);
  }
}

/// Checks too that analysis kept the meaning.
std::vector<LoneProduct> products_in(const std::string& text) {
  expect_same_meaning(text, sizes);
  std::vector<LoneProduct> found;
  add_products(analysed(text).body, found);
  return found;
}

std::vector<std::string> extents_of(const std::vector<Index>& group) {
  std::vector<std::string> extents;
  extents.reserve(group.size());
  for (const Index& index : group) extents.push_back(print(index.extent));
  return extents;
}

/// The whole program must be one product of `a` and `b`, read as they are.
void expect_one_plain_product(const std::string& text) {
  const std::vector<LoneProduct> found = products_in(text);
  ASSERT_EQ(found.size(), 1U) << text;
  EXPECT_EQ(analysed(text).body.size(), 1U) << print(analysed(text));
  EXPECT_THAT(extents_of(found[0].rows), ElementsAre("M"));
  EXPECT_THAT(extents_of(found[0].columns), ElementsAre("N"));
  EXPECT_THAT(extents_of(found[0].depth), ElementsAre("K"));
  ASSERT_EQ(found[0].products.size(), 1U);
  EXPECT_EQ(found[0].products[0].a->name + found[0].products[0].b->name, "ab") << text;
}

TEST(LoneProduct, IsFoundInEveryLoopOrder) {
  std::array<std::string, 3> loops = {"for i in 0..M", "for j in 0..N", "for k in 0..K"};
  do {
    expect_one_plain_product(kernel_with(
        fmt::format("{} {{ {} {{ {} {{ c[i, j] += a[i, k] * b[k, j] }} }} }}", loops[0], loops[1], loops[2])));
  } while (std::ranges::next_permutation(loops).found);
}

TEST(LoneProduct, IsFoundWithTheStatementsAroundIt) {
  for (const char* body : {
           "c[i, j] = relu(sum(b[k, j] * a[i, k] for k) + bias[j])",
           "let t[i, j] = sum(a[i, k] * b[k, j] for k); c[i, j] = t[i, j] * 2; d[i, j] = d[i, j] - t[i, j]",
           "for i in 0..M { for j in 0..N { d[i, j] *= alpha }\n"
           "  for k in 0..K { for j in 0..N { d[i, j] += alpha * a[i, k] * b[k, j] } } }",
           "var s: f32; for i in 0..M { for j in 0..N { s = 0; for k in 0..K { s = s + a[i, k] * b[k, j] }; c[i, j] = "
           "s } }",
           "for i in 0..M { for k in 0..K { let t = alpha * a[i, k]; for j in 0..N { d[i, j] -= t * b[k, j] } } }",
           "for i in 0..M { var row: f32[N]; for k in 0..K { for j in 0..N { row[j] += a[i, k] * b[k, j] } }\n"
           "  for j in 0..N { c[i, j] = row[j] } }",
           "for k in 0..K { d[i, j] += a[i, k] * b[k, j] / alpha }; for j in 0..N { for i in 0..M { c[i, j] = d[i, j] "
           "} }",
           "for i in 0..M { for j in 0..N { let s = sum(a[i, k] * b[k, j] for k); if s > 0 { c[i, j] = s } } }",
           "let t[j, k] = b[k, j]; c[i, j] = sum(a[i, k] * t[j, k] for k)",
       }) {
    expect_one_plain_product(kernel_with(body));
  }
}

TEST(LoneProduct, SortsIndicesIntoGroups) {
  const auto shared = products_in(kernel_with("c[h, i, j] = sum(x[h, i, k] * b[k, j] for k)", "c: f32[B, M, N]"));
  EXPECT_THAT(extents_of(shared.at(0).rows), ElementsAre("B", "M"));
  const auto batched = products_in(kernel_with("c[h, i, j] = sum(x[h, i, k] * x[h, j, k] for k)", "c: f32[B, M, M]"));
  EXPECT_THAT(extents_of(batched.at(0).batch), ElementsAre("B"));
  const auto deep = products_in(kernel_with("c[i, j] = sum(x[h, i, k] * x[h, j, k] for h, k)", "c: f32[M, M]"));
  EXPECT_THAT(extents_of(deep.at(0).depth), ElementsAre("B", "K"));
}

TEST(LoneProduct, ShiftsLoopsToStartAtZero) {
  const auto found =
      products_in(kernel_with("for i in 1..M { for j in 0..N step 2 { d[i, j] = sum(a[i, k] * b[k, j] for k) } }"));
  EXPECT_EQ(evaluate(found.at(0).rows.at(0).extent, sizes), 2);
  EXPECT_EQ(print(found.at(0).results.at(0).target), "d[i + 1, j * 2]");
}

TEST(LoneProduct, SumsOverOneRangeShareANest) {
  for (const char* body : {"let g[i, j] = sum(a[i, k] * b[k, j] for k); let h[i, j] = sum(u[j, k] * a[i, k] for k)\n"
                           "c[i, j] = relu(g[i, j]) * h[i, j]",
                           "c[i, j] = sum(alpha * a[i, k] * b[k, j] - a[i, k] * u[j, k] for k)"}) {
    const auto found = products_in(kernel_with(body));
    ASSERT_EQ(found.size(), 1U);
    ASSERT_EQ(found[0].products.size(), 2U);
    for (const Product& product : found[0].products) EXPECT_EQ(product.a->name, "a");
  }
}

TEST(LoneProduct, FactorsStayNarrow) {
  for (const char* body :
       {"c[i, j] = sum(pad(a[i + 1, k], 0) * b[k, j] for k)", "c[i, j] = sum(a[rows[i] % 3, k] * b[k, j] for k)",
        "let w[k, j] = bf16(b[k, j] * bias[j]); c[i, j] = sum(a[i, k] * w[k, j] for k)"}) {
    const auto found = products_in(kernel_with(body));
    EXPECT_EQ(found.at(0).products.at(0).a->type, Type::bf16) << body;
    EXPECT_THAT(print(analysed(kernel_with(body))), testing::Not(HasSubstr("global"))) << body;
  }
}

TEST(LoneProduct, KeepsItsOwnNestBeforeAReaderThatIsNoEpilogue) {
  const std::string chain = kernel_with(
      "let h[i, j] = relu(sum(a[i, k] * b[k, j] for k))\n"
      "c[i, k] = sum(bf16(h[i, j]) * u[j, k] for j)",
      "c: f32[M, K]");
  EXPECT_EQ(products_in(chain).size(), 2U);
  EXPECT_THAT(print(analysed(chain)), HasSubstr("decl h: bf16[M, N] global"));
  EXPECT_EQ(products_in(kernel_with("c[i] = max(sum(a[i, k] * b[k, j] for k) for j)", "c: f32[M]")).size(), 1U);
  EXPECT_EQ(
      products_in(kernel_with("for i in 0..M { let s[j] = sum(a[i, k] * b[k, j] for k); let top = max(s[j] for j)\n"
                              "  c[i, k] = sum(bf16(s[j] - top) * u[j, k] for j) }",
                              "c: f32[M, K]"))
          .size(),
      2U);
}

TEST(LoneProduct, IsFoundInsideAHostLoopAndUnderStatedSizes) {
  const auto growing =
      products_in(kernel_with("for t in 0..K { d[i, j] = relu(d[i, j]) + sum(a[i, k] * b[k, j] for k in 0..t) }"));
  EXPECT_THAT(extents_of(growing.at(0).depth), ElementsAre("t"));
  EXPECT_EQ(
      products_in(kernel_with("for i in 0..n { for j in 0..n { for k in 0..p { d[i, j] += a[i, k] * b[k, j] } } }"))
          .size(),
      1U);
}

TEST(LoneProduct, IsNotOneWhoseFactorItOverwritesOrWhoseRangeIsRagged) {
  EXPECT_THAT(products_in(kernel_with(
                  "for i in 0..M { for j in 0..N { for k in 0..N { d[i, j] += d[i, k] * u[j, 0] * u[k, 1] } } }")),
              IsEmpty());
  EXPECT_THAT(products_in(kernel_with("c[i, j] = sum(a[i, k] * b[k, j] for k in 0..i)")), IsEmpty());
}

}  // namespace
}  // namespace warploom
