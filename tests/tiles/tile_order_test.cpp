#include "schedule/builder/tile_order.h"

#include <gtest/gtest.h>

#include <set>

#include "ir/evaluate.h"

namespace warploom {
namespace {

using Tile = std::pair<std::int64_t, std::int64_t>;

/// With the grid's sides as variables, as in generated code.
Tile tile_of(std::int64_t id, std::int64_t rows, std::int64_t columns, int band, int groups) {
  const auto [row, column] = tile_at(variable("id"), variable("rows"), variable("columns"), band, groups,
                                     [](const char*, const Expr& value) { return value; });
  const Integers values = {{"id", id}, {"rows", rows}, {"columns", columns}};
  return {evaluate(row, values).value(), evaluate(column, values).value()};
}

TEST(TileOrder, WalksABandColumnByColumn) {
  EXPECT_EQ(tile_of(1, 5, 4, 2, 1), Tile(1, 0));
  EXPECT_EQ(tile_of(5, 5, 4, 2, 1), Tile(1, 2));
  EXPECT_EQ(tile_of(17, 5, 4, 2, 1), Tile(4, 1));
}

TEST(TileOrder, GivesEachDieOneRunOfTheOrder) {
  for (std::int64_t turn = 0; turn < 4; ++turn) {
    EXPECT_EQ(tile_of(turn * 8 + 3, 8, 4, 4, 8), tile_of(3 * 4 + turn, 8, 4, 4, 1));
  }
}

TEST(TileOrder, KeepsASingleRowOrColumnInOrder) {
  EXPECT_EQ(tile_of(9, 1, 20, 4, 8), Tile(0, 9));
  EXPECT_EQ(tile_of(9, 20, 1, 4, 8), Tile(9, 0));
}

TEST(TileOrder, ReachesEveryTileOnce) {
  for (const auto& [band, groups] : {std::pair(1, 1), std::pair(4, 8), std::pair(3, 5), std::pair(16, 1)}) {
    for (std::int64_t rows = 1; rows <= 9; ++rows) {
      for (std::int64_t columns = 1; columns <= 9; ++columns) {
        std::set<Tile> seen;
        for (std::int64_t id = 0; id < rows * columns; ++id) {
          const Tile tile = tile_of(id, rows, columns, band, groups);
          ASSERT_TRUE(tile.first >= 0 && tile.first < rows && tile.second >= 0 && tile.second < columns);
          ASSERT_TRUE(seen.insert(tile).second) << rows << " x " << columns << ", id " << id;
        }
      }
    }
  }
}

}  // namespace
}  // namespace warploom
