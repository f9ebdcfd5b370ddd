// Collects the families' schemas. A static link would drop objects that registered themselves.

#include "ops/schema.h"

namespace pullback {

std::vector<Schema> basic_schemas();
std::vector<Schema> cross_entropy_schemas();
std::vector<Schema> expand_schemas();
std::vector<Schema> fused_schemas();
std::vector<Schema> gated_schemas();
std::vector<Schema> norm_schemas();
std::vector<Schema> normalization_schemas();
std::vector<Schema> pairwise_schemas();
std::vector<Schema> rope_schemas();
std::vector<Schema> triangle_schemas();

std::span<const Schema> schemas() {
  // Never destroyed, since other threads may be in calls while the process exits.
  static const auto& all = *new std::vector<Schema>([] {
    std::vector<Schema> collected;
    for (const auto family :
         {basic_schemas, cross_entropy_schemas, expand_schemas, fused_schemas, gated_schemas,
          norm_schemas, normalization_schemas, pairwise_schemas, rope_schemas, triangle_schemas}) {
      std::ranges::move(family(), std::back_inserter(collected));
    }
    return collected;
  }());
  return all;
}

const Schema* find_schema(std::string_view name) {
  const auto found = std::ranges::find(schemas(), name, &Schema::name);
  return found == schemas().end() ? nullptr : &*found;
}

}  // namespace pullback
