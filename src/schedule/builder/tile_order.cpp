#include "schedule/builder/tile_order.h"

namespace warploom {

std::pair<Expr, Expr> tile_at(const Expr& id, const Expr& rows, const Expr& columns, int band, int groups,
                              const std::function<Expr(const char*, const Expr&)>& name) {
  if (as_integer(rows) == 1) return {0, id};
  if (as_integer(columns) == 1) return {id, 0};
  Expr place = id;
  if (groups > 1) {
    const Expr share = name("die_share", ceil_div(rows * columns, groups));
    const Expr full_dies = rows * columns - (share - 1) * groups;
    const Expr die = name("die", umod(id, groups));
    const Expr regrouped = die * share + udiv(id, groups) - maximum(0, die - full_dies);
    place = name("place", select(both(less(1, rows), less(1, columns)), regrouped, id));
  }
  const Expr first = name("band_row", udiv(place, columns * band) * band);
  const Expr height = band == 1 ? 1 : name("band_height", minimum(band, rows - first));
  const Expr within = name("in_band", place - first * columns);
  return {first + umod(within, height), udiv(within, height)};
}

}  // namespace warploom
